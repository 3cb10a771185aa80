//! The copy's own `.git`.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use bstr::ByteSlice;
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::contents::CopiedRepository;
use super::copier::{Copier, Rewrite, unless_gone};
use crate::config::Env;
use crate::files;
use crate::repository::{Repository, read_line};
use crate::workspace::blobs::BlobId;
use crate::workspace::git::{Git, OUR_FOLDER, fields};
use crate::workspace::paths;

/// Where the objects cannot be linked, no more than this is copied.
const MAX_COPIED_OBJECT_BYTES: u64 = 1 << 30;

/// What is copied from the git folder that all of a repository's checkouts share.
const COMMON_FILES: [&str; 4] = ["shallow", "info/exclude", "info/attributes", "git-crypt"];
/// What is copied from the git folder of the origin's own checkout.
const CHECKOUT_FILES: [&str; 8] = [
    "index",
    "info/sparse-checkout",
    "git-crypt",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
];

/// Gives the folder at `path` in the worktree the history, branches, settings, hooks and staged state of `origin`.
/// `outer` is the repository at the worktree's top, if there is one.
pub fn make(
    env: &Env,
    origin: &Repository,
    outer: Option<&Repository>,
    worktree: &Path,
    path: &Path,
    copier: &Copier,
) -> io::Result<CopiedRepository> {
    let top = worktree.join(path);
    let theirs = Git::new(env, &origin.top)?;
    let ours = Git::new(env, &top)?;
    let format = format!("--object-format={}", theirs.line(&["rev-parse", "--show-object-format"])?);
    ours.run(&["init", "--quiet", "--template=", &format])?;
    // A submodule keeps its repository in that of the project.
    let module = outer.and_then(|outer| origin.git_dir.strip_prefix(outer.git_dir.join("modules")).ok());
    let git_dir = match module {
        Some(name) => move_git_dir(&top, worktree.join(".git/modules").join(name))?,
        None => top.join(".git"),
    };
    share_objects(origin, &git_dir)?;
    let starting_tips = copy_refs(&theirs, &git_dir)?;
    include_settings(origin, &git_dir)?;
    copy_files(origin, &git_dir, copier)?;
    relocate_hooks(&ours, origin, copier)?;
    if git_dir.join("index").exists() {
        // Those parts of an index describe the original's folder.
        ours.run(&["update-index", "--no-untracked-cache", "--no-fsmonitor"])?;
    }
    Ok(CopiedRepository { path: path.to_owned(), starting_tips, keeps_objects: false })
}

/// Moves the `.git` in `top` to `destination`, which it returns, and leaves a file that leads there.
fn move_git_dir(top: &Path, destination: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(destination.parent().unwrap_or(&destination))?;
    fs::rename(top.join(".git"), &destination)?;
    let way = pathdiff::diff_paths(&destination, top).unwrap_or(destination.clone());
    fs::write(top.join(".git"), [b"gitdir: ", &*paths::bytes(&way), b"\n"].concat())?;
    Ok(destination)
}

/// Has git look for objects in the folder that [`keep_objects`] fills, and then in the origin.
fn share_objects(origin: &Repository, git_dir: &Path) -> io::Result<()> {
    fs::create_dir_all(git_dir.join(OUR_FOLDER).join("objects"))?;
    let mut alternates = format!("../{OUR_FOLDER}/objects\n").into_bytes();
    alternates.extend_from_slice(&paths::bytes(&origin.common_dir.join("objects")));
    fs::write(git_dir.join("objects/info/alternates"), alternates)
}

/// For tracked links that we had to change, so that they lead where they did.
pub fn count_as_unchanged(env: &Env, top: &Path, links: &[PathBuf]) -> io::Result<()> {
    if links.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = links.iter().map(|link| [&*paths::bytes(link), b"\0"].concat()).collect();
    Git::new(env, top)?
        .feed(&["update-index", "--assume-unchanged", "-z", "--stdin"], &names.concat())
        .map(drop)
}

/// A `core.hooksPath` that names a folder of the original would run the original's scripts.
fn relocate_hooks(ours: &Git, origin: &Repository, copier: &Copier) -> io::Result<()> {
    let settings = fs::read(origin.common_dir.join("config"))?;
    if settings.to_ascii_lowercase().contains_str("hookspath")
        && let Ok(folder) = ours.line(&["config", "--local", "--includes", "core.hooksPath"])
        && let Some(in_copy) = copier.relocation.path(folder.as_ref())
    {
        ours.run(&["config".as_ref(), "core.hooksPath".as_ref(), in_copy.as_os_str()])?;
    }
    Ok(())
}

/// Returns the commits that they lead to.
fn copy_refs(theirs: &Git, git_dir: &Path) -> io::Result<Vec<String>> {
    // The part after the zero is the commit of an annotated tag, and empty for any other ref.
    let format = "--format=%(objectname) %(refname)%00%(*objectname)";
    let refs = theirs.run(&["for-each-ref", format, "refs/heads", "refs/tags", "refs/remotes"])?;
    let mut packed = Vec::new();
    let mut tips = Vec::new();
    for (line, tagged) in refs.lines().filter_map(|line| line.split_once_str("\0")) {
        packed.extend([line, b"\n"].concat());
        let commit = if tagged.is_empty() { line.split_str(" ").next().unwrap_or_default() } else { tagged };
        tips.push(commit.to_str_lossy().into_owned());
    }
    fs::write(git_dir.join("packed-refs"), packed)?;
    let head = match theirs.line(&["symbolic-ref", "HEAD"]) {
        Ok(branch) => format!("ref: {branch}"),
        Err(_) => theirs.line(&["rev-parse", "HEAD"]).inspect(|commit| tips.push(commit.clone()))?,
    };
    fs::write(git_dir.join("HEAD"), head + "\n")?;
    Ok(tips)
}

/// The origin's come first, so that this repository's own layout overrides them.
fn include_settings(origin: &Repository, git_dir: &Path) -> io::Result<()> {
    let mut config = String::from("[include]\n");
    for file in [origin.common_dir.join("config"), origin.git_dir.join("config.worktree")] {
        let escaped = paths::shown(&file).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        config += &format!("\tpath = \"{escaped}\"\n");
    }
    config += &fs::read_to_string(git_dir.join("config"))?;
    fs::write(git_dir.join("config"), config)
}

fn copy_files(origin: &Repository, git_dir: &Path, copier: &Copier) -> io::Result<()> {
    let copy = |folder: &Path, name: &str| {
        unless_gone(copier.all(&folder.join(name), &git_dir.join(name), Rewrite::Installed), name.as_ref())
    };
    for name in COMMON_FILES {
        copy(&origin.common_dir, name)?;
    }
    for name in CHECKOUT_FILES {
        copy(&origin.git_dir, name)?;
    }
    for name in files::names_in(&origin.git_dir) {
        if name.starts_with("sharedindex.") {
            copy(&origin.git_dir, &name)?;
        }
    }
    copy_hooks(&origin.common_dir.join("hooks"), &git_dir.join("hooks"), copier)
}

fn copy_hooks(from: &Path, to: &Path, copier: &Copier) -> io::Result<()> {
    if from.is_symlink() {
        return copier.link(from, to);
    }
    for name in files::names_in(from).into_iter().filter(|name| !name.ends_with(".sample")) {
        copier.all(&from.join(&name), &to.join(&name), Rewrite::Any)?;
    }
    Ok(())
}

/// Has the copy at `top` hold on to the origin's objects, so that it outlives a `git gc` there. git never writes in
/// an object's file, so they are linked, as `git clone` does.
pub fn keep_objects(origin: &Path, top: &Path, stop: &CancellationToken) -> io::Result<()> {
    let Some((theirs, ours)) = Repository::at(origin).zip(Repository::at(top)) else { return Ok(()) };
    let source = theirs.common_dir.join("objects");
    let target = ours.git_dir.join(OUR_FOLDER).join("objects");
    let copied = AtomicU64::new(0);
    let keep_folder = |name: &str| link_objects(&source.join(name), &target.join(name), &copied, stop);
    let loose_folders: Vec<_> = files::names_in(&source).into_iter().filter(|name| name.len() == 2).collect();
    // In this order, an object that git packs meanwhile is not missed.
    loose_folders.par_iter().try_for_each(|name| keep_folder(name))?;
    keep_folder("pack")
}

/// For one folder of objects. `copied` adds up the bytes of those that could not be linked.
fn link_objects(
    source: &Path,
    target: &Path,
    copied: &AtomicU64,
    stop: &CancellationToken,
) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let mut names = files::names_in(source);
    names.retain(|name| {
        !name.starts_with("tmp_") && !name.starts_with("multi-pack") && !name.ends_with(".keep")
    });
    // git looks for a pack once it sees the index.
    names.sort_by_key(|name| name.ends_with(".idx"));
    for name in names {
        if stop.is_cancelled() {
            break;
        }
        let from = source.join(&name);
        let to = target.join(&name);
        if fs::hard_link(&from, &to).is_err() && !to.exists() {
            unless_gone(copy_object(&from, &to, copied), &from)?;
        }
    }
    Ok(())
}

fn copy_object(from: &Path, to: &Path, copied: &AtomicU64) -> io::Result<()> {
    let size = from.metadata()?.len();
    if copied.fetch_add(size, Relaxed) + size > MAX_COPIED_OBJECT_BYTES {
        return Err(io::Error::other("it is on another disk, and too large to copy"));
    }
    let draft = to.with_file_name("tmp_copy");
    fs::remove_file(&draft).ok();
    fs::copy(from, &draft)?;
    fs::rename(draft, to)
}

/// Whether the copy at `top` has a commit that the origin does not keep: on a branch, in a stash, or in a
/// reflog alone. Content that is only in its index counts too.
pub fn has_own_commits(env: &Env, top: &Path, origin: &Path, starting_tips: &[String]) -> io::Result<bool> {
    if Repository::at(top).is_none() {
        return Ok(false);
    }
    let ours = Git::new(env, top)?;
    let tips = ours.run(&["rev-list", "--no-walk", "--ignore-missing", "--all", "--reflog"])?;
    let is_new = |tip: &&[u8]| !starting_tips.iter().any(|known| tip.starts_with(known.as_bytes()));
    let tips = tips.lines_with_terminator().filter(is_new).collect::<Vec<_>>().concat();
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
        .filter(|folder| folder.exists())
        .collect()
}
