//! Counting one turn's spending, and holding it to its budgets.

use std::io;

use super::log::{self, LogTotal, Payer, SharedBudget, UsageLine};
use super::prices::{self, Rates};
use crate::config::{Config, Dollars};
use crate::domain::{Budget, Failure, Spender, Usage};

pub struct Meter {
    config: Config,
    payer: Payer,
    budget: Budget,
    shared: Vec<(SharedBudget, LogTotal)>,
    today: LogTotal,
    /// What the turn's earlier backends have used.
    earlier: TurnSpending,
    current: AttemptUsage,
    /// What the log has been told.
    logged: TurnSpending,
}

/// The names under which a price is looked for, each list in order.
#[derive(Debug, Default)]
pub struct Pricing {
    /// Only a price of the user's own counts for these.
    pub names: Vec<String>,
    /// For these, a price in our table counts too.
    pub listed_names: Vec<String>,
    /// Whether each report of usage is for one request, so that its length can decide its rate.
    pub is_by_request: bool,
}

/// One backend's part of the turn.
#[derive(Default)]
struct AttemptUsage {
    /// With only the cost that the backend has given.
    reported: Usage,
    /// The reports that no cost of the backend's covers yet.
    uncovered: Vec<Usage>,
    is_by_request: bool,
    model: Option<String>,
    price: Option<Rates>,
    /// The user's own price outranks the backend's figure.
    has_users_price: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct TurnSpending {
    usage: Usage,
    estimated_usd: f64,
    unpriced_tokens: u64,
}

impl Meter {
    pub fn new(config: &Config, payer: Payer, budget: Budget, shared: &[SharedBudget]) -> Self {
        Self {
            shared: shared.iter().map(|shared| (shared.clone(), LogTotal::of(shared.file(config)))).collect(),
            today: LogTotal::of(log::file_of(log::today(), config)),
            config: config.clone(),
            payer,
            budget,
            earlier: TurnSpending::default(),
            current: AttemptUsage::default(),
            logged: TurnSpending::default(),
        }
    }

    pub fn begin_attempt(&mut self, backend: &str) {
        self.earlier = self.counted();
        self.current = AttemptUsage::default();
        backend.clone_into(&mut self.payer.backend);
    }

    /// A model with no price leaves the last price in place, as it is most often that one under a gateway's name.
    pub fn price_by(&mut self, Pricing { names, listed_names, is_by_request }: Pricing) {
        let configured = names.iter().find_map(|name| prices::configured(name, &self.config));
        self.current.has_users_price |= configured.is_some();
        let price =
            configured.or_else(|| listed_names.iter().find_map(|name| prices::of(name, &self.config)));
        self.current.price = price.or(self.current.price.take());
        self.current.is_by_request = is_by_request;
        self.current.model = names.into_iter().next().or(self.current.model.take());
    }

    /// A cost covers all the tokens so far. A backend that has only ever said 0 does not know the price.
    pub fn add(&mut self, mut usage: Usage) {
        if self.current.has_users_price && self.current.is_by_request {
            usage.cost_usd = None;
        }
        let AttemptUsage { reported, uncovered, .. } = &mut self.current;
        reported.add(usage);
        uncovered.push(usage);
        reported.cost_usd = reported.cost_usd.filter(|usd| *usd > 0.0);
        if usage.cost_usd.is_some() && reported.cost_usd.is_some() {
            uncovered.clear();
        }
    }

    /// Of the whole turn.
    pub fn total(&self) -> Usage {
        let TurnSpending { usage, unpriced_tokens, .. } = self.counted();
        Usage { unpriced_tokens: usage.cost_usd.map_or(0, |_| unpriced_tokens), ..usage }
    }

    /// Appends what has changed to the logs.
    pub fn record(&mut self) -> io::Result<()> {
        let now = self.counted();
        let before = self.logged;
        let added_usd = now.usage.cost_usd.map(|usd| usd - before.usage.cost_usd.unwrap_or_default());
        let line = UsageLine {
            payer: self.payer.clone(),
            usage: Usage { cost_usd: added_usd, ..now.usage.tokens_since(&before.usage) },
            estimated_usd: now.estimated_usd - before.estimated_usd,
            unpriced_tokens: now.unpriced_tokens.wrapping_sub(before.unpriced_tokens).cast_signed(),
        };
        if line.usage.tokens() == 0 && added_usd.unwrap_or_default() == 0.0 && line.estimated_usd == 0.0 {
            return Ok(());
        }
        self.logged = now;
        self.shared.iter().try_for_each(|(_, log_total)| line.append_to(&log_total.file))?;
        line.append_to(&log::file_of(log::today(), &self.config))
    }

    pub fn has_limit(&self) -> bool {
        self.limits().any(|budget| !budget.is_unlimited())
    }

    /// Fails once any of the turn's budgets is spent.
    pub fn check(&mut self) -> Result<(), Failure> {
        let unreadable = Failure::cannot("read what has been spent");
        self.budget.check(&self.total(), Spender::Turn)?;
        for (shared, log_total) in &mut self.shared {
            shared.budget.check(&log_total.total().map_err(&unreadable)?, shared.spender)?;
        }
        let daily = self.daily_budget();
        if daily.is_unlimited() {
            return Ok(());
        }
        let file = log::file_of(log::today(), &self.config);
        if self.today.file != file {
            self.today = LogTotal::of(file);
        }
        daily.check(&self.today.total().map_err(&unreadable)?, Spender::Day)
    }

    /// Fails if there is a limit in dollars, and nothing to work them out from.
    pub fn check_price(&self) -> Result<(), Failure> {
        if self.current.price.is_some() || self.limits().all(|budget| budget.usd.is_none()) {
            return Ok(());
        }
        let backend = &self.payer.backend;
        let file = self.config.path.display();
        Err(match &self.current.model {
            Some(model) => Failure::invalid(
                format!("A budget in dollars cannot be held, because the price of {model} is not known."),
                format!(
                    "Use budget_tokens, or add [prices.{model:?}] to {file}, with `input` and `output` in dollars for a million tokens."
                ),
            ),
            None => Failure::invalid(
                format!(
                    "A budget in dollars cannot be held, because {backend} does not say which model it will use."
                ),
                "Name the `model`, or use budget_tokens.",
            ),
        })
    }

    fn daily_budget(&self) -> Budget {
        Budget { usd: self.config.settings.daily_budget_usd.map(|Dollars(usd)| usd), tokens: None }
    }

    fn limits(&self) -> impl Iterator<Item = Budget> {
        [self.budget, self.daily_budget()]
            .into_iter()
            .chain(self.shared.iter().map(|(shared, _)| shared.budget))
    }

    /// The whole turn so far. Tokens for which the backend has given no cost are estimated, or counted as unpriced.
    fn counted(&self) -> TurnSpending {
        let AttemptUsage { reported, uncovered, price, is_by_request, .. } = &self.current;
        let tokens = uncovered.iter().map(Usage::tokens).fold(0, u64::saturating_add);
        let mut counted = self.earlier;
        counted.usage.add(*reported);
        match price {
            _ if tokens == 0 => {}
            Some(price) => {
                let cost = if *is_by_request { Rates::cost_of_request } else { Rates::cost_of_total };
                let usd = uncovered.iter().map(|usage| cost(price, usage)).sum();
                counted.usage.add(Usage { cost_usd: Some(usd), estimated: true, ..Usage::default() });
                counted.estimated_usd += usd;
            }
            None => counted.unpriced_tokens = counted.unpriced_tokens.saturating_add(tokens),
        }
        counted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Env;

    #[test]
    fn the_backends_own_cost_replaces_the_estimate_and_a_cost_of_nothing_does_not() {
        let home = tempfile::tempdir().unwrap();
        let config = Config::load(&Env::new([("UNDERSTUDY_HOME", home.path())], home.path().into())).unwrap();
        let mut meter = Meter::new(&config, Payer::default(), Budget::default(), &[]);
        meter.price_by(Pricing { listed_names: vec!["claude-sonnet-4-6".into()], ..Pricing::default() });
        let mut after = |tokens, cost_usd| {
            meter.add(Usage { input_tokens: Some(tokens), cost_usd, ..Usage::default() });
            meter.record().unwrap();
            assert_eq!(meter.today.total().unwrap().cost_usd, meter.total().cost_usd);
            (meter.total().cost_usd.unwrap(), meter.total().estimated)
        };
        assert_eq!(after(1_000_000, Some(0.0)), (3.0, true));
        assert_eq!(after(1_000_000, None), (6.0, true));
        assert_eq!(after(0, Some(2.5)), (2.5, false));
        assert_eq!(after(1_000_000, None), (5.5, true));
    }
}
