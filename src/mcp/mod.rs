//! The stdio MCP server. This is the only place that knows rmcp.
//!
//! ```text
//! transport, server      the server's life on stdio, and the protocol's methods
//! catalog                agents and workflows as resources and prompts
//! handlers, starting     what each tool does; the three that start work
//! waiting, approval      the part of a call that waits, and asking the person
//! call, state, repeats   one call of a tool, and what all calls share
//! tools, arguments,      the table of tools, and reading a call's arguments
//!   misnamed
//! fit, several, reply    making a reply that every host passes on whole
//! host                   what each host can take
//! ```

mod approval;
mod arguments;
mod call;
mod catalog;
mod fit;
mod handlers;
mod host;
mod misnamed;
mod repeats;
mod reply;
mod server;
mod several;
mod starting;
mod state;
pub mod tools;
mod transport;
mod waiting;

pub use transport::serve;
