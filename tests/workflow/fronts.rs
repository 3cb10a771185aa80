//! Workflows as a host and a terminal see them.

use crate::*;

const GREET: &str = "---\ndescription: Greets\nargs:\n  names: {type: array}\n  times: {default: 1}\n  mood: How it feels\n---\n\n\
    ```js\nphase('Greet')\nlog('about to', args.names)\nawait agent('ping', {label: 'wave'})\nreturn args\n```\n";

#[test]
fn a_workflow_is_listed_is_a_prompt_and_is_no_agent() {
    let rig = Rig::new();
    rig.write(".agents/workflows/greet.md", GREET);
    rig.write(".agents/workflows/ship.md", "Steps for another tool, in prose.");
    rig.write_home(
        ".claude/workflows/explorer.js",
        "export const meta = {name: 'explorer', description: 'Explores'}\nfor (;;);",
    );
    rig.write_home(".claude/workflows/torn.js", "export const meta = {");
    let mut server = rig.server();
    let overview = server.call("list_agents", json!({}));
    let names = ["best-of", "each", "explorer", "greet", "review", "ship"].map(|name| json!({"name": name}));
    assert_has(&overview["workflows"], json!(names));
    assert_has(
        &overview["workflows"][3],
        json!({"description": "Greets", "args": {"mood": "How it feels, required"}}),
    );
    assert_says(&overview["problems"], "torn.js");
    assert!(!overview["agents"].to_string().contains("greet"));

    assert_says(&server.request("prompts/list", json!({}))["result"]["prompts"], "workflow:explorer");
    let prompt = server.request("prompts/get", json!({"name": "ship", "arguments": {"task": "Light it"}}));
    assert_says(
        &prompt["result"]["messages"][0]["content"]["text"],
        r#"{"name":"ship","args":{"task":"Light it"}}"#,
    );
}

#[test]
fn the_examples_in_the_guide_run() {
    let rig = Rig::new();
    let mut server = rig.server();
    let guide = server.request("resources/read", json!({"uri": "workflows://guide"}));
    let guide = guide["result"]["contents"][0]["text"].as_str().unwrap();
    let block = |fence: &str, language: &str| {
        guide
            .split_once(&format!("{fence}{language}\n"))
            .unwrap()
            .1
            .split_once(&format!("\n{fence}\n"))
            .unwrap()
            .0
            .to_owned()
    };
    for (script, args) in [
        (block("```", "js"), json!({"folders": ["src"]})),
        (block("````", "markdown"), json!({"check": "true"})),
    ] {
        assert_has(
            &run(&mut server, json!({"script": script, "args": args, "dry_run": true})),
            json!({"status": "success"}),
        );
    }
}

#[test]
fn a_host_sees_phases_and_steps_as_progress() {
    let (rig, gate) = (Rig::new(), Gate::new());
    let task = prompt(json!([{"shell": "true"}, {"gate": gate.port, "text": "done"}]));
    let mut server = rig.server();
    let call = server.begin(
        "run_workflow",
        json!({"script": format!("phase('Build'); await agent({task}, {{label: 'make'}})")}),
    );
    for line in ["phase: Build", "make (openai): started", "make: $ true"] {
        server.receive(|message| message["params"]["message"] == line);
    }
    gate.arrival().release();
    assert_has(&server.finish(call), json!({"status": "success"}));
}

#[test]
fn at_a_terminal_arguments_get_their_types_and_a_file_can_be_named() {
    let rig = Rig::new();
    rig.write(
        "greet.md",
        GREET
            .encode_utf16()
            .fold(vec![0xff, 0xfe], |bytes, unit| [bytes, unit.to_le_bytes().into()].concat()),
    );
    let ran = rig.cli(&[
        "workflow",
        "./greet.md",
        "--arg",
        "names=Ann\nBo",
        "--arg",
        "times=2",
        "--arg",
        "mood=1=1",
    ]);
    assert_eq!((ran.code, ran.json()), (Some(0), json!({"names": ["Ann", "Bo"], "times": 2, "mood": "1=1"})));
    assert_holds(&ran.stderr, "success");

    rig.write(".claude/workflows/echo.js", format!("await agent({}); return args", dying()));
    let ran = rig.cli(&["workflow", "echo", "--arg", "n=1", "--arg", "n=1.10"]);
    assert_eq!((ran.code, ran.json()), (Some(3), json!({"n": [1, "1.10"]})));
    assert_holds(&ran.stderr, "understudy workflow --session");
    assert_holds(&rig.cli(&["workflow"]).stdout, "--arg task=");
}
