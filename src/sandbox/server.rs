//! A worker's sandbox: its scripts, and the socket on which wrappers call.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use super::environment::{ADDED_PATH, USERS_BASH_ENV};
use super::folder::SandboxFolders;
pub use super::folder::remove_abandoned;
use super::shared::SharedState;
use super::wrapper::SHELL_ARGUMENT;
use super::{BYPASSED, SandboxedTurn, ShellHook, TurnSetup, command};
use crate::config::{Config, Env};
use crate::domain::text::quoted;
use crate::{files, process};

/// Nothing is on disk until a backend asks for its shell.
pub struct Sandbox {
    folders: SandboxFolders,
    home: PathBuf,
    installed: Mutex<Installed>,
    shared: Arc<SharedState>,
}

#[derive(Default)]
struct Installed {
    lock: Option<File>,
    scripts: BTreeMap<PathBuf, String>,
}

impl Sandbox {
    pub fn new(config: &Config) -> Arc<Self> {
        let folders = SandboxFolders::new(&config.home);
        let shared = Arc::new(SharedState::new(folders.temporary.clone()));
        Arc::new(Self { folders, home: config.home.clone(), installed: Mutex::default(), shared })
    }

    /// Commands may run for as long as the result is kept, and until another turn begins.
    pub fn begin(&self, setup: TurnSetup) -> Arc<SandboxedTurn> {
        let sandboxed_turn = Arc::new(SandboxedTurn::new(setup));
        self.shared.set_duty(&sandboxed_turn);
        sandboxed_turn
    }

    /// The one folder that every command may write.
    pub fn temporary(&self) -> &Path {
        &self.folders.temporary
    }

    /// Returns the program that a CLI is to use as its shell, and sets its tripwire in `env`.
    pub fn shell(self: &Arc<Self>, shell_hook: &ShellHook, env: &mut Env) -> io::Result<PathBuf> {
        let real = real_shell(shell_hook, env);
        let folder = self.folders.control.join(shell_hook.name);
        // claude accepts a shell only by one of these names.
        let path = folder.join(if real.ends_with("zsh") { "zsh" } else { "bash" });
        let [real, socket, binary] =
            [&real, &self.folders.socket, &own_program()?].map(|it| quoted(&it.to_string_lossy()));
        // claude names this script as `SHELL`. Programs such as gdb start that, and in the sandbox it is hidden.
        let name_real_shell = format!(r#"[ "$SHELL" != "$0" ] || SHELL={real}"#);
        let pass_others_on =
            shell_hook.only_if.map(|test| format!("{test} || exec {real} \"$@\"\n")).unwrap_or_default();
        let to_usual_form = shell_hook.to_usual_form;
        let script = format!(
            "#!/bin/sh\n{pass_others_on}{to_usual_form}\n{name_real_shell}\nexec {binary} {SHELL_ARGUMENT} {socket} {real} \"$@\"\n"
        );
        if let Some(test) = shell_hook.tripwire {
            self.set_tripwire(&folder.join("tripwire"), test, env)?;
        }
        self.add_script(&path, script).map(|()| path)
    }

    /// Makes a script that the CLI, and none of its commands, finds first under this name.
    pub fn stand_in(self: &Arc<Self>, name: &str, script: String, env: &mut Env) -> io::Result<()> {
        let path = self.folders.control.join("programs").join(name);
        self.add_script(&path, script)?;
        self.put_on_path(&path, env)
    }

    /// Has the CLI, and none of its commands, find this program of ours first.
    pub fn put_on_path(&self, program: &Path, env: &mut Env) -> io::Result<()> {
        let folder = program.parent().unwrap_or(program);
        let rest = std::env::split_paths(env.get("PATH").unwrap_or_default());
        let path =
            std::env::join_paths(std::iter::once(folder.to_owned()).chain(rest)).map_err(io::Error::other)?;
        env.set("PATH", path);
        env.set(ADDED_PATH, folder);
        Ok(())
    }

    /// Makes whatever is missing of its files. A CLI that does not find its shell takes the real one.
    pub fn install(self: &Arc<Self>) -> io::Result<()> {
        let mut installed = self.installed.lock().unwrap();
        if installed.lock.is_none() || !self.folders.control.join("lock").exists() {
            installed.lock = Some(self.folders.create()?);
        }
        files::private_dir(&self.folders.temporary)?;
        for (path, text) in installed.scripts.iter().filter(|(path, _)| !path.exists()) {
            self.folders.write_script(path, text)?;
        }
        if !self.folders.socket.exists() {
            let socket = UnixListener::bind(&self.folders.socket)?;
            let sandbox = self.clone();
            thread::Builder::new().spawn(move || sandbox.accept(&socket))?;
        }
        Ok(())
    }

    /// For a CLI whose own output shows that a command was started without the wrapper.
    pub fn note_bypass(&self) {
        files::replace(&self.bypass_mark(), b"").ok();
    }

    /// Whether a command has been stopped for that, since the last call.
    pub fn take_bypass(&self) -> bool {
        fs::remove_file(self.bypass_mark()).is_ok()
    }

    /// Call once its commands have been stopped.
    pub fn remove(&self) {
        if self.installed.lock().unwrap().lock.take().is_some() {
            self.folders.remove();
            remove_abandoned(&self.home);
        }
    }

    /// Has every real bash read a script at `path` as it starts, which stops it if `test` is true.
    fn set_tripwire(self: &Arc<Self>, path: &Path, test: &str, env: &mut Env) -> io::Result<()> {
        let mark = quoted(&self.bypass_mark().to_string_lossy());
        let tripwire = format!(
            "if {test}; then echo '{BYPASSED}' >&2; echo >{mark}; exit 126; fi\n\
                 [ -z \"${USERS_BASH_ENV}\" ] || . \"${USERS_BASH_ENV}\"\n"
        );
        self.add_script(path, tripwire)?;
        let users = env.get("BASH_ENV").unwrap_or_default().to_owned();
        env.set(USERS_BASH_ENV, users);
        env.set("BASH_ENV", path);
        Ok(())
    }

    fn add_script(self: &Arc<Self>, path: &Path, text: String) -> io::Result<()> {
        let earlier = self.installed.lock().unwrap().scripts.insert(path.to_owned(), text.clone());
        self.install()?;
        if earlier.is_some_and(|earlier| earlier != text) {
            self.folders.write_script(path, &text)
        } else {
            Ok(())
        }
    }

    fn accept(self: Arc<Self>, socket: &UnixListener) {
        for caller in socket.incoming() {
            let shared = self.shared.clone();
            // A wrapper that gets no answer does not run its command.
            let served = caller
                .and_then(|caller| thread::Builder::new().spawn(move || command::serve(&shared, &caller)));
            if let Err(error) = served {
                tracing::warn!("a command could not be taken into the sandbox: {error}");
                thread::sleep(std::time::Duration::from_millis(50));
            }
        }
    }

    fn bypass_mark(&self) -> PathBuf {
        self.folders.control.join("bypassed")
    }
}

fn real_shell(shell_hook: &ShellHook, env: &Env) -> PathBuf {
    let is_usable = |path: &PathBuf| {
        (path.ends_with("bash") || path.ends_with("zsh")) && path.is_absolute() && path.is_file()
    };
    let users = env.text("SHELL").map(PathBuf::from).filter(|_| shell_hook.follows_users_shell);
    let mut choices = users.into_iter().chain(process::find_all("bash", env)).chain(["/bin/bash".into()]);
    choices.find(is_usable).unwrap_or_else(|| "/bin/sh".into())
}

/// On Linux this leads to the version that is running, even after an upgrade has replaced the file.
fn own_program() -> io::Result<PathBuf> {
    let link = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    if link.exists() { Ok(link) } else { std::env::current_exe() }
}
