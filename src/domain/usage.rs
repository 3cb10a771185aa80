use serde::{Deserialize, Serialize};

use super::Timestamp;

/// What one turn consumed. A figure that the backend does not report is absent, never zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// Whether any of the cost comes from a table of prices, and not from the backend.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// How many of the tokens the cost leaves out, as their price is not known. 0 when there is no cost.
    #[serde(skip_serializing_if = "is_zero")]
    pub unpriced_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing: Option<Billing>,
    /// Only for working out a cost.
    #[serde(skip)]
    pub cached: Cached,
}

/// The parts of the input that have prices of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cached {
    pub read: u64,
    pub written: u64,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        self.input_tokens = sum(self.input_tokens, other.input_tokens);
        self.output_tokens = sum(self.output_tokens, other.output_tokens);
        let cost = self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| a + b);
        self.cost_usd = cost.map(|usd| (usd * 1e6).round() / 1e6).filter(|usd| usd.is_finite());
        self.estimated |= other.estimated;
        self.billing = other.billing.or(self.billing);
        self.cached.read = self.cached.read.saturating_add(other.cached.read);
        self.cached.written = self.cached.written.saturating_add(other.cached.written);
    }

    /// Adds all that another turn has used. Unlike [`Self::add`], this counts the tokens of a turn with no cost as
    /// unpriced.
    pub fn add_turn(&mut self, turn: Self) {
        let unpriced =
            |usage: &Self| if usage.cost_usd.is_some() { usage.unpriced_tokens } else { usage.tokens() };
        let unpriced_tokens = unpriced(self).saturating_add(unpriced(&turn));
        self.add(turn);
        self.unpriced_tokens = self.cost_usd.map_or(0, |_| unpriced_tokens);
    }

    /// The tokens that a running total has gained since it stood at `earlier`.
    #[must_use]
    pub fn tokens_since(&self, earlier: &Self) -> Self {
        let rest = |now: Option<u64>, before: Option<u64>| Some(now?.saturating_sub(before.unwrap_or(0)));
        Self {
            input_tokens: rest(self.input_tokens, earlier.input_tokens),
            output_tokens: rest(self.output_tokens, earlier.output_tokens),
            billing: self.billing,
            cached: Cached {
                read: self.cached.read.saturating_sub(earlier.cached.read),
                written: self.cached.written.saturating_sub(earlier.cached.written),
            },
            ..Self::default()
        }
    }

    pub fn tokens(&self) -> u64 {
        self.input_tokens.unwrap_or(0).saturating_add(self.output_tokens.unwrap_or(0))
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Cached {
    pub fn new(read: Option<u64>, written: Option<u64>) -> Self {
        Self { read: read.unwrap_or(0), written: written.unwrap_or(0) }
    }
}

/// Who pays for a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Billing {
    ApiKey,
    Subscription,
    /// An account at Bedrock, Vertex or the like.
    Cloud,
}

/// One of a subscription's limits, such as that for five hours.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QuotaWindow {
    /// How long it lasts, as in `5h`.
    pub name: String,
    pub used_percent: f64,
    pub resets_at: Option<Timestamp>,
}

/// What a backend says of its subscription during a turn.
#[derive(Debug, Clone, PartialEq)]
pub struct QuotaReport {
    pub windows: Vec<QuotaWindow>,
    /// Whether the account has credits, with which requests go on once a window is used up.
    pub has_credits: bool,
}

impl QuotaReport {
    /// When the next request can succeed, if it cannot now.
    pub fn used_up_until(&self) -> Option<Timestamp> {
        let used_up = self.windows.iter().filter(|window| window.used_percent >= 100.0 && !self.has_credits);
        used_up.filter_map(|window| window.resets_at).max()
    }
}
