//! From a script's call of `agent()` or `run()` to a task.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::backend::{Backend, registry};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::domain::text::one_line;
use crate::domain::{Agent, Failure, Permission, Remedy};
use crate::session::{TASK_FIELDS, TaskRequest};
use crate::worker::{Reporter, RunContext};

pub const MAX_LABEL_CHARS: usize = 60;
const AS_A_VALUE: &str = "Your final message is the value that a script gets back, and is not read by a person. Give only what was asked for.";
/// The run decides these for itself.
const IGNORED_FIELDS: [&str; 4] = ["phase", "wait_ms", "detach", "steer"];

pub struct StepCall {
    /// A hash of what was asked, and a count of how often it was. A resumed run finds the call's earlier turns by it.
    pub key: String,
    pub label: String,
    pub phase: Option<String>,
    pub shape: ResultShape,
    pub request: TaskRequest,
}

/// What the script gets back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResultShape {
    /// The text or the validated object, and `null` for a step with no finished answer.
    Answer,
    WholeResult,
}

pub struct CallReader<'a> {
    config: &'a Config,
    reporter: &'a Reporter,
    workspace: &'a Path,
    /// For the steps that name none.
    backend: Option<&'a str>,
    occurrences: HashMap<blake3::Hash, u32>,
    agents: HashMap<String, Result<Agent, Failure>>,
    /// What the caller should know of the calls so far.
    pub notes: Vec<String>,
}

impl<'a> CallReader<'a> {
    pub fn new(run_context: RunContext<'a>, workspace: &'a Path, backend: Option<&'a str>) -> Self {
        Self {
            config: &run_context.assignment.config,
            reporter: run_context.reporter,
            workspace,
            backend,
            occurrences: HashMap::new(),
            agents: HashMap::new(),
            notes: Vec::new(),
        }
    }

    pub fn run(&mut self, task: Option<Value>, phase: Option<String>) -> Result<StepCall, Failure> {
        let Some(Value::Object(fields)) = task else {
            return Err(Failure::invalid("run() was given no task.", "Give it an object with a `prompt`."));
        };
        let mut call = self.read(fields, phase, ResultShape::WholeResult)?;
        self.choose_backend(&mut call.request)?;
        Ok(call)
    }

    pub fn agent(
        &mut self,
        prompt: Option<Value>,
        options: Option<Value>,
        phase: Option<String>,
    ) -> Result<StepCall, Failure> {
        let (Some(Value::String(prompt)), Ok(mut fields)) =
            (prompt, Map::deserialize(options.unwrap_or(json!({}))))
        else {
            return Err(Failure::invalid(
                "agent() takes a text, and then an object of options.",
                Remedy::CorrectAndRetry,
            ));
        };
        // These are the names that scripts written for Claude Code use.
        for (theirs, ours) in [("schema", "output_schema"), ("agentType", "agent")] {
            if let Some(value) = fields.remove(theirs) {
                fields.insert(ours.to_owned(), value);
            }
        }
        fields.insert("prompt".to_owned(), prompt.into());
        let mut call = self.read(fields, phase, ResultShape::Answer)?;
        let request = &mut call.request;
        if let Some(prompt) = &mut request.prompt
            && !prompt.trim().is_empty()
        {
            *prompt += &format!("\n\n{AS_A_VALUE}");
        }
        self.translate_agent_type(request);
        let backend = self.choose_backend(request)?;
        request.model.take_if(|model| model == "inherit");
        // Such a script names Claude's models, which another backend might pass on to its endpoint.
        let knows = |backend: &Backend, model: &str| (backend.profile().knows_model)(&model.to_lowercase());
        let claude = registry::named("claude", self.config)?;
        if let Some(model) = request
            .model
            .take_if(|model| knows(&claude, model) && !knows(&backend, model) && !model.contains('-'))
        {
            self.notes.push(format!("model '{model}' is not a {} model and was not applied", backend.name));
        }
        Ok(call)
    }

    fn read(
        &mut self,
        mut fields: Map<String, Value>,
        phase: Option<String>,
        shape: ResultShape,
    ) -> Result<StepCall, Failure> {
        let phase = fields.get("phase").and_then(Value::as_str).map(str::to_owned).or(phase);
        fields.retain(|name, value| {
            !value.is_null() && value != "" && !IGNORED_FIELDS.contains(&name.as_str())
        });
        let label =
            fields.remove("label").map(|label| label.as_str().map_or(label.to_string(), str::to_owned));
        self.remove_unknown_fields(&mut fields)?;
        // Each field is read alone first, because serde's error would not say which is wrong.
        for (name, value) in &fields {
            TaskRequest::deserialize(json!({name: value})).map_err(|error| {
                Failure::invalid(
                    format!("A step's `{name}` is wrong: {}.", one_line(&error.to_string(), 200)),
                    Remedy::CorrectOrLeaveOut,
                )
            })?;
        }
        let mut content = Value::Object(fields);
        let mut request = TaskRequest::deserialize(&content)
            .map_err(|error| Failure::invalid(error.to_string(), Remedy::CorrectAndRetry))?;
        let label = self.shown(label.as_ref().or(request.prompt.as_ref()).map_or("", String::as_str));
        request.label = Some(label.clone());

        content.sort_all_objects();
        let hash = blake3::hash(json!([shape == ResultShape::Answer, content]).to_string().as_bytes());
        let occurrence = self.occurrences.entry(hash).and_modify(|count| *count += 1).or_insert(1);
        Ok(StepCall {
            key: format!("{}-{occurrence}", &hash.to_hex()[..24]),
            label,
            phase: phase.map(|phase| self.shown(&phase)),
            shape,
            request,
        })
    }

    /// A name that plainly means one of our fields is refused. Any other is dropped, with a note.
    fn remove_unknown_fields(&mut self, fields: &mut Map<String, Value>) -> Result<(), Failure> {
        let unknown: Vec<_> = fields
            .keys()
            .filter(|name| TASK_FIELDS.iter().all(|(field, _)| field.name != *name))
            .cloned()
            .collect();
        for name in unknown {
            let plain = name.replace('_', "").to_lowercase();
            let shown = one_line(&name, 40);
            let is_meant = |own: &str, synonyms: &[&str]| {
                synonyms.contains(&plain.as_str()) || strsim::osa_distance(&plain, &own.replace('_', "")) <= 1
            };
            if let Some((meant, _)) =
                TASK_FIELDS.iter().find(|(field, _)| is_meant(field.name, field.synonyms))
            {
                return Err(Failure::invalid(
                    format!("A step has no `{shown}`."),
                    format!("Use `{}`.", meant.name),
                ));
            }
            self.notes.push(format!("A step has no `{shown}`, so that had no effect."));
            fields.remove(&name);
        }
        Ok(())
    }

    /// The text is masked before it is cut, because half of a secret would not be recognised.
    fn shown(&self, text: &str) -> String {
        one_line(&self.reporter.mask(text), MAX_LABEL_CHARS)
    }

    /// Gives a meaning to the names that only Claude Code has. An agent of the user's with such a name comes first.
    fn translate_agent_type(&mut self, request: &mut TaskRequest) {
        let Some(name) = request.agent.clone().filter(|name| self.agent_named(name).is_err()) else { return };
        match (name.as_str(), name.rsplit_once(':')) {
            ("general-purpose" | "workflow-subagent" | "claude", _) => request.agent = None,
            ("Explore", _) => request.agent = Some("explorer".to_owned()),
            ("Plan", _) => {
                request.agent = None;
                request.permission = Some(Permission::ReadOnly);
            }
            (_, Some((_, own_name))) if self.agent_named(own_name).is_ok() => {
                request.agent = Some(own_name.to_owned())
            }
            (_, Some((_, own_name))) => {
                self.notes.push(format!("'{name}' is a plugin's agent, so its steps ran with no role. To give them one, copy its file to .agents/{own_name}.md."));
                request.agent = None;
            }
            (_, None) => {}
        }
    }

    /// The run's backend gives way to the call's, a session's and an agent's own.
    fn choose_backend(&mut self, request: &mut TaskRequest) -> Result<Backend, Failure> {
        let agents_own = request
            .agent
            .as_deref()
            .map(|name| self.agent_named(name))
            .transpose()?
            .and_then(|agent| agent.backend.clone());
        if request.backend.is_none() && request.session_id.is_none() && agents_own.is_none() {
            request.backend = self.backend.map(str::to_owned);
        }
        match request.backend.as_ref().or(agents_own.as_ref()) {
            Some(name) => registry::named(name.trim(), self.config),
            None => registry::default_for(self.config),
        }
    }

    fn agent_named(&mut self, name: &str) -> Result<&Agent, Failure> {
        let look_up =
            || Catalog::lookup_for_workflow(self.config, Some(self.workspace), name).map(|entry| entry.agent);
        self.agents.entry(name.to_owned()).or_insert_with(look_up).as_ref().map_err(Failure::clone)
    }
}
