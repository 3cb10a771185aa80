//! Editing `allow_commands`, and keeping the rest of the file as the user wrote it.

use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

use super::Config;
use super::file::read_source;
use super::projects::folder_of;
use crate::domain::{Failure, Remedy};
use crate::user_file::{self, IfNew};

const KEY: &str = "allow_commands";

/// Where a rule holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RuleScope {
    Everywhere,
    /// A real path.
    Project(PathBuf),
}

/// The config file, open for changes to its rules. `config` has shown that it is well formed.
pub struct AllowRules<'a> {
    config: &'a Config,
    document: DocumentMut,
}

impl<'a> AllowRules<'a> {
    pub fn read(config: &'a Config) -> Result<Self, Failure> {
        let source = read_source(&config.path)?;
        let document = source.parse().map_err(|error| {
            Failure::invalid(format!("{error}"), Remedy::CorrectFile { path: config.path.clone() })
        })?;
        Ok(Self { config, document })
    }

    pub fn list(&self) -> Vec<(RuleScope, String)> {
        let general = (RuleScope::Everywhere, self.document.as_item());
        let projects = self.projects().map(|(_, folder, table)| (RuleScope::Project(folder), table));
        let mut found = Vec::new();
        for (scope, table) in std::iter::once(general).chain(projects) {
            let rules = table.get(KEY).and_then(Item::as_array).into_iter().flatten();
            found.extend(rules.filter_map(|rule| Some((scope.clone(), rule.as_str()?.to_owned()))));
        }
        found
    }

    pub fn clears_outer_rules(&self, scope: &RuleScope) -> bool {
        let own = self.projects().find(|(_, folder, _)| *scope == RuleScope::Project(folder.clone()));
        own.and_then(|(.., table)| table.get(KEY)?.as_array()).is_some_and(Array::is_empty)
    }

    pub fn add(&mut self, scope: &RuleScope, rule: &str) {
        let rules = self.table(scope).entry(KEY).or_insert_with(|| value(Array::new()));
        if let Some(rules) =
            rules.as_array_mut().filter(|rules| !rules.iter().any(|it| it.as_str() == Some(rule)))
        {
            rules.push(rule);
        }
    }

    pub fn remove(&mut self, scope: &RuleScope, rule: &str) {
        let table = self.table(scope);
        let Some(rules) = table.get_mut(KEY).and_then(Item::as_array_mut) else { return };
        rules.retain(|known| known.as_str() != Some(rule));
        // A project's empty list would switch off the general rules.
        if rules.is_empty() && *scope != RuleScope::Everywhere {
            table.remove(KEY);
            let projects = subtable(self.document.as_table_mut(), "projects");
            let empty = projects.iter().filter(|(_, it)| it.as_table_like().is_some_and(TableLike::is_empty));
            for name in empty.map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
                projects.remove(&name);
            }
        }
    }

    pub fn save(&self) -> Result<(), Failure> {
        let path = &self.config.path;
        user_file::write(path, self.document.to_string().as_bytes(), IfNew::Private).map_err(|error| {
            Failure::failed(format!("Cannot write {}: {error}.", path.display())).and(Remedy::MakeWritable)
        })
    }

    /// Each project's name in the file, its folder and its table.
    fn projects(&self) -> impl Iterator<Item = (&str, PathBuf, &Item)> {
        let tables =
            self.document.get("projects").and_then(Item::as_table_like).into_iter().flat_map(|it| it.iter());
        tables.map(|(name, table)| (name, folder_of(name, &self.config.path, &self.config.env), table))
    }

    /// It is made if need be.
    fn table(&mut self, scope: &RuleScope) -> &mut dyn TableLike {
        let RuleScope::Project(folder) = scope else { return self.document.as_table_mut() };
        let known = self.projects().find(|(_, other, _)| other == folder).map(|(name, ..)| name.to_owned());
        let name = known.unwrap_or_else(|| self.name_for(folder));
        subtable(subtable(self.document.as_table_mut(), "projects"), &name)
    }

    fn name_for(&self, folder: &Path) -> String {
        let home = dunce::canonicalize(self.config.env.absolute("~")).ok();
        let below_home = home.and_then(|home| Some(Path::new("~").join(folder.strip_prefix(home).ok()?)));
        below_home.as_deref().unwrap_or(folder).to_string_lossy().into_owned()
    }
}

fn subtable<'t>(table: &'t mut dyn TableLike, name: &str) -> &'t mut dyn TableLike {
    if !table.contains_key(name) {
        let mut new = Table::new();
        new.set_implicit(true);
        table.insert(name, Item::Table(new));
    }
    table.get_mut(name).and_then(Item::as_table_like_mut).expect("the file was loaded, so this is a table")
}
