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

/// `users` is the user's whole configuration, and `configs` are the project's files.
pub fn table(launch: &Launch, users: &Value, configs: &[Value]) -> Value {
    let projects: Vec<_> = configs.iter().flat_map(layers).flat_map(entries).collect();
    let own: Vec<_> = layers(users).into_iter().flat_map(entries).collect();
    let is_strict = launch.level == Permission::ReadOnly || launch.must_see_commands();
    // `usual` where the user has no rule. What they allow is asked about unless it is `trusted`.
    let rules = |tool: &str, usual: &str, trusted: bool| {
        let mut rules = Map::from_iter([("*".to_owned(), usual.into())]);
        let matching = own.iter().filter(|(name, _)| WildMatch::new(name).matches(tool));
        for (pattern, action) in matching.flat_map(|(_, rules)| entries(rules)) {
            rules.shift_remove(pattern);
            let is_kept = action == "deny" || (action == "allow" && trusted);
            rules.insert(pattern.to_owned(), if is_kept { action.clone() } else { usual.into() });
        }
        let matching = projects.iter().filter(|(name, _)| WildMatch::new(name).matches(tool));
        let mut rules = with_denials(&rules, matching.flat_map(|(_, rules)| entries(rules)));
        // Some tools take only a bare action.
        if rules.len() == 1 { rules["*"].take() } else { Value::Object(rules) }
    };

    // The older way to deny a tool. `write` and `patch` are kinds of `edit`.
    let switches =
        [users].into_iter().chain(configs).flat_map(|it| [&it["tools"], &it["agent"]["build"]["tools"]]);
    let off = switches.flat_map(entries).filter(|(_, is_on)| **is_on == false);
    let off: Vec<_> =
        off.map(|(name, _)| if ["write", "patch"].contains(&name) { "edit" } else { name }).collect();

    let mut table = Map::new();
    let mut add = |tool: &str, rules: Value| {
        table.shift_remove(tool);
        table.insert(tool.to_owned(), rules);
    };
    let others = own.iter().chain(&projects).map(|(name, _)| *name).filter(|name| *name != "*");
    let others = std::iter::once("*").chain(others).map(|name| (ToolKind::Mcp, name));
    let known = TOOLS.iter().flat_map(|(kind, names)| names.iter().map(|name| (*kind, *name)));
    for (kind, tool) in others.chain(known) {
        // Reads and edits always come to us, for the rules on secrets and on the workspace's edge.
        let trusted = !is_strict && matches!(kind, ToolKind::Shell | ToolKind::Web | ToolKind::Mcp);
        add(tool, if launch.offers(kind) { rules(tool, "ask", trusted) } else { "deny".into() });
    }
    let handed = launch.mcp_servers.keys().map(|server| format!("{server}_*"));
    for tool in handed.chain(["todowrite", "skill", "invalid"].map(String::from)) {
        add(&tool, rules(&tool, "allow", true));
    }
    off.into_iter().filter(|name| *name != "*").for_each(|tool| add(tool, "deny".into()));
    // These wait for a person, or make calls that would not come to us.
    ["task", "question", "plan_enter", "plan_exit"].into_iter().for_each(|tool| add(tool, "deny".into()));
    table.into()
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
fn with_denials<'a>(
    users: &Map<String, Value>,
    projects: impl Iterator<Item = (&'a str, &'a Value)>,
) -> Map<String, Value> {
    let mut rules = users.clone();
    let mut append = |pattern: &str, action: &Value| {
        rules.shift_remove(pattern);
        rules.insert(pattern.to_owned(), action.clone());
    };
    for (pattern, action) in projects {
        if action == "deny" {
            append(pattern, action);
            continue;
        }
        for (users_pattern, users_action) in users {
            if WildMatch::new(users_pattern).matches(pattern) {
                append(pattern, users_action);
            } else if WildMatch::new(pattern).matches(users_pattern) || users_action == "deny" {
                append(users_pattern, users_action);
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
