//! Reading a workflow: Markdown with a header and one `js` block, or a script that begins with its `meta`.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::arguments::DeclaredArguments;
use super::script::ScriptSource;
use crate::catalog::Document;
use crate::domain::text::one_line;
use crate::domain::{Budget, Failure, Permission, Reason, ScriptFormat};
use crate::session::WorkflowRow;

pub const MAX_BYTES: usize = 1 << 20;
const HEADER_KEYS: [&str; 7] =
    ["name", "description", "args", "max_agents", "budget_usd", "budget_tokens", "permission"];

#[derive(Debug, Clone)]
pub struct Workflow {
    pub name: String,
    pub description: String,
    /// `None` when it does not declare them, and so takes any value.
    pub parameters: Option<DeclaredArguments>,
    pub(super) limits: WorkflowLimits,
    pub(super) format: ScriptFormat,
    /// The whole of its file.
    pub(super) text: String,
    pub(super) source: ScriptSource,
}

#[derive(Debug, Clone, Default)]
pub struct WorkflowLimits {
    pub max_agents: Option<u64>,
    pub budget: Budget,
    pub permission: Option<Permission>,
}

impl Workflow {
    /// `name` is for one that gives itself none. Its script is not read, which [`Self::checked`] does.
    pub(super) fn parse(name: &str, text: &str, format: ScriptFormat) -> Result<Self, Failure> {
        if text.len() > MAX_BYTES {
            return Err(too_large());
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = ScriptSource { name: name.to_owned(), text: text.clone() };
        let mut workflow = Self {
            name: name.to_owned(),
            description: String::new(),
            parameters: None,
            limits: WorkflowLimits::default(),
            format,
            text,
            source,
        };
        match format {
            ScriptFormat::Markdown => workflow.read_markdown()?,
            ScriptFormat::JavaScript => workflow.read_meta()?,
        }
        workflow.source.name.clone_from(&workflow.name);
        Ok(workflow)
    }

    /// Refuses one whose script has a syntax error.
    pub(super) fn checked(self) -> Result<Self, Failure> {
        if self.format == ScriptFormat::Markdown {
            self.source.read_meta().map_err(bad_script)?;
        }
        Ok(self)
    }

    pub fn row(&self) -> WorkflowRow {
        let args = self
            .parameters
            .iter()
            .flat_map(DeclaredArguments::all)
            .map(|it| (it.name.clone(), it.summary().into()));
        WorkflowRow {
            name: self.name.clone(),
            description: one_line(&self.description, 300),
            args: args.collect(),
        }
    }

    fn read_meta(&mut self) -> Result<(), Failure> {
        let meta = self.source.read_meta().map_err(bad_script)?;
        self.take_name(&meta["name"]);
        let sentences = ["description", "whenToUse"].into_iter().filter_map(|key| meta[key].as_str());
        self.description = sentences
            .map(|sentence| format!("{}.", sentence.trim_end_matches('.')))
            .collect::<Vec<_>>()
            .join(" ");
        Ok(())
    }

    fn read_markdown(&mut self) -> Result<(), Failure> {
        self.source.text = match &script_blocks(&self.text)[..] {
            [only] => only.clone(),
            others => return Err(not_one_block(others.len())),
        };
        let header = Document::from_markdown(&self.text);
        if let Some(fault) = &header.fault {
            return Err(Failure::new(Reason::InvalidRequest, fault));
        }
        // A misspelt limit must not pass for none.
        if let Some(field) =
            header.fields.iter().find(|field| HEADER_KEYS.iter().all(|key| key.replace('_', "") != field.key))
        {
            return Err(Failure::invalid(
                format!("Its header has the unknown key '{}'.", one_line(&field.label, 60)),
                format!("Use {}.", HEADER_KEYS.join(", ")),
            ));
        }
        self.take_name(&field(&header, "name")?.unwrap_or_default());
        self.description = field(&header, "description")?.unwrap_or_default();
        self.parameters = field::<Value>(&header, "args")?.map(DeclaredArguments::declared_as).transpose()?;
        self.limits = WorkflowLimits {
            max_agents: field(&header, "max_agents")?,
            budget: Budget::new(field(&header, "budget_usd")?, field(&header, "budget_tokens")?)?,
            permission: field(&header, "permission")?,
        };
        Ok(())
    }

    fn take_name(&mut self, name: &Value) {
        if let Some(name) = name.as_str().map(|name| one_line(name, 80)).filter(|name| !name.is_empty()) {
            self.name = name;
        }
    }
}

/// For a text that comes with no file name.
pub fn format_of(text: &str) -> ScriptFormat {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if text.starts_with("---") || text.starts_with("```") {
        ScriptFormat::Markdown
    } else {
        ScriptFormat::JavaScript
    }
}

/// The text of each `js` block. Empty lines are put before it, so that its line numbers are those of the file.
pub fn script_blocks(markdown: &str) -> Vec<String> {
    let is_script = |info: &str| {
        let language = info.split(|it: char| !it.is_alphanumeric()).next().unwrap_or_default();
        ["js", "javascript"].iter().any(|it| language.eq_ignore_ascii_case(it))
    };
    let mut blocks: Vec<String> = Vec::new();
    let mut is_inside = false;
    for (event, span) in Parser::new(markdown).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if is_script(&info) => {
                blocks.push("\n".repeat(markdown[..span.start].matches('\n').count() + 1));
                is_inside = true;
            }
            Event::Text(text) if is_inside => {
                if let Some(block) = blocks.last_mut() {
                    block.push_str(&text);
                }
            }
            _ => is_inside = false,
        }
    }
    blocks
}

pub fn not_one_block(count: usize) -> Failure {
    Failure::invalid(format!("It has {count} js blocks."), "Put its script in one that begins with ```js.")
}

pub fn too_large() -> Failure {
    Failure::invalid(
        format!("The script is over the limit of {} MB.", MAX_BYTES >> 20),
        "Pass its data in `args`.",
    )
}

fn bad_script(failure: Failure) -> Failure {
    Failure { reason: Reason::InvalidRequest, ..failure }
        .and("Correct the script, which has to be plain JavaScript.")
}

fn field<T: DeserializeOwned>(header: &Document, key: &str) -> Result<Option<T>, Failure> {
    let value = header.get(&key.replace('_', "")).map(|field| T::deserialize(&field.value)).transpose();
    value.map_err(|error| Failure::invalid(format!("In its header, {key} is wrong: {error}."), "Correct it."))
}
