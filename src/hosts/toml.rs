//! Codex's TOML.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table};

use super::NAME;
use super::file::Format;
use crate::domain::text::head;

const ITEMS_PER_LINE: usize = 4;

pub struct Toml;

impl Format for Toml {
    fn parse(&self, source: &str) -> Result<Value, String> {
        ::toml::from_str(source).map_err(|error| {
            let line = head(source, error.span().map_or(0, |span| span.start)).matches('\n').count() + 1;
            format!("line {line}: {}", error.message().trim())
        })
    }

    fn set(&self, source: &str, servers: &str, fields: &[(Vec<&str>, &Value)]) -> Option<String> {
        let mut document: DocumentMut = source.parse().ok()?;
        let mut fresh = Table::new();
        if !document
            .get(servers)
            .is_some_and(|servers| servers.is_inline_table() || servers.get(NAME).is_some())
        {
            // The new table goes at the very end, below any comments that close the file.
            let closing = document.trailing().as_str().unwrap_or_default().to_owned();
            let gap = if source.trim().is_empty() {
                ""
            } else if closing.is_empty() || closing.ends_with('\n') {
                "\n"
            } else {
                "\n\n"
            };
            fresh.decor_mut().set_prefix(closing + gap);
            fresh.set_position(Some(isize::MAX));
            document.set_trailing("");
        }
        let mut unseen = Table::new();
        unseen.set_implicit(true);
        let entry = child(child(document.as_item_mut(), servers, unseen.into())?, NAME, fresh.into())?;
        for (keys, value) in fields {
            let (key, parents) = keys.split_last()?;
            let parent = parents
                .iter()
                .try_fold(&mut *entry, |parent, key| child(parent, key, InlineTable::new().into()))?;
            let mut new: toml_edit::Value = ::toml::Value::try_from(value).ok()?.to_string().parse().ok()?;
            new.as_array_mut().map(fold);
            let field = child(parent, key, new.clone().into())?.as_value_mut()?;
            *new.decor_mut() = field.decor().clone();
            *field = new;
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
                let above = table
                    .decor()
                    .prefix()
                    .and_then(|above| above.as_str())
                    .unwrap_or_default()
                    .replace('\r', "");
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
