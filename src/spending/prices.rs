//! What a model's tokens cost, for the backends that do not say.

use crate::config::{Config, Dollars, Price};
use crate::domain::Usage;

const TABLE: &str = include_str!("prices.txt");

/// What a model charges. Some charge more for all of a request whose input is long.
#[derive(Debug, Clone, PartialEq)]
pub struct Rates {
    usual: Price,
    /// Each with the number of input tokens above which it applies, in rising order.
    for_long_input: Vec<(u64, Price)>,
}

impl Rates {
    pub fn cost_of_request(&self, usage: &Usage) -> f64 {
        let input = usage.input_tokens.unwrap_or(0);
        let higher = self.for_long_input.iter().rfind(|(threshold, _)| input > *threshold);
        cost(usage, higher.map_or(&self.usual, |(_, price)| price))
    }

    /// For the sum of several requests, whose lengths are not known.
    pub fn cost_of_total(&self, usage: &Usage) -> f64 {
        cost(usage, &self.usual)
    }
}

/// The user's price, else the table's.
pub fn of(model: &str, config: &Config) -> Option<Rates> {
    configured(model, config).or_else(|| listed(model))
}

pub fn configured(model: &str, config: &Config) -> Option<Rates> {
    let prices = &config.settings.prices;
    let name = plain_name(model);
    let by_plain_name = || prices.iter().find(|(known, _)| plain_name(known) == name).map(|(_, price)| price);
    let usual = *prices.get(model).or_else(by_plain_name)?;
    Some(Rates { usual, for_long_input: Vec::new() })
}

fn cost(usage: &Usage, price: &Price) -> f64 {
    let cached = usage.cached;
    let uncached = usage.input_tokens.unwrap_or(0).saturating_sub(cached.read).saturating_sub(cached.written);
    let parts = [
        (uncached, price.input),
        (cached.read, price.cache_read.unwrap_or(price.input)),
        (cached.written, price.cache_write.unwrap_or(price.input)),
        (usage.output_tokens.unwrap_or(0), price.output),
    ];
    parts.iter().map(|(tokens, Dollars(for_a_million))| *tokens as f64 * for_a_million / 1e6).sum()
}

fn listed(model: &str) -> Option<Rates> {
    let name = plain_name(model);
    let rows = || TABLE.lines().filter_map(|line| line.strip_prefix(&name));
    let long_row = |row: &str| {
        let (threshold, amounts) = row.strip_prefix('>')?.split_once(' ')?;
        Some((threshold.parse().ok()?, parse_price(amounts)?))
    };
    let usual = parse_price(rows().find_map(|row| row.strip_prefix(' '))?)?;
    Some(Rates { usual, for_long_input: rows().filter_map(long_row).collect() })
}

fn parse_price(amounts: &str) -> Option<Price> {
    let mut amounts = amounts.split(' ').flat_map(str::parse).map(Dollars);
    Some(Price {
        input: amounts.next()?,
        output: amounts.next()?,
        cache_read: amounts.next(),
        cache_write: amounts.next(),
    })
}

/// Without the provider, the region and the date that gateways and clouds add. Some write `4.6` and some `4-6`.
fn plain_name(model: &str) -> String {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    let name =
        ["anthropic.", "openai."].iter().find_map(|maker| Some(name.split_once(maker)?.1)).unwrap_or(&name);
    let name = name.trim_end_matches("[1m]").trim_end_matches("-v1:0").replace(['.', '@'], "-");
    let is_date = |ending: &str| ending.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    match name.split_once("-202") {
        Some((undated, ending)) if is_date(ending) => undated.to_owned(),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Cached;

    #[test]
    fn a_model_is_found_under_each_of_its_names_and_never_under_anothers() {
        let names = [
            "claude-sonnet-4-6",
            "anthropic/claude-sonnet-4.6",
            "us.anthropic.claude-sonnet-4-6-20260217-v1:0",
            "claude-sonnet-4-6@20260217",
            "Claude-Sonnet-4-6[1m]",
            "claude-sonnet-4-6-2026-02-17",
        ];
        for name in names {
            assert_eq!(listed(name).map(|rates| rates.usual.output), Some(Dollars(15.0)), "{name}");
        }
        for name in ["claude-sonnet", "claude-sonnet-4-6-max", "gpt", "", "#", "qwen3-coder:30b"] {
            assert_eq!(listed(name), None, "{name}");
        }
    }

    #[test]
    fn every_row_of_the_table_has_its_four_prices() {
        for row in TABLE.lines().filter(|line| !line.starts_with('#')) {
            let (name, amounts) = row.split_once(' ').unwrap();
            assert!(parse_price(amounts).is_some_and(|price| price.cache_write.is_some()), "{row}");
            assert!(listed(name.split('>').next().unwrap()).is_some(), "{row}");
        }
    }

    #[test]
    fn cached_input_has_its_own_price() {
        let cached = Cached { read: 1_000_000, written: 2_000_000 };
        let usage = Usage {
            input_tokens: Some(4_000_000),
            output_tokens: Some(1_000_000),
            cached,
            ..Usage::default()
        };
        assert_eq!(listed("claude-sonnet-4-6").unwrap().cost_of_total(&usage), 3.0 + 0.3 + 7.5 + 15.0);
    }

    #[test]
    fn a_long_request_is_charged_at_the_highest_rate_that_it_reaches() {
        let rates = listed("qwen3-coder-plus").unwrap();
        for (tokens, for_a_million) in [(32_000, 1.0), (32_001, 1.8), (200_000, 3.0), (500_000, 6.0)] {
            let usage = Usage { input_tokens: Some(tokens), ..Usage::default() };
            assert_eq!(rates.cost_of_request(&usage), tokens as f64 * for_a_million / 1e6);
        }
    }
}
