use clap::Args;
use serde_json::json;

use super::output::Tone;
use super::{Exit, Terminal};
use crate::domain::{Action, Failure, Permission, ToolLimits};
use crate::policy::{self, Rules, Verdict};
use crate::{config, process};

/// Let agents run a command outside the sandbox at safe-edit, from their next turn on
#[derive(Args)]
#[command(after_help = "Example:\n  understudy allow 'docker compose' 'git commit'")]
pub struct Allow {
    /// The first words of a command, in quotes
    #[arg(required = true)]
    rules: Vec<String>,
}

impl Allow {
    pub fn run(self, Terminal { sessions, output }: &Terminal) -> Exit {
        let config = sessions.config()?;
        if process::tree::depth(&config.env) > 0 {
            return Err(Failure::invalid(
                "An agent cannot allow commands for itself. Ask the user to run this.",
            ));
        }
        let rules: Vec<&str> = self.rules.iter().map(|rule| rule.trim()).collect();
        rules.iter().try_for_each(|rule| policy::check_rule(rule))?;
        // `understudy allow git push` would allow all of git, and a program called push.
        if rules.len() > 1 && !rules[0].contains(' ') {
            return Err(Failure::invalid(format!(
                "Put a rule in quotes, as in understudy allow '{}'. Allow whole programs one at a time.",
                rules.join(" ")
            )));
        }
        let judge = Rules::new(&config, Permission::Yolo, config.env.cwd(), &ToolLimits::default())?;
        for rule in &rules {
            if let Verdict::Forbid { .. } = judge.judge(&Action::Run { command: (*rule).to_owned() }) {
                let file = config.path.display();
                return Err(Failure::invalid(format!(
                    "deny_commands forbids '{rule}', and always wins. Remove it there, in {file}."
                )));
            }
        }
        config::allow_commands(&config, &rules)?;
        output.json_or(&json!({"allowed": rules, "config": config.path}), || {
            rules.iter().for_each(|rule| {
                output.line(Tone::Plain, &format!("Allowed '{rule}' in {}", config.path.display()))
            });
        });
        Ok(0)
    }
}
