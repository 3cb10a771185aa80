//! A sandbox's two folders: one for its scripts and its socket, and one for its commands' temporary files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use crate::domain::random_name;
use crate::files;

/// The longest path that a Unix socket can have on every system.
const MAX_ADDRESS_BYTES: usize = 100;

pub struct SandboxFolders {
    /// In our state folder, which no command can read or write.
    pub control: PathBuf,
    /// Short, because tools put sockets in it.
    pub temporary: PathBuf,
    pub socket: PathBuf,
}

/// The folder in `/tmp` that holds this user's temporary folders.
pub fn shared_base() -> PathBuf {
    let tmp = dunce::canonicalize("/tmp").unwrap_or_else(|_| "/tmp".into());
    tmp.join(format!("understudy-{}", Uid::effective()))
}

impl SandboxFolders {
    pub fn new(home: &Path) -> Self {
        Self::named(home, &random_name(10))
    }

    fn named(home: &Path, name: &str) -> Self {
        let control = home.join("sandboxes").join(name);
        let temporary = shared_base().join(name);
        let mut socket = control.join("socket");
        if socket.as_os_str().len() > MAX_ADDRESS_BYTES {
            socket = temporary.with_extension("socket");
        }
        Self { control, temporary, socket }
    }

    /// They are in use for as long as the returned file is open.
    pub fn create(&self) -> io::Result<File> {
        let all = self.control.parent().unwrap_or(&self.control);
        files::private_dir(all)?;
        // Keeps `remove_abandoned` from taking a folder that is made and not yet locked.
        let parent_lock = File::open(all)?;
        parent_lock.lock_shared()?;
        files::private_dir(&self.control)?;
        let lock = files::private_file(&self.control.join("lock"))?;
        lock.lock()?;

        files::private_dir(&self.temporary)?;
        files::ensure_private(&shared_base())?;
        Ok(lock)
    }

    pub fn write_script(&self, path: &Path, text: &str) -> io::Result<()> {
        files::private_dir(path.parent().unwrap_or(&self.control))?;
        files::replace(path, text.as_bytes())?;
        files::set_mode(path, 0o700)
    }

    /// The control folder goes last, as it is what tells of the others.
    pub fn remove(&self) {
        fs::remove_file(&self.socket).ok();
        if files::remove_tree(&self.temporary).is_ok() {
            fs::remove_dir_all(&self.control).ok();
        }
    }
}

/// Removes the folders of workers that were killed.
pub fn remove_abandoned(home: &Path) {
    let all = home.join("sandboxes");
    let Some(parent_lock) = File::open(&all).ok().filter(|parent_lock| parent_lock.try_lock().is_ok()) else {
        return;
    };
    let mut abandoned = files::names_in(&all);
    abandoned.retain(|name| !files::is_locked(&all.join(name).join("lock")));
    drop(parent_lock);
    abandoned.iter().for_each(|name| SandboxFolders::named(home, name).remove());
}
