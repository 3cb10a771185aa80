//! npm, pnpm and yarn.

use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use super::relocation::Relocation;
use crate::files;
use crate::files::destination;
use crate::workspace::paths;

const YARN_MAPS: [&str; 3] = [".pnp.cjs", ".pnp.js", ".pnp.data.json"];

pub fn is_needed(path: &Path) -> bool {
    is_yarn_map(path) || path.ends_with(".pnp.loader.mjs") || is_what_its_package_exports(path)
}

/// The other packages of a workspace import such a build.
pub fn is_what_its_package_exports(path: &Path) -> bool {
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

/// Whether this is a cache or a record in `node_modules`, which merely running a script may write.
pub fn is_made_by_any_run(path: &Path) -> bool {
    const STARTS: [&str; 8] =
        [".cache", ".vite", ".tmp", ".pnpm-", ".modules.yaml", ".package-lock.json", ".yarn-", ".astro"];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_at_top = path.parent().is_some_and(|folder| folder.ends_with("node_modules"));
    (is_at_top && STARTS.iter().any(|start| name.starts_with(start))) || path.ends_with(".pnpm/lock.yaml")
}

pub fn is_yarn_map(file: &Path) -> bool {
    YARN_MAPS.iter().any(|name| file.ends_with(name))
}

/// Plug'n'Play finds the packages in yarn's global cache by paths relative to the project.
pub fn relocate_yarn_map(file: &Path, content: &[u8], relocation: &Relocation) -> Vec<u8> {
    static LOCATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""packageLocation": ?"([^"]*)""#).expect("it is valid"));
    let relocate =
        |found: &Captures| match relocate_package(&String::from_utf8_lossy(&found[1]), file, relocation) {
            Some(location) => format!(r#""packageLocation": "{location}/""#).into_bytes(),
            None => found[0].to_vec(),
        };
    LOCATION.replace_all(content, relocate).into_owned()
}

/// `None` for a package inside the project, whose location holds in the copy too.
fn relocate_package(location: &str, map: &Path, relocation: &Relocation) -> Option<String> {
    let way_from_copy = |way: String, start: &str| {
        let package = destination(map, Path::new(start).join(way).as_path());
        let start = relocation.path(map)?.with_file_name(start);
        pathdiff::diff_paths(&package, start)
            .filter(|_| relocation.path(&package).is_none())
            .map(|way| paths::shown(&way))
    };
    let Some(rest) = location.strip_prefix("./.yarn/__virtual__/") else {
        return way_from_copy(location.to_owned(), "");
    };
    // This form is NAME/NUMBER/PATH, where the number stands for as many `..` from `.yarn`.
    let (name, rest) = rest.split_once('/')?;
    let (ups, path) = rest.split_once('/')?;
    let way = way_from_copy("../".repeat(ups.parse().ok()?) + path, ".yarn")?;
    let path = way.trim_start_matches("../");
    Some(format!("./.yarn/__virtual__/{name}/{}/{path}", (way.len() - path.len()) / "../".len()))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn yarns_cache_is_found_from_the_copy() {
        let relocation = Relocation::new("/me/app".as_ref(), "/me/store/a/copy".as_ref());
        let map = Path::new("/me/app/.pnp.cjs");
        let cases = [
            ("../cache/a.zip/", Some("../../../cache/a.zip")),
            ("./.yarn/__virtual__/a-1f/2/cache/a.zip/", Some("./.yarn/__virtual__/a-1f/4/cache/a.zip")),
            ("./.yarn/__virtual__/ui-2e/1/packages/ui/", None),
            ("./packages/ui/", None),
        ];
        for (location, wanted) in cases {
            assert_eq!(relocate_package(location, map, &relocation).as_deref(), wanted);
        }
    }
}
