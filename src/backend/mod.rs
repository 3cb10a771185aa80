//! What runs an agent.
//!
//! A backend turns a [`Launch`] into a command, and that command's messages into shared events. It knows nothing
//! of MCP, the store or git, and decides neither what is allowed nor what a turn's outcome is.
//!
//! Imports point down this list.
//!
//! | Module | Job |
//! |---|---|
//! | `registry` | The table of drivers, and which backend a name means |
//! | `claude`, `codex`, `copilot`, `cursor`, `gemini`, `grok`, `openai`, `opencode`, `qwen` | One driver each |
//! | `acp`, `rpc`, `reading` | The Agent Client Protocol; JSON-RPC; what the readers of a CLI's messages share |
//! | `reply_log`, `stream_event`, `finish` | Why a reply ended and what it used, where a CLI's messages do not say |
//! | `search`, `path_rules`, `command_rules`, `trusted_folders` | Settings that several CLIs have in the same form |
//! | `unread` | The instructions and skills that a CLI would miss |
//! | `probe`, `account` | Asking for a version and a login; what the turns on one account tell each other |
//! | `spawn`, `project` | Starting a launch's program; the folders of its project |
//! | `driver` | [`Driver`], and the [`Backend`] and [`Launch`] that it is given |
//! | `conversation`, `profile`, `login`, `confinement`, `interactive` | The other types in a driver's methods |
//! | `locate`, `cache`, `fingerprint`, `diagnose` | Finding a program; files that we write for it; files that it reads; its errors |

mod account;
mod acp;
mod cache;
mod claude;
mod codex;
mod command_rules;
mod confinement;
mod conversation;
mod copilot;
mod cursor;
mod diagnose;
mod driver;
mod fingerprint;
mod finish;
mod gemini;
mod grok;
mod instruction_check;
mod interactive;
mod loaded_instructions;
mod locate;
mod login;
mod openai;
mod opencode;
mod path_rules;
mod probe;
mod profile;
mod project;
mod qwen;
mod reading;
pub mod registry;
mod reply_log;
mod rpc;
mod search;
mod spawn;
mod stream_event;
mod trusted_folders;
mod unread;

pub use account::{Account, LoginStatus};
pub use confinement::Confinement;
pub use conversation::{Conversation, Opening, PromptEnd, Resumption, SteeringMessage, TurnHandle};
pub use driver::{Backend, Driver, Launch};
pub use fingerprint::{Standby, StartupFingerprint};
pub use instruction_check::InstructionCheck;
pub use interactive::Interactive;
pub use loaded_instructions::LoadedInstructions;
pub use login::Login;
pub use probe::{Probe, never_started};
pub use profile::{Enforcement, FailedPrompt, Profile, Reporting, RolePlace, Vendors};
pub use registry::ModelSource;
