//! Asking about what the rules leave open.

use crate::*;

fn removal() -> Value {
    json!({"session_id": "a", "prompt": script(json!([{"shell": "git rm README.md"}, {"text": "ok"}]))})
}

fn asking(who: &str) -> Sandbox {
    Sandbox::new().with_config(&format!("approvals = '{who}'\ndeny_commands = ['git push']"))
}

#[test]
fn the_caller_can_allow_one_command_or_refuse_it_with_a_reason() {
    let sandbox = asking("caller");
    let mut server = sandbox.server();
    let waiting = server.run(removal());
    assert!(!waiting.is_error);
    assert_has(&waiting, json!({"status": "waiting_input"}));
    assert_says(&waiting["question"], "git rm README.md");
    let refused =
        server.call("answer_session", json!({"session_id": "a", "allow": false, "message": "We need it."}));
    assert_has(&refused, json!({"status": "partial", "denied": ["git rm README.md"]}));
    assert_says(&logged(&sandbox, "decision").pop().unwrap(), "We need it.");

    server.run(removal());
    // A turn that is queued behind the question shows it too.
    assert_has(
        &server.run(json!({"session_id": "a", "prompt": "hi"})),
        json!({"status": "waiting_input", "turn": 3}),
    );
    // Another host has not been shown the question, so its first answer only gets it that.
    let (mut other, allow) = (sandbox.server(), json!({"session_id": "a", "allow": true}));
    assert_has(&other.call("answer_session", allow.clone()), json!({"status": "waiting_input", "turn": 2}));
    assert_has(&other.call("answer_session", allow), json!({"status": "success", "turn": 2}));
    assert_eq!(sandbox.read("README.md"), None);
    assert_has(&server.run(removal()), json!({"status": "waiting_input"}));
}

#[test]
fn nobody_is_asked_about_what_is_denied_or_at_read_only() {
    let sandbox = asking("caller");
    let mut server = sandbox.server();
    assert_has(
        &server.run(json!({"prompt": script(json!([{"shell": "git push"}, {"text": "ok"}]))})),
        json!({"reason": "denied"}),
    );
    assert_has(
        &server.run(json!({"prompt": removal()["prompt"], "permission": "read-only"})),
        json!({"reason": "denied"}),
    );

    server.run(removal());
    let sandbox = sandbox.with("AGENT_PERMISSION", "read-only");
    let mut lesser = sandbox.server();
    lesser.run(json!({"session_id": "a"}));
    assert_says(
        &lesser.call("answer_session", json!({"session_id": "a", "allow": true}))["error"],
        "AGENT_PERMISSION",
    );
}

fn two_requests() -> String {
    script(json!([{"shell": "git commit -m x"}, {"shell": "git rm README.md"}, {"text": "ok"}]))
}

#[test]
fn a_late_answer_gets_the_open_question_and_does_not_approve_it() {
    let sandbox = asking("caller");
    let (mut late, mut quick) = (sandbox.server(), sandbox.server());
    assert_says(&late.run(json!({"session_id": "a", "prompt": two_requests()}))["question"], "git commit");
    quick.run(json!({"session_id": "a"}));
    quick.call("answer_session", json!({"session_id": "a", "allow": false}));

    let withheld = late.call("answer_session", json!({"session_id": "a", "allow": true}));
    assert_says(&withheld["question"], "git rm README.md");
    assert_says(&withheld["notes"], "Nothing was answered");
    assert!(sandbox.read("README.md").is_some());
    late.call("answer_session", json!({"session_id": "a", "allow": true}));
    assert_eq!(sandbox.read("README.md"), None);
}

#[test]
fn an_answer_that_names_its_question_reaches_no_other_however_often_it_is_sent() {
    let sandbox = asking("caller");
    let (mut server, mut other) = (sandbox.server(), sandbox.server());
    let first = server.run(json!({"session_id": "a", "prompt": two_requests()}));
    let answer = |to: &Reply| json!({"session_id": "a", "question_id": to["question_id"], "allow": true});
    server.call("answer_session", answer(&first));
    let second = server.call("answer_session", answer(&first));
    assert_says(&second["notes"], "Nothing was answered");
    assert!(sandbox.read("README.md").is_some());
    other.call("answer_session", answer(&second));
    assert_eq!(sandbox.read("README.md"), None);
}

#[test]
fn a_question_in_a_reply_that_the_host_may_have_given_up_on_does_not_count_as_seen() {
    let (sandbox, gate) = (asking("caller").with("UNDERSTUDY_WAIT_MS", "2000"), Gate::new());
    let mut server = sandbox.server();
    let prompt = script(json!([gate.step(), {"shell": "git rm README.md"}, {"text": "ok"}]));
    let long_call =
        server.begin("run_agent", json!({"session_id": "a", "prompt": prompt, "wait_ms": 100_000}));
    let turn = gate.arrival();
    // This lasts as long as the host is known to wait.
    assert_has(&server.run(json!({"session_id": "a"})), json!({"status": "running"}));
    turn.release();
    assert_has(&server.finish(long_call), json!({"status": "waiting_input"}));

    let allow = json!({"session_id": "a", "allow": true, "wait_ms": 100_000});
    assert_says(&server.call("answer_session", allow.clone())["notes"], "Nothing was answered");
    assert_has(&server.call("answer_session", allow), json!({"status": "success"}));
}

#[test]
fn an_unanswered_request_is_refused_in_time_and_waiting_is_no_stall() {
    let sandbox =
        Sandbox::new().with_config("approvals = 'caller'\napproval_timeout_secs = 3\nstall_timeout_secs = 2");
    sandbox.cli(&["run", "--detach", "--session", "a", removal()["prompt"].as_str().unwrap()]);
    sandbox.assert_falls_quiet();
    let reply = sandbox.server().run(json!({"session_id": "a"}));
    assert_has(&reply, json!({"status": "partial", "reason": "denied"}));
    assert_says(&reply["notes"], "Nobody answered within 3 s");
}

#[test]
fn the_user_is_asked_by_elicitation_and_the_model_cannot_answer_for_them() {
    let sandbox = asking("user");
    let mut server =
        Client::spawn(sandbox.understudy(&[])).introduce("test", "2025-11-25", json!({"elicitation": {}}));
    for (action, status) in [("decline", "partial"), ("cancel", "partial"), ("accept", "success")] {
        let call = server.begin("run_agent", removal());
        let asked = server.incoming("elicitation/create");
        assert_says(&asked["params"]["message"], "git rm README.md");
        assert_says(
            &server.call("answer_session", json!({"session_id": "a", "allow": true}))["error"],
            "Only the user",
        );
        server.respond(&asked, json!({"action": action, "content": {}}));
        assert_has(&server.finish(call), json!({"status": status}));
    }
}

#[test]
fn on_the_stateless_revision_the_repeated_call_goes_on_with_the_same_turn() {
    let sandbox = asking("user");
    let mut server = Client::spawn(sandbox.understudy(&[])).introduce(
        "test",
        "2026-07-28",
        json!({"elicitation": {"form": {}}}),
    );
    let mut call = json!({"name": "run_agent", "arguments": removal()});
    let asked = server.request("tools/call", call.clone())["result"].take();
    assert_has(
        &asked,
        json!({"resultType": "input_required", "inputRequests": {"approval": {"method": "elicitation/create"}}}),
    );
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({"approval": {"action": "accept", "content": {}}});
    assert_has(&Reply::of(&server.request("tools/call", call)), json!({"status": "success", "turn": 1}));
    assert_eq!(sandbox.read("README.md"), None);
}

#[test]
fn where_the_user_cannot_be_asked_the_request_is_refused_with_a_note() {
    let sandbox = asking("user");
    assert_says(&sandbox.server().run(removal())["notes"], "could not ask the user");
    let ran = sandbox.cli(&["run", removal()["prompt"].as_str().unwrap()]);
    assert!(ran.code == Some(3) && ran.stderr.contains("no terminal"), "{ran:?}");
}

#[test]
fn an_onlooker_who_cannot_ask_leaves_the_request_open() {
    let sandbox = asking("user");
    let mut owner =
        Client::spawn(sandbox.understudy(&[])).introduce("test", "2025-11-25", json!({"elicitation": {}}));
    let call = owner.begin("run_agent", removal());
    let asked = owner.incoming("elicitation/create");
    assert_has(
        &sandbox.server().run(json!({"session_id": "a", "wait_ms": 200})),
        json!({"status": "waiting_input"}),
    );
    owner.respond(&asked, json!({"action": "accept", "content": {}}));
    assert_has(&owner.finish(call), json!({"status": "success"}));
}

/// `understudy run` with a terminal for its input.
#[cfg(unix)]
struct Person {
    child: std::process::Child,
    keyboard: std::fs::File,
    screen: std::io::Lines<std::io::BufReader<std::process::ChildStderr>>,
    seen: String,
}

#[cfg(unix)]
impl Person {
    fn runs(sandbox: &Sandbox, typed_before: &str) -> Self {
        use std::io::{BufRead, Write};
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = std::fs::File::from(terminal.master);
        keyboard.write_all(typed_before.as_bytes()).unwrap();
        let mut command = sandbox.understudy(&["run", "--session", "a", &two_requests()]);
        command
            .stdin(terminal.slave)
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::piped());
        let mut child = command.spawn().unwrap();
        let screen = std::io::BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, keyboard, screen, seen: String::new() }
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        loop {
            let line = self.screen.next().unwrap_or_else(|| panic!("no {text:?} in {}", self.seen)).unwrap();
            self.seen += &format!("{line}\n");
            if line.contains(text) {
                return self;
            }
        }
    }

    fn types(&mut self, text: &str) -> &mut Self {
        std::io::Write::write_all(&mut self.keyboard, text.as_bytes()).unwrap();
        self
    }
}

#[cfg(unix)]
#[test]
fn a_terminal_is_prompted_and_what_was_typed_before_answers_nothing() {
    let sandbox = asking("user");
    let mut person = Person::runs(&sandbox, "y\ny\n");
    person.sees("[y/N]").types("n\n").sees("[y/N]").types("y\n").sees("refused: git commit -m x");
    assert_eq!((person.child.wait().unwrap().code(), sandbox.read("README.md")), (Some(3), None));
    assert_eq!(
        ["$ git commit", "$ git rm"].map(|step| person.seen.matches(step).count()),
        [1, 1],
        "{}",
        person.seen
    );
}

#[cfg(unix)]
#[test]
fn at_a_terminal_a_question_that_has_passed_does_not_swallow_the_next_answer() {
    let sandbox = asking("caller");
    let (mut person, mut server) = (Person::runs(&sandbox, ""), sandbox.server());
    // Half of an answer to the first question is on the line when someone else settles it.
    person.sees("[y/N]").types("n");
    server.run(json!({"session_id": "a"}));
    server.call("answer_session", json!({"session_id": "a", "allow": false}));
    person.sees("no longer open").sees("[y/N]").types("y\n").sees("partial");
    assert_eq!((person.child.wait().unwrap().code(), sandbox.read("README.md")), (Some(3), None));
}

#[test]
fn the_allow_line_works_from_the_next_turn_on_and_keeps_the_config_as_written() {
    let sandbox = Sandbox::new()
        .with_config("# Mine.\ndeny_commands = ['git push']\n\n[backends.claude]\nmodel = 'opus'\n");
    let mut server = sandbox.server();
    let refused = server.run(removal());
    let line = shlex::split(refused.text("next").split('`').nth(1).unwrap()).unwrap();
    assert_eq!(sandbox.cli(&line[1..].iter().map(String::as_str).collect::<Vec<_>>()).code, Some(0));
    assert_has(&server.run(removal()), json!({"status": "success"}));

    let saved = std::fs::read_to_string(sandbox.home.join(".understudy/config.toml")).unwrap();
    assert!(saved.starts_with("# Mine.\n") && saved.ends_with("model = 'opus'\n"), "{saved}");
    assert!(sandbox.cli(&["allow", "git push"]).stderr.contains("deny_commands"));
    assert!(sandbox.cli(&["allow", "git", "ls"]).stderr.contains("in quotes"));
}
