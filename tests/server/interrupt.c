// Preloaded into one process, this counts the calls that change the disk. At call number STOP_AT it raises
// the signal STOP_WITH or, if that is 0, acts from then on as if the disk were full.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_int count;
static int stop_at, stop_with;

__attribute__((constructor)) static void start(void) {
    stop_at = atoi(getenv("STOP_AT"));
    stop_with = atoi(getenv("STOP_WITH"));
    unsetenv("LD_PRELOAD");
}

static int is_full(void) {
    int number = ++count;
    if (stop_with && number == stop_at) kill(getpid(), stop_with);
    if (stop_with || number < stop_at) return 0;
    errno = ENOSPC;
    return 1;
}

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int rename(const char *from, const char *to) { is_full(); return REAL(rename)(from, to); }
int unlink(const char *path) { is_full(); return REAL(unlink)(path); }
int rmdir(const char *path) { is_full(); return REAL(rmdir)(path); }
int chmod(const char *path, mode_t mode) { is_full(); return REAL(chmod)(path, mode); }
int symlink(const char *target, const char *path) { return is_full() ? -1 : REAL(symlink)(target, path); }

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) && is_full() ? -1 : REAL(mkdir)(path, mode);
}

ssize_t write(int file, const void *bytes, size_t length) {
    struct stat found;
    int is_file = !fstat(file, &found) && S_ISREG(found.st_mode);
    return is_file && is_full() ? -1 : REAL(write)(file, bytes, length);
}
