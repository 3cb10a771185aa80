//! A fault that passes is outlasted. One that will not fails the turn with the right reason, long before the CLI
//! would give up.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::rig::*;
use crate::support::model::{Request, Response, play};
use crate::support::*;

conformance!(a_bad_key_is_signed_out, no_login_is_signed_out);
// An unknown program tells us nothing of its retries.
conformance!([claude, gemini, codex, opencode, grok, copilot, qwen]:
    a_dead_endpoint_is_unreachable,
    a_turn_goes_on_after_its_cli_has_given_up,
    a_prompt_whose_first_request_fails_is_still_the_one_that_is_answered,
    each_turns_usage_counts_once_however_it_ends,
);
// copilot waits out a rate limit in silence, for about a minute.
conformance!([claude, gemini, codex, opencode, grok, qwen]: a_lasting_rate_limit_is_quota);

#[track_caller]
fn assert_fails(rig: &Rig, prompt: String, reason: &str) -> Reply {
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": prompt, "timeout_ms": 80_000}));
    assert_has(&reply, json!({"status": "error", "reason": reason}));
    assert!(!reply.text("error").contains("{\""), "the cause is raw JSON: {reply:?}");
    assert!(rig.backends().is_empty());
    reply
}

fn a_bad_key_is_signed_out(rig: Rig) {
    let rig = if rig.cli == PlainClaude { rig.with("CLAUDE_CODE_MAX_RETRIES", "0") } else { rig };
    let reply = assert_fails(
        &rig,
        script(json!([{"status": 401, "message": "Incorrect API key provided"}])),
        "signed_out",
    );
    let remedy = if rig.cli.is_plain() { "Sign in".to_owned() } else { format!("`{}", rig.cli) };
    assert_says(&reply["error"], &remedy);
}

fn no_login_is_signed_out(rig: Rig) {
    let refuse = |_: &model::Request| {
        model::Response::json(401, &json!({"error": {"message": "No auth credentials found"}}))
    };
    let mut rig = Rig::on(rig.cli, Model::answering(refuse));
    rig.sandbox.env.retain(|name, _| !name.ends_with("_API_KEY"));
    assert_fails(&rig, "ping".into(), "signed_out");
}

fn a_lasting_rate_limit_is_quota(rig: Rig) {
    rig.configure("retry_secs = 3");
    assert_fails(&rig, script(json!([{"status": 429, "message": "Rate limit reached"}])), "quota");
}

fn a_dead_endpoint_is_unreachable(mut rig: Rig) {
    // A socket that is bound and does not listen keeps its port, and refuses every connection.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    rig.model.url = format!("http://{}", socket.local_addr().unwrap());
    assert_fails(&Rig::on(rig.cli, rig.model), "ping".into(), "unreachable");
}

/// A model that plays its script, but refuses the request for the answer "done" while `is_down` says so.
fn with_outage(status: u16, is_down: impl FnMut() -> bool + Send + 'static) -> Model {
    let is_down = Mutex::new(is_down);
    Model::answering(move |request: &Request| {
        let is_for_answer = model::current_step(&request.body)["text"] == "done";
        if is_for_answer && is_down.lock().unwrap()() {
            let message = if status == 429 { "Rate limit reached" } else { "Overloaded" };
            return Response::json(
                status,
                &json!({"type": "error", "error": {"type": "api_error", "code": status, "message": message}}),
            );
        }
        play(request)
    })
}

#[track_caller]
fn assert_outlasts(rig: &Rig) -> Reply {
    let reply = rig.server().run(json!({"prompt": doing([rig.edit("a.txt")])}));
    assert_has(&reply, json!({"status": "success", "result": "done", "changes": [{"path": "a.txt"}]}));
    reply
}

/// The fault that has a CLI give up soonest, and how many it takes. opencode, copilot and qwen cannot be
/// hurried, and so outlast their two by themselves.
fn giving_up(cli: Cli) -> Rig {
    let (status, mut faults) = match cli {
        Claude => (529, 4),
        Codex | Grok => (429, 2),
        _ => (503, 2),
    };
    let is_down = move || {
        faults -= 1;
        faults >= 0
    };
    let rig = Rig::on(cli, with_outage(status, is_down));
    if cli == Gemini {
        let path = rig.home.join(".gemini/settings.json");
        let mut settings: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        settings["general"]["maxAttempts"] = 1.into();
        std::fs::write(path, settings.to_string()).unwrap();
    }
    rig
}

fn a_turn_goes_on_after_its_cli_has_given_up(rig: Rig) {
    let rig = giving_up(rig.cli);
    assert_outlasts(&rig);
    assert_eq!(rig.has_seen("Carry on"), !matches!(rig.cli, Opencode | Copilot | Qwen));
}

/// gemini forgets such a prompt, and would carry on with the one before.
fn a_prompt_whose_first_request_fails_is_still_the_one_that_is_answered(rig: Rig) {
    let rig = giving_up(rig.cli);
    let mut server = rig.server();
    server.run(json!({"session_id": "a", "prompt": script(json!([{"text": "the first answer"}]))}));
    assert_has(
        &server.run(json!({"session_id": "a", "prompt": doing([])})),
        json!({"status": "success", "result": "done"}),
    );
    assert_eq!(rig.request().to_string().matches(&doing([])).count(), 1);
}

#[test]
#[ignore = "part of the long run"]
fn every_cli_outlasts_each_outage_after_an_edit() {
    for (status, seconds) in [(529, 20), (429, 20), (503, 60)] {
        let outlast = move |cli| {
            let mut began = None;
            let is_down =
                move || began.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(seconds);
            let rig = Rig::on(cli, with_outage(status, is_down));
            println!("{cli}, {seconds} s of {status}: {} ms", assert_outlasts(&rig)["execution_time"]);
        };
        std::thread::scope(|scope| {
            _ = [Claude, Codex, Gemini, Opencode, Grok, Copilot, Qwen, Openai]
                .map(|cli| scope.spawn(move || outlast(cli)))
        });
    }
}

fn each_turns_usage_counts_once_however_it_ends(rig: Rig) {
    let (mut server, gate) = (rig.server(), Gate::new());
    let turn = |prompt: String| json!({"session_id": "a", "prompt": prompt});
    let first = server.run(turn(doing([])));
    let call = server.begin("run_agent", turn(doing([shell("ls"), gate.step()])));
    let _request = gate.arrival();
    server.call("stop_sessions", json!({"session_ids": ["a"]}));
    let stopped = server.finish(call);
    let last = server.run(turn(doing([])));
    assert_has(&stopped, json!({"reason": "cancelled"}));
    assert_has(&last, json!({"status": "success"}));
    // Each has had one reply from the model.
    let used = |reply: &Reply| {
        let tokens: u64 =
            ["input_tokens", "output_tokens"].iter().filter_map(|kind| reply["usage"][kind].as_u64()).sum();
        (tokens, reply["usage"]["cost_usd"].as_f64())
    };
    assert_eq!([used(&stopped), used(&last)], [used(&first); 2]);
    assert!(used(&first).0 > 0);
}

#[test]
fn a_batch_of_first_starts_on_one_opencode_database_finishes() {
    let rig = Rig::new(Opencode);
    let reply = rig.server().call("run_agents", json!({"tasks": vec![json!({"prompt": "ping"}); 6]}));
    assert_has(&reply, json!({"totals": {"success": 6}}));
}
