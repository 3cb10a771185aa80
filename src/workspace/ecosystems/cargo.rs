//! Cargo's `target`.
//!
//! Cargo goes by file times. The compiled dependencies keep theirs and stay fresh. The sources get new ones, so the
//! project's own crates are built again, and hold no path of the original.

use std::path::Path;
use std::{fs, io};

use crate::config::Env;
use crate::files;
use crate::repository::folders_to_top;

/// Without reflinks, more than this takes longer to copy than it is worth.
pub const MAX_COPIED_BYTES: u64 = 2 << 30;

const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

pub fn is_target(folder: &Path) -> bool {
    folder.join(".rustc_info.json").is_file()
        || (folder.join("CACHEDIR.TAG").is_file() && folder.ends_with("target"))
}

/// The files that someone has put at the top of `target`, which is a cache apart from those. None for another folder.
pub fn loose_files_in(folder: &Path) -> Vec<String> {
    if !folder.ends_with("target") {
        return Vec::new();
    }
    let mut names = files::names_in(folder);
    names.retain(|name| !name.starts_with('.') && name != "CACHEDIR.TAG" && folder.join(name).is_file());
    names
}

/// Whether a first build in the copy has no use for this part of a `target`. An old program must not pass for a new one.
pub fn is_superfluous(inside: &Path, is_folder: bool) -> bool {
    if is_folder {
        let is_rebuilt =
            ["incremental", "examples", "doc", "tmp", "package"].iter().any(|name| inside.ends_with(name));
        return is_rebuilt && !is_of_build_script(inside);
    }
    let is_program = inside.extension().is_none_or(|ending| ending == "exe" || ending == "pdb");
    is_program && !is_of_build_script(inside) && !inside.iter().any(|name| name == ".fingerprint")
}

fn is_of_build_script(inside: &Path) -> bool {
    inside.iter().any(|name| name == "build")
}

/// If the user has all projects build into one folder, gives the copy its own. In a shared one, cargo would take
/// one candidate's tests for another's.
pub fn unshare_target(env: &mut Env, workspace: &Path, top: &Path) -> io::Result<()> {
    const VARIABLES: [&str; 3] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];
    if !folders_to_top(workspace).any(|folder| folder.join("Cargo.toml").is_file()) {
        return Ok(());
    }
    let is_outside = |folder: &Path| folder.is_absolute() && !folder.starts_with(top);
    let home = env.path("CARGO_HOME").unwrap_or_else(|| env.absolute("~/.cargo"));
    let settings = fs::read_to_string(home.join("config.toml")).unwrap_or_default();
    let is_shared =
        VARIABLES.iter().filter_map(|name| env.text(name)).any(|folder| is_outside(folder.as_ref()))
            || settings.lines().any(|line| line.contains("target-dir") || line.contains("build-dir"));
    if !is_shared {
        return Ok(());
    }
    let target = top.join("target");
    if !target.exists() {
        fs::create_dir(&target)?;
        fs::write(target.join(".gitignore"), "*\n")?;
        fs::write(target.join("CACHEDIR.TAG"), CACHE_TAG)?;
    }
    VARIABLES.iter().for_each(|name| env.set(name, &target));
    Ok(())
}
