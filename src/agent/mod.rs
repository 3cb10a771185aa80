//! The built-in agent: a loop that asks a model at an OpenAI-compatible endpoint, and runs the tools that it calls.
//!
//! It runs inside the worker, and knows nothing of backends. Imports point down this list.
//!
//! | Module | Job |
//! |---|---|
//! | `conversation` | The loop |
//! | `system_prompt`, `text_calls`, `repetition` | What the model is told first; calls left in its text; a model that goes in a circle |
//! | `tools` | Our own tools, and those of MCP servers |
//! | `history` | The conversation on disk, and as much of it as the context holds |
//! | `endpoint` | Requests and replies in the two APIs, and retries |
//! | `entry`, `definition` | A message and a tool, in no API's words |
//! | `setup` | What whoever runs the agent supplies |

mod conversation;
mod definition;
mod endpoint;
mod entry;
mod history;
mod repetition;
mod setup;
mod system_prompt;
mod text_calls;
mod tools;

pub use conversation::{AgentEnding, BuiltInAgent};
pub use endpoint::{EndpointAddress, Finish, InputDetails};
pub use setup::{AgentSetup, AgentSupervisor};
