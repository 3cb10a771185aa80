//! The `PATH` that the user has in a terminal. A host started from the desktop has only the system's folders.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::find::places_under_home;
use super::{Program, Tail, run_watching};
use crate::config::Env;
use crate::files;

/// Start-up files that take longer are waiting for something.
const PATIENCE: Duration = Duration::from_secs(5);
/// A version manager changes the answer without touching a start-up file.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MARK: &str = "understudy-path=";
const START_UP_FILES: [&str; 8] = [
    ".profile",
    ".bash_profile",
    ".bash_login",
    ".bashrc",
    ".zshenv",
    ".zprofile",
    ".zshrc",
    ".config/fish/config.fish",
];

#[derive(Serialize, Deserialize)]
struct RememberedPath {
    asked: SystemTime,
    files_changed: Vec<Option<SystemTime>>,
    folders: Vec<PathBuf>,
}

/// `env` with the folders that its `PATH` lacks. What the shell says is remembered in `state_folder`.
pub async fn with_users_path(mut env: Env, state_folder: &Path) -> Env {
    let Some(given) = env.get("PATH").filter(|_| cfg!(unix)) else { return env };
    let mut folders: Vec<_> = std::env::split_paths(given).collect();
    // What the host was given on purpose, such as a virtual environment, stays ahead.
    let mut at = folders.iter().position(|it| is_system_folder(it)).unwrap_or(folders.len());
    for folder in folders_from_shell(&env, state_folder).await {
        if folders.contains(&folder) {
            continue;
        }
        if is_system_folder(&folder) {
            folders.push(folder);
        } else {
            folders.insert(at, folder);
            at += 1;
        }
    }
    // A folder with a `node` is left out, since `path_for` picks the node for each CLI.
    let is_missing = |it: &PathBuf| !folders.contains(it) && has_programs(it) && !it.join("node").exists();
    let usual: Vec<_> = places_under_home(&env).filter(is_missing).collect();
    if let Ok(path) = std::env::join_paths(folders.into_iter().chain(usual)) {
        env.set("PATH", path);
    }
    env
}

/// The sandbox makes pnpm's folder for its store. A `PATH` that changed for that would restart the backend.
fn has_programs(folder: &Path) -> bool {
    files::names_in(folder).iter().any(|name| folder.join(name).is_file())
}

fn is_system_folder(folder: &Path) -> bool {
    ["/usr/bin", "/bin", "/usr/sbin", "/sbin"].iter().any(|system| folder == Path::new(system))
}

async fn folders_from_shell(env: &Env, state_folder: &Path) -> Vec<PathBuf> {
    let Some(shell) = env.text("SHELL").map(Path::new).filter(|it| it.is_absolute()) else {
        return Vec::new();
    };
    let file = state_folder.join("shells").join(files::name_for(shell));
    let changed = |name| env.absolute("~").join(name).metadata().and_then(|it| it.modified()).ok();
    let files_changed: Vec<_> = START_UP_FILES.into_iter().map(changed).collect();
    if let Ok(known) = files::read_json::<RememberedPath>(&file)
        && known.files_changed == files_changed
        && known.asked.elapsed().is_ok_and(|age| age < KEPT_FOR)
    {
        return known.folders;
    }
    let answer = RememberedPath { asked: SystemTime::now(), files_changed, folders: ask(shell, env).await };
    if let Err(error) =
        files::private_dir(&state_folder.join("shells")).and_then(|()| files::write_json(&file, &answer))
    {
        tracing::warn!(%error, "the shell will be asked for its PATH again");
    }
    answer.folders
}

/// A login shell, and an interactive one inside it, as a desktop's terminal has.
async fn ask(shell: &Path, env: &Env) -> Vec<PathBuf> {
    let mut bare = env.clone();
    bare.retain(|name| {
        ["HOME", "USER", "LOGNAME", "SHELL", "LANG", "ZDOTDIR"].contains(&name) || name.starts_with("XDG_")
    });
    bare.set("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
    bare.set("TERM", "dumb");
    let print_path = format!(r#"printf "\n{MARK}%s\n" "$PATH""#);
    bare.set("UNDERSTUDY_LINE", &print_path);
    // The login shell's answer stands if the interactive one gives none.
    let line = format!(r#"{print_path}; exec "$SHELL" -i -c "$UNDERSTUDY_LINE""#);
    let command = Program::new(shell, bare, &env.absolute("~")).args(["-l", "-c", &line]).command();
    let output = Tail::default();
    if !matches!(tokio::time::timeout(PATIENCE, run_watching(command, &output)).await, Ok(Ok(Some(0)))) {
        tracing::warn!(shell = %shell.display(), "the user's shell did not start cleanly, so PATH may lack some tools");
    }
    let text = output.text();
    let path = text.lines().rev().find_map(|line| line.strip_prefix(MARK)).unwrap_or_default();
    std::env::split_paths(path).filter(|folder| folder.is_absolute() && folder.is_dir()).collect()
}
