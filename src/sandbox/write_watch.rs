//! Seeing which files a whole program writes, for one whose commands cannot be brought into the sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::process::Command;

use super::Protection;
use crate::workspace::Stamp;

/// These do their work on another machine, or cannot start without gaining privileges.
const UNWATCHABLE_PROGRAMS: [&str; 6] = ["ssh", "docker", "podman", "nerdctl", "kubectl", "snap"];

/// The paths that a program and its children have set out to write. Clones share them.
#[derive(Clone, Default)]
pub struct WriteWatch(Arc<Mutex<Writes>>);

type FileState = (Stamp, std::fs::Permissions);

#[derive(Default)]
struct Writes {
    has_prompt: bool,
    /// No model had a say in these, so they are the program's own files, such as its log.
    at_start: BTreeSet<PathBuf>,
    /// Each as it was before its first write.
    in_turn: BTreeMap<PathBuf, Option<FileState>>,
}

impl WriteWatch {
    /// A watched program cannot gain privileges, so one such as `sudo` is left alone.
    pub fn is_possible(program: &Path, protection: &Protection) -> bool {
        let real = dunce::canonicalize(program).unwrap_or_else(|_| program.to_owned());
        let is_listed =
            UNWATCHABLE_PROGRAMS.iter().any(|name| real.ends_with(name) || program.ends_with(name));
        *protection == Protection::Landlock && !is_listed && !gains_privileges(&real)
    }

    /// Has the process that `command` starts tell this watch of its writes.
    #[cfg(target_os = "linux")]
    pub fn attach(&self, command: &mut Command) -> io::Result<()> {
        let watch = self.clone();
        watch.writes().has_prompt = false;
        super::linux::report_writes(command.as_std_mut(), move |path| {
            let mut writes = watch.writes();
            if !writes.has_prompt {
                writes.at_start.insert(path);
            } else if !writes.at_start.contains(&path) {
                writes.in_turn.entry(path).or_insert_with_key(|path| state_of(path));
            }
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn attach(&self, _: &mut Command) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn begin_turn(&self) {
        self.writes().in_turn.clear();
    }

    pub fn begin_prompt(&self) {
        self.writes().has_prompt = true;
    }

    /// The turn's paths that are now different. This leaves out a write that failed, and a file that came and went.
    pub fn changed(&self) -> Vec<PathBuf> {
        let written = self.writes().in_turn.clone();
        written.into_iter().filter(|(path, before)| state_of(path) != *before).map(|(path, _)| path).collect()
    }

    /// Whether the agent is among the watched processes, as far as that can be told. An agent keeps logs or sessions,
    /// and a script that only passes messages to one in a container or a server writes no file.
    pub fn sees_agent(&self) -> bool {
        let writes = self.writes();
        let mut written = writes.at_start.iter().chain(writes.in_turn.keys());
        written.any(|path| path.is_file() && !path.ends_with("known_hosts"))
    }

    pub fn has_written_below(&self, folder: &Path) -> bool {
        self.writes().in_turn.keys().any(|path| path.starts_with(folder))
    }

    /// False if the program has written nothing at or below `path`, and replaced no folder above it. A change there is
    /// then someone else's.
    pub fn may_have_changed(&self, path: &Path) -> bool {
        let Writes { at_start, in_turn, .. } = &*self.writes();
        let from_here = path.to_owned()..;
        let nearest =
            [at_start.range(from_here.clone()).next(), in_turn.range(from_here).next().map(|(it, _)| it)];
        let is_replaced =
            |folder: &Path| in_turn.get(folder).is_some_and(|before| state_of(folder) != *before);
        nearest.into_iter().flatten().any(|written| written.starts_with(path))
            || path.ancestors().any(is_replaced)
    }

    fn writes(&self) -> MutexGuard<'_, Writes> {
        self.0.lock().unwrap()
    }
}

/// A folder's times do not count, since anyone's file in it changes them.
fn state_of(path: &Path) -> Option<FileState> {
    let metadata = path.symlink_metadata().ok()?;
    let stamp = Stamp::of(&metadata);
    let stamp = if metadata.is_dir() { Stamp { inode: stamp.inode, ..Stamp::default() } } else { stamp };
    Some((stamp, metadata.permissions()))
}

#[cfg(unix)]
fn gains_privileges(program: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;

    const SET_USER_OR_GROUP: u32 = 0o6000;
    program.metadata().is_ok_and(|metadata| metadata.permissions().mode() & SET_USER_OR_GROUP != 0)
}

#[cfg(not(unix))]
fn gains_privileges(_: &Path) -> bool {
    false
}
