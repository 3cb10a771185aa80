//! A sandbox's two folders: one for its scripts and its socket, and one for its commands' temporary files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use crate::domain::random_name;
use crate::files;

/// The longest path that a Unix socket can have on every system.
const MAX_ADDRESS_BYTES: usize = 100;

pub struct Folders {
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

impl Folders {
    pub fn new(home: &Path) -> Self {
        Self::named(home, &random_name(10))
    }

    fn named(home: &Path, name: &str) -> Self {
        let (control, temporary) = (home.join("sandboxes").join(name), shared_base().join(name));
        let socket = Some(control.join("socket")).filter(|path| path.as_os_str().len() <= MAX_ADDRESS_BYTES);
        Self { socket: socket.unwrap_or_else(|| temporary.with_extension("socket")), control, temporary }
    }

    /// They are in use for as long as the returned file is open.
    pub fn create(&self) -> io::Result<File> {
        let all = self.control.parent().unwrap_or(&self.control);
        files::private_dir(all)?;
        // Keeps `remove_abandoned` from taking a folder that is made and not yet locked.
        let turnstile = File::open(all)?;
        turnstile.lock_shared()?;
        files::private_dir(&self.control)?;
        let lock = files::private_file(&self.control.join("lock"))?;
        lock.lock()?;

        files::private_dir(&self.temporary)?;
        let base = shared_base().symlink_metadata()?;
        if base.uid() != Uid::effective().as_raw() || base.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!("{} is not private to this user", shared_base().display())));
        }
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
    let Some(turnstile) = File::open(&all).ok().filter(|turnstile| turnstile.try_lock().is_ok()) else {
        return;
    };
    let mut abandoned = files::names_in(&all);
    abandoned.retain(|name| !files::is_locked(&all.join(name).join("lock")));
    drop(turnstile);
    abandoned.iter().for_each(|name| Folders::named(home, name).remove());
}
