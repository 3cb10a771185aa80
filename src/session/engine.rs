//! Choosing a turn's backend, model and effort from the call, the variables, the agent and the config.

use super::TaskRequest;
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
    let (model, effort) = (request.model.as_deref(), request.effort.as_deref());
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
    if last.is_none() {
        for key in agent.iter().flat_map(|agent| &agent.unapplied) {
            notes.push(format!(
                "The agent's file has `{key}`, which are not applied. Set them up in the CLI itself."
            ));
        }
        for name in agent.iter().flat_map(|agent| &agent.mcp_servers) {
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
    Ok((engine, fallback))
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
        let (config, name) = (self.config, &backend.name);
        // What a first turn took from the variables and the agent is already in what is inherited.
        let agent = self.agent.filter(|_| inherited.is_none());
        let variable = |value: &Option<String>| {
            value.clone().filter(|_| inherited.is_none() && registry::is_default(backend, config))
        };

        let names_backend = |agent: &Agent| {
            agent
                .backend
                .as_ref()
                .is_some_and(|own| registry::named(own, config).is_ok_and(|own| own.name == *name))
        };
        let source =
            if agent.is_some_and(names_backend) { ModelSource::Chosen } else { ModelSource::Borrowed };
        let chosen = model
            .map(str::to_owned)
            .into_iter()
            .chain(variable(&config.model))
            .map(|model| (model, ModelSource::Chosen));
        let declared =
            agent.into_iter().flat_map(|agent| agent.models.iter().map(|model| (model.clone(), source)));
        let models: Vec<_> = chosen.chain(declared).collect();
        let model = models
            .iter()
            .find(|(model, source)| registry::takes_model(backend, model, *source))
            .map(|(model, _)| model.clone());
        if let Some((first, _)) = models.first().filter(|(first, _)| Some(first) != model.as_ref()) {
            self.notes
                .push(format!("model '{}' is not a {name} model and was not applied", one_line(first, 80)));
        }

        let effort = effort
            .map(str::to_owned)
            .or(variable(&config.effort))
            .or(agent.and_then(|agent| agent.effort.clone()));
        let (effort, refused): (Vec<_>, Vec<_>) =
            effort.into_iter().map(|effort| effort.trim().to_lowercase()).partition(|effort| {
                effort.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && (backend.profile().takes_effort)(effort)
            });
        self.notes.extend(
            refused.iter().map(|effort| {
                format!("{name} has no effort '{}', so it was not applied", one_line(effort, 40))
            }),
        );

        Engine {
            backend: name.clone(),
            model: model
                .or(inherited.and_then(|engine| engine.model.clone()))
                .or(registry::default_model(backend, config)),
            effort: effort.into_iter().next().or(inherited.and_then(|engine| engine.effort.clone())),
        }
    }
}
