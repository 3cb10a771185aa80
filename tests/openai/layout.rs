//! The files of `src/agent` import one another with no circle, and nothing that stands above them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each module below `src`, as a path, with its text less its tests.
fn modules() -> BTreeMap<PathBuf, String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::Walk::new(src.join("agent")).flatten().map(ignore::DirEntry::into_path);
    let module = |file: PathBuf| {
        let path = file.strip_prefix(&src).unwrap().with_extension("");
        let name = if path.ends_with("mod") { path.parent().unwrap().to_owned() } else { path };
        (name, fs::read_to_string(&file).unwrap().split("#[cfg(test)]").next().unwrap().to_owned())
    };
    files.filter(|file| file.is_file()).map(module).collect()
}

/// The paths that a module declares or imports. They may go on past a module, to an item in it.
fn named_by(module: &Path, text: &str) -> Vec<PathBuf> {
    let statement =
        Regex::new(r"(?m)^(?:pub )?(?:use (super|crate)::|mod )([\w:]*)(?:\{([^}]*)\})?").unwrap();
    let mut named = Vec::new();
    for found in statement.captures_iter(text) {
        let start = match found.get(1).map(|start| start.as_str()) {
            Some("crate") => Path::new(""),
            Some(_) => module.parent().unwrap(),
            None => module,
        };
        let path = start.join(found[2].replace("::", "/"));
        let items = found.get(3).map_or("", |items| items.as_str());
        named.extend(items.split(',').map(|item| path.join(item.trim())));
    }
    named
}

#[test]
fn no_file_of_the_agent_imports_itself_by_way_of_others() {
    let modules = modules();
    let mut left = BTreeMap::new();
    for (module, text) in &modules {
        let owner =
            |path: &PathBuf| path.ancestors().find_map(|above| modules.keys().find(|known| *known == above));
        left.insert(module, named_by(module, text).iter().filter_map(owner).collect::<BTreeSet<_>>());
    }
    assert!(left[&PathBuf::from("agent/history")].contains(&PathBuf::from("agent/endpoint")));
    // Whatever imports only what has been taken away is in no circle.
    while let Some(free) = left.keys().copied().find(|module| left[module].is_empty()) {
        left.remove(free);
        left.values_mut().for_each(|named| _ = named.remove(free));
    }
    assert!(left.is_empty(), "{left:#?}");
}

#[test]
fn the_agent_knows_nothing_of_the_modules_above_it() {
    let above = ["backend", "store", "turn", "worker", "session", "mcp", "hosts", "cli"];
    for (module, text) in modules() {
        for path in named_by(&module, &text) {
            assert!(!above.iter().any(|name| path.starts_with(name)), "{module:?} imports {path:?}");
        }
    }
}
