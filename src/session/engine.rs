//! Choosing a turn's backend, model and effort from the call, the variables, the agent and the config.

use super::fields::TaskRequest;
use crate::backend::{Backend, ModelSource, registry};
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Agent, Engine, Failure, Remedy, Task};

const MAX_FALLBACKS: usize = 8;

/// The engine and its fallbacks. `last` is what a follow-up inherits.
pub fn choose(
    request: &TaskRequest,
    config: &Config,
    agent: Option<&Agent>,
    last: Option<&Task>,
    notes: &mut Vec<String>,
) -> Result<(Engine, Vec<Engine>), Failure> {
    let named = request
        .backend
        .as_ref()
        .or(last.map(|last| &last.engine.backend))
        .or(agent.and_then(|agent| agent.backend.as_ref()));
    let backend =
        named.map_or_else(|| registry::default_for(config), |name| registry::named(name.trim(), config))?;
    let inherited = last.map(|last| &last.engine).filter(|engine| engine.backend == backend.name);
    let model = request.model.as_deref();
    let effort = request.effort.as_deref();
    let mut chooser = Chooser { config, agent, notes };
    let engine = chooser.engine(&backend, model, effort, inherited);

    let fallback = match &request.fallback {
        None => last.map(|last| last.fallback.clone()).unwrap_or_default(),
        Some(listed) if listed.len() > MAX_FALLBACKS => {
            return Err(Failure::invalid(
                format!("`fallback` lists {} backends.", listed.len()),
                Remedy::ListFewer { most: MAX_FALLBACKS },
            ));
        }
        Some(listed) => {
            // What does not suit a backend that may never run is not worth a note.
            let mut chooser = Chooser { config, agent, notes: &mut Vec::new() };
            listed.iter().map(|entry| chooser.fallback(entry, effort)).collect::<Result<_, _>>()?
        }
    };
    if fallback.is_empty() {
        backend.ready(config)?;
    }
    if let Some(agent) = agent
        && last.is_none()
    {
        note_unapplied_settings(agent, &backend, config, notes);
    }
    Ok((engine, fallback))
}

/// Says which parts of the agent's file will have no effect.
fn note_unapplied_settings(agent: &Agent, backend: &Backend, config: &Config, notes: &mut Vec<String>) {
    for key in &agent.unapplied {
        notes.push(format!(
            "The agent's file has `{key}`, which are not applied. Set them up in the CLI itself."
        ));
    }
    for name in &agent.mcp_servers {
        if !config.settings.mcp_servers.contains_key(name) {
            notes.push(format!(
                "The agent asks for MCP server '{name}', but the config has no [mcp_servers.{name}]."
            ));
        } else if !backend.profile().takes_mcp_servers {
            notes.push(format!(
                "{} cannot be handed MCP server '{name}', so the agent runs without it.",
                backend.name
            ));
        }
    }
}

/// What a task with no agent and no choices of its own would get.
pub fn default(config: &Config) -> Result<Engine, Failure> {
    Ok(default_of(&registry::default_for(config)?, config))
}

pub fn default_of(backend: &Backend, config: &Config) -> Engine {
    Chooser { config, agent: None, notes: &mut Vec::new() }.engine(backend, None, None, None)
}

struct Chooser<'a> {
    config: &'a Config,
    agent: Option<&'a Agent>,
    notes: &'a mut Vec<String>,
}

impl Chooser<'_> {
    fn fallback(&mut self, entry: &str, effort: Option<&str>) -> Result<Engine, Failure> {
        let (name, model) =
            entry.trim().split_once(':').map_or((entry.trim(), None), |(name, model)| (name, Some(model)));
        let backend = registry::named(name, self.config)?;
        match model.filter(|model| !registry::takes_model(&backend, model, ModelSource::Chosen)) {
            Some(model) => Err(Failure::invalid(
                format!("In `fallback`, '{}' is not a {name} model.", one_line(model, 80)),
                Remedy::CorrectOrLeaveOut,
            )),
            None => Ok(self.engine(&backend, model, effort, None)),
        }
    }

    fn engine(
        &mut self,
        backend: &Backend,
        model: Option<&str>,
        effort: Option<&str>,
        inherited: Option<&Engine>,
    ) -> Engine {
        // What a first turn took from the variables and the agent is already in what is inherited.
        let agent = self.agent.filter(|_| inherited.is_none());
        let variables_apply = inherited.is_none() && registry::is_default(backend, self.config);
        let variables_model = self.config.model.as_deref().filter(|_| variables_apply);
        let variables_effort = self.config.effort.as_deref().filter(|_| variables_apply);

        let mut models = Vec::new();
        models
            .extend([model, variables_model].into_iter().flatten().map(|model| (model, ModelSource::Chosen)));
        if let Some(agent) = agent {
            let source = self.source_of_models(agent, backend);
            models.extend(agent.models.iter().map(|model| (model.as_str(), source)));
        }
        let model = self.first_usable_model(backend, &models);

        let effort = effort.or(variables_effort).or(agent.and_then(|agent| agent.effort.as_deref()));
        let effort = effort.and_then(|effort| self.usable_effort(backend, effort));

        Engine {
            backend: backend.name.clone(),
            model: model
                .or(inherited.and_then(|engine| engine.model.clone()))
                .or(registry::default_model(backend, self.config)),
            effort: effort.or(inherited.and_then(|engine| engine.effort.clone())),
        }
    }

    /// An agent's models count as chosen for this backend only if its file names this backend too.
    fn source_of_models(&self, agent: &Agent, backend: &Backend) -> ModelSource {
        let own = agent.backend.as_ref().and_then(|name| registry::named(name, self.config).ok());
        if own.is_some_and(|own| own.name == backend.name) {
            ModelSource::Chosen
        } else {
            ModelSource::Borrowed
        }
    }

    /// `models` are in order of preference. It is worth a note when the first is passed over.
    fn first_usable_model(&mut self, backend: &Backend, models: &[(&str, ModelSource)]) -> Option<String> {
        let (preferred, _) = *models.first()?;
        let usable = models.iter().find(|(model, source)| registry::takes_model(backend, model, *source));
        let usable = usable.map(|(model, _)| *model);
        if usable != Some(preferred) {
            let shown = one_line(preferred, 80);
            self.notes.push(format!("model '{shown}' is not a {} model and was not applied", backend.name));
        }
        usable.map(str::to_owned)
    }

    fn usable_effort(&mut self, backend: &Backend, effort: &str) -> Option<String> {
        let effort = effort.trim().to_lowercase();
        if effort.starts_with(|c: char| c.is_ascii_alphanumeric())
            && (backend.profile().takes_effort)(&effort)
        {
            return Some(effort);
        }
        let shown = one_line(&effort, 40);
        self.notes.push(format!("{} has no effort '{shown}', so it was not applied", backend.name));
        None
    }
}
