//! The permission rules that make opencode bring its calls to us. Left to itself it allows
//! everything. The last rule that matches wins, so ours have to repeat the user's own.

use serde_json::{Map, Value};
use wildmatch::WildMatch;

use crate::backend::Launch;
use crate::domain::{Permission, ToolKind};

const TOOLS: &[(ToolKind, &[&str])] = &[
    (ToolKind::Read, &["read", "external_directory"]),
    (ToolKind::Search, &["grep", "glob", "list"]),
    (ToolKind::Edit, &["edit"]),
    (ToolKind::Shell, &["bash"]),
    (ToolKind::Web, &["webfetch", "websearch"]),
];

const ALWAYS_OFFERED: [&str; 3] = ["todowrite", "skill", "invalid"];
/// These wait for a person, or make calls that would not come to us.
const NEVER_OFFERED: [&str; 4] = ["task", "question", "plan_enter", "plan_exit"];

/// The rules in the user's and the project's settings, each under the name or pattern of its tool.
struct ExistingRules<'a> {
    users: Vec<(&'a str, &'a Value)>,
    projects: Vec<(&'a str, &'a Value)>,
}

/// What becomes of a call that no rule denies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DefaultPermissions {
    Ask,
    /// It comes to us unless one of the user's rules allows it.
    AskUnlessAllowed,
    Allow,
}

/// `users` is the user's whole configuration, and `configs` are the project's files.
pub fn table(launch: &Launch, users: &Value, configs: &[Value]) -> Value {
    let existing = ExistingRules {
        users: layers(users).into_iter().flat_map(entries).collect(),
        projects: configs.iter().flat_map(layers).flat_map(entries).collect(),
    };
    let is_strict = launch.level == Permission::ReadOnly || launch.must_see_commands();
    let mut table = Map::new();

    // Any tool that we do not know counts as an MCP server's. Ours come last, so that their rules win.
    let others = existing.tool_patterns().map(|name| (ToolKind::Mcp, name));
    let known = TOOLS.iter().flat_map(|(kind, names)| names.iter().map(|name| (*kind, *name)));
    for (kind, tool) in others.chain(known) {
        // Reads and edits always come to us, for the rules on secrets and on the workspace's edge.
        let may_skip_us = !is_strict && matches!(kind, ToolKind::Shell | ToolKind::Web | ToolKind::Mcp);
        let baseline =
            if may_skip_us { DefaultPermissions::AskUnlessAllowed } else { DefaultPermissions::Ask };
        let rules = if launch.offers(kind) { existing.for_tool(tool, baseline) } else { "deny".into() };
        append(&mut table, tool, rules);
    }
    let agents_servers = launch.mcp_servers.keys().map(|server| format!("{server}_*"));
    for tool in agents_servers.chain(ALWAYS_OFFERED.map(String::from)) {
        append(&mut table, &tool, existing.for_tool(&tool, DefaultPermissions::Allow));
    }
    for config in [users].into_iter().chain(configs) {
        for tool in switched_off(config) {
            append(&mut table, tool, "deny".into());
        }
    }
    for tool in NEVER_OFFERED {
        append(&mut table, tool, "deny".into());
    }
    table.into()
}

impl ExistingRules<'_> {
    /// `*`, and then each name or pattern of a tool that has rules.
    fn tool_patterns(&self) -> impl Iterator<Item = &str> {
        let named = self.users.iter().chain(&self.projects).map(|(name, _)| *name);
        std::iter::once("*").chain(named.filter(|name| *name != "*"))
    }

    /// Our rules for one tool.
    fn for_tool(&self, tool: &str, baseline: DefaultPermissions) -> Value {
        let usual = if baseline == DefaultPermissions::Allow { "allow" } else { "ask" };
        let mut rules = Map::from_iter([("*".to_owned(), usual.into())]);
        for (pattern, action) in matching(&self.users, tool) {
            let is_kept = action == "deny" || (action == "allow" && baseline != DefaultPermissions::Ask);
            append(&mut rules, pattern, if is_kept { action.clone() } else { usual.into() });
        }
        let mut rules = with_denials(&rules, matching(&self.projects, tool));
        // Some tools take only a bare action.
        if rules.len() == 1 { rules["*"].take() } else { Value::Object(rules) }
    }
}

/// Each pattern, with its action, in the rules that cover this tool.
fn matching<'a>(by_tool: &[(&'a str, &'a Value)], tool: &str) -> Vec<(&'a str, &'a Value)> {
    let covering = by_tool.iter().filter(|(name, _)| WildMatch::new(name).matches(tool));
    covering.flat_map(|(_, rules)| entries(rules)).collect()
}

/// The tools that are denied in the older way, by a switch under `tools`.
fn switched_off(config: &Value) -> Vec<&str> {
    let switches = [&config["tools"], &config["agent"]["build"]["tools"]].into_iter().flat_map(entries);
    let names = switches.filter(|(name, is_on)| **is_on == false && *name != "*").map(|(name, _)| name);
    // `write` and `patch` are kinds of `edit`.
    names.map(|name| if ["write", "patch"].contains(&name) { "edit" } else { name }).collect()
}

/// Puts a rule last, where it wins, in place of any earlier one with the same key.
fn append(rules: &mut Map<String, Value>, key: &str, rule: Value) {
    rules.shift_remove(key);
    rules.insert(key.to_owned(), rule);
}

/// The patterns of the user's rules that allow a command, less those that a later rule takes back.
pub fn allowed_commands(users: &Value) -> Vec<String> {
    let layers = [&users["permission"]["bash"], &users["agent"]["build"]["permission"]["bash"]];
    let mut allowed: Vec<&str> = Vec::new();
    for (pattern, action) in layers.into_iter().flat_map(entries) {
        allowed.retain(|earlier| !WildMatch::new(pattern).matches(earlier));
        allowed.extend((action == "allow").then_some(pattern));
    }
    allowed.into_iter().map(str::to_owned).collect()
}

/// Adds a project's deny rules. Its other rules can make an exception to those, and to nothing else.
fn with_denials(users: &Map<String, Value>, projects: Vec<(&str, &Value)>) -> Map<String, Value> {
    let mut rules = users.clone();
    for (pattern, action) in projects {
        if action == "deny" {
            append(&mut rules, pattern, action.clone());
            continue;
        }
        // Within an exception, the user's own rules apply again.
        for (users_pattern, users_action) in users {
            if WildMatch::new(users_pattern).matches(pattern) {
                append(&mut rules, pattern, users_action.clone());
            } else if WildMatch::new(pattern).matches(users_pattern) || users_action == "deny" {
                append(&mut rules, users_pattern, users_action.clone());
            }
        }
    }
    rules
}

fn layers(config: &Value) -> [&Value; 2] {
    [&config["permission"], &config["agent"]["build"]["permission"]]
}

/// At either level of the rules, a bare action stands for `{"*": action}`.
fn entries(rules: &Value) -> Vec<(&str, &Value)> {
    match rules {
        Value::Object(rules) => rules.iter().map(|(key, rule)| (key.as_str(), rule)).collect(),
        Value::String(_) => vec![("*", rules)],
        _ => Vec::new(),
    }
}
