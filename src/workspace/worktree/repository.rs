//! The copy's own `.git`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bstr::ByteSlice;

use crate::config::Env;
use crate::repository::{Repository, read_line};
use crate::workspace::blobs::BlobId;
use crate::workspace::git::{Git, fields};
use crate::workspace::paths;

/// Gives `top` the origin's history, branches, settings and staged state.
pub fn make(env: &Env, origin: &Repository, top: &Path) -> io::Result<()> {
    let (theirs, ours) = (Git::new(env, &origin.top)?, Git::new(env, top)?);
    let format = format!("--object-format={}", theirs.line(&["rev-parse", "--show-object-format"])?);
    ours.run(&["init", "--quiet", "--template=", &format])?;
    let git_dir = top.join(".git");
    fs::write(git_dir.join("objects/info/alternates"), paths::bytes(&origin.common_dir.join("objects")))?;
    let refs =
        ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"];
    fs::write(git_dir.join("packed-refs"), theirs.run(&refs)?)?;
    let branch = theirs.line(&["symbolic-ref", "HEAD"]).map(|branch| format!("ref: {branch}"));
    fs::write(git_dir.join("HEAD"), branch.or_else(|_| theirs.line(&["rev-parse", "HEAD"]))? + "\n")?;
    for file in ["shallow", "info/exclude", "info/attributes"] {
        if origin.common_dir.join(file).is_file() {
            fs::create_dir_all(git_dir.join("info"))?;
            fs::copy(origin.common_dir.join(file), git_dir.join(file))?;
        }
    }
    // The origin's settings come first, so that this repository's own layout overrides them.
    let theirs_file = paths::shown(&origin.common_dir.join("config"));
    let escaped = theirs_file.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let own = fs::read_to_string(git_dir.join("config"))?;
    fs::write(git_dir.join("config"), format!("[include]\n\tpath = \"{escaped}\"\n{own}"))?;
    ours.feed(&["update-index", "-z", "--index-info"], &theirs.run(&["ls-files", "-z", "--stage"])?).map(drop)
}

/// Whether the copy at `top` has a commit that the origin does not keep: on a branch, in a stash, or in a
/// reflog alone. Content that is only in its index counts too.
pub fn has_own_commits(env: &Env, top: &Path, origin: &Path) -> io::Result<bool> {
    if Repository::at(top).is_none() {
        return Ok(false);
    }
    let ours = Git::new(env, top)?;
    let tips = ours.run(&["rev-list", "--no-walk", "--ignore-missing", "--all", "--reflog"])?;
    let Some(origin) = Repository::around(origin) else { return Ok(!tips.is_empty()) };
    let theirs = Git::new(env, &origin.top)?;
    let objects = [&tips[..], staged_only(&ours, top)?.as_bytes()].concat();
    if theirs.feed(&["cat-file", "--batch-check"], &objects)?.contains_str(" missing") {
        return Ok(true);
    }
    // A commit that was fetched onto no branch goes at the origin's next `git gc`.
    let dangling = ["rev-list", "--max-count=1", "--stdin", "--not", "--all", "--reflog"];
    Ok(!tips.is_empty() && !theirs.feed(&dangling, &tips)?.is_empty())
}

/// The ids of the staged contents that are not those of the files, one a line.
fn staged_only(git: &Git, top: &Path) -> io::Result<String> {
    let listing =
        git.run(&["diff", "--cached", "--raw", "-z", "--no-abbrev", "--no-renames", "--diff-filter=AM"])?;
    let mut ids = String::new();
    // Each change is ":MODE MODE ID ID STATUS", and then its path.
    for change in fields(&listing).collect::<Vec<_>>().chunks_exact(2) {
        let id = change[0].split_str(" ").nth(3).unwrap_or_default().to_str_lossy();
        let file = top.join(paths::from_bytes(change[1]));
        let is_as_staged =
            file.is_symlink() || (file.is_file() && BlobId::of(&fs::read(&file)?).to_string() == id);
        if !is_as_staged {
            ids += &format!("{id}\n");
        }
    }
    Ok(ids)
}

/// The folders that `git worktree add` has made from the copy, and that are still there.
pub fn linked_worktrees(top: &Path) -> Vec<PathBuf> {
    let registered = top.join(".git/worktrees").read_dir().into_iter().flatten().flatten();
    let files = registered.filter_map(|entry| read_line(&entry.path().join("gitdir")));
    files
        .filter_map(|file| Some(paths::from_bytes(&file).parent()?.to_owned()))
        .filter(|it| it.exists())
        .collect()
}
