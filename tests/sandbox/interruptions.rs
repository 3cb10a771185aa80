//! A script's signals do not fail the calls that wait for the listener, and otherwise work as they do outside.

use crate::support::toolchains::python;
use crate::*;

fn shell_output(script: &str, then: &str) -> String {
    let rig = Rig::new();
    rig.write("script", script);
    let (_, [output]) = rig.run([&format!("sh script; {then}")]);
    output
}

/// The pipe keeps the command running until the program's children have ended too.
fn python_output(program: &str) -> String {
    let rig = Rig::new();
    rig.install("python3", &python());
    rig.write("program.py", format!("import os, signal\nos.chdir(os.environ['TMPDIR'])\n{program}"));
    let (_, [output]) = rig.run(["python3 -u program.py | cat"]);
    output
}

#[test]
fn a_shell_opens_files_while_its_children_end() {
    let script = "trap : CHLD
        for round in $(seq 1000); do env true & for try in 1 2 3 4 5; do : < script; done; done; echo finished";
    assert_holds(&shell_output(script, ""), "finished");
}

#[test]
fn a_subshell_kills_each_of_its_children() {
    let script = r#"for round in $(seq 50); do
        children=; for child in 1 2 3 4 5 6; do sleep 600 >&- & children="$children $!"; done
        kill -9 $children || echo failed
    done | wc -l | sed 's/$/ failures/'"#;
    // The listener hears of signals only if the command line may send one to any process.
    assert_holds(&shell_output(script, "xargs -r kill < /dev/null"), "\n0 failures");
}

#[test]
fn a_shells_trap_and_wait_still_see_a_childs_exit() {
    let script = "trap 'echo trapped' CHLD; (exit 3) & until wait $!; [ $? = 3 ]; do :; done; echo waited";
    assert_holds(&shell_output(script, ""), "trapped\nwaited");
}

#[test]
fn a_childs_exit_fails_no_write_in_any_thread_and_still_reaches_its_handler() {
    let program = "
import concurrent.futures
exits = []
signal.signal(signal.SIGCHLD, lambda *_: exits.append(1))
def work():
    for _ in range(300):
        child = os.posix_spawnp('true', ['true'], {})
        while os.waitpid(child, os.WNOHANG)[0] == 0:
            os.mkdir('a')
            os.rmdir('a')
work()
concurrent.futures.ThreadPoolExecutor().submit(work).result()
print('finished', len(exits) > 0)";
    assert_holds(&python_output(program), "finished True");
}

#[test]
fn an_alarm_still_ends_the_wait_for_a_named_pipe() {
    let program = "
os.mkfifo('pipe')
signal.signal(signal.SIGCHLD, lambda *_: None)
signal.signal(signal.SIGALRM, lambda *_: exit('gave up'))
signal.setitimer(signal.ITIMER_REAL, 0.05)
open('pipe')";
    assert_holds(&python_output(program), "gave up");
}

#[test]
fn a_traced_process_stops_continues_and_dies_as_any_other_and_a_program_that_it_starts_is_not_traced() {
    let program = "
signal.signal(signal.SIGCHLD, lambda *_: None)
child = os.fork()
if child == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
    print('continued')
    os.kill(os.getpid(), signal.SIGRTMIN + 1)
print('stopped', os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
os.kill(child, signal.SIGCONT)
print('killed', os.WTERMSIG(os.waitpid(child, 0)[1]) == signal.SIGRTMIN + 1)
os.execvp('grep', ['grep', 'TracerPid', '/proc/self/status'])";
    assert_holds(&python_output(program), "stopped True\ncontinued\nkilled True\nTracerPid:\t0");
}

#[test]
fn a_traced_process_that_has_lost_its_parent_still_gets_its_signals() {
    let program = "
signals = []
signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
if os.fork() == 0:
    for _ in range(5000):
        signal.raise_signal(signal.SIGCHLD)
    print(len(signals), 'signals')";
    assert_holds(&python_output(program), "5000 signals");
}
