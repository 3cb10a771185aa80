//! The commands that plainly act beyond the project, and so need a rule or an approval to leave the sandbox.

use super::programs;
use super::word::Word;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandReach {
    /// Writes in `.git`.
    Repository,
    /// Publishes, installs outside the project, or needs a service that the sandbox shuts out.
    World,
}

const GIT_WRITERS: &[&str] = &[
    "add",
    "am",
    "bisect",
    "branch",
    "checkout",
    "cherry-pick",
    "clean",
    "clone",
    "commit",
    "config",
    "fetch",
    "filter-branch",
    "gc",
    "init",
    "maintenance",
    "merge",
    "mv",
    "notes",
    "prune",
    "pull",
    "rebase",
    "reflog",
    "remote",
    "repack",
    "replace",
    "reset",
    "restore",
    "revert",
    "rm",
    "sparse-checkout",
    "stash",
    "submodule",
    "switch",
    "symbolic-ref",
    "tag",
    "update-index",
    "update-ref",
    "worktree",
];

/// Programs, and the words after which they reach beyond the project. With no words they always do.
const WORLD: &[(&[&str], &[&str])] = &[
    (
        &[
            "sudo",
            "doas",
            "su",
            "ssh",
            "scp",
            "sftp",
            "docker",
            "podman",
            "nerdctl",
            "docker-compose",
            "gh",
            "glab",
        ],
        &[],
    ),
    (&["git"], &["push", "send-email"]),
    (
        &["npm", "pnpm", "yarn", "bun"],
        &["publish", "unpublish", "deprecate", "dist-tag", "owner", "login", "adduser", "link", "global"],
    ),
    (&["cargo"], &["publish", "yank", "owner", "login", "install", "uninstall"]),
    (&["uv", "poetry", "hatch", "flit", "pdm", "twine", "deno", "dart", "flutter"], &["publish", "upload"]),
    (&["gem"], &["push", "install", "uninstall", "update"]),
    (&["go"], &["install"]),
    (&["pipx"], &["install", "uninstall", "upgrade", "inject"]),
    (&["rustup"], &["install", "update", "default"]),
    (
        &["apt", "apt-get", "dnf", "yum", "apk", "zypper", "snap", "brew", "port"],
        &["install", "add", "remove", "uninstall", "purge", "update", "upgrade"],
    ),
    (&["mvn", "mvnw"], &["deploy"]),
    (&["gradle", "gradlew"], &["publish"]),
];

pub fn of(words: &[Word]) -> Option<CommandReach> {
    let known: Vec<&str> = words.iter().map_while(Word::as_literal).collect();
    let (program, args) = match known[..] {
        [python, "-m", module, ref args @ ..] if name_of(python).starts_with("python") => (module, args),
        [program, ref args @ ..] => (name_of(program), args),
        [] => return None,
    };
    let call = KnownCall { program, args, operands: operands(args) };
    if call.has(&["--help", "--version", "--dry-run"]) {
        return None;
    }
    if call.installs_outside() || call.is_in_world_table() {
        return Some(CommandReach::World);
    }
    if program != "git" || !GIT_WRITERS.contains(&call.verb()) {
        return None;
    }
    let operand_count = call.operands.len();
    let only_looks = match call.verb() {
        "config" => {
            call.has(&["--get", "--get-all", "--get-regexp", "--list", "-l", "get", "list"])
                || (operand_count == 2 && !call.has(&["--unset"]))
        }
        "submodule" | "notes" => call.has(&["status", "summary", "list", "show"]) || operand_count == 1,
        "symbolic-ref" => operand_count == 2 && !call.has(&["-d", "--delete"]),
        "clean" => words.iter().any(|word| word.gives(&["-n"])),
        // A computed word could be anything, and then the kernel decides.
        _ => programs::only_reads(&words[..known.len()]),
    };
    if only_looks { None } else { Some(CommandReach::Repository) }
}

/// A call, up to the first word that the shell computes.
struct KnownCall<'a> {
    program: &'a str,
    args: &'a [&'a str],
    operands: Vec<&'a str>,
}

impl KnownCall<'_> {
    fn verb(&self) -> &str {
        self.operands.first().copied().unwrap_or_default()
    }

    fn has(&self, any_of: &[&str]) -> bool {
        self.args.iter().any(|arg| any_of.contains(arg))
    }

    fn installs_outside(&self) -> bool {
        match self.program {
            "npm" | "pnpm" | "bun" => {
                self.has(&["-g", "--global"])
                    && ["i", "install", "add", "uninstall", "remove", "rm", "update"].contains(&self.verb())
            }
            "pip" | "pip3" => self.has(&["--user", "--break-system-packages"]),
            "uv" => self.has(&["--system"]) || self.operands.starts_with(&["tool", "install"]),
            _ => false,
        }
    }

    fn is_in_world_table(&self) -> bool {
        WORLD.iter().any(|(programs, verbs)| {
            programs.contains(&self.program) && (verbs.is_empty() || verbs.contains(&self.verb()))
        })
    }
}

fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// The arguments that are neither options nor the values of the usual ones.
fn operands<'a>(args: &[&'a str]) -> Vec<&'a str> {
    const VALUED: &[&str] =
        &["-c", "-C", "-F", "-w", "--filter", "--prefix", "--dir", "--workspace", "--cwd"];
    let is_operand =
        |at: usize| !args[at].starts_with(['-', '+']) && (at == 0 || !VALUED.contains(&args[at - 1]));
    (0..args.len()).filter(|&at| is_operand(at)).map(|at| args[at]).collect()
}
