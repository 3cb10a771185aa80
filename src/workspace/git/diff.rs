//! The diff of a range of commits, for a model to read.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::command::{Git, fields};
use crate::config::Env;
use crate::domain::Failure;
use crate::domain::text::{decode, one_line};
use crate::policy::{self, SecretPaths};
use crate::workspace::paths;

const MAX_DIFF_BYTES: u64 = 1 << 20;
/// Stands in place of a range for what would be committed.
const STAGED: &str = "staged";

/// `git diff RANGE` for the files under `root`, less the secret ones and with credentials in settings masked.
/// Against the files as they are, it also has those that git does not track yet.
pub fn diff_of(env: &Env, root: &Path, range: &str, secrets: &SecretPaths) -> Result<String, Failure> {
    let shown = one_line(range, 100);
    let failed = |error| {
        let remedy = "Name commits of the workspace's repository, as in git:main...HEAD.";
        Failure::invalid(format!("Cannot read git:{shown}: {error}."), remedy)
    };
    let git = Git::new(env, root).and_then(Git::without_local_filters).map_err(failed)?;
    check_range(&git, range).map_err(failed)?;

    let names = git.run(&diff_args(range, &["--name-only", "-z"])).map_err(failed)?;
    let mut hidden: Vec<_> =
        fields(&names).map(paths::from_bytes).filter(|path| secrets.covers(path)).collect();
    let mut args = diff_args(range, &[]);
    args.extend(hidden.iter().map(|path| excluding(path)));
    let Some(bytes) = git.run_within(&args, MAX_DIFF_BYTES).map_err(failed)? else {
        return Err(Failure::invalid(
            format!("The diff git:{shown} is over {} MiB.", MAX_DIFF_BYTES >> 20),
            "Name a smaller range, or the files.",
        ));
    };

    let mut text = bytes.to_str_lossy().into_owned();
    let mut not_shown = Vec::new();
    let is_against_files = range != STAGED && !range.contains("..") && !range.ends_with("^!");
    if is_against_files {
        for path in untracked_files(&git).map_err(failed)? {
            let room = MAX_DIFF_BYTES.saturating_sub(text.len() as u64);
            if secrets.covers(&path) {
                hidden.push(path);
            } else if let Some(diff) = new_file(root, &path, room) {
                text += &diff;
            } else {
                not_shown.push(path);
            }
        }
    }
    let mut text = without_credentials(&text, root, secrets);
    let notes = [
        paths::note("New files that are not text, or for which there is no room", not_shown),
        paths::note("Secret files left out", hidden),
    ];
    text.extend(notes.into_iter().flatten().map(|note| note + "\n"));
    Ok(text)
}

fn without_credentials(diff: &str, root: &Path, secrets: &SecretPaths) -> String {
    const START_OF_FILE: &str = "\ndiff --git ";
    let mask = |of_file: &str| {
        // The first line ends in the file's name, which git puts in quotes if it is unusual.
        let header = of_file.lines().next().unwrap_or_default().replace('"', "");
        let path = Path::new(header.rsplit(" b/").next().unwrap_or_default());
        if secrets.user_exempts(path) {
            return of_file.to_owned();
        }
        let without_signs: Vec<_> = of_file.lines().filter_map(|line| line.get(1..)).collect();
        let masker =
            policy::masker_for_versions(&root.join(path), &[without_signs.join("\n").as_bytes()], root);
        masker.mask_known(of_file).into_owned()
    };
    diff.split(START_OF_FILE).map(mask).collect::<Vec<_>>().join(START_OF_FILE)
}

/// Each end must be a commit. A blob or a tree would show a secret file under another name.
fn check_range(git: &Git, range: &str) -> io::Result<()> {
    if range.is_empty() || range.starts_with('-') || range.contains(':') {
        return Err(io::Error::other("that is not a commit or a range"));
    }
    if range == STAGED {
        return Ok(());
    }
    let ends = match range.split_once("...").or_else(|| range.split_once("..")) {
        Some((from, to)) => vec![from, to],
        None => vec![range.trim_end_matches("^!")],
    };
    for end in ends.iter().filter(|end| !end.is_empty()) {
        git.run(&["rev-parse", "--verify", "--end-of-options", &format!("{end}^{{commit}}")])?;
    }
    Ok(())
}

fn diff_args(range: &str, format: &[&str]) -> Vec<OsString> {
    let mut args = vec![
        "diff",
        "--no-ext-diff",
        "--no-textconv",
        "--no-color",
        "--no-renames",
        "--relative",
        "--submodule=short",
        "--ignore-submodules=dirty",
        "--src-prefix=a/",
        "--dst-prefix=b/",
    ];
    args.extend(format);
    args.push(if range == STAGED { "--cached" } else { range });
    args.extend(["--", "."]);
    args.into_iter().map(OsString::from).collect()
}

/// The pathspec that leaves out one file.
fn excluding(path: &Path) -> OsString {
    let mut pathspec = OsString::from(":(exclude,literal)");
    pathspec.push(path);
    pathspec
}

fn untracked_files(git: &Git) -> io::Result<Vec<PathBuf>> {
    let listing = git.run(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    Ok(fields(&listing).map(paths::from_bytes).collect())
}

/// `None` for a link, which could lead to a secret, and for what is not text or would pass `room` bytes.
fn new_file(root: &Path, path: &Path, room: u64) -> Option<String> {
    let metadata = root.join(path).symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() >= room {
        return None;
    }
    let bytes = std::fs::read(root.join(path)).ok()?;
    let content = decode(&bytes).filter(|text| !text.contains('\0'))?;
    let lines: String = content.lines().map(|line| format!("+{line}\n")).collect();
    let name = paths::shown(path).replace('\n', "\\n");
    let count = content.lines().count();
    let diff = format!(
        "diff --git a/{name} b/{name}\nnew file\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{count} @@\n{lines}"
    );
    (diff.len() as u64 <= room).then_some(diff)
}
