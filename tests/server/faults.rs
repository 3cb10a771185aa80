//! Load and faults. Each runs small with the other tests, and at full size with `--ignored`.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::sandbox::kill;
use crate::*;

/// Four servers share one store while servers, workers and CLIs are killed at random.
fn kill_at_random(turns: u32) {
    let (sandbox, gate, mut random) =
        (yolo().with_config("max_parallel = 3"), Gate::new(), Rng::with_seed(7));
    let mut servers = [(); 4].map(|()| sandbox.server());
    let mut answers = BTreeMap::new();
    for number in 0..turns {
        let (which, id, answer) =
            (random.usize(..4), format!("s{}", random.u32(..turns / 4)), format!("answer {number}"));
        let work = [
            json!({"write": format!("{}.txt", number % 7), "content": answer}),
            json!({"shell": gate.escaping_command()}),
            json!({"shell": "true"}),
        ];
        let prompt = script(json!([random.choice(&work), {"text": answer}]));
        // The wait only moves the kill that follows to another stage of the turn.
        let task = json!({"session_id": id, "prompt": prompt, "detach": random.u8(..4) == 0, "wait_ms": random.u64(..40)});
        let reply = servers[which].run(task);
        let turn = reply["turn"].as_u64().unwrap_or_else(|| panic!("{reply:?}"));
        assert!(
            answers.insert((id, turn), (answer, reply["status"] == "success")).is_none(),
            "a turn was given twice"
        );
        let victims = |part: &str| {
            sandbox
                .processes()
                .into_iter()
                .filter(|(_, args)| args.contains(part))
                .map(|(pid, _)| pid)
                .collect::<Vec<_>>()
        };
        match random.u8(..8) {
            0 => servers[which] = sandbox.server(),
            1 => random.choice(victims("__worker")).into_iter().for_each(kill),
            2 => random.choice(victims("stream-json")).into_iter().for_each(kill),
            _ => {}
        }
    }
    drop(servers);

    let (mut reader, mut whole) = (sandbox.server(), 0);
    for ((id, turn), (answer, was_finished)) in &answers {
        assert!(reader.run(json!({"session_id": id}))["exit_code"].is_i64(), "{id} is shown as running");
        let page = reader.call("inspect_session", json!({"session_id": id, "turn": turn}));
        let is_whole = page["status"] == "success" && page["result"] == *answer;
        assert!(is_whole || (page["status"] == "error" && !was_finished), "{page:?}");
        whole += u32::from(is_whole);
    }
    assert!(whole >= turns / 4, "only {whole} of {turns} turns finished");
    drop(reader);
    sandbox.assert_falls_quiet();
    let left = |folder| std::fs::read_dir(sandbox.home.join(".understudy").join(folder)).unwrap().count();
    assert_eq!((left("run"), left("sessions/.live")), (0, 0));
}

/// Megabytes of memory, and open descriptors.
#[cfg(target_os = "linux")]
fn footprint(pid: u32) -> (u64, usize) {
    (
        crate::support::sandbox::with_process(pid, |process| process.memory() >> 20).unwrap(),
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
    )
}

#[cfg(target_os = "linux")]
fn nothing_grows(turns: u32) {
    let sandbox = Sandbox::new().with_config("standby = false");
    let mut server = sandbox.server();
    let mut run = |count: u32, id: Option<&str>| {
        let prompt = script(
            json!([{"write": "a.txt", "content": "a"}, {"shell": "ls"}, {"text": "word ", "repeat": 5000}]),
        );
        (0..count).for_each(|_| {
            assert_has(&server.run(json!({"session_id": id, "prompt": prompt})), json!({"status": "success"}))
        });
        server.progress();
        server.child.id()
    };
    run(20, Some("long"));
    let worker = sandbox.workers()[0];
    let before = footprint(worker);
    let server = run(turns, Some("long"));
    let is_steady = |before: (u64, usize), after: (u64, usize)| {
        assert!(after.0 <= before.0 + 3 && after.1 <= before.1 + 8, "{before:?} to {after:?}")
    };
    is_steady(before, footprint(worker));
    run(20, None);
    let before = footprint(server);
    run(turns, None);
    is_steady(before, footprint(server));
}

/// The most memory that the worker has held, in megabytes, once these steps have been played.
#[cfg(target_os = "linux")]
fn peak_after(steps: Value) -> u64 {
    let sandbox = Sandbox::new().with_config("standby = false");
    let mut server = sandbox.server();
    assert_has(
        &server.run(json!({"prompt": script(steps), "wait_ms": 110_000})),
        json!({"status": "success", "result": "end"}),
    );
    let status = std::fs::read_to_string(format!("/proc/{}/status", sandbox.workers()[0])).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    peak.unwrap() >> 10
}

#[cfg(target_os = "linux")]
fn flood(megabytes: u64) -> u64 {
    let said =
        json!({"type": "assistant", "message": {"content": [{"type": "text", "text": "x".repeat(3000)}]}});
    let result = json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "content": "y".repeat(2000)}]}});
    let piece = json!({"type": "stream_event", "event": {"type": "content_block_delta", "delta": {"text": "z".repeat(5000)}}});
    peak_after(
        json!([{"raw": format!("{piece}\n{said}\n{result}"), "times": megabytes * 100}, {"text": "end"}]),
    )
}

#[test]
fn random_kills_lose_no_finished_turn_and_leave_no_process() {
    kill_at_random(60);
}

#[test]
#[ignore = "part of the long run"]
fn nor_do_a_thousand_turns_of_them() {
    kill_at_random(1000);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_and_descriptors_do_not_grow_with_turns() {
    nothing_grows(30);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "part of the long run"]
fn nor_with_a_thousand() {
    nothing_grows(1000);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_does_not_grow_with_the_stream() {
    assert!(flood(40) <= flood(1) + 4);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "part of the long run"]
fn a_gigabyte_of_events_takes_under_40_mb() {
    let peak = flood(1024);
    assert!(peak < 40, "{peak} MB");
}

#[test]
fn a_line_of_20_mb_is_read_whole() {
    let ran = Sandbox::new().cli(&["run", &script(json!([{"text": "0123456789", "repeat": 2_000_000}]))]);
    assert_eq!((ran.code, ran.stdout.len()), (Some(0), 20_000_001));
}

/// Needs the right to mount, which a user namespace gives.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "part of the long run"]
fn a_disk_that_fills_during_a_turn_still_takes_its_result() {
    let sandbox = yolo();
    sandbox.write_home(".understudy/mounted", "");
    ["mount", "unshare"].into_iter().for_each(|name| sandbox.install(name, &which::which(name).unwrap()));
    let mut command = sandbox.command("unshare");
    command
        .args(["-rm", "sh", "-c", "mount -t tmpfs -o size=2m small ~/.understudy && exec \"$0\""])
        .arg(&sandbox.binary);
    let mut server = Client::start(command);
    let steps = json!([{"write": "a.txt", "content": "a"}, {"shell": "cat /dev/zero > ~/.understudy/filler"}, {"text": "word ", "repeat": 2000}]);
    let reply = server.run(json!({"session_id": "a", "prompt": script(steps)}));
    assert_has(&reply, json!({"status": "success"}));
    assert!(!reply["notes"].to_string().contains("This result could not be stored"), "{reply:?}");
    assert_says(&reply["notes"], "events could not be stored");
    sandbox.workers().into_iter().for_each(kill);
    assert_has(
        &server.call("inspect_session", json!({"session_id": "a"})),
        json!({"status": "success", "result": "word ".repeat(2000)}),
    );
}

#[cfg(unix)]
#[test]
#[ignore = "part of the long run"]
fn a_frozen_worker_can_still_be_stopped() {
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut server = sandbox.server();
    let id = server.run(json!({"prompt": held_at(&gate), "wait_ms": 0})).id();
    let turn = gate.arrival();
    crate::support::sandbox::with_process(sandbox.workers()[0], |worker| {
        worker.kill_with(sysinfo::Signal::Stop)
    });
    assert_has(
        &server.call("stop_sessions", json!({"session_ids": [id]})),
        json!({"sessions": [{"reason": "interrupted"}]}),
    );
    turn.assert_dies();
}
