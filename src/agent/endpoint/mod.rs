//! Asking a model for one reply, in Chat Completions or in the Responses API.

mod address;
mod chat_reply;
mod chat_request;
mod client;
mod error;
mod preamble;
mod receive;
mod reply;
mod responses;
mod token_count;

pub use address::EndpointAddress;
pub use chat_request::{EncodedEntry, Style};
pub use client::{EndpointClient, NoReply};
pub use preamble::Preamble;
pub use reply::{Finish, InputDetails, ModelReply, ReplyPhase};
pub use token_count::TokenCounts;
