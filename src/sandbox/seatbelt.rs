//! macOS: a Seatbelt profile that starts from "allow" and takes away, which breaks the fewest tools.
//! The last rule that matches wins.

#![cfg_attr(target_os = "linux", allow(dead_code))]

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::attention::Attention;
use super::enforcement::{KernelEnforcement, SelfTestFailure};
use super::limits::{AreaAccess, Network, SandboxLimits};
use super::shared::CommandWatch;
use crate::config::Footprint;
use crate::domain::text::one_line;
use crate::repository::Repository;
use crate::workspace::{DATABASE_ENDINGS, has_database_name};

const PROGRAM: &str = "/usr/bin/sandbox-exec";

const BASE: &str = r#"(version 1)
(allow default)
; These start programs outside the sandbox.
(deny lsopen appleevent-send job-creation)
(deny mach-lookup (global-name "com.apple.SecurityServer" "com.apple.securityd.xpc" "com.apple.secd"))
; Either would show the environment of the CLI, with its keys.
(deny process-info* (require-not (target same-sandbox)))
(allow process-info* (target self))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny file-write*)
(allow file-write-data (regex #"^/dev/(fd/|ttys|dtracehelper$|std(out|err)$)"))
(deny network-outbound)
"#;

/// In either case, as the disk ignores case.
const GIT: &str = r"/\.[gG][iI][tT](/|$)";
const DOTENV: &str = r"/\.env(rc|\.[^/]*)?$";
const PACKAGES: &str = r"/(node_modules|site-packages|\.venv|\.build|vendor|target)/";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Jail {
    profile: String,
    /// Paths are passed apart from the profile, so that none can be read as a rule.
    parameters: Vec<OsString>,
}

/// Seatbelt does not tell what a command wrote.
pub struct WriteWatcher;

impl WriteWatcher {
    pub fn has_followed_writes(&self) -> bool {
        false
    }
}

impl Jail {
    pub fn build(
        limits: &SandboxLimits,
        _: KernelEnforcement,
        _: Attention,
        unsaved: &[PathBuf],
    ) -> io::Result<(Self, Option<OwnedFd>)> {
        let mut jail = Self { profile: BASE.to_owned(), parameters: Vec::new() };
        if !matches!(limits.network, Network::Closed) {
            // Compilers and the JVM use this folder whatever `TMPDIR` says.
            jail.profile += "(allow file-write* (subpath \"/private/var/folders\"))\n";
        }
        for (path, access) in limits.areas.iter().rev() {
            jail.add_area(path, *access);
        }
        for pattern in limits.secrets.user_expressions() {
            let below = jail.below(&limits.workspace);
            jail.profile +=
                &format!("(deny file-read-data file-write* (require-all {below} (regex #\"{pattern}\")))\n");
        }
        jail.hide_other_projects_settings(limits);
        let unsaved = unsaved.iter().map(PathBuf::as_path).filter(|path| !path.ends_with(".git"));
        unsaved.clone().for_each(|path| jail.protect_unsaved(path));
        // Moving a folder would take what is below it out of its area.
        let guarded = limits
            .with(&[AreaAccess::Project, AreaAccess::Git, AreaAccess::Hidden])
            .chain(unsaved)
            .flat_map(Path::ancestors);
        let folders: std::collections::BTreeSet<_> = guarded.collect();
        for folder in
            folders.into_iter().filter(|folder| limits.writable().any(|root| folder.starts_with(root)))
        {
            let name = jail.parameter(folder);
            jail.profile += &format!("(deny file-write-unlink (literal {name}))\n");
        }
        jail.add_network(limits);
        Ok((jail, None))
    }

    pub fn command(&self, program: &OsStr, _: Option<OwnedFd>, _: &UnixStream) -> io::Result<Command> {
        let mut command = Command::new(PROGRAM);
        command.args(self.parameters.iter().flat_map(|parameter| ["-D".as_ref(), parameter.as_os_str()]));
        command.args(["-p", &self.profile, "--"]).arg(program);
        Ok(command)
    }

    pub fn watch(&self, _: &UnixStream, _: CommandWatch) -> io::Result<WriteWatcher> {
        Ok(WriteWatcher)
    }

    fn add_area(&mut self, path: &Path, access: AreaAccess) {
        match access {
            AreaAccess::Hidden => return self.add("deny file-read-data file-write*", path),
            AreaAccess::ReadOnly | AreaAccess::Git => self.add("deny file-write*", path),
            AreaAccess::Writable | AreaAccess::Project => self.add("allow file-write*", path),
        }
        // A worktree lies in the store, which is hidden.
        self.add("allow file-read-data", path);
        if access == AreaAccess::Project {
            let as_expression =
                |control: &str| format!("#\"/{}(/|$)\"", control.replace('.', r"\.").replace('*', "[^/]*"));
            let names: Vec<_> = Footprint::all(|cli| cli.controls).into_iter().map(as_expression).collect();
            let names = names.join(" ");
            let below = self.below(path);
            self.profile += &format!(
                "(deny file-write* (require-all {below} (regex #\"{GIT}\" {names}) (require-not (regex #\"{PACKAGES}\"))))\n"
            );
        }
    }

    /// Keeps commands from removing or overwriting ignored data of which there is no copy.
    ///
    /// Logs stay writable, and are known by their names, as Seatbelt cannot tell an append from an overwrite. So do the
    /// databases in a folder, which have spare copies. One that is too large for a spare copy comes here as `path`.
    fn protect_unsaved(&mut self, path: &Path) {
        let below = self.below(path);
        self.profile += &format!("(deny file-write-unlink {below})\n");
        if has_database_name(path) {
            self.profile += &format!("(deny file-write-data {below})\n");
            return;
        }
        let databases = DATABASE_ENDINGS.join("|");
        let writable = format!(r"(/logs?/|\.(log|out|{databases})(-wal|-shm|-journal)?$)");
        self.profile +=
            &format!("(deny file-write-data (require-all {below} (require-not (regex #\"{writable}\"))))\n");
    }

    /// Seatbelt does not tell what is read, so the credentials in these files could not be masked.
    fn hide_other_projects_settings(&mut self, limits: &SandboxLimits) {
        let top = Repository::around(&limits.workspace).map(|repository| repository.top);
        let project = self.below(top.as_deref().unwrap_or(&limits.workspace));
        let temporary = self.below(&limits.temporary);
        self.profile += &format!(
            "(deny file-read-data (require-all (regex #\"{DOTENV}\") (require-not {project}) (require-not {temporary}) \
             (require-not (regex #\"{PACKAGES}\"))))\n"
        );
    }

    fn add_network(&mut self, limits: &SandboxLimits) {
        self.add("allow network-outbound", &limits.temporary);
        match &limits.network {
            Network::Closed => return,
            Network::Proxied { users_proxies, .. } => {
                self.profile += "(allow network-outbound (remote ip \"localhost:*\"))\n";
                for port in users_proxies.iter().chain(&[53]) {
                    self.profile += &format!("(deny network-outbound (remote ip \"localhost:{port}\"))\n");
                }
            }
            Network::Open => {
                self.profile += "(allow network-outbound (remote ip \"*:*\") (literal \"/private/var/run/mDNSResponder\"))\n";
            }
        }
        self.add("allow network-outbound", &limits.workspace);
        self.profile +=
            "(allow network-outbound (regex #\"/(\\.s\\.PGSQL\\.|mysql|mariadb|redis|mongodb-)[^/]*$\"))\n";
    }

    fn add(&mut self, rule: &str, path: &Path) {
        let below = self.below(path);
        self.profile += &format!("({rule} {below})\n");
    }

    fn below(&mut self, path: &Path) -> String {
        format!("(subpath {})", self.parameter(path))
    }

    fn parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.parameters.len());
        self.parameters.push([format!("{name}=").as_ref(), path.as_os_str()].into_iter().collect());
        format!("(param \"{name}\")")
    }
}

/// What output says of a refusal, in lower case.
pub fn refusal_sign(_: KernelEnforcement) -> Option<&'static str> {
    Some("operation not permitted")
}

/// Runs a shell under a profile with every kind of rule, and has it write once inside and once outside.
pub fn self_test() -> Result<(), SelfTestFailure> {
    try_jail().map_err(|error| SelfTestFailure::NoSandbox(format!("Seatbelt failed its self-test ({error})")))
}

fn try_jail() -> io::Result<()> {
    let folder = tempfile::tempdir_in("/tmp")?;
    let top = dunce::canonicalize(folder.path())?;
    let workspace = top.join("work");
    std::fs::create_dir(&workspace)?;
    let limits = SandboxLimits::sample(&workspace, &top.join("hidden"));
    let (jail, _) =
        Jail::build(&limits, KernelEnforcement::Whole, Attention::default(), &[workspace.join("data")])?;
    let mut shell = jail.command("/bin/sh".as_ref(), None, &UnixStream::pair()?.0)?;
    shell.args(["-c", "true >inside; true >.git; true >../outside"]).current_dir(&workspace).env_clear();
    let output = shell.stdin(Stdio::null()).output()?;
    let written = ["inside", ".git", "../outside"].map(|name| workspace.join(name).exists());
    if written == [true, false, false] {
        return Ok(());
    }
    Err(io::Error::other(one_line(&String::from_utf8_lossy(&output.stderr), 200)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_without_a_copy_cannot_be_removed_overwritten_or_moved_with_its_folder() {
        let limits = SandboxLimits::sample(Path::new("/app"), Path::new("/store"));
        let unsaved = ["/app/data/raw.csv", "/app/data/huge.db"].map(PathBuf::from);
        let (jail, _) =
            Jail::build(&limits, KernelEnforcement::Whole, Attention::default(), &unsaved).unwrap();
        let mut profile = jail.profile;
        for (name, path) in jail.parameters.iter().filter_map(|parameter| parameter.to_str()?.split_once('='))
        {
            profile = profile.replace(&format!("(param \"{name}\")"), path);
        }
        for rule in [
            "(deny file-write-unlink (subpath /app/data/raw.csv))",
            "(deny file-write-data (require-all (subpath /app/data/raw.csv) ",
            "(deny file-write-data (subpath /app/data/huge.db))",
            "(deny file-write-unlink (literal /app/data))",
        ] {
            assert!(profile.contains(rule), "{rule} is not in {profile}");
        }
    }

    #[test]
    fn a_path_never_becomes_part_of_the_profile_and_a_longer_one_has_the_last_word() {
        let workspace = Path::new("/work/\") (allow default) (\"");
        let limits = SandboxLimits::sample(workspace, &workspace.join("store"));
        let (jail, _) = Jail::build(&limits, KernelEnforcement::Whole, Attention::default(), &[]).unwrap();
        assert!(!jail.profile.contains("/work"));
        assert!(jail.profile.split('"').all(|text| text.len() < 1025));
        let position = |rule: &str, path: &Path| {
            let named = |at: &usize| jail.parameters[*at] == *format!("P{at}={}", path.display());
            let rules = (0..jail.parameters.len())
                .filter(named)
                .map(|at| format!("({rule} (subpath (param \"P{at}\")))"));
            rules.filter_map(|rule| jail.profile.find(&rule)).next().unwrap()
        };
        assert!(
            position("allow file-write*", workspace)
                < position("deny file-read-data file-write*", &workspace.join("store"))
        );
    }
}
