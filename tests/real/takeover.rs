//! A person takes a session over in its own CLI, and the session goes on afterwards.

use crate::rig::*;
use crate::support::screen::Screen;
use crate::support::*;

conformance!([claude, codex]: what_the_person_says_is_known_to_the_next_turn);

fn what_the_person_says_is_known_to_the_next_turn(rig: Rig) {
    let rig = rig.with("TERM", "xterm-256color");
    let work = rig.work.to_str().unwrap();
    let is_set_up = json!({
        "hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["scripted"]},
        "projects": {work: {"hasTrustDialogAccepted": true}},
    });
    rig.write_home(".claude.json", is_set_up.to_string());
    let settings = std::fs::read_to_string(rig.home.join(".codex/config.toml")).unwrap();
    rig.write_home(".codex/config.toml", format!("{settings}[projects.'{work}']\ntrust_level = 'trusted'\n"));
    let mut server = rig.server();
    let first = server.run(json!({"prompt": "The word is heron."}));
    let id = first.id();

    let mut screen = Screen::of(rig.understudy(&["resume", &id]));
    screen.press("", "pong");
    let paste = |text: &str| format!("\u{1b}[200~{text}\u{1b}[201~");
    screen.press(&paste(&format!("otter {}", script(json!([{"text": "noted"}])))), "END");
    screen.press("\r", "noted");
    screen.press(&paste("/exit"), "/exit");
    screen.press("\r", "To continue: understudy run");
    assert!(screen.child.wait().unwrap().success());

    let reply = server.run(json!({"session_id": id, "prompt": doing([])}));
    assert_has(&reply, json!({"status": "success", "turn": 2, "notes": null}));
    // Each turn has made one request, and the person's is not charged to either.
    assert_eq!(reply["usage"], first["usage"]);
    assert!(rig.has_seen("heron") && rig.has_seen("otter"));
    rig.quit(server);
}
