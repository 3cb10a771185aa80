use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Failure, Reason, Remedy, Spender, Usage};

/// Limits on what may be spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub usd: Option<f64>,
    /// Input and output together.
    pub tokens: Option<u64>,
}

impl Budget {
    pub fn new(usd: Option<f64>, tokens: Option<u64>) -> Result<Self, Failure> {
        let too_small = |name: &str| {
            Failure::invalid(
                format!("{name} allows nothing."),
                "Give a number above 0. For no limit, leave it out of a new session.",
            )
        };
        if usd.is_some_and(|usd| !(usd.is_finite() && usd > 0.0)) {
            return Err(too_small("budget_usd"));
        }
        if tokens == Some(0) {
            return Err(too_small("budget_tokens"));
        }
        Ok(Self { usd, tokens })
    }

    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// With the limits of `other` where this has none.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { usd: self.usd.or(other.usd), tokens: self.tokens.or(other.tokens) }
    }

    /// Fails once nothing is left.
    pub fn check(&self, used: &Usage, spender: Spender) -> Result<(), Failure> {
        let spent = |limit: &dyn fmt::Display, used: &dyn fmt::Display| {
            let cause = format!("The {spender}'s budget of {limit} is spent: it has used {used}.");
            Err(Failure::new(Reason::Budget, cause).and(Remedy::RaiseBudget(spender)))
        };
        let usd = used.cost_usd.unwrap_or_default();
        let tokens = used.tokens();
        match (self.usd, self.tokens) {
            (Some(limit), _) if usd >= limit => spent(&format!("${limit}"), &format!("${usd}")),
            (_, Some(limit)) if tokens >= limit => spent(&format!("{limit} tokens"), &tokens),
            _ => Ok(()),
        }
    }
}
