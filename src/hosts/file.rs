//! A host's settings file. An edit changes our entry and leaves the rest as the user wrote it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Entry, Host, NAME, Registered, json, toml};
use crate::domain::{Failure, text};
use crate::user_file::{self, IfNew};

pub struct HostFile {
    host: Host,
    pub path: PathBuf,
    source: String,
    content: Value,
}

/// A file format that can be edited in place. `servers` is the key of the table of servers.
pub(super) trait Format {
    /// The error says where the fault is and never quotes the line, which may hold a key.
    fn parse(&self, source: &str) -> Result<Value, String>;

    /// Sets each field, given as its keys below our entry and its value.
    fn set(&self, source: &str, servers: &str, fields: &[(Vec<&str>, &Value)]) -> Option<String>;

    fn remove(&self, source: &str, servers: &str) -> Option<String>;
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

        let servers = host.servers_key();
        let tables = [
            (&file.content, "its top level".to_owned()),
            (&file.content[servers], servers.to_owned()),
            (file.ours(), format!("{servers}.{NAME}")),
            (&file.ours()[host.variables_key()], format!("{servers}.{NAME}.{}", host.variables_key())),
        ];
        match tables.iter().find(|(value, _)| !value.is_object() && !value.is_null()) {
            Some((_, name)) => Err(file.refusal(&format!("{name} is not a table of names and values"))),
            None => Ok(file),
        }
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
    pub fn with(&self, entry: &Entry) -> Result<Option<String>, Failure> {
        let wanted = entry.fields(self.ours());
        let mut fields = leaves(&wanted);
        fields.retain(|(keys, value)| keys.iter().fold(self.ours(), |table, key| &table[key]) != *value);
        let edit = || self.checked(self.format().set(&self.source, self.host.servers_key(), &fields));
        (!fields.is_empty()).then(edit).transpose()
    }

    /// The text without our entry; `None` if it has none.
    pub fn without(&self) -> Result<Option<String>, Failure> {
        self.registered()
            .map(|_| self.checked(self.format().remove(&self.source, self.host.servers_key())))
            .transpose()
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
        let others = |mut content: Value| {
            let mut servers = content.as_object_mut().and_then(|all| all.remove(self.host.servers_key()));
            servers.as_mut().and_then(Value::as_object_mut).map(|servers| servers.remove(NAME));
            [Some(content), servers]
                .map(|table| table.and_then(|table| table.as_object().cloned()).unwrap_or_default())
        };
        let is_sound = |text: &String| {
            self.format().parse(text).is_ok_and(|new| others(new) == others(self.content.clone()))
        };
        edited.filter(is_sound).ok_or_else(|| self.refusal("its layout cannot be edited safely"))
    }

    fn ours(&self) -> &Value {
        &self.content[self.host.servers_key()][NAME]
    }

    fn format(&self) -> &'static dyn Format {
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
fn leaves(value: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Some(table) = value.as_object() else { return vec![(Vec::new(), value)] };
    let mut all = Vec::new();
    for (key, field) in table {
        all.extend(leaves(field).into_iter().map(|(keys, leaf)| ([vec![key.as_str()], keys].concat(), leaf)));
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
