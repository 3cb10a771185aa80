//! The product's words as plain types. Nothing here does I/O.

mod agent;
mod budget;
mod change;
mod event;
mod failure;
mod id;
mod image;
mod limit;
mod outcome;
mod permission;
mod question;
mod remedy;
mod run;
mod task;
pub mod text;
mod time;
mod usage;

pub use agent::{Agent, ToolKind, ToolLimits};
pub use budget::{Budget, Spender};
pub use change::{Change, ChangeKind};
pub use event::{Action, Event};
pub use failure::{Failure, Outlook, Reason};
pub use id::{SessionId, TurnId, random_name, random_password};
pub use image::Image;
pub use limit::{Blocked, Limit, Touch};
pub use outcome::{CheckReport, EndReason, Ending, Outcome, Shortfall};
pub use permission::{Approvals, Permission};
pub use question::{Audience, Covered, Grant, Question, Reply};
pub use remedy::Remedy;
pub use run::{RunSettings, RunStep, ScriptFormat, ScriptOrigin};
pub use task::{Engine, Isolation, Task};
pub use time::Timestamp;
pub use usage::{Billing, Cached, QuotaWindow, Usage};
