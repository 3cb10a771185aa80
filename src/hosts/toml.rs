//! Codex's TOML.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table};

use super::format::{FieldEdit, SettingsFormat};
use super::host::NAME;
use crate::domain::text::head;

const ITEMS_PER_LINE: usize = 4;

pub struct Toml;

impl SettingsFormat for Toml {
    fn parse(&self, source: &str) -> Result<Value, String> {
        ::toml::from_str(source).map_err(|error| {
            let line = head(source, error.span().map_or(0, |span| span.start)).matches('\n').count() + 1;
            format!("line {line}: {}", error.message().trim())
        })
    }

    fn set(&self, source: &str, servers: &str, edits: &[FieldEdit]) -> Option<String> {
        let mut document: DocumentMut = source.parse().ok()?;
        let needs_own_header = document
            .get(servers)
            .is_none_or(|servers| !servers.is_inline_table() && servers.get(NAME).is_none());
        let new_entry = if needs_own_header { table_at_end(&mut document, source) } else { Table::new() };
        let mut new_servers = Table::new();
        new_servers.set_implicit(true);
        let servers = child(document.as_item_mut(), servers, new_servers.into())?;
        let entry = child(servers, NAME, new_entry.into())?;
        for FieldEdit { keys, value } in edits {
            let (key, parents) = keys.split_last()?;
            let mut parent = &mut *entry;
            for key in parents {
                parent = child(parent, key, InlineTable::new().into())?;
            }
            set_value(parent, key, value)?;
        }
        Some(with_endings_of(source, document.to_string()))
    }

    fn remove(&self, source: &str, servers: &str) -> Option<String> {
        // The comments above a header belong to its table and would go with it. So the table is
        // emptied, and only its header's line is taken out. No TOML file can hold this mark.
        const MARK: &str = "\0";
        let mut document: DocumentMut = source.parse().ok()?;
        let servers = document.get_mut(servers)?.as_table_like_mut()?;
        match servers.get_mut(NAME)? {
            Item::Table(table) if !table.is_dotted() && !table.is_implicit() => {
                table.clear();
                let above = table.decor().prefix().and_then(|above| above.as_str()).unwrap_or_default();
                let above = above.replace('\r', "");
                let without_gap =
                    above.strip_suffix('\n').filter(|rest| rest.is_empty() || rest.ends_with('\n'));
                *table.decor_mut() = toml_edit::Decor::new(without_gap.unwrap_or(&above), MARK);
            }
            _ => drop(servers.remove(NAME)),
        }
        let kept = document.to_string().split_inclusive('\n').filter(|line| !line.contains(MARK)).collect();
        Some(with_endings_of(source, kept))
    }
}

/// A new table that goes at the very end, below any comments that close the file.
fn table_at_end(document: &mut DocumentMut, source: &str) -> Table {
    let closing = document.trailing().as_str().unwrap_or_default().to_owned();
    document.set_trailing("");
    let gap = if source.trim().is_empty() {
        ""
    } else if closing.is_empty() || closing.ends_with('\n') {
        "\n"
    } else {
        "\n\n"
    };
    let mut table = Table::new();
    table.decor_mut().set_prefix(closing + gap);
    table.set_position(Some(isize::MAX));
    table
}

/// Keeps the comments and blanks around an earlier value.
fn set_value(parent: &mut Item, key: &str, value: &Value) -> Option<()> {
    let text = ::toml::Value::try_from(value).ok()?.to_string();
    let mut new: toml_edit::Value = text.parse().ok()?;
    if let Some(list) = new.as_array_mut() {
        fold(list);
    }
    let field = child(parent, key, new.clone().into())?.as_value_mut()?;
    *new.decor_mut() = field.decor().clone();
    *field = new;
    Some(())
}

/// What `parent` holds under `key`, which becomes `fresh` if there is nothing.
fn child<'a>(parent: &'a mut Item, key: &str, fresh: Item) -> Option<&'a mut Item> {
    let parent = parent.as_table_like_mut()?;
    if !parent.contains_key(key) {
        parent.insert(key, fresh);
    }
    parent.get_mut(key)
}

/// Spreads a long list over several lines.
fn fold(list: &mut Array) {
    if list.len() > ITEMS_PER_LINE {
        list.iter_mut().step_by(ITEMS_PER_LINE).for_each(|item| item.decor_mut().set_prefix("\n  "));
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
}

/// The library writes bare line feeds, whatever it read.
fn with_endings_of(source: &str, text: String) -> String {
    let is_crlf = source.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text }
}
