//! The commands that plainly act beyond the project, and so do not run in the sandbox without leave.

use super::listed;
use super::programs;
use super::word::{Form, Word};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Writes in `.git`.
    Repository,
    /// Publishes, installs outside the project, or needs a service that the sandbox shuts out.
    World,
}

const GIT_WRITERS: &str = "\
    add am bisect branch checkout cherry-pick clean clone commit config fetch filter-branch gc init maintenance \
    merge mv notes prune pull rebase reflog remote repack replace reset restore revert rm sparse-checkout stash \
    submodule switch symbolic-ref tag update-index update-ref worktree";

/// Programs, and the words after which they reach beyond the project. With no words they always do.
const WORLD: [(&str, &str); 12] = [
    ("sudo doas su ssh scp sftp docker podman nerdctl docker-compose gh glab", ""),
    ("git", "push send-email"),
    ("npm pnpm yarn bun", "publish unpublish deprecate dist-tag owner login adduser link global"),
    ("cargo", "publish yank owner login install uninstall"),
    ("uv poetry hatch flit pdm twine deno dart flutter", "publish upload"),
    ("gem", "push install uninstall update"),
    ("go", "install"),
    ("pipx", "install uninstall upgrade inject"),
    ("rustup", "install update default"),
    ("apt apt-get dnf yum apk zypper snap brew port", "install add remove uninstall purge update upgrade"),
    ("mvn mvnw", "deploy"),
    ("gradle gradlew", "publish"),
];

pub fn of(words: &[Word]) -> Option<Reach> {
    let texts: Vec<&str> =
        words.iter().take_while(|it| it.form == Form::Literal).map(|it| &*it.text).collect();
    let (program, args) = match texts[..] {
        [python, "-m", module, ref args @ ..] if name_of(python).starts_with("python") => (module, args),
        [program, ref args @ ..] => (name_of(program), args),
        [] => return None,
    };
    let has = |options: &str| args.iter().any(|arg| listed(options, arg));
    if has("--help --version --dry-run") {
        return None;
    }
    let operands = operands(args);
    let verb = operands.first().copied().unwrap_or_default();
    let acts = |verbs: &str| verbs.is_empty() || listed(verbs, verb);
    let installs_outside = match program {
        "npm" | "pnpm" | "bun" => has("-g --global") && acts("i install add uninstall remove rm update"),
        "pip" | "pip3" => has("--user --break-system-packages"),
        "uv" => has("--system") || operands.starts_with(&["tool", "install"]),
        _ => false,
    };
    if installs_outside || WORLD.iter().any(|(programs, verbs)| listed(programs, program) && acts(verbs)) {
        return Some(Reach::World);
    }
    let only_looks = match verb {
        "config" => {
            has("--get --get-all --get-regexp --list -l get list") || (operands.len() == 2 && !has("--unset"))
        }
        "submodule" | "notes" => has("status summary list show") || operands.len() == 1,
        "symbolic-ref" => operands.len() == 2 && !has("-d --delete"),
        "clean" => words.iter().any(|word| word.gives("-n")),
        // A computed word could be anything, and then the kernel decides.
        _ => programs::only_reads(&words[..texts.len()]),
    };
    (program == "git" && listed(GIT_WRITERS, verb) && !only_looks).then_some(Reach::Repository)
}

fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// The arguments that are neither options nor the values of the usual ones.
fn operands<'a>(args: &[&'a str]) -> Vec<&'a str> {
    const VALUED: &str = "-c -C -F -w --filter --prefix --dir --workspace --cwd";
    let is_operand =
        |at: usize| !args[at].starts_with(['-', '+']) && (at == 0 || !listed(VALUED, args[at - 1]));
    (0..args.len()).filter(|&at| is_operand(at)).map(|at| args[at]).collect()
}
