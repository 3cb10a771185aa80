//! Files of a project that name its own folder in full, and so lead a check in the copy back to the original.
//!
//! This is for where no kernel tells what a check reads.

use std::fs;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::copy::Worktree;
use crate::workspace::ecosystems::relocation::{Mention, Relocation};

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Test runners and build tools read these without being told to.
const SETTINGS: [&str; 16] = [
    "package.json",
    "tsconfig.json",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "noxfile.py",
    "Makefile",
    "justfile",
    "CMakeLists.txt",
    "Cargo.toml",
    "config.toml",
    "build.rs",
    "go.mod",
    "go.work",
    "Gemfile",
    "Rakefile",
];
/// What tests compare with or print, and do not run.
const NOT_CODE: [&str; 9] = ["md", "txt", "log", "snap", "json", "jsonl", "xml", "html", "ipynb"];

/// A sentence on the first file that `check` is likely to load, and that names something of the original which has
/// been copied.
pub fn way_to_original(worktree: &Worktree, check: &str) -> Option<String> {
    let (top, mut relocation) = (worktree.top(), Relocation::new(worktree.source(), worktree.top()));
    let words = check.split(|character: char| character.is_whitespace() || "\"';&|()".contains(character));
    let named: Vec<PathBuf> =
        words.map(|word| worktree.path().join(word)).filter(|it| it.starts_with(top)).collect();
    let walk = WalkBuilder::new(top)
        .hidden(false)
        .parents(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let found = walk
        .flatten()
        .map(ignore::DirEntry::into_path)
        .filter(|file| is_loaded_unasked(file.strip_prefix(top).unwrap_or(file)));
    let is_small =
        |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES);
    named.into_iter().chain(found).filter(is_small).find_map(|file| {
        let code = without_comments(&fs::read(&file).ok()?);
        relocation.learn_aliases(&code);
        let Mention { original, .. } = relocation.mentions(&code).into_iter().find(|it| it.copy.exists())?;
        let file = file.strip_prefix(top).ok()?.display();
        Some(format!("{file} names {}. Use a relative path there", original.display()))
    })
}

fn is_loaded_unasked(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let path = file.to_string_lossy().to_lowercase();
    let is_for_tests = path.contains("test") || path.contains("spec") || name.contains(".config.");
    let is_code = file.extension().is_none_or(|ending| !NOT_CODE.iter().any(|other| ending == *other));
    SETTINGS.contains(&&*name) || (is_for_tests && is_code)
}

fn without_comments(text: &[u8]) -> Vec<u8> {
    let is_comment =
        |line: &[u8]| ["# ", "//"].iter().any(|mark| line.trim_ascii_start().starts_with(mark.as_bytes()));
    text.split_inclusive(|byte| *byte == b'\n').filter(|line| !is_comment(line)).flatten().copied().collect()
}
