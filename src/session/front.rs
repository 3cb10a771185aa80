//! The kinds of front end that use sessions.

/// Who is asking. A server lives long enough for idle backends to pay off, and its hints name tools where the
/// terminal's name commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Front {
    Server,
    Terminal,
    /// A workflow's run, for its steps. It uses the store of whoever started it.
    Run,
}

impl Front {
    /// Chooses between the wording for a model and the wording for a person.
    pub(super) fn pick<T>(self, server: T, terminal: T) -> T {
        match self {
            Self::Server | Self::Run => server,
            Self::Terminal => terminal,
        }
    }
}
