//! The tools as a table, from which their schemas, their argument checks and their manual all come.
//!
//! Schemas are flat, with no `$ref`, null union or `format`, because some host rejects each of those.

use serde_json::{Map, Value, json};
use strum::{Display, EnumString, VariantArray, VariantNames};

use crate::session::{InBatch, TASK_FIELDS, Until, View};
pub use crate::session::{Parameter, ParameterKind};

/// What agent names may take of the 10 KB that the whole list stays under.
const MAX_NAMES_BYTES: usize = 480;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Tool {
    ListAgents,
    RunAgent,
    RunAgents,
    RunWorkflow,
    WaitSessions,
    AnswerSession,
    InspectSession,
    StopSessions,
    UndoChanges,
    ApplyChanges,
}

const fn parameter(name: &'static str, kind: ParameterKind, about: &'static str) -> Parameter {
    Parameter { name, kind, about, synonyms: &[] }
}

const WAIT: Parameter = Parameter {
    synonyms: &["wait", "timeout", "timeoutms", "background", "runinbackground", "async"],
    ..parameter(
        "wait_ms",
        ParameterKind::Number,
        "How long this call waits. 0 returns at once; the work goes on.",
    )
};
const IDS: Parameter = Parameter {
    synonyms: &["sessions", "session", "ids", "id"],
    ..parameter("session_ids", ParameterKind::Texts, "")
};
const PATHS: Parameter = Parameter {
    synonyms: &["files", "file"],
    ..parameter("paths", ParameterKind::Texts, "Only these files or folders.")
};
const TASKS: Parameter =
    Parameter { synonyms: &["prompts", "jobs"], ..parameter("tasks", ParameterKind::Tasks, "") };
const MAX_PARALLEL: Parameter = Parameter {
    synonyms: &["parallel", "concurrency"],
    ..parameter("max_parallel", ParameterKind::Number, "The most at once.")
};
const ALLOW: Parameter = Parameter {
    synonyms: &["approve", "approved", "deny", "accept"],
    ..parameter("allow", ParameterKind::Flag, "For a request for approval.")
};
const FOR_SESSION: Parameter = Parameter {
    synonyms: &["always", "remember", "scope"],
    ..parameter("for_session", ParameterKind::Flag, "With allow: do not ask about the like again.")
};
const MESSAGE: Parameter = Parameter {
    synonyms: &["prompt", "answer", "reply", "response", "text", "reason"],
    ..parameter("message", ParameterKind::Text, "The answer to a question, or why you refuse.")
};
const QUESTION_ID: Parameter = parameter("question_id", ParameterKind::Text, "The one that you answer.");
const DRY_RUN: Parameter =
    Parameter { synonyms: &["preview"], ..parameter("dry_run", ParameterKind::Flag, "Only report.") };

fn task_fields(is_wanted: impl Fn(InBatch) -> bool) -> impl Iterator<Item = Parameter> {
    TASK_FIELDS.iter().filter(move |(_, in_batch)| is_wanted(*in_batch)).map(|(field, _)| *field)
}

fn task_field(name: &str) -> Option<Parameter> {
    task_fields(|_| true).find(|field| field.name == name)
}

impl Tool {
    pub fn about(self) -> &'static str {
        match self {
            Self::ListAgents => {
                "List the agents (roles), the workflows, which backends are ready, and the state of the workspace."
            }
            Self::RunAgent => {
                "Hand a task to a sub-agent with a fresh context, and get its answer and the files it changed. \
                 Pass a result's session_id for a follow-up. status is success; partial or error (see reason and next); \
                 or queued, running or waiting_input, when the work goes on: follow `next`."
            }
            Self::RunAgents => {
                "Run up to 256 tasks in parallel; one failure spares the rest. Top-level fields are as in run_agent, and \
                 shared by all tasks; a budget is for all together. For best-of-N: one prompt, a backend per task, isolation worktree and a check; \
                 then apply_changes on the winner."
            }
            Self::RunWorkflow => {
                "Run a script that drives agents. ship {task, check}: implement, check, review by another vendor, fix, apply. \
                 Also best-of, review, each, and others in list_agents. A run is a session: wait for, stop, inspect or undo it as one."
            }
            Self::WaitSessions => {
                "Wait for sessions that are still running, and get their results. Call again while any are `pending`."
            }
            Self::AnswerSession => "Answer a session whose status is waiting_input, and wait for its result.",
            Self::InspectSession => {
                "Read a page of a session's answer, diff, events, prompt or stderr. Without session_id, list the \
                 workspace's sessions, those of other hosts too."
            }
            Self::StopSessions => "Stop sessions' turns. Their changes stay, and they can be continued.",
            Self::UndoChanges => {
                "Restore the files that a session changed, by tool or by shell. Files that someone else has \
                 changed are left alone, and listed as conflicts or unattributed."
            }
            Self::ApplyChanges => {
                "Merge a worktree session's changes into the workspace: all of them, or none and the conflicts."
            }
        }
    }

    pub fn parameters(self) -> Vec<Parameter> {
        let cwd = task_field("cwd").expect("a task has a folder");
        let id = Parameter { about: "", ..task_field("session_id").expect("a task has a session") };
        let shared = |name| Parameter { about: "", ..task_field(name).expect("a task has this field") };
        let own: &[Parameter] = match self {
            Self::ListAgents => {
                &[cwd, parameter("query", ParameterKind::Text, "Only agents that match these words.")]
            }
            Self::RunAgent => &[WAIT],
            Self::RunAgents => &[TASKS, MAX_PARALLEL, WAIT],
            Self::RunWorkflow => &[
                Parameter {
                    synonyms: &["workflow", "workflowname"],
                    ..parameter("name", ParameterKind::Text, "")
                },
                Parameter {
                    synonyms: &["code", "source"],
                    ..parameter(
                        "script",
                        ParameterKind::Text,
                        "In place of name. First read the resource workflows://guide.",
                    )
                },
                Parameter {
                    synonyms: &["arguments", "input", "inputs", "params", "task", "prompt", "check"],
                    ..parameter("args", ParameterKind::Json, "")
                },
                shared("cwd"),
                Parameter { about: "The default for its steps.", ..shared("backend") },
                Parameter { about: "For the whole run.", ..shared("budget_usd") },
                shared("budget_tokens"),
                parameter("max_agents", ParameterKind::Number, "Default 50."),
                Parameter { about: "Resume this run. Finished steps are not repeated.", ..id },
                Parameter { about: "Invent the answers, and spend nothing.", ..DRY_RUN },
                shared("detach"),
                Parameter { about: "", ..WAIT },
            ],
            Self::WaitSessions => &[
                IDS,
                parameter("until", ParameterKind::Choice(Until::VARIANTS), "Default all."),
                parameter("stop_rest", ParameterKind::Flag, "Once `until` is met, stop the others."),
                WAIT,
            ],
            Self::AnswerSession => &[id, QUESTION_ID, ALLOW, FOR_SESSION, MESSAGE, WAIT],
            Self::InspectSession => &[
                id,
                parameter("view", ParameterKind::Choice(View::VARIANTS), "Default answer."),
                parameter("turn", ParameterKind::Number, "Default: the last; for diff, all."),
                parameter("offset", ParameterKind::Number, "A result's next_offset."),
                cwd,
            ],
            Self::StopSessions => &[
                IDS,
                parameter(
                    "discard",
                    ParameterKind::Flag,
                    "Also drop the worktree, saving its changes as a patch.",
                ),
            ],
            Self::UndoChanges => &[
                id,
                parameter("turn", ParameterKind::Number, "Default: all."),
                PATHS,
                parameter(
                    "force",
                    ParameterKind::Flag,
                    "Also overwrite others' changes. Ask the user first.",
                ),
                DRY_RUN,
            ],
            Self::ApplyChanges => &[id, PATHS],
        };
        match self {
            Self::RunAgent => task_fields(|_| true).chain(own.iter().copied()).collect(),
            Self::RunAgents => {
                own.iter().copied().chain(task_fields(|in_batch| in_batch != InBatch::Unlisted)).collect()
            }
            _ => own.to_vec(),
        }
    }

    pub fn required(self) -> &'static [&'static str] {
        match self {
            Self::ListAgents | Self::RunAgent | Self::RunWorkflow | Self::InspectSession => &[],
            Self::RunAgents => &["tasks"],
            Self::WaitSessions | Self::StopSessions => &["session_ids"],
            Self::AnswerSession | Self::UndoChanges | Self::ApplyChanges => &["session_id"],
        }
    }

    fn annotations(self) -> Value {
        match self {
            Self::ListAgents | Self::InspectSession => json!({"readOnlyHint": true, "openWorldHint": false}),
            // `stop_rest` can end a turn, but destroys nothing.
            Self::WaitSessions => {
                json!({"readOnlyHint": false, "destructiveHint": false, "openWorldHint": false})
            }
            Self::RunAgent | Self::RunAgents | Self::RunWorkflow | Self::AnswerSession => {
                json!({"destructiveHint": true, "openWorldHint": true})
            }
            Self::StopSessions | Self::UndoChanges | Self::ApplyChanges => {
                json!({"destructiveHint": true, "openWorldHint": false})
            }
        }
    }
}

/// The `tools` of a `tools/list` reply.
pub(super) fn list(agent_names: &[String]) -> Vec<Value> {
    let describe = |tool: &Tool| {
        let mut properties = Map::new();
        for parameter in tool.parameters() {
            let is_described_elsewhere = *tool == Tool::RunAgents && task_field(parameter.name).is_some();
            let about = match parameter.name {
                _ if is_described_elsewhere => String::new(),
                "agent" => format!("{} {}", parameter.about, names(agent_names)),
                _ => parameter.about.to_owned(),
            };
            properties.insert(parameter.name.to_owned(), schema(parameter.kind, &about));
        }
        let mut described = json!({
            "name": tool.to_string(), "description": tool.about(), "annotations": tool.annotations(),
            "inputSchema": {"type": "object", "properties": properties},
        });
        if !tool.required().is_empty() {
            described["inputSchema"]["required"] = json!(tool.required());
        }
        // Claude Code shows its model only the names of the other tools until it looks them up.
        if *tool == Tool::RunAgent {
            described["_meta"] = json!({"anthropic/alwaysLoad": true});
        }
        described
    };
    Tool::VARIANTS.iter().map(describe).collect()
}

fn schema(kind: ParameterKind, about: &str) -> Value {
    let mut schema = match kind {
        ParameterKind::Text => json!({"type": "string"}),
        ParameterKind::Number => json!({"type": "integer"}),
        ParameterKind::Amount => json!({"type": "number"}),
        ParameterKind::Flag => json!({"type": "boolean"}),
        ParameterKind::Texts => json!({"type": "array", "items": {"type": "string"}}),
        ParameterKind::Choice(words) => json!({"type": "string", "enum": words}),
        ParameterKind::Object | ParameterKind::Json => json!({"type": "object"}),
        ParameterKind::Tasks => {
            let fields: Map<_, _> = task_fields(|in_batch| in_batch == InBatch::EachTask)
                .map(|field| (field.name.to_owned(), self::schema(field.kind, "")))
                .collect();
            json!({"type": "array", "items": {"type": "object", "properties": fields}})
        }
    };
    if !about.is_empty() {
        schema["description"] = about.into();
    }
    schema
}

fn names(all: &[String]) -> String {
    let mut size = 0;
    let fits = |name: &&String| {
        size += json!(name).to_string().len();
        size <= MAX_NAMES_BYTES
    };
    let shown: Vec<&str> = all.iter().take_while(fits).map(String::as_str).collect();
    match shown.is_empty() {
        true => "See list_agents.".to_owned(),
        false => format!("Such as: {}. list_agents describes them all.", shown.join(", ")),
    }
}
