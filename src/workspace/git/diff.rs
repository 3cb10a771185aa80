//! The diff of a range of commits, for a model to read.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use super::command::{Git, fields};
use crate::config::Env;
use crate::domain::Failure;
use crate::domain::text::one_line;
use crate::policy::SecretPaths;
use crate::workspace::paths;

const MAX_DIFF_BYTES: u64 = 1 << 20;

/// `git diff RANGE` for the files under `root`, less the secret ones.
pub fn diff_of(env: &Env, root: &Path, range: &str, secrets: &SecretPaths) -> Result<String, Failure> {
    let shown = one_line(range, 100);
    let failed = |error| {
        let remedy = "Name commits of the workspace's repository, as in git:main...HEAD.";
        Failure::invalid(format!("Cannot read git:{shown}: {error}.")).and(remedy)
    };
    let git = Git::new(env, root).and_then(Git::without_local_filters).map_err(failed)?;
    // Only commits: a blob or a tree would show a secret file under another name.
    let ends = range.split_once("...").or_else(|| range.split_once(".."));
    let ends = ends.map_or([range.trim_end_matches("^!"), ""], <[_; 2]>::from);
    if range.is_empty() || range.starts_with('-') || range.contains(':') {
        return Err(failed(std::io::Error::other("that is not a commit or a range")));
    }
    for end in ends.iter().filter(|end| !end.is_empty()) {
        git.run(&["rev-parse", "--verify", "--end-of-options", &format!("{end}^{{commit}}")])
            .map_err(failed)?;
    }
    let diff = |format: &[&str]| -> Vec<OsString> {
        let options = "diff --no-ext-diff --no-textconv --no-color --no-renames --relative --submodule=short \
                       --ignore-submodules=dirty --src-prefix=a/ --dst-prefix=b/";
        options
            .split_whitespace()
            .chain(format.iter().copied())
            .chain([range, "--", "."])
            .map(Into::into)
            .collect()
    };
    let names = git.run(&diff(&["--name-only", "-z"])).map_err(failed)?;
    let hidden: Vec<_> = fields(&names).map(paths::from_bytes).filter(|path| secrets.covers(path)).collect();
    let mut args = diff(&[]);
    args.extend(
        hidden.iter().map(|path| [":(exclude,literal)".as_ref(), path.as_os_str()].into_iter().collect()),
    );
    let text = git.run_within(&args, MAX_DIFF_BYTES).map_err(failed)?.ok_or_else(|| {
        let limit = MAX_DIFF_BYTES >> 20;
        Failure::invalid(format!(
            "The diff git:{shown} is over {limit} MiB. Name a smaller range, or the files."
        ))
    })?;
    let left_out = paths::note("Secret files left out", hidden).map(|note| note + "\n");
    Ok(text.to_str_lossy().into_owned() + &left_out.unwrap_or_default())
}
