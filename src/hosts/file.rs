//! A host's settings file. An edit changes our entry and leaves the rest as the user wrote it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::entry::{Registered, ServerEntry};
use super::format::{FieldEdit, SettingsFormat};
use super::host::{Host, NAME};
use super::{json, toml};
use crate::domain::{Failure, text};
use crate::user_file::{self, IfNew};

pub struct HostFile {
    host: Host,
    pub path: PathBuf,
    source: String,
    content: Value,
}

impl HostFile {
    /// A file that does not exist is an empty one.
    pub fn read(host: Host, path: PathBuf) -> Result<Self, Failure> {
        let mut file = Self::empty(host, path);
        let bytes = match std::fs::read(&file.path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            read => read.map_err(|error| file.refusal(&error.to_string()))?,
        };
        file.source = text::decode(&bytes).ok_or_else(|| file.refusal("it is not UTF-8 text"))?.into_owned();
        file.content = file.format().parse(&file.source).map_err(|cause| file.refusal(&cause))?;
        file.check_tables()?;
        Ok(file)
    }

    pub fn empty(host: Host, path: PathBuf) -> Self {
        Self { host, path, source: String::new(), content: Value::Null }
    }

    pub fn registered(&self) -> Option<Registered> {
        self.ours().is_object().then(|| Registered { host: self.host, fields: self.ours().clone() })
    }

    /// The name of an entry that starts sub-agents-mcp, whose tool has the same name as one of ours.
    pub fn predecessor(&self) -> Option<&str> {
        let mut servers = self.content[self.host.servers_key()].as_object()?.iter();
        let starts_it =
            |entry: &Value| format!("{}{}", entry["command"], entry["args"]).contains("sub-agents-mcp");
        servers.find(|(name, entry)| *name != NAME && starts_it(entry)).map(|(name, _)| name.as_str())
    }

    /// The text with our entry in it; `None` if it is already as it should be.
    pub fn with(&self, entry: &ServerEntry) -> Result<Option<String>, Failure> {
        let wanted = entry.fields(self.ours());
        let mut edits = leaves(&wanted);
        let present_value = |keys: &[&str]| keys.iter().fold(self.ours(), |table, key| &table[key]);
        edits.retain(|edit| present_value(&edit.keys) != edit.value);
        if edits.is_empty() {
            return Ok(None);
        }
        let edited = self.format().set(&self.source, self.host.servers_key(), &edits);
        self.checked(edited).map(Some)
    }

    /// The text without our entry; `None` if it has none.
    pub fn without(&self) -> Result<Option<String>, Failure> {
        if self.registered().is_none() {
            return Ok(None);
        }
        let edited = self.format().remove(&self.source, self.host.servers_key());
        self.checked(edited).map(Some)
    }

    /// Writes UTF-8 with no byte order mark, which is the one form that every host reads.
    pub fn save(&self, text: &str) -> Result<(), Failure> {
        write(&self.path, text).map_err(|error| {
            Failure::failed(format!("Cannot write {}: {error}.", self.path.display()))
                .and("Make it writable, or edit it by hand: --print shows the entry.")
        })
    }

    /// The file holds other programs' settings, so an edit is kept only if all of them read as before.
    fn checked(&self, edited: Option<String>) -> Result<String, Failure> {
        if let Some(text) = edited
            && let Ok(content) = self.format().parse(&text)
            && self.other_settings(&content) == self.other_settings(&self.content)
        {
            return Ok(text);
        }
        Err(self.refusal("its layout cannot be edited safely"))
    }

    /// The top level less the servers, and the servers less ours. A missing table counts as an empty one.
    fn other_settings(&self, content: &Value) -> [Map<String, Value>; 2] {
        let mut top_level = content.as_object().cloned().unwrap_or_default();
        let mut servers = match top_level.remove(self.host.servers_key()) {
            Some(Value::Object(servers)) => servers,
            _ => Map::new(),
        };
        servers.remove(NAME);
        [top_level, servers]
    }

    /// Refuses a file that has some other value where an edit would need a table.
    fn check_tables(&self) -> Result<(), Failure> {
        let servers = self.host.servers_key();
        let variables = self.host.variables_key();
        let tables = [
            (&self.content, "its top level".to_owned()),
            (&self.content[servers], servers.to_owned()),
            (self.ours(), format!("{servers}.{NAME}")),
            (&self.ours()[variables], format!("{servers}.{NAME}.{variables}")),
        ];
        match tables.iter().find(|(value, _)| !value.is_object() && !value.is_null()) {
            Some((_, name)) => Err(self.refusal(&format!("{name} is not a table of names and values"))),
            None => Ok(()),
        }
    }

    fn ours(&self) -> &Value {
        &self.content[self.host.servers_key()][NAME]
    }

    fn format(&self) -> &'static dyn SettingsFormat {
        if self.host == Host::Codex { &toml::Toml } else { &json::Json }
    }

    fn refusal(&self, cause: &str) -> Failure {
        Failure::invalid(
            format!("Cannot use {}: {cause}. It was left as it is.", self.path.display()),
            "Correct it, then run this again.",
        )
    }
}

/// Each value that is not itself a table, with the keys that lead to it.
fn leaves(value: &Value) -> Vec<FieldEdit<'_>> {
    let Some(table) = value.as_object() else { return vec![FieldEdit { keys: Vec::new(), value }] };
    let mut all = Vec::new();
    for (key, field) in table {
        for mut leaf in leaves(field) {
            leaf.keys.insert(0, key);
            all.push(leaf);
        }
    }
    all
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    // Renaming over a file would get past the protection that its owner gave it.
    if path.metadata().is_ok_and(|found| found.permissions().readonly()) {
        return Err(std::io::Error::other("it is read-only"));
    }
    user_file::write(path, text.as_bytes(), IfNew::Private)
}
