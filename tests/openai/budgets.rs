//! Budgets for a turn, a batch and a day, and the log of usage. Each request of the scripted model uses 11 and 7 tokens.

use crate::support::builtin::Rig;
use crate::support::model::Response;
use crate::support::*;

/// A request then costs $0.018.
const PRICE: &str = "[prices.small]\ninput = 1000\noutput = 1000\n";

fn rig(config: &str) -> Rig {
    Rig::new().with("OPENAI_MODEL_NAME", "small").with_config(config)
}

fn writing(count: usize) -> String {
    let writes = (1..=count).map(|number| json!({"write": format!("{number}.txt"), "content": "x"}));
    script(writes.chain([json!({"text": "done"})]).collect())
}

#[test]
fn a_turn_stops_one_request_past_its_budget_and_keeps_its_changes() {
    let rig = rig(PRICE);
    let reply = rig.server().run(json!({"prompt": writing(9), "budget_usd": 0.04}));
    let (changes, usage) =
        (json!([{"path": "1.txt"}, {"path": "2.txt"}]), json!({"cost_usd": 0.054, "estimated": true}));
    assert_has(&reply, json!({"status": "error", "reason": "budget", "changes": changes, "usage": usage}));
    assert_says(&reply["error"], "$0.04");
    assert_eq!(rig.model.requests().len(), 3);
}

#[test]
fn an_answer_that_passes_the_budget_is_kept_but_is_not_sent_back_for_repair() {
    let rig = rig("");
    let mut server = rig.server();
    assert_has(&server.run(json!({"prompt": writing(1), "budget_tokens": 20})), json!({"status": "success"}));
    let reply =
        server.run(json!({"prompt": "ping", "budget_tokens": 5, "check": "false", "check_retries": 3}));
    assert_has(&reply, json!({"reason": "budget", "check": {"passed": false}}));
    assert_eq!(rig.model.requests().len(), 3);
}

#[test]
fn a_batch_has_one_budget_and_starts_nothing_once_that_is_spent() {
    let rig = rig("");
    let batch =
        json!({"tasks": vec![json!({}); 6], "prompt": "ping", "budget_tokens": 40, "max_parallel": 1});
    let reply = rig.server().call("run_agents", batch);
    assert_has(&reply["totals"], json!({"success": 3, "error": 3}));
    assert_says(&reply["sessions"][5]["error"], "batch's budget");
    assert_eq!(rig.model.requests().len(), 3);
}

#[test]
fn the_daily_budget_spans_processes_and_the_log_outlives_the_sessions() {
    let rig = rig(&format!("daily_budget_usd = 0.03\n{PRICE}"));
    let codes = [(); 3].map(|()| rig.cli(&["run", "explorer", "ping"]).code);
    assert_eq!((codes, rig.model.requests().len()), ([Some(0), Some(0), Some(1)], 2));
    rig.assert_falls_quiet();
    std::fs::remove_dir_all(rig.store()).unwrap();

    let total = json!({"input_tokens": 22, "output_tokens": 14, "cost_usd": 0.036, "estimated": true});
    let usage = rig.cli(&["usage", "--since", "today", "--json"]).json();
    let folders = json!({rig.work.to_str().unwrap(): total});
    assert_has(
        &usage,
        json!({"total": total, "backends": {"openai": total}, "agents": {"explorer": total}, "folders": folders}),
    );
    assert_holds(&rig.cli(&["usage"]).stdout, "about $0.04");
    assert_holds(&rig.cli(&["usage", "--since", "2999-01-01"]).stderr, "Nothing");
    assert_holds(&rig.cli(&["usage", "--since", "lately"]).stderr, "7d");
}

#[test]
fn an_unknown_price_is_never_zero() {
    let rig = rig("");
    let mut server = rig.server();
    assert_says(&server.run(json!({"prompt": "ping", "budget_usd": 1}))["error"], r#"[prices."small"]"#);
    assert!(rig.model.requests().is_empty());
    assert_has(
        &server.run(json!({"prompt": "ping"})),
        json!({"status": "success", "usage": {"cost_usd": null}}),
    );
    assert_has(
        &rig.cli(&["usage", "--json"]).json()["total"],
        json!({"cost_usd": null, "unpriced_tokens": 18}),
    );
    for bad in [
        json!({"budget_usd": 0}),
        json!({"budget_usd": -1}),
        json!({"budget_usd": "lots"}),
        json!({"budget_tokens": 0}),
        json!({"max_cost": 1}),
    ] {
        let mut task = bad.clone();
        task["prompt"] = "ping".into();
        assert_has(&server.run(task), json!({"reason": "invalid_request", "session_id": null}));
    }
}

#[test]
fn an_endpoint_that_does_not_count_its_tokens_gets_no_second_request_under_a_budget() {
    let call = json!({"index": 0, "id": "a", "function": {"name": "read_file", "arguments": r#"{"path": "README.md"}"#}});
    let chunk = json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]});
    let rig = Rig::at(Model::answering(move |_| Response::events(&[chunk.clone(), json!("[DONE]")])));
    assert_says(
        &rig.server().run(json!({"prompt": "Read.", "budget_tokens": 1000}))["error"],
        "cannot be held",
    );
    assert_eq!(rig.model.requests().len(), 1);
}
