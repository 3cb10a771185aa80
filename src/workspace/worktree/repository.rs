//! The copy's own `.git`.

use std::path::Path;
use std::{fs, io};

use bstr::ByteSlice;

use crate::config::Env;
use crate::repository::Repository;
use crate::workspace::git::Git;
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

/// Whether the copy at `top` has a commit that the origin lacks: on a branch, in a stash, or in a reflog alone.
pub fn has_own_commits(env: &Env, top: &Path, origin: &Path) -> io::Result<bool> {
    if Repository::at(top).is_none() {
        return Ok(false);
    }
    let tips =
        Git::new(env, top)?.run(&["rev-list", "--no-walk", "--ignore-missing", "--all", "--reflog"])?;
    let Some(origin) = Repository::around(origin) else { return Ok(!tips.is_empty()) };
    let found = Git::new(env, &origin.top)?.feed(&["cat-file", "--batch-check"], &tips)?;
    Ok(found.contains_str(" missing"))
}
