//! What turns cost: prices, the meter that holds a turn to its budgets, and the lasting log.
//!
//! ```text
//! usage/2027-01-02.jsonl     a line for each model request of that day, by the local clock
//! usage/shared/NAME.jsonl    the same lines, for the turns that share one budget
//! ```
//! Any number of processes append to these files, and none takes a lock. So a frozen or killed worker cannot hold up
//! another's budget.

mod log;
mod meter;
mod prices;
mod summary;

pub use log::{Payer, SharedBudget, remove_old_shares};
pub use meter::{Meter, Pricing};
pub use prices::of as price_of;
pub use summary::{Total, UsageSummary, first_day};
