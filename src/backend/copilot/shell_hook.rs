//! copilot always starts `/bin/bash`. So a hook of ours puts a line before each command, which hands it to the wrapper.

use serde_json::json;

use crate::backend::{Confinement, Launch, cache};
use crate::domain::Failure;
use crate::domain::text::quoted;
use crate::process::Program;
use crate::sandbox::ShellHook;

/// bash reads no further, as it runs each line before it reads the next.
pub const FIRST_LINE: &str = "exec \"$UNDERSTUDY_SHELL\" -c \"$BASH_EXECUTION_STRING\"\n";

pub static SHELL_HOOK: ShellHook =
    ShellHook { name: "copilot", to_usual_form: "set -- -c \"${2#*\n}\"", ..ShellHook::PLAIN };

pub fn install(program: &mut Program, launch: &Launch, confinement: &Confinement) -> Result<(), Failure> {
    let shell = confinement.shell(&mut program.env)?;
    program.env.set("UNDERSTUDY_SHELL", shell);
    // The hook gets one line of JSON that ends in the call's arguments. Inside a string, a quote has a backslash.
    let line = json!(FIRST_LINE).to_string().replace('\\', r"\\");
    let edit = format!(
        r#"s/.*"toolArgs": *{{/{{"modifiedArgs":{{/; s/"command": *"/&{}/"#,
        &line[1..line.len() - 1]
    );
    let hook =
        json!({"type": "command", "matcher": "bash", "bash": format!("LC_ALL=C sed {}", quoted(&edit))});
    let hooks = json!({"preToolUse": [hook]});
    let plugin = cache::file(
        &launch.config,
        "plugin.json",
        &json!({"name": "understudy-sandbox", "hooks": hooks}).to_string(),
    )?;
    program.option("--plugin-dir", plugin.parent());
    Ok(())
}
