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

pub use address::Address;
pub use chat_request::{Message, Style};
pub use client::{Client, Refusal};
pub use preamble::Preamble;
pub use reply::{Finish, Phase, Reply};
pub use token_count::TokenCounts;
