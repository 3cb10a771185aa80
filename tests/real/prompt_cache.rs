//! Sessions with the same role send the same first bytes, so that a vendor's prompt cache can serve them.

use crate::rig::*;
use crate::support::*;

conformance!([claude, gemini, codex, openai]: sessions_with_one_role_share_the_start_of_their_requests);

/// What a vendor caches, in the order in which it reads it. Ids and cache marks are no part of that.
fn cached_text(request: &Value) -> String {
    fn add_text(value: &Value, text: &mut String) {
        match value {
            // Anthropic takes this line out before it looks in its cache.
            Value::String(piece) if piece.starts_with("x-anthropic-billing-header") => {}
            Value::String(piece) => text.push_str(piece),
            Value::Array(items) => items.iter().for_each(|item| add_text(item, text)),
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| !["id", "cache_control"].contains(&name.as_str()))
                .for_each(|(_, field)| add_text(field, text)),
            _ => {}
        }
    }
    let mut text = String::new();
    for part in ["tools", "instructions", "system", "systemInstruction", "messages", "input", "contents"] {
        add_text(&request[part], &mut text);
    }
    text
}

fn sessions_with_one_role_share_the_start_of_their_requests(rig: Rig) {
    const LAST_WORDS_OF_ROLE: &str = "That is all of your role.";
    rig.agent("keeper", "", &format!("{}{LAST_WORDS_OF_ROLE}", "You keep the lighthouse. ".repeat(200)));
    rig.write(rig.instruction_file(), "Mention the heron. ".repeat(100));
    let mut server = rig.server();
    for isolation in ["none", "worktree"] {
        let [first, second] = ["One task.", "Another."].map(|prompt| {
            let reply = server.run(json!({"agent": "keeper", "prompt": prompt, "isolation": isolation}));
            assert_has(&reply, json!({"status": "success"}));
            cached_text(&rig.request())
        });
        let shared = first.bytes().zip(second.bytes()).take_while(|(one, other)| one == other).count();
        println!("{} with isolation {isolation}: {shared} of {} bytes shared", rig.cli, first.len());
        // gemini names the folder in its own system prompt, and takes a role only after that.
        if (rig.cli, isolation) == (Gemini, "worktree") {
            assert!(shared > first.len() * 2 / 3);
            continue;
        }
        let differing = first.get(shared.saturating_sub(150)..first.len().min(shared + 50));
        assert!(
            shared > first.find(LAST_WORDS_OF_ROLE).unwrap(),
            "{isolation}: they differ at {differing:?}"
        );
    }
}
