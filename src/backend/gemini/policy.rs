//! The policy file that makes gemini bring its calls to us.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use toml::{Table, Value, toml};

use super::settings::GeminiSettings;
use crate::backend::fingerprint::read;
use crate::backend::{Launch, command_rules, project};
use crate::domain::{Permission, ToolKind};
use crate::policy::{self, UnreadablePatterns};

const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["read_file", "read_many_files"]),
    (ToolKind::Search, &["list_directory", "glob", "grep_search"]),
    (ToolKind::Edit, &["write_file", "replace"]),
    (ToolKind::Shell, &["run_shell_command"]),
    (ToolKind::Web, &["web_fetch", "google_web_search"]),
];

/// Leaving plan mode turns on yolo, and a sub-agent's calls would not come to us.
const NEVER: &[&str] = &["enter_plan_mode", "exit_plan_mode", "invoke_agent", "ask_user"];

/// What gemini runs without asking anyone, even against a rule that says to ask.
const RUN_UNASKED: &[&str] = &[
    "base64",
    "cat",
    "cd",
    "cut",
    "echo",
    "expr",
    "false",
    "find",
    "grep",
    "head",
    "id",
    "ls",
    "nl",
    "numfmt",
    "paste",
    "pwd",
    "rev",
    "rg",
    "sed",
    "seq",
    "stat",
    "tac",
    "tail",
    "tr",
    "true",
    "uname",
    "uniq",
    "wc",
    "which",
    "whoami",
    "git branch",
    "git diff",
    "git log",
    "git show",
    "git status",
];

// Of the rules that match a call, the one with the highest priority decides.
/// For what nothing may allow.
const DENY: i64 = 999;
/// For asking about a call whatever the user's rules allow.
const ALWAYS_ASK: i64 = 998;
/// For denying, at `read-only`, every tool that we do not ask about.
const DENY_THE_REST: i64 = 997;
/// Every rule of the user's own comes before this.
const LOWEST: i64 = 1;

/// Our policy file for this launch.
pub fn text(launch: &Launch, users_policies: &Path) -> String {
    let is_read_only = launch.level == Permission::ReadOnly;
    let is_strict = is_strict(launch);
    let asked = launch.offered_tools(TOOLS);
    let hidden = [&launch.withheld_tools(TOOLS), NEVER].concat();
    let priority = if is_strict { ALWAYS_ASK } else { LOWEST };

    let mut rules = vec![toml! { toolName = hidden decision = "deny" priority = DENY }];
    if !asked.is_empty() {
        rules.push(toml! { toolName = asked decision = "ask_user" priority = priority });
    }
    // It only reads a skill, and lets the file tools reach that skill's folder.
    if launch.offers(ToolKind::Read) {
        rules.push(toml! { toolName = "activate_skill" decision = "allow" priority = priority });
    }
    if is_read_only {
        rules.push(toml! { toolName = "*" decision = "deny" priority = DENY_THE_REST });
    }
    // It would not tell us which command such a rule refused, so the others are left to ask. In the
    // sandbox the wrapper brings even these to us.
    let denied = launch.denied_commands().map(|command| command.trim_end_matches(['*', ':', ' ']));
    for prefix in denied.filter(|prefix| launch.confinement.is_none() && may_run_unasked(prefix)) {
        rules.push(deny_command(prefix));
    }
    if launch.confinement.is_none() {
        rules.extend(denials_of_printing_secrets(launch));
    }
    // Over ACP, a rule that names one server never matches.
    if is_read_only && !launch.mcp_servers.is_empty() {
        rules.push(toml! { toolName = "*" mcpName = "*" decision = "ask_user" priority = ALWAYS_ASK });
    }
    if is_strict {
        rules.extend(raised_denials(users_policies));
    }
    policy_file(rules)
}

/// A policy with the project's deny rules. gemini reads those only in a folder that it trusts, and no
/// worktree is one. They get a file of their own, so that a bad one cannot void our rules.
pub fn projects_denials(launch: &Launch, users_policies: &Path) -> Option<String> {
    let projects: Vec<_> =
        project::folders(launch).into_iter().map(|folder| folder.join(".gemini")).collect();
    let policies =
        projects.iter().flat_map(|folder| projects_rules(&folder.join("policies"), launch, users_policies));
    let mut rules: Vec<_> = policies.collect();
    // Over ACP, gemini does not hold even the user's own list of excluded commands.
    for folder in projects.iter().map(PathBuf::as_path).chain(users_policies.parent()) {
        let GeminiSettings { tools, exclude_tools, .. } = GeminiSettings::of(folder);
        for entry in tools.exclude.iter().chain(&exclude_tools).map(String::as_str) {
            rules.push(match command_rules::split(entry) {
                Some((_, prefix)) => deny_command(prefix),
                None => toml! { toolName = entry decision = "deny" priority = DENY },
            });
        }
    }
    (!rules.is_empty()).then(|| policy_file(rules))
}

/// One folder's deny rules, and its exceptions to them. An exception brings the call to us and allows nothing.
fn projects_rules(folder: &Path, launch: &Launch, users_policies: &Path) -> Vec<Table> {
    let priority = |rule: &Table| rule.get("priority").and_then(Value::as_integer).unwrap_or(0);
    let denials = rules_in(folder, "deny");
    let mut exceptions = [rules_in(folder, "allow"), rules_in(folder, "ask_user")].concat();
    exceptions.retain(|rule| denials.iter().any(|denial| priority(denial) < priority(rule)));
    // Our strict rules stand just below the highest priority, and leave no room for an order among these.
    if exceptions.is_empty() || is_strict(launch) {
        return raised_denials(folder);
    }
    for rule in &mut exceptions {
        rule.insert("decision".into(), "ask_user".into());
    }
    let mut rules = [exceptions, denials].concat();
    rules.sort_by_key(priority);
    // They keep their order, above what the user is likely to have allowed and below what the user denies.
    for (rule, raised) in rules.iter_mut().rev().zip((0..DENY_THE_REST).rev()) {
        rule.insert("priority".into(), raised.into());
    }
    [rules, raised_denials(users_policies)].concat()
}

fn is_strict(launch: &Launch) -> bool {
    launch.level == Permission::ReadOnly || launch.must_see_commands()
}

fn may_run_unasked(prefix: &str) -> bool {
    let overlaps =
        |command: &&str| command.split(' ').zip(prefix.split_whitespace()).all(|(known, word)| known == word);
    RUN_UNASKED.iter().any(overlaps)
}

/// gemini would run `cat .env` without asking. Its rules match a call's arguments as JSON.
fn denials_of_printing_secrets(launch: &Launch) -> Vec<Table> {
    const IN_HOME: [&str; 5] = [".ssh", ".aws", ".netrc", ".npmrc", ".git-credentials"];
    if launch.level == Permission::Yolo {
        return Vec::new();
    }
    let UnreadablePatterns { by_name, settings, .. } = launch.unreadable_patterns();
    let literal = |pattern: &str| regex::escape(pattern).replace("\\?", ".");
    let names = by_name.iter().filter_map(|pattern| pattern.trim_end_matches("/**").rsplit('/').next());
    let in_any_folder = names.map(|name| format!(r#"[ /<'"]{}"#, literal(name)));
    let in_home = IN_HOME.iter().map(|name| format!("/{}", literal(name)));
    // Another folder may have harmless settings of the same name.
    let in_one_folder = settings
        .iter()
        .flat_map(|path| [r#"[ <'"]"#, r"\./"].map(|start| format!("{start}{}", literal(path))));
    let files: BTreeSet<_> = in_any_folder.chain(in_home).chain(in_one_folder).collect();
    let printers = policy::PRINTERS.join("|");
    // gemini matches this against the call as JSON text, such as `"command":"cat -n config/.env"`.
    let denial = |file: String| {
        let expression = format!(r#"({printers})\b([^"\\]|\\.)*{file}[ /;|&'"\\]"#);
        toml! { toolName = "run_shell_command" commandRegex = expression decision = "deny" priority = DENY }
    };
    files.into_iter().map(denial).collect()
}

fn deny_command(prefix: &str) -> Table {
    toml! { toolName = "run_shell_command" commandPrefix = prefix decision = "deny" priority = DENY }
}

fn policy_file(rules: Vec<Table>) -> String {
    Table::from_iter([("rule".to_owned(), rules.into())]).to_string()
}

/// The commands that the settings and policies in one of gemini's folders allow by their first words.
pub fn allowed_commands(folder: &Path) -> Vec<String> {
    let tools = GeminiSettings::of(folder).tools.allowed;
    let listed = tools.iter().filter_map(|tool| tool.strip_prefix("run_shell_command(")?.strip_suffix(')'));
    let rules = rules_in(&folder.join("policies"), "allow");
    // A rule for some modes alone may not be one for ours.
    let prefixes =
        rules.iter().filter(|rule| !rule.contains_key("modes")).filter_map(|rule| rule.get("commandPrefix"));
    let prefixes =
        prefixes.flat_map(|given| given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice));
    listed.chain(prefixes.filter_map(Value::as_str)).map(str::to_owned).collect()
}

/// A folder's deny rules, raised above our asking, which would otherwise override them.
fn raised_denials(folder: &Path) -> Vec<Table> {
    let mut denials = rules_in(folder, "deny");
    for rule in &mut denials {
        rule.insert("priority".into(), DENY.into());
    }
    denials
}

/// The rules with this decision in the policy files of a folder.
fn rules_in(folder: &Path, decision: &str) -> Vec<Table> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let policies =
        files.filter(|path| path.extension().is_some_and(|end| end == "toml")).filter_map(|path| read(&path));
    let rules =
        policies.filter_map(|text| text.parse::<Table>().ok()?.remove("rule")?.try_into::<Vec<Table>>().ok());
    rules.flatten().filter(|rule| rule.get("decision").and_then(Value::as_str) == Some(decision)).collect()
}
