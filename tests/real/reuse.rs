//! When turns are waiting, a backend that has finished takes the next. It must see nothing of the last.

use crate::permissions::unconfined;
use crate::rig::*;
use crate::settings::{hook_at, set};
use crate::support::*;

conformance!([claude, gemini, codex]:
    the_next_task_gets_the_same_process_and_nothing_of_the_last_which_still_resumes,
    a_backend_whose_session_left_a_process_is_not_reused,
    a_workflows_next_step_gets_the_same_process,
);
conformance!([claude, gemini, codex, openai]: an_approval_for_one_session_is_not_the_next_ones);

/// A task that stops at the gate before it answers.
fn task(id: &str, words: &str, steps: &[Value], gate: &Gate) -> Value {
    let steps: Value = steps.iter().cloned().chain([json!({"gate": gate.port, "text": "done"})]).collect();
    json!({"session_id": id, "prompt": format!("{words} {}", script(steps))})
}

fn one_at_a_time(server: &mut Client, tasks: &[Value]) -> u64 {
    server.begin("run_agents", json!({"tasks": tasks, "max_parallel": 1, "wait_ms": 110_000}))
}

/// Lets the task at the gate go on. Returns the backends that were alive while it was there.
fn backends_at(gate: &Gate, rig: &Rig) -> Vec<u32> {
    let model = gate.arrival();
    let backends = rig.backends();
    model.release();
    backends
}

fn the_next_task_gets_the_same_process_and_nothing_of_the_last_which_still_resumes(rig: Rig) {
    let gate = Gate::new();
    rig.write("sub/file", "");
    rig.write("show.sh", "echo \"in=$(basename \"$PWD\") tide=$TIDE. left=$(cat \"$TMPDIR/heron\").\"");
    let mut server = rig.server();
    let leave_traces =
        [rig.edit("driftwood.txt"), shell("echo feather > \"$TMPDIR/heron\"; cd sub; export TIDE=high")];
    let tasks = [
        task("a", "First heron.", &leave_traces, &gate),
        task("b", "Second gull.", &[shell("sh show.sh")], &gate),
    ];
    let call = one_at_a_time(&mut server, &tasks);
    let first = backends_at(&gate, &rig);
    let second = gate.arrival();
    assert_eq!(rig.backends(), first);
    assert!(rig.has_seen("Second gull.") && !rig.has_seen("First heron."));
    let folder = rig.work.file_name().unwrap().to_string_lossy();
    assert_says(&json!(rig.told()), &format!("in={folder} tide=. left=."));
    // What each is told of the repository as it starts.
    assert!(rig.cli == Codex || rig.has_seen("driftwood.txt"));

    let follow_up = server.run(json!({"session_id": "a", "prompt": doing([])}));
    assert_has(&follow_up, json!({"status": "success"}));
    assert!(!follow_up.to_string().contains("replayed"), "{}", *follow_up);
    assert!(rig.has_seen("First heron.") && !rig.has_seen("Second gull."));
    second.release();
    assert_has(&server.finish(call), json!({"totals": {"success": 2}}));

    // Each session pays for its own requests only.
    let tasks = ["c", "d"].map(|id| json!({"session_id": id, "prompt": doing([])}));
    let call = one_at_a_time(&mut server, &tasks);
    server.finish(call);
    let [first, second] = ["c", "d"].map(|id| server.run(json!({"session_id": id}))["usage"].clone());
    assert!(first["output_tokens"].is_u64() && first == second, "{first} {second}");
    rig.quit(server);
}

fn a_backend_whose_session_left_a_process_is_not_reused(rig: Rig) {
    let (gate, background) = (Gate::new(), Gate::new());
    let rig = rig.with("AGENT_PERMISSION", "yolo");
    let mut server = rig.server();
    let leave_process = [shell(background.escaping_command())];
    let call = one_at_a_time(&mut server, &[task("a", "", &leave_process, &gate), task("b", "", &[], &gate)]);
    let process = background.arrival();
    let first = backends_at(&gate, &rig);
    process.assert_dies();
    assert!(backends_at(&gate, &rig).iter().any(|pid| !first.contains(pid)));
    assert_has(&server.finish(call), json!({"totals": {"success": 2}}));
}

fn a_workflows_next_step_gets_the_same_process(rig: Rig) {
    let gate = Gate::new();
    let [first, second] =
        ["First heron.", "Second gull."].map(|words| task("", words, &[], &gate)["prompt"].clone());
    let workflow = format!(
        "export const meta = {{name: 'two', description: 'Two steps'}}\nawait agent({first}); return agent({second})"
    );
    let mut server = rig.server();
    let call = server.begin("run_workflow", json!({"script": workflow, "wait_ms": 110_000}));
    assert_eq!(backends_at(&gate, &rig), backends_at(&gate, &rig));
    assert_has(&server.finish(call), json!({"status": "success"}));
    assert!(rig.has_seen("Second gull.") && !rig.has_seen("First heron."));
}

fn an_approval_for_one_session_is_not_the_next_ones(rig: Rig) {
    rig.configure("approvals = 'caller'");
    let mut server = rig.server();
    let tasks =
        ["a", "b"].map(|id| json!({"session_id": id, "prompt": doing([unconfined(&rig, "git tag -f v1")])}));
    let call = one_at_a_time(&mut server, &tasks);
    server.finish(call);
    let allowed =
        server.call("answer_session", json!({"session_id": "a", "allow": true, "for_session": true}));
    assert_has(&allowed, json!({"status": "success"}));
    assert_has(
        &server.run(json!({"session_id": "b", "wait_ms": 100_000})),
        json!({"status": "waiting_input"}),
    );
}

#[test]
fn claude_is_not_reused_where_clear_is_the_users_command_or_a_hook_would_miss_a_start() {
    let own_clear = |rig: &Rig| rig.write_home(".claude/commands/clear.md", "Clear the desk.");
    let hook = |rig: &Rig| set(&rig.user_file(), hook_at("SessionStart", &rig.root.join("started")));
    for arrange in [&own_clear as &dyn Fn(&Rig), &hook] {
        let (rig, gate) = (Rig::new(Claude), Gate::new());
        arrange(&rig);
        let mut server = rig.server();
        let call =
            one_at_a_time(&mut server, &[task("a", "First heron.", &[], &gate), task("b", "", &[], &gate)]);
        let first = backends_at(&gate, &rig);
        assert!(backends_at(&gate, &rig).iter().any(|pid| !first.contains(pid)));
        assert_has(&server.finish(call), json!({"totals": {"success": 2}}));
        assert!(!rig.has_seen("First heron."));
        assert_eq!(rig.request_count(), 2);
    }
}

#[test]
fn what_codexs_model_stores_from_a_script_is_not_the_next_sessions() {
    let (rig, gate) = (Rig::new(Codex), Gate::new());
    let step =
        |code: &str| [json!({"tool": "exec", "input": format!("{code}; text(`kept=${{load('bird')}}`)")})];
    let mut server = rig.server();
    let call = one_at_a_time(
        &mut server,
        &[task("a", "", &step("store('bird', 'heron')"), &gate), task("b", "", &step(""), &gate)],
    );
    let seen = ["kept=heron", "kept=undefined"].map(|words| {
        let model = gate.arrival();
        assert_says(&json!(rig.told()), words);
        let backends = rig.backends();
        model.release();
        backends
    });
    assert_eq!(seen[0], seen[1]);
    assert_has(&server.finish(call), json!({"totals": {"success": 2}}));
}
