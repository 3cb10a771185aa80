//! The diff of a range of commits, for a model to read.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use super::command::{Git, fields};
use crate::config::Env;
use crate::domain::Failure;
use crate::domain::text::{decode, one_line};
use crate::policy::SecretPaths;
use crate::workspace::paths;

const MAX_DIFF_BYTES: u64 = 1 << 20;
/// Stands in place of a range for what would be committed.
const STAGED: &str = "staged";

/// `git diff RANGE` for the files under `root`, less the secret ones. Against the files as they are, it also
/// has those that git does not track yet.
pub fn diff_of(env: &Env, root: &Path, range: &str, secrets: &SecretPaths) -> Result<String, Failure> {
    let shown = one_line(range, 100);
    let failed = |error| {
        let remedy = "Name commits of the workspace's repository, as in git:main...HEAD.";
        Failure::invalid(format!("Cannot read git:{shown}: {error}."), remedy)
    };
    let git = Git::new(env, root).and_then(Git::without_local_filters).map_err(failed)?;
    // Only commits: a blob or a tree would show a secret file under another name.
    let ends = range.split_once("...").or_else(|| range.split_once(".."));
    let ends = ends.map_or([range.trim_end_matches("^!"), ""], <[_; 2]>::from);
    if range.is_empty() || range.starts_with('-') || range.contains(':') {
        return Err(failed(std::io::Error::other("that is not a commit or a range")));
    }
    let is_staged = range == STAGED;
    for end in ends.iter().filter(|end| !end.is_empty() && !is_staged) {
        git.run(&["rev-parse", "--verify", "--end-of-options", &format!("{end}^{{commit}}")])
            .map_err(failed)?;
    }
    let diff = |format: &[&str]| -> Vec<OsString> {
        let options = "diff --no-ext-diff --no-textconv --no-color --no-renames --relative --submodule=short \
                       --ignore-submodules=dirty --src-prefix=a/ --dst-prefix=b/";
        options
            .split_whitespace()
            .chain(format.iter().copied())
            .chain([if is_staged { "--cached" } else { range }, "--", "."])
            .map(Into::into)
            .collect()
    };
    let names = git.run(&diff(&["--name-only", "-z"])).map_err(failed)?;
    let mut hidden: Vec<_> =
        fields(&names).map(paths::from_bytes).filter(|path| secrets.covers(path)).collect();
    let mut args = diff(&[]);
    args.extend(
        hidden.iter().map(|path| [":(exclude,literal)".as_ref(), path.as_os_str()].into_iter().collect()),
    );
    let text = git.run_within(&args, MAX_DIFF_BYTES).map_err(failed)?.ok_or_else(|| {
        let limit = MAX_DIFF_BYTES >> 20;
        Failure::invalid(
            format!("The diff git:{shown} is over {limit} MiB."),
            "Name a smaller range, or the files.",
        )
    })?;
    let mut text = text.to_str_lossy().into_owned();
    let mut not_shown = Vec::new();
    if !is_staged && !range.contains("..") && !range.ends_with("^!") {
        let listing = git.run(&["ls-files", "-z", "--others", "--exclude-standard"]).map_err(failed)?;
        for path in fields(&listing).map(paths::from_bytes) {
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
    let notes = [
        paths::note("New files that are not text, or for which there is no room", not_shown),
        paths::note("Secret files left out", hidden),
    ];
    Ok(text + &notes.into_iter().flatten().map(|note| note + "\n").collect::<String>())
}

/// `None` for a link, which could lead to a secret, and for what is not text or would pass `room` bytes.
fn new_file(root: &Path, path: &Path, room: u64) -> Option<String> {
    root.join(path).symlink_metadata().ok().filter(|found| found.is_file() && found.len() < room)?;
    let bytes = std::fs::read(root.join(path)).ok()?;
    let content = decode(&bytes).filter(|text| !text.contains('\0'))?;
    let lines: String = content.lines().map(|line| format!("+{line}\n")).collect();
    let (name, count) = (paths::shown(path).replace('\n', "\\n"), content.lines().count());
    let diff = format!(
        "diff --git a/{name} b/{name}\nnew file\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{count} @@\n{lines}"
    );
    (diff.len() as u64 <= room).then_some(diff)
}
