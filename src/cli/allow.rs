use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::exit_code;
use super::output::{Output, Tone};
use super::terminal::{CommandResult, Terminal};
use crate::config::{AllowRules, Config, RuleScope};
use crate::domain::{Action, Failure, Permission, ToolLimits};
use crate::policy::{self, Rules, Verdict};
use crate::process;
use crate::repository::folders_to_top;
use crate::session::workspace_for;

/// Let agents run a command outside the sandbox at safe-edit, from their next turn on
#[derive(Args)]
#[command(after_help = "Examples:
  understudy allow 'docker compose' 'git commit'
  understudy allow --project 'just deploy'
  understudy allow --remove 'git commit'")]
pub struct Allow {
    /// The first words of a command, in quotes
    #[arg(required_unless_present = "list")]
    rules: Vec<String>,
    /// Only in this repository, or this folder outside one
    #[arg(short, long)]
    project: bool,
    /// Show the rules; with --project, those that hold here
    #[arg(short, long, conflicts_with_all = ["rules", "remove"])]
    list: bool,
    /// Take these rules back
    #[arg(short, long)]
    remove: bool,
}

impl Allow {
    pub fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let config = sessions.config()?;
        let scope =
            if self.project { RuleScope::Project(this_project(&config)?) } else { RuleScope::Everywhere };
        let mut file = AllowRules::read(&config)?;
        if self.list {
            list(&file, &scope, &config, output);
            return Ok(exit_code::SUCCESS);
        }
        if process::tree::depth(&config.env) > 0 {
            return Err(Failure::invalid(
                "An agent cannot allow commands for itself.",
                "Ask the user to run this.",
            ));
        }
        let rules: Vec<&str> = self.rules.iter().map(|rule| rule.trim()).collect();
        if self.remove {
            rules.iter().try_for_each(|rule| check_is_listed(rule, &scope, &file))?;
            rules.iter().for_each(|rule| file.remove(&scope, rule));
        } else {
            check_can_be_allowed(
                &rules,
                &folder_of(&scope).map_or(config.clone(), |it| config.in_project(it)),
            )?;
            if file.clears_outer_rules(&scope) {
                return Err(Failure::invalid(
                    "This project's empty allow_commands switches off the general rules, and a rule in it would bring them back.",
                    format!("If that is meant, remove the empty list in {} first.", config.path.display()),
                ));
            }
            rules.iter().for_each(|rule| file.add(&scope, rule));
        }
        file.save()?;

        let (key, verb) = if self.remove { ("removed", "Removed") } else { ("allowed", "Allowed") };
        let mut report = json!({key: rules, "config": config.path});
        let mut place = String::new();
        if let Some(folder) = folder_of(&scope) {
            report["project"] = json!(folder);
            place = format!(" for {}", folder.display());
        }
        output.json_or(&report, || {
            for rule in &rules {
                output.line(Tone::Plain, &format!("{verb} '{rule}'{place} in {}", config.path.display()));
            }
        });
        Ok(exit_code::SUCCESS)
    }
}

fn this_project(config: &Config) -> Result<PathBuf, Failure> {
    let here = workspace_for(None, config.env.cwd(), config)
        .map_err(|_| Failure::invalid("This folder is no project.", "Run this in the project's folder."))?;
    // A repository of dotfiles has the whole home folder in it.
    let home = dunce::canonicalize(config.env.absolute("~")).unwrap_or_default();
    let top = folders_to_top(&here).last().filter(|top| !home.starts_with(top));
    Ok(top.unwrap_or(&here).to_owned())
}

fn folder_of(scope: &RuleScope) -> Option<&PathBuf> {
    match scope {
        RuleScope::Everywhere => None,
        RuleScope::Project(folder) => Some(folder),
    }
}

fn list(file: &AllowRules, scope: &RuleScope, config: &Config, output: &Output) {
    let mut rules = file.list();
    if let Some(here) = folder_of(scope) {
        let holding = config.in_project(here).settings.allow_commands;
        rules.retain(|(scope, rule)| {
            holding.contains(rule) && folder_of(scope).is_none_or(|folder| here.starts_with(folder))
        });
    }
    let rows: Vec<_> =
        rules.iter().map(|(scope, rule)| json!({"rule": rule, "project": folder_of(scope)})).collect();
    output.json_or(&json!({"rules": rows}), || {
        if rules.is_empty() {
            return output.aside(Tone::Plain, "No rules.");
        }
        let place =
            |scope| folder_of(scope).map_or("everywhere".to_owned(), |folder| folder.display().to_string());
        output.table(
            ["RULE", "WHERE"],
            rules.iter().map(|(scope, rule)| (Tone::Plain, [rule.clone(), place(scope)])),
        );
    });
}

fn check_is_listed(rule: &str, scope: &RuleScope, file: &AllowRules) -> Result<(), Failure> {
    let scopes: Vec<_> =
        file.list().into_iter().filter(|(_, known)| known == rule).map(|(scope, _)| scope).collect();
    let remedy = match scopes.first() {
        _ if scopes.contains(scope) => return Ok(()),
        None => "`understudy allow --list` shows the rules.".to_owned(),
        Some(RuleScope::Everywhere) => "It holds everywhere, so leave out --project.".to_owned(),
        Some(RuleScope::Project(folder)) => {
            format!("It holds in {}, so use --project there.", folder.display())
        }
    };
    Err(Failure::invalid(format!("There is no rule '{rule}' to remove here."), remedy))
}

fn check_can_be_allowed(rules: &[&str], config: &Config) -> Result<(), Failure> {
    rules.iter().try_for_each(|rule| policy::check_rule(rule))?;
    // `understudy allow git push` would allow all of git, and a program called push.
    if rules.len() > 1 && !rules[0].contains(' ') {
        return Err(Failure::invalid(
            "These words could be one rule or several.",
            format!(
                "Put a rule in quotes, as in understudy allow '{}'. Allow whole programs one at a time.",
                rules.join(" ")
            ),
        ));
    }
    let judge = Rules::new(config, Permission::Yolo, config.env.cwd(), &ToolLimits::default())?;
    for rule in rules {
        if let Verdict::Forbid { .. } = judge.judge(&Action::Run { command: (*rule).to_owned() }) {
            return Err(Failure::invalid(
                format!("deny_commands forbids '{rule}', and always wins."),
                format!("Remove it there, in {}.", config.path.display()),
            ));
        }
    }
    Ok(())
}
