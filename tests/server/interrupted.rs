//! An apply, an undo, a redo or a discard that is stopped at each of its steps in turn, on random changes.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use fastrand::Rng;

use crate::trees::{Tree, mutate, tree};
use crate::*;

const FULL_DISK: i32 = 0;

struct Bench {
    sandbox: Sandbox,
    library: PathBuf,
    rng: Rng,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let (sandbox, mut rng) = (yolo(), Rng::with_seed(seed));
        let library = sandbox.compile_library("server/interrupt.c");
        (0..8).for_each(|_| mutate(&sandbox.work, &mut rng));
        Self { sandbox, library, rng }
    }

    /// A turn of session `s`, in which one command changes the workspace or the worktree at random.
    fn turn(&mut self, isolation: &str) {
        let (gate, mut server) = (Gate::new(), self.sandbox.server());
        let prompt = script(json!([{"shell": gate.command()}, {"text": "done"}]));
        let call =
            server.begin("run_agent", json!({"session_id": "s", "isolation": isolation, "prompt": prompt}));
        let command = gate.arrival();
        let root = if isolation == "none" { self.sandbox.work.clone() } else { self.worktree() };
        (0..6).for_each(|_| mutate(&root, &mut self.rng));
        command.release();
        assert_has(&server.finish(call), json!({"status": "success"}));
        self.succeed(&["stop", "s"]);
    }

    fn worktree(&self) -> PathBuf {
        self.sandbox.store().join("s/worktree")
    }

    #[track_caller]
    fn succeed(&self, args: &[&str]) -> Tree {
        let output = self.sandbox.understudy(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {output:?}");
        tree(&self.sandbox.work)
    }

    fn stopped(&self, args: &[&str], step: u32, signal: i32) -> ExitStatus {
        let mut command = self.sandbox.understudy(args);
        command.env("LD_PRELOAD", &self.library).env("STOP_AT", step.to_string());
        command.env("STOP_WITH", signal.to_string()).output().unwrap().status
    }

    /// `reverse` takes `act` back. That it works each time shows that the history fits the files.
    fn stop_at_each_step(&self, act: &[&str], reverse: &[&str]) {
        let (before, after) = (tree(&self.sandbox.work), self.succeed(act));
        assert!(before != after && self.succeed(reverse) == before);
        for step in 1.. {
            for signal in
                [libc::SIGKILL, [libc::SIGINT, libc::SIGTERM, libc::SIGHUP][step as usize % 3], FULL_DISK]
            {
                let case = format!("{act:?} at step {step}, with signal {signal}");
                let status = self.stopped(act, step, signal);
                if signal == libc::SIGKILL && status.success() {
                    assert!(step > 10 && self.succeed(reverse) == before, "{case}");
                    return;
                }
                if [libc::SIGKILL, FULL_DISK].contains(&signal) {
                    // The next command may be killed too, while it rolls back.
                    self.stopped(&["sessions"], step % 16 + 1, libc::SIGKILL);
                    self.succeed(&["sessions"]);
                }
                let found = tree(&self.sandbox.work);
                if found == after {
                    assert!(status.success() || signal == libc::SIGKILL, "{case}");
                    assert_eq!(self.succeed(reverse), before, "{case}");
                } else {
                    assert_eq!((found, status.success()), (before.clone(), false), "{case}");
                }
            }
        }
    }
}

/// `UNDERSTUDY_TEST_SEEDS` asks for a longer run.
fn benches() -> impl Iterator<Item = Bench> {
    (0..std::env::var("UNDERSTUDY_TEST_SEEDS").map_or(1, |count| count.parse().unwrap())).map(Bench::new)
}

#[test]
fn an_apply_is_whole_or_not_begun() {
    for mut bench in benches() {
        bench.turn("worktree");
        bench.stop_at_each_step(&["apply", "s"], &["undo", "s", "--redo"]);
    }
}

#[test]
fn an_undo_and_a_redo_are_whole_or_not_begun() {
    for mut bench in benches() {
        bench.turn("none");
        bench.stop_at_each_step(&["undo", "s"], &["undo", "s", "--redo"]);
        bench.succeed(&["undo", "s"]);
        bench.stop_at_each_step(&["undo", "s", "--redo"], &["undo", "s"]);
    }
}

#[test]
fn a_discard_that_is_killed_neither_loses_work_nor_blocks_its_session() {
    let bench = Bench::new(0);
    let (sandbox, has) = (&bench.sandbox, |folder: &Path, name: &str| folder.join(name).exists());
    for step in 1.. {
        let name = format!("work{step}");
        let prompt = script(json!([{"write": name}, {"text": "done"}]));
        let reply =
            sandbox.server().run(json!({"session_id": "s", "isolation": "worktree", "prompt": prompt}));
        assert_has(&reply, json!({"status": "success", "changes": [{"path": name}]}));
        bench.succeed(&["stop", "s"]);
        let status = bench.stopped(&["stop", "s", "--discard"], step, libc::SIGKILL);
        let mut folders = sandbox.store().join("s").read_dir().unwrap().flatten();
        assert!(folders.any(|folder| has(&folder.path(), &name)), "step {step}");
        if status.success() {
            return assert!(step > 5 && !bench.worktree().exists());
        }
    }
}
