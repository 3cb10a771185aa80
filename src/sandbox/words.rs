//! What the model and the caller are told about the sandbox.

use crate::config::Config;
use crate::domain::{Approvals, Limit, Permission};
use crate::policy::GitFolder;

pub const NOT_ALLOWED: &str = "The user has not allowed this. Do not try another way round; go on without it, and say so in your answer.";

pub const INTERRUPTED: &str = "[understudy] In the sandbox a signal can interrupt a system call, so that error \
    may be no fault of the program.\n";

/// Follows the [`notice`] of a command that has failed, where [`can_ask`] holds.
pub const HOW_TO_ASK: &str = "[understudy] If it must, run it again unchanged to ask for approval.\n";

/// Most CLIs do not tell their model why a tool call was refused.
const USE_A_COMMAND: &str =
    "If a file tool is refused a file of settings, use a shell command, whose output hides its passwords.";

/// The limits, for the model. It holds no path, so that sessions share it in a vendor's prompt cache.
pub fn briefing(level: Permission, git_folder: GitFolder, config: &Config) -> String {
    if level == Permission::ReadOnly {
        return format!(
            "Your shell commands run in a sandbox. Any command may run, but it can write only in $TMPDIR, \
                cannot read credentials, and has no network. {USE_A_COMMAND}"
        );
    }
    let network = match config.settings.network {
        true => "The network is open.",
        false => {
            "They can reach localhost and package registries, so you can install dependencies in the project \
                  and run servers. Other hosts, Docker and ssh are out of reach."
        }
    };
    let git = match git_folder {
        GitFolder::Users => {
            "`.git` is read-only: use git only to look, and plain mv and rm in place of git's."
        }
        GitFolder::Ours => "git may commit and stash here, but not push or change its config.",
    };
    format!(
        "Your shell commands run in a sandbox. They can write in the workspace, $TMPDIR and /tmp, and read all \
         but credentials. {network} {git} {USE_A_COMMAND} If a limit stops a command, do not work round it: say so in your answer."
    )
}

/// The lines that follow the output of a command that met these limits.
pub fn notice(limits: &[Limit]) -> String {
    let mut lines: Vec<_> = limits
        .iter()
        .map(|limit| format!("[understudy] In the sandbox this command may not {limit}.\n"))
        .collect();
    if limits.contains(&Limit::NameLookup) {
        lines.push("[understudy] Registries are reached through the proxy in $HTTPS_PROXY.\n".to_owned());
    }
    lines.concat()
}

/// Whether someone can be asked to let a command run outside.
pub fn can_ask(level: Permission, config: &Config) -> bool {
    level == Permission::SafeEdit && config.settings.approvals != Approvals::Deny
}

/// Whether no setting lifts this limit, so that only running outside gets a command past it.
pub fn needs_rule(limit: &Limit) -> bool {
    remedy(limit, Permission::SafeEdit).is_none()
}

/// The setting that lifts a limit, as a sentence for the caller.
pub fn remedy(limit: &Limit, level: Permission) -> Option<String> {
    let add = |entry: String, key: &str| format!("The user can add {entry:?} to {key} in the config.");
    Some(match limit {
        Limit::Secret { path } => {
            let name = [".npmrc", ".netrc"].into_iter().find(|name| path.ends_with(name))?;
            add(format!("!{name}"), "secret_paths") + " Every command can then read the tokens in that file."
        }
        _ if level == Permission::ReadOnly => {
            "To let commands write or connect, use permission \"safe-edit\".".to_owned()
        }
        Limit::Write { root, .. } => add(root.as_ref()?.to_string_lossy().into_owned(), "extra_write_roots"),
        Limit::Host { host } => add(
            host.strip_suffix(":443").or(host.strip_suffix(":80")).unwrap_or(host).to_owned(),
            "allow_hosts",
        ),
        Limit::Address { .. } | Limit::NameLookup => {
            "The user can set network = true in the config.".to_owned()
        }
        Limit::Irreplaceable { path } => {
            format!("Undo could not bring back {}, so that step is for the user to take.", path.display())
        }
        Limit::Git { .. }
        | Limit::TooLargeToCopy { .. }
        | Limit::Settings { .. }
        | Limit::Socket { .. }
        | Limit::Signal { .. }
        | Limit::Unnamed => return None,
    })
}
