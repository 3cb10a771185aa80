//! The built-in workflows across the real claude, codex and gemini.

use crate::rig::*;
use crate::support::model::Request;
use crate::support::roles::{giving, playing};
use crate::support::*;

const REVIEW: &str = "Review the attached change";
const FIX: &str = "A reviewer found";
const TASK: &str = "Light the lamp";

fn lighting(content: &str) -> Value {
    json!([{"shell": format!("echo {content} > lamp")}, {"text": "The lamp is lit."}])
}

fn rig(model: Model) -> Rig {
    let rig = Rig::on(Claude, model);
    rig.write_home(".understudy/config.toml", "standby = false");
    rig
}

#[test]
fn ship_is_reviewed_by_another_vendor_whichever_implements() {
    for (implementer, reviewer) in [("claude", "codex"), ("codex", "claude"), ("gemini", "claude")] {
        let rig = rig(playing([REVIEW, FIX, TASK], |cue, count, request| match cue {
            REVIEW => giving(
                json!({"blocking": Vec::from_iter((count == 0).then_some("lamp:1 is dim")), "minor": []}),
                request,
            ),
            FIX => lighting("bright"),
            _ => lighting("dim"),
        }));
        let mut server = rig.server();
        let reply = server.call(
            "run_workflow",
            json!({"name": "ship", "backend": implementer, "args": {"task": TASK, "check": "test -f lamp"}}),
        );
        let (own, other) =
            (json!({"backend": implementer, "check_passed": true}), json!({"backend": reviewer}));
        assert_has(
            &reply,
            json!({"status": "success", "steps": [own, other, own, other, {"label": "apply"}]}),
        );
        assert_eq!(rig.read("lamp").as_deref(), Some("bright\n"));
        assert!(reply.bytes < 2000, "{}", reply.value);
        assert_has(
            &server.call("undo_changes", json!({"session_id": reply.id()})),
            json!({"restored": ["lamp"]}),
        );
        rig.quit(server);
    }
}

#[test]
fn best_of_gives_each_vendor_a_try_and_applies_the_judges_pick() {
    let rig = rig(playing(["Each attached diff", TASK], |cue, _, request: &Request| match cue {
        TASK if request.path.contains("messages") => lighting("broken"),
        TASK if request.path.contains("responses") => lighting("lit"),
        TASK => lighting("lit well"),
        _ => giving(json!({"winner": "r-3", "why": "It is brighter."}), request),
    }));
    let mut server = rig.server();
    let request = json!({"name": "best-of", "session_id": "r", "budget_usd": 1, "args": {"task": TASK, "check": "grep lit lamp"}});
    let steps = json!([
        {"backend": "claude", "made_good": true}, {"backend": "codex", "check_passed": true}, {"backend": "gemini"},
        {"label": "judge"}, {"label": "apply"},
    ]);
    assert_has(
        &server.call("run_workflow", request),
        json!({"status": "success", "steps": steps, "usage": {"estimated": true}}),
    );
    assert_eq!(rig.read("lamp").as_deref(), Some("lit well\n"));
    rig.quit(server);
}
