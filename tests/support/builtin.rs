//! A sandbox whose built-in agent talks to a model of its own. Each suite adds what it asks of the model.

use super::{Model, Sandbox};

pub struct Rig {
    pub model: Model,
    pub sandbox: Sandbox,
}

impl Rig {
    /// The only backend is `openai`, and the model plays each prompt's script.
    pub fn new() -> Self {
        Self::at(Model::start())
    }

    pub fn at(model: Model) -> Self {
        Self::joining(Sandbox::bare(), model)
    }

    pub fn of(sandbox: Sandbox) -> Self {
        Self::joining(sandbox, Model::start())
    }

    fn joining(sandbox: Sandbox, model: Model) -> Self {
        Self { sandbox: sandbox.with("OPENAI_BASE_URL", format!("{}/v1", model.url)), model }
    }

    pub fn with(self, variable: &str, value: &str) -> Self {
        Self { sandbox: self.sandbox.with(variable, value), ..self }
    }

    pub fn with_config(self, toml: &str) -> Self {
        Self { sandbox: self.sandbox.with_config(toml), ..self }
    }
}

impl std::ops::Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
