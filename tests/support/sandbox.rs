//! A throwaway home and repository. Whatever runs in it has a cleared environment and a PATH on
//! which there is nothing but what was put there, so no CLI of the machine's own can be found.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;

use serde_json::Value;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tempfile::TempDir;

use super::{Client, PATIENCE};

const UTILITIES: &str = "git sh bash env cat ls echo printf touch mkdir rm mv cp chmod ln sed grep head tail wc \
    sort find sleep true false test uname dirname basename tr cut which id ps pgrep nohup mkfifo timeout seq xargs tee \
    kill setsid date split tar perl";

pub struct Sandbox {
    pub root: PathBuf,
    pub home: PathBuf,
    /// A repository with one commit, which holds `README.md`.
    pub work: PathBuf,
    pub bin: PathBuf,
    pub env: BTreeMap<String, OsString>,
    /// The `understudy` under test.
    pub binary: PathBuf,
    /// The user and group id that programs run as, if not ours.
    pub user: Option<u32>,
    _folder: TempDir,
}

impl Sandbox {
    /// With no CLI installed.
    pub fn bare() -> Self {
        // Commands may write in `/tmp`, and a real home or project is seldom there.
        Self::bare_in(if cfg!(unix) { "/var/tmp".into() } else { std::env::temp_dir() })
    }

    pub fn bare_in(parent: PathBuf) -> Self {
        let folder = tempfile::Builder::new().prefix("us").tempdir_in(parent).unwrap();
        let root = dunce::canonicalize(folder.path()).unwrap();
        let [home, work, bin, tmp] = ["home", "work", "bin", "tmp"].map(|name| root.join(name));
        [&home, &work, &bin, &tmp].into_iter().for_each(|path| std::fs::create_dir(path).unwrap());
        let places = [
            ("HOME", &home),
            ("USERPROFILE", &home),
            ("PATH", &bin),
            ("UNDERSTUDY_SEARCH_PATH", &bin),
            ("TMPDIR", &tmp),
        ];
        let mut env: BTreeMap<_, OsString> =
            places.into_iter().map(|(name, path)| (name.to_owned(), path.into())).collect();
        env.extend(
            [("LANG", "C.UTF-8"), ("GIT_CONFIG_NOSYSTEM", "1")]
                .map(|(name, value)| (name.to_owned(), value.into())),
        );
        if cfg!(windows) {
            // Git's programs find their libraries beside themselves, so their folders go on the PATH.
            let tools = ["git", "sh"].into_iter().flat_map(which::which).map(|tool| tool.with_file_name(""));
            env.insert("PATH".into(), std::env::join_paths([bin.clone()].into_iter().chain(tools)).unwrap());
            env.extend(std::env::var_os("SystemRoot").map(|folder| ("SystemRoot".into(), folder)));
            env.insert("TMP".into(), tmp.into());
        }
        let binary =
            option_env!("CARGO_BIN_EXE_understudy").map_or_else(|| built("understudy"), PathBuf::from);
        let sandbox = Self { root, home, work, bin, env, binary, user: None, _folder: folder };
        for name in UTILITIES.split_whitespace().filter(|_| cfg!(unix)) {
            which::which(name).into_iter().for_each(|path| sandbox.install(name, &path));
        }
        sandbox.install("fake_cli", &built("examples/fake_cli"));
        sandbox.write_home(
            ".gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        sandbox.write("README.md", "hello\n");
        ["init -q", "add -A", "commit -qm first"].iter().for_each(|args| drop(sandbox.git(args)));
        sandbox
    }

    /// With the fake CLI as `claude`.
    pub fn new() -> Self {
        Self::bare().with_fake("claude")
    }

    pub fn with_fake(self, name: &str) -> Self {
        let fake = built("examples/fake_cli");
        assert!(fake.exists(), "the fake CLI is not built: run `cargo build --example fake_cli`");
        self.install(name, &fake);
        self
    }

    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.env.insert(variable.to_owned(), value.into());
        self
    }

    pub fn with_config(self, toml: &str) -> Self {
        self.write_home(".understudy/config.toml", toml);
        self
    }

    /// Puts a program on the PATH.
    pub fn install(&self, name: &str, program: &Path) {
        #[cfg(unix)]
        std::os::unix::fs::symlink(program, self.bin.join(name)).unwrap();
        #[cfg(windows)]
        std::fs::copy(program, self.bin.join(name).with_extension("exe")).unwrap();
    }

    /// Puts a shell script on the PATH, in place of any program of that name.
    #[cfg(unix)]
    pub fn install_script(&self, name: &str, body: &str) {
        let path = self.bin.join(name);
        std::fs::remove_file(&path).ok();
        // Written by another process, since a file that one of our threads has open cannot be run.
        let script = format!("#!/bin/sh\n{body}\n");
        let write = ["-c", r#"printf %s "$1" > "$0" && chmod +x "$0""#, path.to_str().unwrap(), &script];
        assert!(self.command("sh").args(write).status().unwrap().success());
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write(&self.work.join(path), content.as_ref());
    }

    pub fn write_home(&self, path: &str, content: impl AsRef<[u8]>) {
        write(&self.home.join(path), content.as_ref());
    }

    /// A file of the repository; `None` if it is not there.
    pub fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.work.join(path)).ok()
    }

    pub fn store(&self) -> PathBuf {
        self.home.join(".understudy/sessions")
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.bin.join(program));
        command.env_clear().envs(&self.env).current_dir(&self.work).stdin(Stdio::null());
        #[cfg(unix)]
        if let Some(user) = self.user {
            std::os::unix::process::CommandExt::gid(&mut command, user);
            std::os::unix::process::CommandExt::uid(&mut command, user);
        }
        command
    }

    #[track_caller]
    pub fn git(&self, args: &str) -> String {
        let output = self.command(which::which("git").unwrap()).args(args.split(' ')).output().unwrap();
        assert!(output.status.success(), "git {args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn understudy(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    /// Runs a command of ours to its end.
    pub fn cli(&self, args: &[&str]) -> Ran {
        self.understudy(args).output().unwrap().into()
    }

    /// A server, after its handshake.
    pub fn server(&self) -> Client {
        Client::start(self.understudy(&[]))
    }

    /// What the fake CLI has been started with and sent, in order.
    pub fn fake_log(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.home.join("fake.jsonl")).unwrap_or_default();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The living processes that run in this sandbox, each with its arguments.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mut system = System::new().unwrap();
        let details = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_environ(UpdateKind::Always)
            .with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let mark = OsString::from(format!("HOME={}", self.home.display()));
        let ours = system
            .processes()
            .values()
            .filter(|process| process.status() != ProcessStatus::Zombie && process.environ().contains(&mark));
        ours.map(|process| {
            (process.pid().as_u32(), process.cmd().join(" ".as_ref()).to_string_lossy().into_owned())
        })
        .collect()
    }

    pub fn workers(&self) -> Vec<u32> {
        self.processes()
            .into_iter()
            .filter(|(_, args)| args.ends_with("__worker"))
            .map(|(pid, _)| pid)
            .collect()
    }

    /// Returns once every process of this sandbox has ended by itself.
    #[track_caller]
    pub fn assert_falls_quiet(&self) {
        while let Some((pid, args)) = self.processes().pop() {
            assert!(has_ended(pid), "`{args}` was left running");
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|(pid, _)| kill(pid));
    }
}

/// Waits for a process that is not our child to end. False if it never does.
pub fn has_ended(pid: u32) -> bool {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        // There is no portable event for this.
        while with_process(pid, |process| process.status() != ProcessStatus::Zombie) == Some(true) {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        sender.send(())
    });
    receiver.recv_timeout(PATIENCE).is_ok()
}

pub fn kill(pid: u32) {
    with_process(pid, sysinfo::Process::kill);
}

pub fn with_process<T>(pid: u32, read: impl FnOnce(&sysinfo::Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new().unwrap(), Pid::from_u32(pid));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        true,
        ProcessRefreshKind::nothing().with_memory().with_cpu(),
    );
    system.process(pid).map(read)
}

/// A program that cargo has built beside the running test, benchmark or example.
pub fn built(name: &str) -> PathBuf {
    let profile = std::env::current_exe().unwrap().parent().unwrap().parent().unwrap().to_owned();
    profile.join(name).with_extension(std::env::consts::EXE_EXTENSION)
}

fn write(path: &Path, content: &[u8]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}
