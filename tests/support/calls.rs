//! The calls that a step of a script makes, in the words of whoever is asking.

use serde_json::{Value, json};

pub struct Call {
    pub name: String,
    /// A string for a tool that takes free text.
    pub input: Value,
    pub namespace: Value,
}

/// Under most of its models, codex has the model call its tools from JavaScript.
pub fn is_in_code_mode(request: &Value) -> bool {
    request["input"]
        .as_array()
        .is_some_and(|items| items.iter().any(|item| item["type"] == "additional_tools"))
}

pub fn calls_of(step: &Value, request: &Value) -> Vec<Call> {
    let steps = step["calls"].as_array().map_or(std::slice::from_ref(step), Vec::as_slice);
    let calls: Vec<_> = steps.iter().filter_map(|step| call_of(step, request)).collect();
    if calls.is_empty() || !is_in_code_mode(request) || calls[0].name == "exec" {
        return calls;
    }
    let in_script = |Call { name, input, namespace }: &Call| {
        let prefix = namespace.as_str().map(|namespace| format!("{namespace}__")).unwrap_or_default();
        format!("tools.{prefix}{name}({input})")
    };
    let all = calls.iter().map(in_script).collect::<Vec<_>>().join(", ");
    let script = format!(
        "// @exec: {{\"yield_time_ms\": 100000}}\nfor (const it of await Promise.all([{all}])) text(it.output === undefined ? it : `Exit code ${{it.exit_code}}\\n${{it.output}}`);"
    );
    vec![Call { name: "exec".to_owned(), input: script.into(), namespace: Value::Null }]
}

fn call_of(step: &Value, request: &Value) -> Option<Call> {
    let choices = match (step["tool"].as_str(), step["shell"].as_str()) {
        (Some(name), _) => vec![(name, step.get("input").cloned().unwrap_or(json!({})))],
        (_, Some(command)) => ways_to_run(command),
        _ => ways_to_write(step["write"].as_str()?, step["content"].as_str().unwrap_or_default(), request),
    };
    let offered = request["tools"].to_string();
    let is_offered = |name: &str| match is_in_code_mode(request) {
        true => ["exec_command", "apply_patch"].contains(&name),
        false => offered.contains(&format!(r#""name":"{name}""#)),
    };
    let (name, input) = choices.iter().find(|(name, _)| is_offered(name)).unwrap_or(&choices[0]).clone();
    Some(Call { name: name.to_owned(), input, namespace: step["namespace"].clone() })
}

fn ways_to_run(command: &str) -> Vec<(&'static str, Value)> {
    let (plain, described) = (json!({"command": command}), json!({"command": command, "description": "run"}));
    vec![
        ("Bash", plain.clone()),
        ("run_shell_command", plain.clone()),
        ("run_command", plain),
        ("exec_command", json!({"cmd": command, "yield_time_ms": 30000})),
        ("run_terminal_command", described.clone()),
        ("bash", described),
    ]
}

fn ways_to_write(path: &str, content: &str, request: &Value) -> Vec<(&'static str, Value)> {
    let offered = request["tools"].to_string();
    let field =
        ["filePath", "file_path"].into_iter().find(|field| offered.contains(&format!(r#""{field}":"#)));
    let input = json!({field.unwrap_or("path"): path, "content": content});
    let added: String = content.lines().map(|line| format!("+{line}\n")).collect();
    let patch = format!("*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n");
    let patching = match is_in_code_mode(request) {
        true => ("apply_patch", patch.into()),
        false => ("exec_command", json!({"cmd": format!("apply_patch <<'EOF'\n{patch}EOF")})),
    };
    vec![
        ("Write", json!({"file_path": path, "content": content})),
        ("write_file", input.clone()),
        ("write", input),
        ("create", json!({"path": path, "file_text": content})),
        patching,
    ]
}
