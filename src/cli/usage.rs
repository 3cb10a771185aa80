use clap::Args;

use super::exit_code;
use super::output::{Tone, cost};
use super::terminal::{CommandResult, Terminal};
use crate::config::{Config, Dollars};
use crate::domain::Failure;
use crate::spending::{self, Total, UsageSummary};

/// Show the tokens and the cost by day, backend, agent and folder
#[derive(Args)]
pub struct ShowUsage {
    /// A date such as 2027-01-31, a span such as 7d, or today
    #[arg(long, default_value = "30d")]
    since: String,
}

impl ShowUsage {
    pub fn run(self, Terminal { sessions, output, .. }: &Terminal) -> CommandResult {
        let config = sessions.config()?;
        let summary = UsageSummary::since(spending::first_day(&self.since)?, &config)?;
        output.json_or(&summary, || {
            if summary.days.is_empty() {
                return output.aside(Tone::Plain, &format!("Nothing has been used since {}.", summary.since));
            }
            let groups = [
                ("DAY", &summary.days),
                ("BACKEND", &summary.backends),
                ("AGENT", &summary.agents),
                ("FOLDER", &summary.folders),
            ];
            for (title, group) in groups {
                let rows = group.iter().map(|(name, total)| {
                    (
                        Tone::Plain,
                        [
                            name.clone(),
                            total.input_tokens.to_string(),
                            total.output_tokens.to_string(),
                            cost_of(total),
                        ],
                    )
                });
                output.table([title, "INPUT", "OUTPUT", "COST"], rows);
                output.exact("\n");
            }
            output.line(Tone::Strong, &format!("Since {}: {}", summary.since, cost_of(&summary.total)));
            if let Some(Dollars(limit)) = config.settings.daily_budget_usd {
                output.line(Tone::Plain, &format!("The daily budget is {}.", cost(limit)));
            }
        });
        Ok(exit_code::SUCCESS)
    }
}

/// In a few words.
pub fn today(config: &Config) -> Result<String, Failure> {
    let total = UsageSummary::since(spending::first_day("today")?, config)?.total;
    let tokens = match total.input_tokens + total.output_tokens {
        count @ ..10_000 => count.to_string(),
        count @ ..10_000_000 => format!("{}k", count / 1000),
        count => format!("{}M", count / 1_000_000),
    };
    let cost = total.cost_usd.map(|_| format!(", {}", cost_of(&total))).unwrap_or_default();
    Ok(format!("today: {tokens} tokens{cost}"))
}

fn cost_of(total: &Total) -> String {
    let Some(usd) = total.cost_usd else { return "no price".to_owned() };
    let about = if total.estimated { "about " } else { "" };
    match total.unpriced_tokens {
        ..=0 => format!("{about}{}", cost(usd)),
        tokens => format!("{about}{}, and {tokens} tokens with no price", cost(usd)),
    }
}
