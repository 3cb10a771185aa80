//! The fixed facts about one kind of backend.

/// What a backend is, whatever the launch.
pub struct Profile {
    /// The names of its program, best first.
    pub programs: &'static [&'static str],
    /// A sentence on how to get the program.
    pub install: &'static str,
    /// A sentence on how to sign in.
    pub login: &'static str,
    pub vendors: Vendors,
    /// Whether a model's name, in lower case, is recognisably for this backend.
    pub knows_model: fn(&str) -> bool,
    pub takes_effort: fn(&str) -> bool,
    pub role: RolePlace,
    pub read_only: Enforcement,
    pub reporting: Reporting,
    pub takes_mcp_servers: bool,
    pub failed_prompt: FailedPrompt,
}

/// Whether a prompt stays in the conversation, with the work done on it, when the backend gives up on its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailedPrompt {
    Kept,
    /// It is dropped unless the model has made a call for it.
    KeptOnceActedOn,
    MayBeLost,
}

/// When we hear of a command, which decides how exactly a change can be credited to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reporting {
    Before,
    /// It may have been running for a moment.
    Alongside,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendors {
    One,
    Many,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RolePlace {
    /// `Conversation::open` adds it to the system prompt.
    System,
    /// The worker puts it at the head of the first prompt.
    FirstPrompt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    Held,
    /// We ask for the level but cannot be sure of it, so the workspace is compared afterwards.
    Unsure,
}
