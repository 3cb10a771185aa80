//! Understudy hands a task to a sub-agent, reports what it did, and can undo it.
//!
//! Imports point down the list in `docs/architecture.md`. The library exists for the binary, its
//! tests and its benchmarks, and is not a stable interface.

#![deny(clippy::print_stdout, clippy::print_stderr)]

mod agent;
pub mod backend;
mod blocking;
pub mod catalog;
pub mod cli;
pub mod config;
mod dispatcher;
pub mod domain;
pub mod files;
pub mod hosts;
mod instructions;
pub mod mcp;
pub mod policy;
pub mod process;
mod repository;
pub mod sandbox;
pub mod session;
mod spending;
pub mod store;
mod text_file;
mod turn;
mod user_file;
mod vault;
pub mod worker;
mod workflow;
pub mod workspace;
