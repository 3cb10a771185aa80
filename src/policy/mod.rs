//! What an agent may do: command rules, paths and secrets. Each is decided here and nowhere else.

mod secrets;

pub use secrets::SecretPaths;
