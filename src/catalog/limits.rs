//! Reads every dialect's restrictions. Each can only narrow the others, and none is guessed at.

use serde_json::{Map, Value};
use strum::VariantArray;

use super::field::{Field, normalize};
use super::keys::{is_restriction, misspelt_restriction};
use super::tools::{self, DeclaredTool};
use crate::domain::{Permission, ToolKind, ToolLimits};
use crate::policy::{check_denial, check_rule};

pub fn read(fields: &[Field]) -> Result<(Option<Permission>, ToolLimits), String> {
    let mut limits = Restrictions::default();
    fields.iter().try_for_each(|field| limits.field(field))?;
    let Restrictions { mut level, mut tools, scoped } = limits;
    if tools.only_commands.as_ref().is_some_and(Vec::is_empty) {
        tools.withheld.insert(ToolKind::Shell);
    }
    if !tools.allows(ToolKind::Shell) {
        tools.only_commands = None;
        if !tools.allows(ToolKind::Edit) {
            level = Some(Permission::ReadOnly);
        }
    }
    // A limit on a tool that is off altogether needs no enforcing.
    let is_moot =
        |kind| !tools.allows(kind) || (kind == ToolKind::Edit && level == Some(Permission::ReadOnly));
    match scoped.into_iter().find(|(kind, _)| !is_moot(*kind)) {
        Some((kind, scope)) => Err(format!(
            "The {kind} tools are limited by '{scope}', which cannot be enforced. Allow or deny them as a whole."
        )),
        None => Ok((level, tools)),
    }
}

#[derive(Default)]
struct Restrictions {
    level: Option<Permission>,
    tools: ToolLimits,
    /// Limits to some paths or domains, which no backend takes from us.
    scoped: Vec<(ToolKind, String)>,
}

impl Restrictions {
    fn field(&mut self, field: &Field) -> Result<(), String> {
        let word = || field.text().map(|text| normalize(&text)).unwrap_or_default();
        match (field.key.as_str(), &field.value) {
            ("tools" | "allowedtools" | "permission" | "permissions", Value::Object(map)) => {
                self.switches(field, map)?
            }
            ("tools" | "allowedtools", _) => self.allow_only(&tools::list(field)?)?,
            ("disallowedtools" | "deniedtools" | "excludetools", Value::Null) => {}
            ("disallowedtools" | "deniedtools" | "excludetools", _) => {
                tools::list(field)?.iter().try_for_each(|tool| self.deny(tool))?;
            }
            ("permission" | "permissions" | "permissionmode" | "approvalmode" | "sandboxmode", _) => {
                self.cap(level(&word()).ok_or_else(|| field.unclear("read-only, safe-edit or yolo"))?);
            }
            ("readonly", value) if is_on(value).ok_or_else(|| field.unclear("true or false"))? => {
                self.cap(Permission::ReadOnly)
            }
            ("disable" | "disabled", value) if is_on(value) == Some(true) => {
                return Err(format!("The agent is switched off. Remove '{}' to use it.", field.label));
            }
            ("capabilities", _) => match word().as_str() {
                "readonly" => self.cap(Permission::ReadOnly),
                "readshell" => self.withhold(&[ToolKind::Edit]),
                "readwrite" => self.withhold(&[ToolKind::Shell]),
                _ => {}
            },
            ("features", Value::Object(features)) => {
                let off = features.iter().filter(|(_, value)| is_on(value) == Some(false));
                off.for_each(|(name, _)| self.withhold(DeclaredTool::named(name).kinds));
            }
            ("websearch", value) if is_on(value) == Some(false) => self.withhold(&[ToolKind::Web]),
            ("name" | "description" | "model", Value::Object(map))
                if map.keys().any(|key| is_restriction(key)) =>
            {
                return Err(format!(
                    "A restriction is indented under '{}'. Move it to the start of its line.",
                    field.label
                ));
            }
            (key, _) => {
                if let Some(meant) = misspelt_restriction(key) {
                    return Err(format!(
                        "'{}' looks like a misspelt restriction ({meant}). Correct or remove it.",
                        field.label
                    ));
                }
            }
        }
        Ok(())
    }

    fn cap(&mut self, level: Permission) {
        self.level = Some(self.level.map_or(level, |other| other.min(level)));
    }

    fn withhold(&mut self, kinds: &[ToolKind]) {
        self.tools.withheld.extend(kinds);
    }

    fn allow_only(&mut self, tools: &[DeclaredTool]) -> Result<(), String> {
        for &kind in ToolKind::VARIANTS {
            let granting: Vec<_> = tools.iter().filter(|tool| tool.kinds.contains(&kind)).collect();
            if granting.iter().any(|tool| tool.scope.is_none()) {
                continue;
            }
            let scopes: Vec<_> = granting.iter().filter_map(|tool| tool.scope.clone()).collect();
            if scopes.is_empty() {
                self.withhold(&[kind]);
            } else if kind == ToolKind::Shell {
                self.only_commands(&scopes)?;
            } else {
                self.scoped.push((kind, scopes.join(", ")));
            }
        }
        Ok(())
    }

    fn deny(&mut self, tool: &DeclaredTool) -> Result<(), String> {
        match (&tool.scope, tool.kinds) {
            (_, []) => tool.check_spelling()?,
            (None, kinds) => self.withhold(kinds),
            (Some(rule), [ToolKind::Shell]) => {
                check_denial(rule).map_err(|failure| failure.to_string())?;
                self.tools.deny_commands.push(without_wildcard(rule));
            }
            (Some(scope), kinds) => self.scoped.extend(kinds.iter().map(|&kind| (kind, scope.clone()))),
        }
        Ok(())
    }

    fn only_commands(&mut self, rules: &[String]) -> Result<(), String> {
        rules.iter().try_for_each(|rule| check_rule(rule)).map_err(|failure| failure.to_string())?;
        let mut rules: Vec<_> = rules.iter().map(|rule| without_wildcard(rule)).collect();
        rules.retain(|rule| self.tools.only_commands.as_ref().is_none_or(|earlier| earlier.contains(rule)));
        self.tools.only_commands = Some(rules);
        Ok(())
    }

    /// OpenCode's maps, where the last match wins and what is not mentioned stays on.
    fn switches(&mut self, field: &Field, map: &Map<String, Value>) -> Result<(), String> {
        // After `"*": false` only what is switched on again is allowed, and this lists it.
        let mut allowed: Option<Vec<DeclaredTool>> = None;
        for (name, setting) in map {
            let switches = ToolSwitches::read(name, setting, allowed.is_none());
            let ToolSwitches { mut on, mut off } =
                switches.ok_or_else(|| field.unclear("true, false, allow, ask or deny for each tool"))?;
            if name == "*" {
                allowed = if on.is_empty() { Some(Vec::new()) } else { None };
                continue;
            }
            // A tool that is off except for some patterns is limited to those. Other kinds are not affected.
            if !on.is_empty() && off.iter().any(|tool| tool.scope.is_none()) {
                off.retain(|tool| tool.scope.is_some());
                let other_kinds = ToolKind::VARIANTS.iter().filter(|kind| !on[0].kinds.contains(kind));
                let other_tools = other_kinds.map(|kind| DeclaredTool::whole(std::slice::from_ref(kind)));
                self.allow_only(&other_tools.chain(on.iter().cloned()).collect::<Vec<_>>())?;
            }
            off.iter().try_for_each(|tool| self.deny(tool))?;
            if let Some(allowed) = &mut allowed {
                allowed.append(&mut on);
            }
        }
        match allowed {
            Some(allowed) => self.allow_only(&allowed),
            None => Ok(()),
        }
    }
}

/// What one key of an OpenCode map switches on and off: a whole tool, or patterns of it.
struct ToolSwitches {
    on: Vec<DeclaredTool>,
    off: Vec<DeclaredTool>,
}

impl ToolSwitches {
    /// `None` if a value is neither on nor off.
    fn read(name: &str, setting: &Value, is_on_by_default: bool) -> Option<Self> {
        let patterns = match setting {
            Value::Object(patterns) => {
                patterns.iter().map(|(scope, value)| (scope.as_str(), value)).collect()
            }
            _ => vec![("*", setting)],
        };
        let mut on = if is_on_by_default { vec![DeclaredTool::named(name)] } else { Vec::new() };
        let mut off = Vec::new();
        for (scope, value) in patterns {
            let tool = DeclaredTool::scoped(name, scope);
            // A setting for the whole tool overrides all that came before it.
            if tool.scope.is_none() {
                on.clear();
                off.clear();
            }
            if is_on(value)? { on.push(tool) } else { off.push(tool) }
        }
        Some(Self { on, off })
    }
}

fn level(word: &str) -> Option<Permission> {
    match word {
        "readonly" | "plan" => Some(Permission::ReadOnly),
        "safeedit" | "default" | "manual" | "acceptedits" | "auto" | "autoedit" | "dontask"
        | "workspacewrite" => Some(Permission::SafeEdit),
        "yolo" | "bypasspermissions" | "dangerfullaccess" => Some(Permission::Yolo),
        _ => None,
    }
}

/// `ask` is off: the author did not want it done unasked, and there may be nobody to ask.
fn is_on(value: &Value) -> Option<bool> {
    let word = match value {
        Value::Array(_) => return None,
        Value::String(text) => normalize(text),
        other => normalize(&other.to_string()),
    };
    match word.as_str() {
        "true" | "yes" | "on" | "1" | "allow" => Some(true),
        "false" | "no" | "off" | "0" | "deny" | "ask" | "disabled" => Some(false),
        _ => None,
    }
}

/// A command rule without its trailing wildcard.
fn without_wildcard(rule: &str) -> String {
    rule.strip_suffix(":*").unwrap_or(rule).trim_end_matches(['*', ' ']).to_owned()
}
