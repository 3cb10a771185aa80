//! The real binary, driven over stdio and from the command line, against the fake CLI.

mod outcomes;
#[path = "../support/mod.rs"]
mod support;
