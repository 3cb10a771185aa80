// Preloaded into every process of a test, this makes the kernel look like Linux 6.8, Ubuntu 24.04's: it
// reports Landlock ABI 4, and rejects any right, scope or flag that came later.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>

enum { CREATE_RULESET = 444, RESTRICT_SELF = 446, ASK_VERSION = 1, FILE_RIGHTS = 15 };

static long (*real)(long, ...);

__attribute__((constructor)) static void find_real(void) { real = dlsym(RTLD_NEXT, "syscall"); }

long syscall(long number, ...) {
  long args[6];
  va_list list;
  va_start(list, number);
  for (int at = 0; at < 6; at++) args[at] = va_arg(list, long);
  va_end(list);
  if (!real) find_real();

  const uint64_t *ruleset = (const uint64_t *)args[0];
  int is_too_new = number == RESTRICT_SELF && (uint32_t)args[1] != 0;
  if (number == CREATE_RULESET) {
    if ((uint32_t)args[2] == ASK_VERSION) return 4;
    is_too_new = (uint32_t)args[2] != 0 || ruleset[0] >> FILE_RIGHTS || (args[1] > 16 && ruleset[2] != 0);
  }
  if (is_too_new) {
    errno = EINVAL;
    return -1;
  }
  return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}
