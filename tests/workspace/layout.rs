//! The files of `src/workspace` import one another with no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// Each module, as `folder/file`, with the modules that it names. A folder stands for all that is in it.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/workspace");
    let import =
        Regex::new(r"(?m)^(?:pub )?use (super|crate::workspace)::(\w+|\{[\w, ]*\})|^mod (\w+);").unwrap();
    let mut imports = BTreeMap::new();
    for file in ignore::Walk::new(&top).flatten().map(ignore::DirEntry::into_path) {
        if !file.is_file() || file.ends_with("tests.rs") {
            continue;
        }
        let path = file.strip_prefix(&top).unwrap().with_extension("");
        let folder = path.parent().unwrap();
        let name = |path: &Path| path.to_str().unwrap().replace('\\', "/").replace("/mod", "");
        let mut named = BTreeSet::new();
        for found in import.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let start =
                if found.get(1).is_some_and(|it| it.as_str() != "super") { Path::new("") } else { folder };
            let modules =
                found.get(2).or(found.get(3)).unwrap().as_str().trim_matches(['{', '}']).split(", ");
            named.extend(modules.filter(|module| *module != "tests").map(|module| name(&start.join(module))));
        }
        imports.insert(name(&path), named);
    }
    imports
}

#[test]
fn no_file_of_the_workspace_module_imports_itself_by_way_of_others() {
    let mut left = imports();
    assert!(left["restore/undo"].contains("tracking") && left["tracking"].contains("tracking/watcher"));
    // Whatever imports only what has been taken away is in no circle. A name that is no module never is.
    while let Some(free) = left.keys().find(|module| left[*module].is_empty()).cloned() {
        left.remove(&free);
        left.values_mut().for_each(|named| _ = named.remove(&free));
    }
    assert!(left.is_empty(), "{left:#?}");
}
