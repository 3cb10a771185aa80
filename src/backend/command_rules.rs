//! Rules in the form `Bash(git tag *)`, which several CLIs have taken from claude.

/// The commands that these rules name. Rules for other tools are left out.
pub fn commands_in(rules: &[String]) -> Vec<String> {
    let command = |rule: &String| {
        let (tool, command) = split(rule)?;
        ["Bash", "Shell", "run_shell_command"].contains(&tool).then(|| command.to_owned())
    };
    rules.iter().filter_map(command).collect()
}

/// The tool, and the pattern in the brackets. `None` for a rule that is only a tool's name.
pub fn split(rule: &str) -> Option<(&str, &str)> {
    rule.strip_suffix(')')?.split_once('(')
}
