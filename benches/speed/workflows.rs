//! What a workflow's run costs beyond its agents, on the built-in agent.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::support::builtin::Rig;
use crate::support::sandbox::with_process;
use crate::support::{assert_has, json};
use crate::{median, time};

const STEPS: usize = 1000;

pub fn run() {
    let rig = Rig::new().with("UNDERSTUDY_WAIT_MS", "110000");
    (0..500).for_each(|number| {
        rig.write(&format!("src/{}/{number}.rs", number / 25), "fn main() {}\n".repeat(100))
    });
    rig.git("add .");
    rig.git("commit -qm files");
    let mut server = rig.server();
    let mut call = |request| {
        let mut reply = None;
        let elapsed = time(|| reply = Some(server.call("run_workflow", request)));
        let reply = reply.unwrap();
        assert_has(&reply, json!({"status": "success"}));
        (elapsed, reply.id())
    };
    println!("A run with no step: {:.1} ms", median((0..11).map(|_| call(json!({"script": "return 1"})).0)));
    for level in ["read-only", "safe-edit"] {
        let script = format!(
            "for (let n = 0; n < 200; n++) await run({{prompt: 'ping ' + n, permission: '{level}'}})"
        );
        println!(
            "A step at {level}, one after another: {:.1} ms",
            call(json!({"script": script, "max_agents": 200})).0 / 200.0
        );
    }

    let script =
        format!("return (await pipeline([...Array({STEPS}).keys()], (n) => agent('ping ' + n))).length");
    let (peak, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let (elapsed, id) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut pid = None;
            while !is_over.load(Relaxed) {
                pid = pid.or_else(|| {
                    rig.processes()
                        .into_iter()
                        .find(|(_, args)| args.ends_with("--workflow"))
                        .map(|(pid, _)| pid)
                });
                peak.fetch_max(
                    pid.and_then(|pid| with_process(pid, sysinfo::Process::memory)).unwrap_or(0),
                    Relaxed,
                );
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let ran = call(json!({"script": script, "max_agents": STEPS}));
        is_over.store(true, Relaxed);
        ran
    });
    println!(
        "{STEPS} steps, eight at a time: {:.1} ms each, and {:.1} MB in the run's process",
        elapsed / STEPS as f64,
        peak.load(Relaxed) as f64 / 1e6
    );
    println!("Resuming them: {:.0} ms", median((0..5).map(|_| call(json!({"session_id": id})).0)));
    println!("Resuming them at the terminal: {:.0} ms", time(|| rig.cli(&["workflow", "--session", &id])));
    println!("Listing the sessions: {:.0} ms", time(|| rig.cli(&["sessions"])));
    println!("`understudy usage`: {:.0} ms", time(|| rig.cli(&["usage"])));
}
