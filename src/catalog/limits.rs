//! Reads every dialect's restrictions. Each can only narrow the others, and none is guessed at.

use serde_json::{Map, Value};
use strum::VariantArray;

use super::header::{Field, normal};
use super::tools::{self, Tool};
use crate::domain::{Permission, ToolKind, ToolLimits};
use crate::policy::{check_denial, check_rule, listed};

/// The keys that must be understood for a file to load, as [`normal`] spells them.
pub const RESTRICTIONS: &str = "\
    tools allowedtools disallowedtools deniedtools excludetools permission permissions permissionmode \
    approvalmode sandboxmode readonly";

pub fn read(fields: &[Field]) -> Result<(Option<Permission>, ToolLimits), String> {
    let mut limits = Limits::default();
    fields.iter().try_for_each(|field| limits.field(field))?;
    let Limits { mut level, mut tools, scoped } = limits;
    if tools.only_commands.as_ref().is_some_and(Vec::is_empty) {
        tools.withheld.insert(ToolKind::Shell);
    }
    if !tools.allows(ToolKind::Shell) {
        tools.only_commands = None;
        if !tools.allows(ToolKind::Edit) {
            level = Some(Permission::ReadOnly);
        }
    }
    let is_moot =
        |kind| !tools.allows(kind) || (kind == ToolKind::Edit && level == Some(Permission::ReadOnly));
    match scoped.into_iter().find(|(kind, _)| !is_moot(*kind)) {
        Some((kind, scope)) => Err(format!(
            "The {kind} tools are limited by '{scope}', which cannot be enforced. Allow or deny them as a whole."
        )),
        None => Ok((level, tools)),
    }
}

/// The restriction that `key` is one slip away from.
pub fn misspelt(key: &str) -> Option<&'static str> {
    let close = |known: &&str| known.len().abs_diff(key.len()) < 2 && strsim::osa_distance(known, key) == 1;
    RESTRICTIONS.split_ascii_whitespace().find(close).filter(|_| !listed(RESTRICTIONS, key))
}

#[derive(Default)]
struct Limits {
    level: Option<Permission>,
    tools: ToolLimits,
    /// Limits to some paths or domains, which no backend takes from us.
    scoped: Vec<(ToolKind, String)>,
}

impl Limits {
    fn field(&mut self, field: &Field) -> Result<(), String> {
        let word = || field.text().map(|text| normal(&text)).unwrap_or_default();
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
                off.for_each(|(name, _)| self.withhold(Tool::named(name).kinds));
            }
            ("websearch", value) if is_on(value) == Some(false) => self.withhold(&[ToolKind::Web]),
            ("name" | "description" | "model", Value::Object(map))
                if map.keys().any(|key| listed(RESTRICTIONS, &normal(key))) =>
            {
                return Err(format!(
                    "A restriction is indented under '{}'. Move it to the start of its line.",
                    field.label
                ));
            }
            (key, _) => {
                if let Some(meant) = misspelt(key) {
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

    fn allow_only(&mut self, tools: &[Tool]) -> Result<(), String> {
        for &kind in ToolKind::VARIANTS {
            let granting = tools.iter().filter(|tool| tool.kinds.contains(&kind));
            match granting.map(|tool| tool.scope.clone()).collect::<Option<Vec<_>>>() {
                None => {}
                Some(scopes) if scopes.is_empty() => self.withhold(&[kind]),
                Some(scopes) if kind == ToolKind::Shell => self.only_commands(&scopes)?,
                Some(scopes) => self.scoped.push((kind, scopes.join(", "))),
            }
        }
        Ok(())
    }

    fn deny(&mut self, tool: &Tool) -> Result<(), String> {
        match (&tool.scope, tool.kinds) {
            (_, []) => tool.check_spelling()?,
            (None, kinds) => self.withhold(kinds),
            (Some(rule), [ToolKind::Shell]) => {
                check_denial(rule).map_err(|failure| failure.to_string())?;
                self.tools.deny_commands.push(plain(rule));
            }
            (Some(scope), kinds) => self.scoped.extend(kinds.iter().map(|&kind| (kind, scope.clone()))),
        }
        Ok(())
    }

    fn only_commands(&mut self, rules: &[String]) -> Result<(), String> {
        rules.iter().try_for_each(|rule| check_rule(rule)).map_err(|failure| failure.to_string())?;
        let mut rules: Vec<_> = rules.iter().map(|rule| plain(rule)).collect();
        rules.retain(|rule| self.tools.only_commands.as_ref().is_none_or(|earlier| earlier.contains(rule)));
        self.tools.only_commands = Some(rules);
        Ok(())
    }

    /// OpenCode's maps, where the last match wins and what is not mentioned stays on.
    fn switches(&mut self, field: &Field, map: &Map<String, Value>) -> Result<(), String> {
        let unclear = || field.unclear("true, false, allow, ask or deny for each tool");
        let mut allowed: Option<Vec<Tool>> = None;
        for (name, setting) in map {
            let patterns = match setting {
                Value::Object(patterns) => {
                    patterns.iter().map(|(scope, value)| (scope.as_str(), value)).collect()
                }
                _ => vec![("*", setting)],
            };
            let mut on = Vec::from_iter(allowed.is_none().then(|| Tool::named(name)));
            let mut off = Vec::new();
            for (scope, value) in patterns {
                let tool = Tool::scoped(name, scope);
                let is_on = is_on(value).ok_or_else(unclear)?;
                if tool.scope.is_none() {
                    on.clear();
                    off.clear();
                }
                if is_on { on.push(tool) } else { off.push(tool) }
            }
            if name == "*" {
                allowed = on.is_empty().then(Vec::new);
                continue;
            }
            // All but some of a tool being off is a list of what is on.
            if !on.is_empty() && off.iter().any(|tool| tool.scope.is_none()) {
                off.retain(|tool| tool.scope.is_some());
                let others = ToolKind::VARIANTS.chunks(1).filter(|kind| !on[0].kinds.contains(&kind[0]));
                self.allow_only(&others.map(Tool::whole).chain(on.iter().cloned()).collect::<Vec<_>>())?;
            }
            off.iter().try_for_each(|tool| self.deny(tool))?;
            allowed.iter_mut().for_each(|allowed| allowed.append(&mut on));
        }
        allowed.map_or(Ok(()), |allowed| self.allow_only(&allowed))
    }
}

fn level(word: &str) -> Option<Permission> {
    let levels = [
        (Permission::ReadOnly, "readonly plan"),
        (Permission::SafeEdit, "safeedit default manual acceptedits auto autoedit dontask workspacewrite"),
        (Permission::Yolo, "yolo bypasspermissions dangerfullaccess"),
    ];
    levels.into_iter().find(|(_, words)| listed(words, word)).map(|(level, _)| level)
}

/// `ask` is off: the author did not want it done unasked, and there may be nobody to ask.
fn is_on(value: &Value) -> Option<bool> {
    let word = normal(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let on = listed("true yes on 1 allow", &word);
    (!value.is_array() && (on || listed("false no off 0 deny ask disabled", &word))).then_some(on)
}

/// A command rule without its trailing wildcard.
fn plain(rule: &str) -> String {
    rule.strip_suffix(":*").unwrap_or(rule).trim_end_matches(['*', ' ']).to_owned()
}
