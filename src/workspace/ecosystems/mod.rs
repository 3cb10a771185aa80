//! What each language's tools keep beside a project's sources, and where they write the project's path.

pub mod cargo;
pub mod node;
pub mod python;
pub mod relocation;

use std::path::Path;

use self::relocation::Relocation;
use crate::config::Env;
use crate::repository::folders_to_top;

/// Folders of installed packages. What lies in one is needed too, where git ignores only that.
const PACKAGE_FOLDERS: &[&str] = &[
    "node_modules",
    "bower_components",
    "jspm_packages",
    ".yarn",
    ".yalc",
    "vendor",
    "Pods",
    ".bundle",
    ".dart_tool",
    ".eggs",
    "__pypackages__",
    // An install makes these, and the tests or git's hooks fail without them.
    ".nuxt",
    ".svelte-kit",
    ".husky",
];

/// Whether the project needs this ignored file or folder in order to run. `relative` is its place in `source`.
pub fn is_needed(source: &Path, relative: &Path) -> bool {
    let path = source.join(relative);
    relative.iter().any(|name| PACKAGE_FOLDERS.iter().any(|known| name == *known))
        || (path.ends_with("deps") && path.with_file_name("mix.exs").is_file())
        || python::is_needed(&path)
        || node::is_needed(&path)
        || cargo::is_target(&path)
}

/// Whether an installer may have written the project's path in this file.
pub fn may_hold_paths(file: &Path) -> bool {
    python::may_hold_paths(file) || node::may_hold_paths(file)
}

/// The content that the copy of such a file needs.
pub fn relocate(file: &Path, content: &[u8], relocation: &Relocation) -> Vec<u8> {
    if node::is_yarn_map(file) {
        return node::relocate_yarn_map(file, content, relocation);
    }
    let relocated = relocation.text(content);
    if relocated == content { relocated } else { python::with_usable_header(relocated, content) }
}

/// Puts the programs that the project has installed at the end of `PATH`, for when its environment was never activated.
pub fn add_projects_programs(env: &mut Env, folder: &Path) {
    const PLACES: [&str; 5] = [".venv/bin", "venv/bin", ".venv/Scripts", "venv/Scripts", "node_modules/.bin"];
    let own = folders_to_top(folder)
        .flat_map(|above| PLACES.map(|place| above.join(place)))
        .filter(|place| place.is_dir());
    let usual = std::env::split_paths(env.text("PATH").unwrap_or_default());
    if let Ok(path) = std::env::join_paths(usual.chain(own)) {
        env.set("PATH", path);
    }
}
