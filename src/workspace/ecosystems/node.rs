//! npm, pnpm and yarn.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use super::relocation::{Relocation, destination};
use crate::files;
use crate::workspace::paths;

const YARN_MAPS: [&str; 3] = [".pnp.cjs", ".pnp.js", ".pnp.data.json"];

pub fn is_needed(path: &Path) -> bool {
    is_yarn_map(path) || path.ends_with(".pnp.loader.mjs") || is_what_its_package_exports(path)
}

/// The other packages of a workspace import such a build.
fn is_what_its_package_exports(path: &Path) -> bool {
    let Ok(manifest) = files::read_json::<Value>(&path.with_file_name("package.json")) else { return false };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["main", "module", "types", "exports", "bin"].iter().any(|field| starts_in(&manifest[field], &name))
}

fn starts_in(entry: &Value, name: &str) -> bool {
    match entry {
        Value::String(path) => path.trim_start_matches("./").split('/').next() == Some(name),
        Value::Array(entries) => entries.iter().any(|entry| starts_in(entry, name)),
        Value::Object(entries) => entries.values().any(|entry| starts_in(entry, name)),
        _ => false,
    }
}

/// The package manager's own records, and pnpm's launchers.
pub fn may_hold_paths(file: &Path) -> bool {
    let folder = file.parent().unwrap_or(file);
    is_yarn_map(file) || folder.ends_with("node_modules") || folder.ends_with("node_modules/.bin")
}

pub fn is_yarn_map(file: &Path) -> bool {
    YARN_MAPS.iter().any(|name| file.ends_with(name))
}

/// Plug'n'Play finds the packages in yarn's global cache by paths relative to the project.
pub fn relocate_yarn_map(file: &Path, content: &[u8], relocation: &Relocation) -> Vec<u8> {
    // In a virtual location, a number stands for as many `..` from `.yarn`.
    static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("packageLocation": ?")(?:(\./\.yarn/__virtual__/[^/]+/)(\d+)/([^"]*)|(\.\./[^"]*))""#)
            .unwrap()
    });
    let Some(copy) = relocation.path(file) else { return content.to_vec() };
    let relocate = |found: &Captures| {
        let part = |number| {
            found.get(number).map_or(String::new(), |it| String::from_utf8_lossy(it.as_bytes()).into())
        };
        let is_virtual = found.get(2).is_some();
        let ups = "../".repeat(part(3).parse().unwrap_or(0));
        let location = if is_virtual { format!(".yarn/{ups}{}", part(4)) } else { part(5) };
        let package = destination(file, location.as_ref());
        let from = if is_virtual { copy.with_file_name(".yarn") } else { copy.with_file_name("") };
        let Some(way) = pathdiff::diff_paths(&package, from).filter(|_| relocation.path(&package).is_none())
        else {
            return found[0].to_vec();
        };
        let way = paths::shown(&way);
        let down = way.trim_start_matches("../");
        let way = if is_virtual {
            format!("{}{}/{down}", part(2), (way.len() - down.len()) / 3)
        } else {
            way.clone()
        };
        format!("{}{way}/\"", part(1)).into_bytes()
    };
    LOCATION.replace_all(content, relocate).into_owned()
}
