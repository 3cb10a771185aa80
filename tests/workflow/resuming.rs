//! Stopping, killing, resuming and undoing a run.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::model::{Request, play, play_step};
use crate::support::script::wait_at;
use crate::*;

/// Two agents side by side, a worktree with a follow-up and its apply, and an agent that changes the same file again.
fn varied_script() -> String {
    format!(
        "const pair = await parallel([() => agent({}), () => agent({})])
         const work = await run({{prompt: {}, isolation: 'worktree'}})
         await run({{session_id: work.session_id, prompt: {}}})
         const {{applied}} = await apply(work)
         return [pair, applied, await agent({}), await agent('ping')]",
        writing("a", "1\n"),
        saying("looked"),
        writing("b", "1\n"),
        writing("c", "1\n"),
        writing("b", "2\n"),
    )
}

const REQUESTS: usize = 10;

fn varied_result() -> Value {
    let changes = json!([{"path": "a"}, {"path": "b", "added": 1}, {"path": "c"}]);
    json!({"status": "success", "output": [["wrote a", "looked"], ["b", "c"], "wrote b", "pong"], "changes": changes})
}

fn kill_run(rig: &Rig) {
    for (pid, _) in rig.processes().into_iter().filter(|(_, args)| args.ends_with("--workflow")) {
        sandbox::kill(pid);
    }
}

fn files(rig: &Rig) -> [Option<String>; 3] {
    ["a", "b", "c"].map(|name| rig.read(name))
}

/// The kill comes while the model has the request. The seed decides whether the step ends before the run is resumed.
#[test]
fn a_run_that_is_killed_at_any_step_is_resumed_to_the_same_result_with_no_request_repeated() {
    let mut random = fastrand::Rng::with_seed(17);
    for held in 0..REQUESTS {
        let (gate, count) = (Gate::new(), AtomicUsize::new(0));
        let port = gate.port.into();
        let rig = Rig::at(Model::answering(move |request: &Request| {
            if count.fetch_add(1, SeqCst) == held {
                wait_at(port);
            }
            play(request)
        }));
        let mut server = rig.server();
        let first = server.begin("run_workflow", json!({"script": varied_script(), "session_id": "r"}));
        let mut request = Some(gate.arrival());
        kill_run(&rig);
        assert_has(&server.finish(first), json!({"reason": "interrupted"}));
        if random.bool() {
            request = None;
            rig.cli(&["show", "r-1", "--wait"]);
        }
        server.call("run_workflow", json!({"session_id": "r", "wait_ms": 0}));
        drop(request);
        assert_has(&run(&mut server, json!({"session_id": "r"})), varied_result());
        assert_eq!(rig.model.requests().len(), REQUESTS, "killed at request {held}");
        assert_has(
            &rig.cli(&["sessions", "--json"]).json()["sessions"][0],
            json!({"input_tokens": 11 * REQUESTS}),
        );
        assert_has(
            &server.call("undo_changes", json!({"session_id": "r"})),
            json!({"restored": ["a", "b", "c"]}),
        );
    }
}

#[test]
fn a_kill_that_cuts_the_journal_short_anywhere_repeats_no_step_that_it_had_announced() {
    let rig = Rig::new();
    let mut server = rig.server();
    let id =
        run(&mut server, json!({"script": "return [await agent('ping 1'), await agent('ping 2')]"})).id();
    let file = rig.store().join(&id).join("journal");
    let whole = std::fs::read_to_string(&file).unwrap();
    for length in [whole.len() - 5, whole.rfind('\n').unwrap()] {
        std::fs::write(&file, &whole[..length]).unwrap();
        assert_has(&run(&mut server, json!({"session_id": id})), json!({"output": ["pong", "pong"]}));
    }
    assert_eq!(rig.model.requests().len(), 2);
}

#[test]
fn one_undo_takes_back_a_whole_run_and_then_only_its_writing_steps_are_repeated() {
    let rig = Rig::new();
    let mut server = rig.server();
    let reply = run(&mut server, json!({"script": varied_script()}));
    assert_has(&reply, varied_result());
    let (session, written) = (json!({"session_id": reply.id()}), files(&rig));
    rig.write("mine", "kept");
    assert_holds(&rig.cli(&["diff", &reply.id()]).stdout, "+2");
    assert_has(
        &server.call("undo_changes", json!({"session_id": reply.id(), "dry_run": true})),
        json!({"restored": ["a", "b", "c"]}),
    );
    assert_has(
        &server.call("undo_changes", session.clone()),
        json!({"restored": ["a", "b", "c"], "conflicts": []}),
    );
    assert_eq!((files(&rig), rig.read("mine").as_deref()), ([None, None, None], Some("kept")));

    // The worktree still has its work. The last agent is asked again, as it looked at other files.
    assert_has(&run(&mut server, session.clone()), varied_result());
    assert_eq!((rig.model.requests().len(), files(&rig)), (REQUESTS + 5, written.clone()));
    assert_has(&run(&mut server, session.clone()), varied_result());
    assert_eq!(rig.model.requests().len(), REQUESTS + 5);

    assert_has(&server.call("undo_changes", session), json!({"restored": ["a", "b", "c"], "conflicts": []}));
    rig.cli(&["undo", &reply.id(), "--redo"]);
    assert_eq!(files(&rig), written);
}

#[test]
fn a_step_counts_while_its_change_is_in_a_file_that_a_person_has_edited() {
    let rig = Rig::new();
    rig.write("list", "1\n2\n3\n4\n5\n6\n");
    let mut server = rig.server();
    let id = run(
        &mut server,
        json!({"script": format!("return agent({})", writing("list", "one\n2\n3\n4\n5\n6\n"))}),
    )
    .id();
    for (content, is_reused) in
        [("one\n2\n3\n4\n5\nsix\n", json!(true)), ("1\n2\n3\n4\n5\nsix\n", json!(null))]
    {
        rig.write("list", content);
        assert_has(
            &run(&mut server, json!({"session_id": id})),
            json!({"status": "success", "steps": [{"reused": is_reused}]}),
        );
    }
}

#[test]
fn steps_that_change_one_file_side_by_side_are_undone_together() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let slow =
        prompt(json!([{"write": "README.md", "content": "first\n"}, {"gate": gate.port, "text": "done"}]));
    let quick = prompt(json!([{"gate": gate.port, "shell": "echo second >> README.md"}, {"text": "done"}]));
    let (before, mut server) = (rig.read("README.md"), rig.server());
    let script = format!("await Promise.all([agent({slow}), agent({quick})])");
    let call = server.begin("run_workflow", json!({"script": script, "session_id": "r"}));
    drop([gate.arrival(), gate.arrival()]);
    assert_has(&server.finish(call), json!({"status": "success"}));
    assert_eq!(rig.read("README.md").as_deref(), Some("first\nsecond\n"));
    assert_has(&server.call("undo_changes", json!({"session_id": "r"})), json!({"conflicts": []}));
    assert_eq!(rig.read("README.md"), before);
}

#[test]
fn an_edited_script_repeats_only_the_calls_that_have_changed() {
    let rig = Rig::new();
    let mut server = rig.server();
    rig.write(
        ".claude/workflows/w.js",
        "return [await agent('ping a'), await agent('ping b'), await agent('ping b')]",
    );
    let id = run(&mut server, json!({"name": "w"})).id();
    rig.write(".claude/workflows/w.js", "await agent('ping new'); return [await agent('ping b', {label: 'renamed'}), await agent('ping a'), await agent('ping b')]");
    let reply = run(&mut server, json!({"session_id": id}));
    assert_has(
        &reply,
        json!({"turn": 2, "steps": [{"reused": null}, {"reused": true}, {"reused": true}, {"reused": true}]}),
    );
    assert_eq!(rig.model.requests().len(), 4);
}

#[test]
fn a_stop_ends_every_step_and_a_stopped_step_goes_on_in_its_own_worktree() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let task = prompt(json!([{"shell": "echo x >> a"}, {"gate": gate.port, "text": "done"}]));
    let mut server = rig.server();
    let script = format!("return apply(await run({{prompt: {task}, isolation: 'worktree'}}))");
    let call = server.begin("run_workflow", json!({"script": script, "session_id": "r"}));
    let _held = gate.arrival();
    assert_says(&server.call("undo_changes", json!({"session_id": "r"}))["error"], "has not ended");
    server.call("stop_sessions", json!({"session_ids": ["r"]}));
    assert_has(
        &server.finish(call),
        json!({"reason": "cancelled", "steps": [{"reason": "cancelled"}], "usage": {"input_tokens": 11}}),
    );
    assert_eq!(rig.processes().len(), 1);

    let call = server.begin("run_workflow", json!({"session_id": "r"}));
    gate.arrival().release();
    assert_has(&server.finish(call), json!({"status": "success"}));
    assert_eq!(rig.read("a").as_deref(), Some("x\nx\n"));
}

#[test]
fn an_attached_run_ends_with_its_host_and_a_detached_one_outlives_it() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let script = format!("return agent({})", prompt(json!([{"gate": gate.port, "text": "done"}])));
    for (name, detach) in [("attached", false), ("detached", true)] {
        let mut server = rig.server();
        server.begin("run_workflow", json!({"script": script, "session_id": name, "detach": detach}));
        let step = gate.arrival();
        server.kill();
        if !detach {
            rig.assert_falls_quiet();
        }
        step.release();
        let reason = if detach { json!(null) } else { json!("interrupted") };
        assert_has(&rig.cli(&["show", name, "--wait", "--json"]).json(), json!({"reason": reason}));
    }
    rig.assert_falls_quiet();
}

#[test]
fn stopping_a_killed_run_ends_the_steps_that_it_left() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let script = format!(
        "return agent({})",
        prompt(json!([{"write": "a", "content": "x"}, {"gate": gate.port, "text": "done"}]))
    );
    let mut server = rig.server();
    let call = server.begin("run_workflow", json!({"script": script, "session_id": "r"}));
    let _held = gate.arrival();
    kill_run(&rig);
    assert_has(&server.finish(call), json!({"reason": "interrupted"}));
    server.call("stop_sessions", json!({"session_ids": ["r"]}));
    assert_has(&server.call("undo_changes", json!({"session_id": "r"})), json!({"restored": ["a"]}));
    server.close();
    rig.assert_falls_quiet();
}

#[test]
fn a_resumed_run_runs_its_last_check_again_and_asks_no_agent() {
    let rig = Rig::new();
    let mut server = rig.server();
    let script = format!(
        "const step = (prompt, check) => run({{prompt, check}})
         return [await step({}, 'test ! -e b'), await step({}, 'grep -q 1 a')].map((it) => [it.check.passed, it.result])",
        writing("a", "1"),
        writing("b", "1")
    );
    let session = json!({"session_id": run(&mut server, json!({"script": script})).id()});
    for (content, passes) in [("1\nmore", true), ("2", false), ("1", true)] {
        rig.write("a", content);
        let reply = run(&mut server, session.clone());
        let status = if passes { "success" } else { "partial" };
        assert_has(&reply, json!({"status": status, "output": [[true, "wrote a"], [passes, "wrote b"]]}));
        assert_has(&reply["steps"][1], json!({"reused": true, "check_passed": passes}));
    }
    assert_eq!(rig.model.requests().len(), 4);
}

#[test]
fn a_reader_is_asked_again_when_its_files_have_changed_and_the_run_did_not_change_them() {
    let rig = Rig::new();
    let mut server = rig.server();
    let script = format!(
        "await agent('ping 1', {{files: ['README.md']}}); await agent({})
         await agent('ping 2', {{files: ['README.md']}}); await agent('ping 3', {{files: ['a']}})",
        writing("a", "1")
    );
    let session = json!({"session_id": run(&mut server, json!({"script": script})).id()});
    rig.write("README.md", "other");
    assert_has(
        &run(&mut server, session),
        json!({"steps": [{"reused": true}, {"reused": true}, {"reused": null}, {"reused": true}]}),
    );
}

#[test]
fn a_reader_is_asked_again_when_a_file_that_it_opened_has_changed() {
    let rig = Rig::new();
    ["edited", "removed", "src/named", "same", "unread", "lib/gone.md", "replaced", "older", "calm/file"]
        .iter()
        .for_each(|path| rig.write(path, "1\n"));
    let read = |path: &str| json!({"tool": "read_file", "input": {"path": path}});
    let steps = [
        read("edited"),
        read("removed"),
        json!({"shell": "cd src && sed -n 1,5p named"}),
        json!({"shell": "cat lib/gone.md"}),
        read("replaced"),
        read("same"),
        read("never-there"),
        json!({"shell": "cd src; cat ../same"}),
        json!({"shell": "grep -r 1 calm"}),
        json!({"shell": "grep -r 1 src"}),
        json!({"tool": "search", "input": {"query": "1"}}),
    ];
    let call = |step: Value| format!("await agent({})\n", prompt(json!([step, {"text": "read"}])));
    let mut server = rig.server();
    let session = json!({"session_id": run(&mut server, json!({"script": steps.map(call).concat()})).id()});

    // Twice, because events are dated in whole milliseconds.
    (0..2).for_each(|_| support::trees::wait_for_the_file_clock(&rig.root));
    ["edited", "src/named", "unread"].iter().for_each(|path| rig.write(path, "2\n"));
    ["removed", "lib/gone.md"].iter().for_each(|path| std::fs::remove_file(rig.work.join(path)).unwrap());
    std::fs::rename(rig.work.join("older"), rig.work.join("replaced")).unwrap();
    let mut reused = || {
        let steps = run(&mut server, session.clone())["steps"].clone();
        steps.as_array().unwrap().iter().map(|step| step["reused"] == true).collect::<Vec<_>>()
    };
    assert_eq!(reused(), [false, false, false, false, false, true, true, true, true, false, false]);
    assert_eq!(reused(), [true; 11]);
}

#[test]
fn a_reader_is_asked_again_when_its_image_has_changed() {
    let (rig, image) = (Rig::new(), include_bytes!("../fixtures/square.png"));
    rig.write("a.png", image);
    let mut server = rig.server();
    let id = run(&mut server, json!({"script": "await agent('ping', {files: ['a.png']})"})).id();
    rig.write("a.png", [&image[..], &[0]].concat());
    assert_has(&run(&mut server, json!({"session_id": id})), json!({"steps": [{"reused": null}]}));
}

#[test]
fn a_reader_of_undone_work_is_asked_again_and_new_work_in_a_worktree_repeats_no_reader() {
    let rig = Rig::new();
    let mut server = rig.server();
    let script = |middle: &str| format!("await agent('ping 1'); {middle}; await agent('ping 2')");
    let id = run(&mut server, json!({"script": script(&format!("await agent({})", writing("a", "1")))})).id();
    server.call("undo_changes", json!({"session_id": id}));
    assert_has(
        &run(&mut server, json!({"session_id": id, "script": script("")})),
        json!({"steps": [{"reused": true}, {"reused": null}]}),
    );
    let apart = format!("await agent({}, {{isolation: 'worktree'}})", writing("b", "1"));
    assert_has(
        &run(&mut server, json!({"session_id": id, "script": script(&apart)})),
        json!({"steps": [{"reused": true}, {"reused": null}, {"reused": true}]}),
    );
}

#[test]
fn a_failure_that_was_made_good_is_not_tried_again() {
    let rig = Rig::new();
    let mut server = rig.server();
    let script = format!(
        "const it = await run({{prompt: {}}}); return (await run({{session_id: it.session_id, prompt: {}}})).result",
        dying(),
        saying("pong")
    );
    let id = run(&mut server, json!({"script": script})).id();
    assert_has(&run(&mut server, json!({"session_id": id})), json!({"status": "success", "output": "pong"}));
    assert_eq!(rig.model.requests().len(), 2);
}

#[test]
fn a_resumed_run_reads_its_own_file_again_with_the_limits_that_are_now_in_it() {
    let rig = Rig::new();
    let script = |word: &str| format!("export const meta = {{name: 'audit'}}; return '{word}'");
    rig.write(".claude/workflows/audit.js", script("original"));
    rig.write(".claude/workflows/copy.js", script("copy"));
    assert_holds(&rig.cli(&["workflow"]).stdout, "copy");
    rig.cli(&["workflow", "copy", "--session", "named"]);
    assert_eq!(rig.cli(&["workflow", "--session", "named"]).stdout, "copy\n");

    let limited = |most| {
        format!(
            "---\nmax_agents: {most}\n---\n```js title=x.js\nawait agent('ping 1'); return agent('ping 2')\n```"
        )
    };
    rig.write("x.md", limited(1).replace("await", "null.x; await"));
    rig.cli(&["workflow", "x.md", "--session", "file"]);
    rig.write("x.md", limited(2));
    assert_eq!(rig.cli(&["workflow", "--session", "file"]).stdout, "pong\n");
}

#[test]
fn asking_after_a_run_spends_nothing_new() {
    let rig = Rig::new();
    let mut server = rig.server();
    rig.write("w.js", "await agent('ping 1'); await agent('ping 2')");
    rig.cli(&["workflow", "w.js", "--session", "dry", "--dry-run"]);
    assert_says(&run(&mut server, json!({"session_id": "dry"}))["notes"][0], "dry run");
    assert_eq!(rig.model.requests().len(), 0);

    rig.cli(&["workflow", "w.js", "--session", "r", "--max-agents", "1", "--detach"]);
    server.close();
    rig.assert_falls_quiet();
    let mut server = rig.server();
    assert_has(&run(&mut server, json!({"session_id": "r"})), json!({"reason": "budget", "turn": 1}));
    assert_has(&run(&mut server, json!({"session_id": "r"})), json!({"status": "success", "turn": 2}));
}

#[test]
fn a_killed_run_counts_a_step_whose_usage_never_reached_its_event_log() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let script =
        format!("await agent('ping'); await agent({})", prompt(json!([{"gate": gate.port, "text": "late"}])));
    let mut server = rig.server();
    let call = server.begin("run_workflow", json!({"script": script, "session_id": "r"}));
    let _request = gate.arrival();
    std::fs::remove_file(rig.home.join(".understudy/sessions/r/0001.events")).unwrap();
    kill_run(&rig);
    assert_has(&server.finish(call), json!({"reason": "interrupted", "usage": {"input_tokens": 11}}));
}

#[test]
fn a_step_whose_answer_was_not_what_was_asked_for_is_continued() {
    let rig = Rig::at(Model::answering(|request: &Request| {
        let is_resumed = request.body.to_string().contains("cut short before");
        play_step(&json!({"text": if is_resumed { r#"{"n": 1}"# } else { "Some prose." }}), request)
    }));
    let mut server = rig.server();
    let script = "return agent('Count.', {schema: {type: 'object', required: ['n']}})";
    let failed = run(&mut server, json!({"script": script}));
    assert_has(&failed, json!({"reason": "step_failed", "steps": [{"reason": "invalid_output"}]}));
    let resumed = run(&mut server, json!({"session_id": failed.id()}));
    assert_has(&resumed, json!({"status": "success", "output": {"n": 1}}));
}
