//! Files of a project that name its own folder in full, and so lead a check in the copy back to the original.
//!
//! This is for where no kernel tells what a check reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ignore::WalkBuilder;

use super::layout::Worktree;
use crate::workspace::ecosystems::relocation::{Mention, Relocation};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Some programs, and the files that they read without being told to.
const SETTINGS: &[(&[&str], &[&str])] = &[
    (&["npm", "npx", "pnpm", "yarn", "bun"], &["package.json", "tsconfig.json"]),
    (
        &["pytest", "tox", "nox", "uv", "poetry"],
        &["pyproject.toml", "setup.cfg", "pytest.ini", "tox.ini", "noxfile.py"],
    ),
    (&["make"], &["Makefile"]),
    (&["just"], &["justfile"]),
    (&["cmake"], &["CMakeLists.txt"]),
    (&["cargo"], &["Cargo.toml", ".cargo/config.toml", "build.rs"]),
    (&["go"], &["go.mod", "go.work"]),
    (&["bundle", "rake"], &["Gemfile", "Rakefile"]),
];
const WORDS_FOR_TESTS: [&str; 7] = ["test", "tests", "spec", "specs", "conftest", "jest", "vitest"];
/// What tests compare with or print, and do not run.
const NOT_CODE: [&str; 9] = ["md", "txt", "log", "snap", "json", "jsonl", "xml", "html", "ipynb"];

/// A sentence on the first file that `check` is likely to load, and that names something of the original which has
/// been copied.
pub fn way_to_original(worktree: &Worktree, check: &str) -> Option<String> {
    let top = worktree.top();
    let mut walk = WalkBuilder::new(top);
    walk.hidden(false).parents(false).filter_entry(|entry| entry.file_name() != ".git");
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let files: Vec<_> =
        files.filter_map(|file| Some(file.path().strip_prefix(top).ok()?.to_owned())).collect();

    let mut unread: Vec<_> = files.iter().filter(|file| is_test(file)).collect();
    unread.extend(run_by(check.as_bytes(), &files));
    let mut read = BTreeSet::new();
    let mut relocation = Relocation::new(worktree.source(), top);
    while let Some(file) = unread.pop() {
        if !read.insert(file) {
            continue;
        }
        let Some(code) = code_in(&top.join(file)) else { continue };
        relocation.learn_aliases(&code);
        if let Some(Mention { original, .. }) =
            relocation.mentions(&code).into_iter().find(|mention| mention.copy.exists())
        {
            return Some(format!(
                "{} names {}. Use a relative path there",
                file.display(),
                original.display()
            ));
        }
        if runs_others(file) {
            unread.extend(run_by(&code, &files));
        }
    }
    None
}

/// The files that these commands name, from any folder, and the settings of the programs that they name.
fn run_by<'a>(commands: &[u8], files: &'a [PathBuf]) -> Vec<&'a PathBuf> {
    let commands = commands.to_str_lossy();
    let words = commands.split(|character: char| character.is_whitespace() || "\"';&|()".contains(character));
    let mut names: BTreeSet<_> =
        words.map(|word| word.trim_start_matches("./")).filter(|word| !word.is_empty()).collect();
    for (programs, settings) in SETTINGS {
        if names.iter().any(|name| programs.iter().any(|program| Path::new(name).ends_with(program))) {
            names.extend(*settings);
        }
    }
    let is_named = |file: &&PathBuf| {
        file.ancestors().any(|above| {
            let ending = file.strip_prefix(above).ok().and_then(Path::to_str);
            ending.is_some_and(|ending| names.contains(ending.replace('\\', "/").as_str()))
        })
    };
    let can_run =
        |file: &&PathBuf| is_code(file) || file.ends_with("package.json") || file.ends_with("tsconfig.json");
    files.iter().filter(is_named).filter(can_run).collect()
}

fn runs_others(file: &Path) -> bool {
    file.extension().is_none_or(|ending| ending == "sh") || file.ends_with("package.json")
}

fn is_test(file: &Path) -> bool {
    let path = file.to_string_lossy().to_lowercase();
    let mut words = path.split(|character: char| !character.is_alphanumeric());
    is_code(file) && words.any(|word| WORDS_FOR_TESTS.contains(&word))
}

fn is_code(file: &Path) -> bool {
    file.extension().is_none_or(|ending| !NOT_CODE.iter().any(|other| ending == *other))
}

/// The file, less its comments and any traceback that has been pasted into it.
fn code_in(file: &Path) -> Option<Vec<u8>> {
    if file.metadata().ok()?.len() > MAX_FILE_BYTES {
        return None;
    }
    let is_prose = |line: &[u8]| {
        ["# ", "//", "File \""].iter().any(|mark| line.trim_ascii_start().starts_with(mark.as_bytes()))
    };
    let text = fs::read(file).ok()?;
    let code: Vec<_> = text.lines_with_terminator().filter(|line| !is_prose(line)).collect();
    Some(code.concat())
}
