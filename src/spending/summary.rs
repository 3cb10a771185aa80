//! Adding the log up, for `understudy usage`.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use serde::Serialize;

use super::log::{self, UsageLine};
use crate::config::Config;
use crate::domain::Failure;
use crate::domain::text::one_line;
use crate::files;

#[derive(Debug, Default, Serialize)]
pub struct UsageSummary {
    pub since: String,
    pub total: Total,
    pub days: BTreeMap<String, Total>,
    pub backends: BTreeMap<String, Total>,
    pub agents: BTreeMap<String, Total>,
    pub folders: BTreeMap<String, Total>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Total {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Absent when nothing in it has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    pub estimated: bool,
    /// The tokens that the cost leaves out.
    pub unpriced_tokens: i64,
    #[serde(skip)]
    estimated_usd: f64,
}

/// The first day that `since` covers. It is a date, `today`, or a number of days such as `7d` that ends today.
pub fn first_day(since: &str) -> Result<NaiveDate, Failure> {
    let day = if since == "today" {
        Some(log::today())
    } else {
        since.parse().ok().or_else(|| start_of_span(since))
    };
    day.ok_or_else(|| {
        Failure::invalid(
            format!("'{}' is no day.", one_line(since, 40)),
            "Give a date such as 2027-01-31, a span such as 7d, or today.",
        )
    })
}

/// A span of one day is today alone, and a part of a day counts as a whole one.
fn start_of_span(span: &str) -> Option<NaiveDate> {
    const DAY_SECS: u64 = 24 * 3600;
    let span = humantime::parse_duration(span).ok()?;
    let days_back = span.as_secs().saturating_sub(1) / DAY_SECS;
    log::today().checked_sub_days(Days::new(days_back))
}

impl UsageSummary {
    pub fn since(first: NaiveDate, config: &Config) -> Result<Self, Failure> {
        let mut summary = Self { since: first.to_string(), ..Self::default() };
        let names = files::names_in(&log::folder(config));
        let days = names.iter().filter_map(|name| name.strip_suffix(".jsonl")?.parse::<NaiveDate>().ok());
        for day in days.filter(|day| *day >= first) {
            let name = day.to_string();
            log::read_from(&log::file_of(day, config), 0, |line| summary.add(&name, &line))
                .map_err(Failure::cannot("read the log of usage"))?;
        }
        Ok(summary)
    }

    fn add(&mut self, day: &str, line: &UsageLine) {
        let payer = &line.payer;
        let groups = [
            (&mut self.days, day),
            (&mut self.backends, &payer.backend),
            (&mut self.agents, payer.agent.as_deref().unwrap_or("(none)")),
            (&mut self.folders, &payer.folder.to_string_lossy()),
        ];
        for (group, name) in groups {
            group.entry(name.to_owned()).or_default().add(line);
        }
        self.total.add(line);
    }
}

impl Total {
    fn add(&mut self, line: &UsageLine) {
        self.input_tokens = self.input_tokens.saturating_add(line.usage.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(line.usage.output_tokens.unwrap_or(0));
        if let Some(usd) = line.usage.cost_usd {
            self.cost_usd = Some(((self.cost_usd.unwrap_or_default() + usd) * 1e6).round() / 1e6);
        }
        self.estimated_usd += line.estimated_usd;
        self.estimated = self.estimated_usd > 1e-9;
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(line.unpriced_tokens);
    }
}
