//! Scripts as Claude Code runs them.

use crate::*;

#[test]
fn a_saved_script_runs_unchanged_with_its_arguments_schemas_and_agent_types() {
    let rig = Rig::new().with("OPENAI_MODEL_NAME", "small");
    let script = format!(
        r#"// Saved on Windows.
        export const meta = {{
          name: 'audit', description: `Looks ${{'twice'}}`, phases: [{{ title: 'Look' }},],
        }}
        const log = 'a name of its own'
        phase('Look')
        const found = await pipeline(args.folders,
          (folder) => agent(folder + {}, {{ label: folder, model: 'haiku', agentType: 'Explore', schema: {{ type: 'object' }} }}),
          (answer, folder, index) => `${{index}} ${{folder}} ${{answer.bugs}}`)
        const [plain, ofPlugin] = await parallel([
          () => agent({}, {{ agentType: 'general-purpose', model: 'sonnet' }}),
          () => agent({}, {{ agentType: 'toolkit:code-reviewer' }}),
        ])
        return {{ found, plain, ofPlugin, total: budget.total, isEndless: budget.remaining() === Infinity, spent: budget.spent(), cut: '😀'.slice(0, 1) }}"#,
        saying(r#"{"bugs": 2}"#),
        saying("plain"),
        saying("reviewed"),
    );
    rig.write(".claude/workflows/code-audit.js", format!("\u{feff}{}", script.replace('\n', "\r\n")));
    let reply = run(&mut rig.server(), json!({"name": "audit", "args": {"folders": ["a", "b"]}}));
    let output = json!({"found": ["0 a 2", "1 b 2"], "plain": "plain", "ofPlugin": "reviewed", "isEndless": true, "spent": 72, "cut": "\u{fffd}"});
    assert_has(
        &reply,
        json!({"status": "success", "workflow": "audit", "output": output, "usage": {"input_tokens": 44}, "changes": []}),
    );
    assert_has(&reply["steps"][1], json!({"label": "b", "backend": "openai", "status": "success"}));
    assert_says(&reply["notes"], "'haiku' is not");
    let requests = rig.model.requests();
    assert!(requests.iter().all(|request| request.body["model"] == "small"));
    assert!(requests.iter().any(|request| request.body.to_string().contains("You review code")));
    rig.assert_falls_quiet();
}

#[test]
fn a_pipeline_has_no_barrier_between_its_stages() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let held = |text| prompt(json!([{"gate": gate.port, "text": text}]));
    let script = format!(
        "return pipeline([{}, {}], (first) => agent(first), (answer) => answer === 'quick' ? agent({}) : answer)",
        held("slow"),
        saying("quick"),
        held("second")
    );
    let mut server = rig.server();
    let call = server.begin("run_workflow", json!({"script": script}));
    drop([gate.arrival(), gate.arrival()]);
    assert_has(&server.finish(call), json!({"output": ["slow", "second"]}));
}

#[test]
fn a_script_has_no_clock_no_chance_and_no_way_out() {
    let script = "const fails = (work) => { try { work(); return false } catch { return true } }
        const imported = await import('node:fs').then(() => true, () => false)
        return [
          [() => Date.now(), () => new Date(), () => Date(), () => Math.random()].every(fails),
          new Date(0).toISOString(), imported, args, [typeof require, typeof process, typeof fetch, typeof std, typeof os].join(),
        ]";
    let absent = "undefined,undefined,undefined,undefined,undefined";
    assert_has(
        &run_script(&Rig::new(), script),
        json!({"output": [true, "1970-01-01T00:00:00.000Z", false, null, absent]}),
    );
}

#[test]
fn arguments_and_answers_stay_text() {
    let (rig, text) = (Rig::new(), "`${1}` \"'); throw 1 // */ $& \u{2028}\\");
    let script = format!("return [args.text, await agent({})]", saying(text));
    assert_has(
        &run(&mut rig.server(), json!({"script": script, "args": {"text": text}})),
        json!({"output": [text, text]}),
    );
}

#[test]
fn a_workflow_runs_another_one_level_deep_within_its_own_limits() {
    let rig = Rig::new();
    rig.write(
        ".claude/workflows/inner.js",
        "return [args, await agent('ping'), await workflow('inner').catch((error) => error.message)]",
    );
    let script =
        "return [await workflow('inner', 1), await workflow({scriptPath: '.claude/workflows/inner.js'}, 2)]";
    let too_deep = "workflow() goes only one level deep";
    assert_has(
        &run_script(&rig, script),
        json!({"status": "success", "output": [[1, "pong", too_deep], [2, "pong", too_deep]]}),
    );
    assert_has(
        &run(&mut rig.server(), json!({"script": script, "max_agents": 1})),
        json!({"reason": "budget"}),
    );
}

#[test]
fn a_dry_run_follows_the_script_and_spends_nothing() {
    let rig = Rig::new();
    let mut server = rig.server();
    let schema = json!({"properties": {"bugs": {"type": "array", "items": {"$ref": "#/$defs/bug"}}}, "$defs": {"bug": {"enum": ["leak"]}}});
    let reply = run(
        &mut server,
        json!({"script": format!("return agent('Look.', {{schema: {schema}}})"), "dry_run": true}),
    );
    assert_has(&reply, json!({"status": "success", "output": {"bugs": ["leak"]}, "usage": null}));
    assert_says(&reply["notes"], "dry run");
    for name in ["best-of", "each"] {
        let args = if name == "each" {
            json!({"task": "Fix {item}", "items": ["a"], "check": "true"})
        } else {
            json!({"task": "Fix"})
        };
        assert_has(
            &run(&mut server, json!({"name": name, "args": args, "dry_run": true})),
            json!({"status": "success"}),
        );
    }
    let shipped = run(&mut server, json!({"name": "ship", "args": {"task": "Fix"}, "dry_run": true}));
    assert_has(&shipped, json!({"status": "success", "output": {"applied": true}}));
    assert!(rig.model.requests().is_empty());
}
