//! The shape of `src/`: which file may use which.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use imports::Source;
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

fn source() -> Source {
    Source::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// Each module's row in the manual's table of modules, counted from the top.
fn rows_in_manual() -> BTreeMap<String, usize> {
    let page = include_str!("../../docs/architecture.md");
    let table = page.lines().skip_while(|line| !line.starts_with("| `src/`")).skip(2);
    let mut rows = BTreeMap::new();
    for (row, line) in table.take_while(|line| line.starts_with('|')).enumerate() {
        let names = line.split('|').nth(1).unwrap();
        for name in names.split('`').skip(1).step_by(2) {
            rows.insert(name.trim_end_matches('/').to_owned(), row);
        }
    }
    rows
}

fn top_module(file: &str) -> &str {
    file.split('/').next().unwrap()
}

/// Each group of files that use one another, with the imports inside the group.
fn circles(source: &Source) -> Vec<Vec<String>> {
    let imports = source.imports();
    let graph: DiGraphMap<&str, ()> = imports.keys().map(|(user, used)| (*user, *used)).collect();
    let describe = |group: Vec<&str>| {
        let inside = imports.iter().filter(|((user, used), _)| group.contains(user) && group.contains(used));
        inside
            .map(|((user, used), names)| format!("{user} uses {used}: {names:?}").replace('"', ""))
            .collect()
    };
    tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1).map(describe).collect()
}

#[test]
fn imports_point_down_the_manuals_list_of_modules() {
    let (source, rows) = (source(), rows_in_manual());
    let row = |file| *rows.get(top_module(file)).unwrap_or_else(|| panic!("{file} is not in the manual"));
    let upward: BTreeSet<_> =
        source.imports().into_keys().filter(|(user, used)| row(used) < row(user)).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let circles = circles(&source());
    assert!(circles.is_empty(), "{circles:#?}");
}

/// Methods in another file would hide a circle, as calling them takes no import.
#[test]
fn a_types_methods_are_in_the_file_that_defines_it() {
    let misplaced = source().methods_away_from_their_type();
    assert!(misplaced.is_empty(), "{misplaced:#?}");
}

#[test]
fn a_circle_is_found_through_a_re_export_and_inside_a_macro() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; mod c; pub use b::Second;"),
        ("a.rs", "use crate::Second; pub struct First(Second);"),
        ("b.rs", "pub struct Second; fn f() { vec![super::a::First]; }"),
        ("c.rs", "use crate::a::First; impl First { fn g() {} }"),
    ];
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let source = Source::read(folder.path());
    assert_eq!(circles(&source), [["a.rs uses b.rs: {Second}", "b.rs uses a.rs: {First}"]]);
    assert_eq!(source.methods_away_from_their_type(), ["c.rs has methods of First, which is in a.rs"]);
}
