//! A task's fields, each declared once. The tools' schemas, the checks of their arguments, the flags of
//! `understudy run` and the manual's reference all follow from this list.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use strum::VariantNames;

use crate::config::Config;
use crate::domain::text::{choice, one_line};
use crate::domain::{Isolation, Permission, SessionId};

const MAX_LABEL_CHARS: usize = 80;

/// A tool's parameter.
#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: ParameterKind,
    pub about: &'static str,
    /// Other words that callers send for it, in lower case and without `_`.
    pub synonyms: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum ParameterKind {
    Text,
    Number,
    Amount,
    Flag,
    Texts,
    Choice(&'static [&'static str]),
    Object,
    /// Any value. A schema calls it an object, as hosts want a type.
    Json,
    Tasks,
}

/// Where `run_agents` offers a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InBatch {
    /// For the whole batch, and in the schema of each task.
    EachTask,
    /// For the whole batch. It works in a task too, but the schema stays small.
    Shared,
    /// Only in a task.
    Unlisted,
}

/// A type that a field can have.
trait FieldType {
    const KIND: ParameterKind;
}

impl<T: FieldType> FieldType for Option<T> {
    const KIND: ParameterKind = T::KIND;
}

macro_rules! field_types {
    ($($type:ty => $kind:expr,)+) => {
        $(impl FieldType for $type {
            const KIND: ParameterKind = $kind;
        })+
    };
}

field_types! {
    String => ParameterKind::Text,
    PathBuf => ParameterKind::Text,
    SessionId => ParameterKind::Text,
    u64 => ParameterKind::Number,
    f64 => ParameterKind::Amount,
    bool => ParameterKind::Flag,
    Vec<String> => ParameterKind::Texts,
    Value => ParameterKind::Object,
    Permission => ParameterKind::Choice(Permission::VARIANTS),
    Isolation => ParameterKind::Choice(Isolation::VARIANTS),
}

/// Declares [`TaskRequest`] and [`TASK_FIELDS`] from one list. An entry's comment and `arg` are for the terminal. After
/// its type come three things for the tools: where `run_agents` offers it, its description, and its synonyms.
macro_rules! task_fields {
    ($($(#[$flag:meta])+ $name:ident: $type:ty = ($in_batch:ident, $about:literal, $synonyms:expr);)+) => {
        /// A task as a caller gives it. On a follow-up, what is unset is inherited.
        #[derive(Debug, Clone, Default, Deserialize, clap::Args)]
        #[serde(default)]
        #[command(about = None, long_about = None)]
        pub struct TaskRequest {
            $($(#[$flag])+ pub $name: $type,)+
            /// What was piped to `understudy run`.
            #[serde(skip)]
            #[arg(skip)]
            pub piped: Option<String>,
            /// Whether `files` holds a line of the input of `run --each`.
            #[serde(skip)]
            #[arg(skip)]
            pub has_listed_files: bool,
            /// Whether the person has been told that `session_id` names a new session, so that no note need say so.
            #[serde(skip)]
            #[arg(skip)]
            pub was_announced_as_new: bool,
        }

        pub const TASK_FIELDS: &[(Parameter, InBatch)] = &[$((
            Parameter { name: stringify!($name), kind: <$type>::KIND, about: $about, synonyms: &$synonyms },
            InBatch::$in_batch,
        ),)+];
    };
}

task_fields! {
    #[arg(skip)]
    prompt: Option<String> = (
        EachTask,
        "The whole task: goal, context, constraints, and what to report. The agent sees nothing else.",
        ["message", "task", "instruction", "instructions", "input", "text", "query", "question", "request"]
    );
    #[arg(skip)]
    agent: Option<String> = (
        EachTask,
        "A role; omit for none.",
        ["agentname", "agenttype", "subagent", "subagenttype", "role"]
    );
    /// The project's folder [default: this one]
    #[arg(short = 'C', long, value_name = "DIR")]
    cwd: Option<PathBuf> = (
        EachTask,
        "Absolute path of the project. Default: the host's project.",
        ["workdir", "workingdir", "workingdirectory", "workfolder", "directory", "dir", "folder", "workspace", "project"]
    );
    /// A short name for the session
    #[arg(long)]
    label: Option<String> = (EachTask, "A short name, shown in results.", []);
    /// claude, codex, gemini, cursor, openai, or another that `understudy agents` lists
    #[arg(short, long)]
    backend: Option<String> = (
        EachTask,
        "claude, codex, gemini, cursor, openai, or another from list_agents. Default: the user's.",
        ["provider", "engine", "cli", "vendor"]
    );
    /// A model of that backend
    #[arg(short, long)]
    model: Option<String> = (EachTask, "A model of that backend.", []);
    /// Reasoning effort, such as low or high
    #[arg(long)]
    effort: Option<String> = (Shared, "Reasoning effort, such as low or high.", ["reasoningeffort"]);
    /// read-only, safe-edit or yolo; at most AGENT_PERMISSION
    #[arg(short, long, value_name = "LEVEL", value_parser = |word: &str| choice::<Permission>("the level", word))]
    permission: Option<Permission> = (
        Shared,
        "Can only lower the user's setting. safe-edit: edits, and any command in a sandbox; no commit or push.",
        ["readonly", "sandbox", "mode", "permissionmode", "level", "yolo", "dryrun", "write", "allowwrite"]
    );
    /// Limit for the turn [default: 30 minutes]
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64> = (
        Shared,
        "Limit for the turn. Default 30 minutes.",
        ["timeout", "timeoutsecs", "timeoutseconds"]
    );
    /// Stop once the turn has cost this many dollars
    #[arg(long, value_name = "USD")]
    budget_usd: Option<f64> = (
        Shared,
        "Stop at this cost.",
        ["budget", "maxbudget", "maxbudgetusd", "maxcost", "maxcostusd", "costlimit"]
    );
    /// Stop once the turn has used this many tokens, input and output together
    #[arg(long, value_name = "N")]
    budget_tokens: Option<u64> = (Shared, "Stop at this many tokens, in and out.", ["maxtokens", "tokenbudget", "tokenlimit"]);
    /// Hand over any file, image or folder, path:10-40, git:main...HEAD, git:staged, session:ID/answer, session:ID/diff, or - for stdin
    #[arg(short, long = "file", value_name = "REFERENCE")]
    files: Vec<String> = (
        Shared,
        "Handed over without passing through you: a file, image or folder, path:10-40, git:main...HEAD, git:staged, session:ID/answer, session:ID/diff.",
        ["paths", "path", "attachments", "references"]
    );
    /// Work in a copy, until `understudy apply`
    #[arg(short = 'w', long = "worktree", num_args = 0, default_missing_value = "worktree")]
    isolation: Option<Isolation> = (
        Shared,
        "worktree: work in a copy, until apply_changes.",
        ["worktree", "useworktree", "isolate", "isolated"]
    );
    /// A command to run afterwards, such as "cargo test"
    #[arg(long, value_name = "COMMAND")]
    check: Option<String> = (
        Shared,
        "A command that we run afterwards, such as `cargo test`: the only proof that tests pass.",
        ["verify", "test", "testcommand", "checkcommand"]
    );
    /// How often a failed check goes back to the agent [default: 0]
    #[arg(long, value_name = "N")]
    check_retries: Option<u64> = (Shared, "How often a failed check goes back to the agent. Default 0.", ["retries", "maxretries"]);
    #[arg(skip)]
    output_schema: Option<Value> = (
        Shared,
        "JSON Schema for the answer, returned validated as `output`.",
        ["schema", "jsonschema", "responseformat"]
    );
    /// BACKEND or BACKEND:MODEL to try next
    #[arg(long, value_name = "BACKEND", value_delimiter = ',')]
    fallback: Option<Vec<String>> = (
        Shared,
        "`backend` or `backend:model` to try next if one is unavailable or fails the check.",
        []
    );
    /// Print the session's id and leave it running
    #[arg(short, long, action = clap::ArgAction::SetTrue)]
    detach: Option<bool> = (Shared, "Keep running if this host closes.", []);
    /// Start on uncommitted work despite require_clean
    #[arg(long)]
    allow_dirty: bool = (Shared, "Start on uncommitted work despite require_clean.", []);
    /// Continue this session (an id, its start, or `last`), or start one under this name
    #[arg(short = 's', long = "session", value_name = "ID")]
    session_id: Option<SessionId> = (
        Unlisted,
        "Continue this session, with its settings. With no prompt, only wait for it.",
        ["session", "id", "threadid", "conversationid", "resume"]
    );
    /// Replace the session's running turn, and do not queue behind it
    #[arg(long, requires = "session_id")]
    interrupt: bool = (Unlisted, "Replace the running turn.", []);
    /// Add this to the session's running turn, which gets it at its next step
    #[arg(long, requires = "session_id")]
    steer: bool = (Unlisted, "Add this to the running turn, at its next step.", ["inject"]);
}

impl TaskRequest {
    /// Whether resolving it may take as long as git does.
    pub fn asks_git(&self, config: &Config) -> bool {
        config.settings.require_clean
            || self.files.iter().any(|reference| reference.trim().starts_with("git:"))
    }

    /// The session's id for each entry of `files` that is a session's answer or diff.
    pub fn sessions_referred_to(&self) -> Vec<SessionId> {
        let named = self.files.iter().filter_map(|reference| reference.trim().strip_prefix("session:"));
        named.filter_map(|rest| rest.split('/').next()?.parse().ok()).collect()
    }

    /// The name of a field that is set, and would do nothing in a call that only waits.
    pub fn field_that_needs_a_prompt(&self) -> Option<&'static str> {
        first_set(&[
            ("check", self.check.is_some()),
            ("files", !self.files.is_empty()),
            ("output_schema", self.output_schema.is_some()),
            ("interrupt", self.interrupt),
            ("steer", self.steer),
        ])
    }

    /// The name of a field that is set, and that a turn cannot take once it is running.
    pub(super) fn field_that_needs_a_new_turn(&self) -> Option<&'static str> {
        first_set(&[
            ("interrupt", self.interrupt),
            ("backend", self.backend.is_some()),
            ("model", self.model.is_some()),
            ("effort", self.effort.is_some()),
            ("permission", self.permission.is_some()),
            ("timeout_ms", self.timeout_ms.is_some()),
            ("budget_usd", self.budget_usd.is_some()),
            ("budget_tokens", self.budget_tokens.is_some()),
            ("check", self.check.is_some()),
            ("check_retries", self.check_retries.is_some()),
            ("output_schema", self.output_schema.is_some()),
            ("fallback", self.fallback.is_some()),
        ])
    }

    pub(super) fn short_label(&self) -> Option<String> {
        self.label.as_ref().map(|label| one_line(label, MAX_LABEL_CHARS))
    }
}

fn first_set(fields: &[(&'static str, bool)]) -> Option<&'static str> {
    fields.iter().find(|(_, is_set)| *is_set).map(|(name, _)| *name)
}
