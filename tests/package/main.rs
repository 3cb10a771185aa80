//! What a user gets: the npm packages through `npx`, and real CLIs as hosts of what `install` wrote.
//!
//! It needs node and npm, so it runs only by name: `cargo test --test package`.

#![cfg(unix)]

#[path = "../support/mod.rs"]
mod support;

mod bundle;
mod hosts;
mod npx;
