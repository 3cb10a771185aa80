use toml_edit::{Array, DocumentMut, value};

use super::{Config, file::read_source};
use crate::domain::Failure;
use crate::user_file::{self, IfNew};

/// Adds rules to `allow_commands`, keeping the rest of the file as the user wrote it.
pub fn allow_commands(config: &Config, added: &[&str]) -> Result<(), Failure> {
    let source = read_source(&config.path).map_err(Failure::invalid)?;
    let mut document: DocumentMut = source.parse().map_err(|error| Failure::invalid(format!("{error}")))?;
    let rules = document.entry("allow_commands").or_insert_with(|| value(Array::new()));
    if let Some(rules) = rules.as_array_mut() {
        for rule in added {
            if !rules.iter().any(|known| known.as_str() == Some(rule)) {
                rules.push(*rule);
            }
        }
    }
    user_file::write(&config.path, document.to_string().as_bytes(), IfNew::Private).map_err(|error| {
        Failure::failed(format!("Cannot write {}: {error}. Make it writable.", config.path.display()))
    })
}
