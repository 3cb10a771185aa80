//! Workflows and batches whose commands run in the sandbox, while their processes are killed at random.

use fastrand::Rng;

use crate::*;

const TASKS_IN_A_ROUND: usize = 6;

/// A prompt whose agent writes the file `name` through a command, and then answers with that name.
fn task(name: &str) -> String {
    script(json!([{"shell": format!("echo {name} > {name}")}, {"text": name}]))
}

/// Whether a process is killed while the work runs.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    None,
}

/// The victim is a step's worker, a run or a dispatcher.
fn cause(fault: Fault, rig: &Rig, random: &mut Rng) {
    let ours = rig.processes().into_iter().filter(|(_, args)| args.contains("__worker"));
    if let (Fault::Kill, Some((pid, _))) = (fault, random.choice(ours.collect::<Vec<_>>())) {
        sandbox::kill(pid);
    }
}

/// A kill may cost the whole batch. Without one every task succeeds, whatever was killed before.
fn run_batch(rig: &Rig, server: &mut Client, names: &[String], fault: Fault, random: &mut Rng) {
    let tasks: Vec<_> = names.iter().map(|name| json!({"session_id": name, "prompt": task(name)})).collect();
    // The wait only moves the kill to another stage.
    server.call("run_agents", json!({"tasks": tasks, "wait_ms": random.u64(..150)}));
    cause(fault, rig, random);
    for name in names {
        let reply = server.run(json!({"session_id": name, "wait_ms": 110_000}));
        if reply["status"] == "success" {
            assert_has(&reply, json!({"result": name}));
            // A killed neighbour's file may be listed too, as nobody can say whose it is.
            assert!(
                reply["changes"].as_array().unwrap().iter().any(|change| change["path"] == *name),
                "{reply:?}"
            );
            assert!(!reply["notes"].to_string().contains("Moved in"), "{reply:?}");
        } else {
            assert!(fault == Fault::Kill, "{reply:?}");
            assert_has(&reply, json!({"status": "error"}));
        }
    }
}

/// Whatever is killed, one resume must bring the run to its whole result. Without a kill it needs none.
fn run_workflow(rig: &Rig, server: &mut Client, names: &[String], fault: Fault, random: &mut Rng) {
    let prompts = json!(names.iter().map(|name| task(name)).collect::<Vec<_>>());
    let script = format!("return parallel({prompts}.map(prompt => () => agent(prompt)))");
    let id = server.call("run_workflow", json!({"script": script, "wait_ms": random.u64(..150)})).id();
    cause(fault, rig, random);
    let mut reply = server.run(json!({"session_id": id, "wait_ms": 110_000}));
    if reply["status"] == "running" {
        let sessions = rig.cli(&["sessions"]).stdout;
        let events = rig.cli(&["show", &id, "--view", "events"]).stdout;
        panic!("the run is stuck\n{sessions}\n{events}\n{:?}", rig.processes());
    }
    if reply["status"] != "success" {
        assert!(fault == Fault::Kill, "{reply:?}");
        reply = run(server, json!({"session_id": id}));
    }
    assert_has(&reply, json!({"status": "success", "output": names}));
    for name in names {
        assert_eq!(rig.read(name), Some(format!("{name}\n")));
    }
    server.call("undo_changes", json!({"session_id": id}));
    assert!(names.iter().all(|name| rig.read(name).is_none()), "{id} is not undone");
}

fn kill_at_random(rounds: usize) {
    let (rig, mut random) = (Rig::new().with_config("max_parallel = 2"), Rng::with_seed(11));
    let mut server = rig.server();
    for round in 0..rounds {
        let names = |kind| (0..TASKS_IN_A_ROUND).map(|n| format!("{kind}-{round}-{n}")).collect::<Vec<_>>();
        // Every second batch is spared, so at least half of all tasks succeed.
        let (in_batch, in_run) =
            if round % 2 == 0 { (Fault::Kill, Fault::None) } else { (Fault::None, Fault::Kill) };
        run_batch(&rig, &mut server, &names("task"), in_batch, &mut random);
        run_workflow(&rig, &mut server, &names("step"), in_run, &mut random);
        server.progress();
    }
    server.close();
    rig.assert_falls_quiet();
}

#[test]
fn random_kills_leave_every_run_resumable_and_no_result_wrong() {
    kill_at_random(6);
}

#[test]
#[ignore = "part of the long run"]
fn so_do_they_in_twelve_hundred_turns() {
    kill_at_random(100);
}
