//! The sandbox, through the real binary and the built-in agent. `tests/real/confinement.rs` has the same
//! limits on each real CLI.

#![cfg(unix)]

#[cfg(target_os = "linux")]
mod attribution;
mod checks;
mod data;
#[cfg(target_os = "linux")]
mod databases;
#[cfg(target_os = "linux")]
mod interruptions;
#[cfg(target_os = "linux")]
mod lesser_kernels;
mod limits;
mod masking;
mod network;
#[cfg(target_os = "linux")]
mod signals;
#[path = "../support/mod.rs"]
mod support;
mod unseen_writes;
mod way_out;
mod worktrees;

use support::builtin::Rig;
use support::trees::wait_for_the_file_clock;
use support::*;

impl Rig {
    fn ignoring(self, patterns: &str) -> Self {
        self.write(".gitignore", patterns);
        self.commit();
        self
    }

    fn commit(&self) {
        ["add -A", "commit -qm more"].iter().for_each(|args| drop(self.git(args)));
    }

    /// Has the model run these commands. Returns the result and what it was told of each.
    #[track_caller]
    fn run<const N: usize>(&self, commands: [&str; N]) -> (Reply, [String; N]) {
        let reply = self.server().run(task(&commands));
        assert_eq!(reply["result"], "done", "{}", reply.value);
        (reply, self.told().try_into().unwrap())
    }

    /// Runs these lines from a file, so that the rules cannot read them.
    #[track_caller]
    fn run_script(&self, lines: &str) -> (Reply, String) {
        let (reply, [told]) = self.run([&self.script(lines)]);
        (reply, told)
    }

    /// The command that runs these lines from a file outside the workspace.
    fn script(&self, lines: &str) -> String {
        let file = self.root.join(format!("script-{}.sh", fastrand::u32(..)));
        std::fs::write(&file, lines).unwrap();
        format!("bash {}", file.display())
    }

    fn told(&self) -> Vec<String> {
        let messages = self.model.requests().pop().unwrap().body["messages"].take();
        let results = messages.as_array().unwrap().iter().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().to_owned()).collect()
    }

    fn undo(&self, reply: &Reply) -> Reply {
        self.server().call("undo_changes", json!({"session_id": reply.id()}))
    }
}

fn task(commands: &[&str]) -> Value {
    let steps = commands.iter().map(|command| json!({"shell": command}));
    json!({"prompt": script(steps.chain([json!({"text": "done"})]).collect())})
}
