//! Reaching a turn that is under way, and what a task can bring with it.

use crate::rig::*;
use crate::support::*;

conformance!([claude, codex, grok, qwen, openai]: a_message_reaches_the_running_turn_at_its_next_step, a_message_during_the_last_request_is_answered_too, a_message_starts_no_request_once_the_budget_is_spent);
conformance!([gemini]: elsewhere_it_is_queued);
conformance!(
    [claude, gemini, codex, opencode, grok, copilot, qwen, openai]:
    after_an_interrupt_the_model_knows_its_task,
    an_image_the_rest_of_the_repository_and_a_commands_output_are_at_hand,
);

const PIXELS: &[u8] = include_bytes!("../fixtures/square.png");

fn steer(server: &mut Client, prompt: &str) -> Reply {
    server.run(json!({"session_id": "s", "prompt": prompt, "steer": true, "wait_ms": 0}))
}

fn a_message_reaches_the_running_turn_at_its_next_step(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let call =
        server.begin("run_agent", json!({"session_id": "s", "prompt": doing([shell(gate.command())])}));
    let command = gate.arrival();
    assert_has(&steer(&mut server, "Use the heron's name."), json!({"status": "running", "turn": 1}));
    // These two are told at once, and the others once the command has ended.
    while matches!(rig.cli, Codex | Grok)
        && !server.incoming("notifications/progress").to_string().contains("is told")
    {}
    command.release();
    assert_has(&server.finish(call), json!({"status": "success", "result": "done", "turn": 1}));
    assert_eq!((rig.request_count(), rig.has_seen("the heron's name")), (2, true));
    assert_holds(&rig.cli(&["show", "s", "--view", "prompt"]).stdout, "the heron's name");
    assert_holds(&rig.cli(&["show", "s", "--view", "events"]).stdout, "is told: Use the heron's name.");
}

fn a_message_during_the_last_request_is_answered_too(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let call = server.begin(
        "run_agent",
        json!({"session_id": "s", "prompt": script(json!([{"gate": gate.port, "text": "first"}]))}),
    );
    let request = gate.arrival();
    steer(&mut server, &script(json!([{"text": "second"}])));
    request.release();
    let reply = server.finish(call);
    assert_has(&reply, json!({"status": "success", "turn": 1, "result": "first\n\nsecond"}));
    assert_has(
        &server.run(json!({"session_id": "s", "prompt": doing([])})),
        json!({"result": "done", "turn": 2}),
    );
}

fn a_message_starts_no_request_once_the_budget_is_spent(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let prompt = script(json!([{"gate": gate.port, "text": "first"}]));
    let call = server.begin("run_agent", json!({"session_id": "s", "prompt": prompt, "budget_tokens": 10}));
    let request = gate.arrival();
    steer(&mut server, "And one more thing.");
    request.release();
    let reply = server.finish(call);
    assert_has(&reply, json!({"reason": "budget"}));
    assert_says(&reply["result"], "first");
    assert_eq!(rig.request_count(), 1);
}

fn elsewhere_it_is_queued(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    server.begin(
        "run_agent",
        json!({"session_id": "s", "prompt": script(json!([{"gate": gate.port, "text": "first"}]))}),
    );
    let request = gate.arrival();
    let queued = steer(&mut server, &doing([]));
    assert_has(&queued, json!({"status": "queued", "turn": 2}));
    assert_says(&queued["notes"][0], "gemini takes no message during a turn");
    request.release();
    assert_has(&server.run(json!({"session_id": "s"})), json!({"result": "done", "turn": 2}));
}

fn after_an_interrupt_the_model_knows_its_task(rig: Rig) {
    let (gate, mut server) = (Gate::new(), rig.server());
    let task = format!("The word is heron. {}", script(json!([{"gate": gate.port, "text": "late"}])));
    server.begin("run_agent", json!({"session_id": "s", "prompt": task}));
    let _held = gate.arrival();
    let reply = server.run(json!({"session_id": "s", "prompt": doing([]), "interrupt": true}));
    assert_has(&reply, json!({"status": "success", "turn": 2}));
    assert!(rig.has_seen("The word is heron."));
}

fn an_image_the_rest_of_the_repository_and_a_commands_output_are_at_hand(rig: Rig) {
    rig.write("app/shot.png", PIXELS);
    rig.write("lib/shared.txt", "the-neighbour's-words");
    rig.write("lib/.env", "KEY=the-neighbours-secret");
    let read =
        |path: &str| if rig.cli == Codex { shell(format!("cat ../{path}")) } else { rig.read_step(path) };
    let prompt = doing([shell("echo $((6 * 7))"), read("lib/shared.txt"), read("lib/.env")]);
    let mut server = rig.server();
    // These two send an image only to a model that they know to take one.
    let model = (rig.cli == Qwen).then_some("qwen3-vl-plus");
    let takes_images = json!({"provider": {"scripted": {"models": {"claude-sonnet-4-6": {"modalities": {"input": ["text", "image"], "output": ["text"]}}}}}});
    rig.write_home(".config/opencode/opencode.jsonc", takes_images.to_string());
    let mut task =
        json!({"cwd": rig.work.join("app"), "prompt": prompt, "files": ["shot.png"], "model": model});
    if rig.cli == Grok {
        assert_says(&server.run(task.clone())["error"], "grok takes no image");
        task["files"].take();
    }
    let reply = server.run(task);
    assert_has(&reply, json!({"result": "done"}));
    assert!(
        rig.cli == Grok || (rig.has_seen("image/png") && rig.has_seen("iVBORw0KGgo")),
        "no image: {reply:?}"
    );
    assert!(rig.has_seen("the-neighbour's-words") && !rig.has_seen("neighbours-secret"), "{}", rig.told());
    let events = server.call("inspect_session", json!({"session_id": reply.id(), "view": "events"}));
    assert!(
        events.text("result").lines().any(|line| line.contains("\"printed\"") && line.contains("42")),
        "{events:?}"
    );
}
