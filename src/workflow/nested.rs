//! A workflow that another one calls. Its steps obey its own header as well as the run's limits.

use std::path::Path;

use serde_json::Value;

use super::definition::Workflow;
use super::library;
use crate::config::Config;
use crate::domain::{Failure, Permission, Reason, Remedy, Spender, ToolLimits};
use crate::policy::Rules;
use crate::spending::SharedBudget;

/// What one call of `workflow()` may do.
pub struct Nested {
    name: String,
    pub bounds: StepBounds,
    max_agents: Option<u64>,
    started: u64,
}

/// What a step has to keep to, besides the run's own limits.
#[derive(Clone, Default)]
pub struct StepBounds {
    pub ceiling: Option<Permission>,
    pub budget: Option<SharedBudget>,
}

impl Nested {
    pub fn new(Workflow { name, limits, .. }: &Workflow) -> Self {
        let bounds = StepBounds {
            ceiling: limits.permission,
            budget: SharedBudget::new(limits.budget, Spender::Nested),
        };
        Self { name: name.clone(), bounds, max_agents: limits.max_agents, started: 0 }
    }

    pub fn count_start(&mut self) -> Result<(), Failure> {
        if self.max_agents.is_some_and(|most| self.started >= most) {
            let cause =
                format!("The workflow '{}' has started its limit of {} agents.", self.name, self.started);
            return Err(Failure::new(Reason::Budget, cause).and(Remedy::RaiseBudget(Spender::Nested)));
        }
        self.started += 1;
        Ok(())
    }

    pub fn check_may_apply(&self) -> Result<(), Failure> {
        if self.bounds.ceiling == Some(Permission::ReadOnly) {
            let cause = format!("The workflow '{}' is read-only, so it cannot apply.", self.name);
            return Err(Failure::invalid(cause, "Raise `permission` in its header."));
        }
        Ok(())
    }
}

/// `name` is a workflow's name, or `{scriptPath}`.
pub fn find(name: &Value, config: &Config, root: &Path) -> Result<Workflow, Failure> {
    match (name.as_str(), name["scriptPath"].as_str()) {
        (Some(name), _) => library::find(name, config, root),
        (_, Some(path)) => {
            let rules = Rules::new(config, Permission::ReadOnly, root, &ToolLimits::default())?;
            let unreadable = |why| Failure::invalid(why, "Name a file in the workspace.");
            library::read_file(&rules.readable(path.as_ref()).map_err(unreadable)?)
        }
        (None, None) => {
            Err(Failure::invalid("workflow() was given no name.", "Give it one, or {scriptPath}."))
        }
    }
}
