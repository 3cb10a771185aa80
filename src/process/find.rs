use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::os;
use crate::config::{Env, Footprint};

const USERS_PROGRAMS: &str = ".local/bin";
/// Where package managers put the CLIs, below the home folder. A host started from the desktop has
/// none of these on its `PATH`.
const UNDER_HOME: &[&str] = &[
    ".npm-global/bin",
    ".bun/bin",
    ".volta/bin",
    ".cargo/bin",
    ".asdf/shims",
    ".local/share/mise/shims",
    ".local/share/pnpm",
    ".local/share/fnm/aliases/default/bin",
    "Library/pnpm",
    "Library/Application Support/fnm/aliases/default/bin",
    "AppData/Roaming/npm",
    "scoop/shims",
];

const SYSTEM: &[&str] = &["/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin"];

/// Every program called `name`, best first: on `PATH`, then in the usual install places.
pub fn find_all(name: &str, env: &Env) -> impl Iterator<Item = PathBuf> {
    let named = Path::new(name);
    let by_path = named.is_absolute() || named.starts_with("~");
    // A relative path would be read against a workspace, whose files must never pick a program.
    let by_name = named.components().count() == 1;
    let folders = by_name.then(|| on_path(env).chain(usual_places(env))).into_iter().flatten();
    let candidates = folders.map(move |folder| folder.join(name)).chain(by_path.then(|| env.absolute(name)));
    candidates.filter_map(os::runnable)
}

/// The `PATH` for `program`: the user's, extended if need be so that its `node` is found.
pub fn path_for(program: &Path, env: &Env) -> OsString {
    let has_node = |folder: &PathBuf| os::runnable(folder.join("node")).is_some();
    let mut folders: Vec<PathBuf> = on_path(env).collect();
    let own = program.parent().map(Path::to_owned).filter(|own| !folders.contains(own));
    match own {
        // A version manager keeps a CLI beside the node that it was installed for.
        Some(own) if has_node(&own) && !SYSTEM.iter().any(|system| own == Path::new(system)) => {
            folders.insert(0, own)
        }
        own => folders.extend(own),
    }
    if !folders.iter().any(has_node) {
        folders.extend(usual_places(env).find(has_node));
    }
    std::env::join_paths(folders).unwrap_or_default()
}

fn on_path(env: &Env) -> impl Iterator<Item = PathBuf> {
    let path = env.get("PATH").unwrap_or("/usr/bin:/bin".as_ref());
    std::env::split_paths(path).filter(|folder| folder.is_absolute())
}

fn usual_places(env: &Env) -> impl Iterator<Item = PathBuf> {
    // `UNDERSTUDY_SEARCH_PATH` takes the place of the system's folders.
    let system =
        env.paths("UNDERSTUDY_SEARCH_PATH").unwrap_or_else(|| SYSTEM.iter().map(PathBuf::from).collect());
    places_under_home(env).chain(system).filter(|folder| folder.is_absolute())
}

pub(super) fn places_under_home(env: &Env) -> impl Iterator<Item = PathBuf> {
    env.home().into_iter().filter(|home| home.is_absolute()).flat_map(|home| {
        let nvm = home.join(".nvm/versions/node");
        let places = [&[USERS_PROGRAMS], &Footprint::all(|cli| cli.install_folders)[..], UNDER_HOME].concat();
        places
            .into_iter()
            .map(move |place| home.join(place))
            .chain(std::iter::once(nvm).flat_map(newest_first))
    })
}

/// The `bin` folders of nvm's installs, which are named like `v22.3.0`.
fn newest_first(versions: PathBuf) -> Vec<PathBuf> {
    let mut installs: Vec<_> = versions.read_dir().into_iter().flatten().flatten().collect();
    installs.sort_by_cached_key(|install| {
        let name = install.file_name();
        let numbers = name.to_string_lossy().split(['v', '.']).flat_map(str::parse).collect::<Vec<u32>>();
        std::cmp::Reverse(numbers)
    });
    installs.iter().map(|install| install.path().join("bin")).collect()
}
