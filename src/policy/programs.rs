//! The commands that are allowed without a rule, and the arguments that take that away.

use self::CommandKind::{Builds, Copies, Edits, Prints, Reads, Runs, Searches};
use super::hazards::{self, HazardCheck, positions};
use super::prefix::Prefix;
use super::word::{Word, WordForm};
use crate::domain::Permission;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommandKind {
    /// Reads nothing that its arguments name.
    Prints,
    /// Reads the files that its arguments name.
    Reads,
    /// The same, but some arguments are patterns, scripts or revisions.
    Searches,
    /// Changes the files that its arguments name.
    Edits,
    /// Makes its last argument from the others.
    Copies,
    /// Runs the project's own code.
    Builds,
    /// Runs a script or a tool of the project, whose arguments may mean anything.
    Runs,
}

pub struct DefaultCommand {
    pub kind: CommandKind,
    /// The first words of the calls that it covers. In each, `a|b` is either word, and `a*` also fits `a:unit`.
    prefixes: &'static [&'static str],
    /// Options that write, run another program or reach outside the workspace.
    options: &'static [&'static str],
    check: Option<HazardCheck>,
}

/// The default command that a call is.
#[derive(Clone, Copy)]
pub struct DefaultMatch {
    pub command: &'static DefaultCommand,
    /// How many of the call's words name it. The rest are its arguments.
    pub length: usize,
}

const fn command(kind: CommandKind, prefixes: &'static [&'static str]) -> DefaultCommand {
    DefaultCommand { kind, prefixes, options: &[], check: None }
}

const GIT_OUTPUT: &[&str] = &["--output", "--ext-diff", "--textconv", "--filters"];

static DEFAULTS: &[DefaultCommand] = &[
    command(Prints, &["echo|pwd|true|false|:|basename|dirname|seq|sleep|tr|uname|whoami|nproc|which|type"]),
    command(Prints, &["command -v"]),
    command(Prints, &["printf"]).except_with(&["-v"]).checked_by(hazards::printf),
    command(Prints, &["exit"]).checked_by(hazards::exit),
    command(Prints, &["date"])
        .except_with(&["-s", "--set", "-f", "--file", "-r", "--reference"])
        .checked_by(hazards::date),
    command(Prints, &["set"]).checked_by(hazards::set),
    command(
        Reads,
        &["cd|ls|cat|head|tail|nl|tac|rev|cut|paste|comm|cmp|diff|column|fold|od|hexdump|strings"],
    ),
    command(Reads, &["wc|du|stat|realpath|readlink|md5sum|sha1sum|sha256sum|shasum|cksum"]),
    command(Searches, &["test|["]).except_with(&["-v", "-R", "-t"]).checked_by(hazards::test),
    command(Reads, &["sort"]).except_with(&[
        "-o",
        "--output",
        "-T",
        "--temporary-directory",
        "--compress-program",
        "--files0-from",
    ]),
    command(Reads, &["file"]).except_with(&["-C", "--compile", "-z", "-Z", "--uncompress"]),
    command(Reads, &["uniq"]).checked_by(hazards::uniq),
    command(Searches, &["tree"]).except_with(&["-o", "-R"]),
    command(Searches, &["grep|egrep|fgrep"]),
    command(Searches, &["rg"]).except_with(&["--pre", "--hostname-bin", "-z", "--search-zip"]),
    command(Searches, &["find"]).except_with(&[
        "-exec",
        "-execdir",
        "-ok",
        "-okdir",
        "-delete",
        "-fls",
        "-fprint",
        "-fprint0",
        "-fprintf",
        "-files0-from",
    ]),
    command(Searches, &["fd"]).except_with(&["-x", "-X", "--exec", "--exec-batch"]),
    command(Searches, &["sed"]).checked_by(hazards::sed),
    command(Searches, &["awk"]).checked_by(hazards::awk),
    command(Searches, &["jq"]).checked_by(hazards::jq),
    command(
        Searches,
        &[
            "git status|ls-files|ls-tree|rev-parse|merge-base|describe|name-rev|show-ref|for-each-ref|check-ignore",
            "git count-objects|--version",
            "git worktree list",
            "git remote get-url",
        ],
    ),
    command(
        Searches,
        &["git diff|log|show|blame|shortlog|rev-list|cat-file|diff-tree|range-diff", "git stash list|show"],
    )
    .except_with(GIT_OUTPUT),
    command(Searches, &["git grep"]).except_with(&["-O", "--open-files-in-pager", "--textconv"]),
    command(Searches, &["git reflog"]).except_with(GIT_OUTPUT).checked_by(hazards::git_reflog),
    command(Searches, &["git remote"]).checked_by(hazards::git_remote),
    command(Searches, &["git branch|tag"]).checked_by(hazards::git_listing),
    command(Edits, &["mkdir|touch|tee|rm|rmdir|chmod|truncate"]),
    command(Edits, &["mv"]).except_with(&["-t", "--target-directory"]),
    command(Copies, &["cp|ln"]).except_with(&["-t", "--target-directory"]),
    command(
        Builds,
        &[
            "cargo build|check|test|bench|clippy|fmt|doc|tree|metadata|--version",
            "cargo nextest run|list",
            "rustfmt",
        ],
    )
    .except_with(&["--config", "-Z", "--open"]),
    command(Builds, &["go build|test|vet|fmt|list|version", "gofmt", "golangci-lint run"]).except_with(&[
        "-exec",
        "-toolexec",
        "-vettool",
        "-ldflags",
    ]),
    command(
        Builds,
        &[
            "npm test",
            "pnpm|yarn test*|build*|lint*|typecheck",
            "bun test",
            "deno test|check|lint|fmt",
            "npm|pnpm|yarn|bun run test*|build*|lint*|check*|typecheck|type-check|format*|fmt",
        ],
    )
    .except_with(&["--script-shell", "--node-options", "--userconfig", "--globalconfig"]),
    command(Builds, &["node --test"]).except_with(&["-e", "--eval", "-p", "--print", "--import"]),
    command(
        Builds,
        &[
            "tsc|eslint|prettier|jest|vitest|mocha",
            "npx tsc|eslint|prettier|jest|vitest|mocha",
            "pnpm exec tsc|eslint|prettier|jest|vitest|mocha",
            "biome check|lint|format",
        ],
    ),
    command(
        Builds,
        &[
            "pytest|mypy|pyright|flake8|pylint|black|isort",
            "ruff check|format",
            "python|python3 -m pytest|unittest|mypy|ruff|black|flake8|py_compile|compileall",
            "uv|poetry run pytest|mypy|ruff|black",
        ],
    )
    .except_with(&["--install-types", "--python-executable"]),
    command(Runs, &["make"]).except_with(&["-E", "--eval"]).checked_by(hazards::publishing),
    command(Runs, &["mvn|./mvnw|gradle|./gradlew"])
        .except_with(&["-I", "--init-script"])
        .checked_by(hazards::publishing),
    command(Builds, &["cmake --build", "ctest"]).except_with(&[
        "--target",
        "-t",
        "-S",
        "--script",
        "--build-and-test",
    ]),
    command(
        Builds,
        &[
            "dotnet build|test|format",
            "swift build|test",
            "mix compile|test|format",
            "dart|flutter test|analyze",
            "dart format",
            "zig test|fmt",
            "rspec|rubocop",
            "bundle exec rspec|rubocop",
            "phpunit|vendor/bin/phpunit",
            "shellcheck",
        ],
    ),
    // Version and list queries. They start the project's toolchain, so they count as builds.
    command(
        Builds,
        &[
            "pip|pip3 list|show|freeze|check",
            "python|python3 -m pip list|show|freeze|check",
            "uv tree",
            "uv pip list|show|freeze|check",
            "npm|pnpm|yarn ls|list|why|explain",
            "rustup show",
            "gem|bundle list",
            "node|npm|pnpm|yarn|bun|ruby|php -v",
            "python|python3|rustc|cargo -V",
            "java|javac -version",
        ],
    ),
    // The project's own scripts and tools. Whoever may edit a test and run it can do all that these can.
    command(
        Runs,
        &[
            "npm|pnpm|yarn|bun|deno|cargo|go|dotnet|swift|mix|dart|uv|poetry|pipenv|pdm|hatch run",
            "npm|pnpm|yarn start|dev",
            "pnpm|bundle exec",
            "deno task",
            "go generate",
            "just|task|rake|tox|nox",
        ],
    )
    .checked_by(hazards::publishing),
    command(Runs, &["pnpm -r|--recursive|--filter|-F|-C|--dir", "npm -w|--workspace|--prefix"])
        .checked_by(hazards::workspace_script),
    command(Runs, &["python|python3|node|tsx|ts-node|ruby|perl|php|java"]).checked_by(hazards::interpreter),
    // Only a script file: the rules read a command line that a shell is given, and cannot read its input.
    command(Runs, &["sh|bash|zsh|source|."]).checked_by(hazards::shell_script),
    command(Runs, &["pwsh|powershell"]).checked_by(hazards::powershell_script),
];

/// A program that the project holds, or a question about any program's version or usage.
pub static PROJECT_TOOL: DefaultCommand = command(Runs, &[]).checked_by(hazards::publishing);

/// The default that `words` start with.
pub fn find(words: &[Word]) -> Option<DefaultMatch> {
    DEFAULTS.iter().find_map(|command| {
        let length = command.prefixes.iter().find_map(|prefix| matched_length(prefix, words))?;
        Some(DefaultMatch { command, length })
    })
}

/// How many words a prefix of the table has, if `words` start with it.
fn matched_length(prefix: &str, words: &[Word]) -> Option<usize> {
    let fits = |choice: &str, text: &str| match choice.strip_suffix('*') {
        Some(script) => text.split(':').next() == Some(script),
        None => choice == text,
    };
    let mut length = 0;
    for choices in prefix.split(' ') {
        let text = words.get(length)?.as_literal()?;
        if !choices.split('|').any(|choice| fits(choice, text)) {
            return None;
        }
        length += 1;
    }
    Some(length)
}

/// Whether this is a default command that, with these arguments, changes nothing and starts nothing.
pub fn only_reads(words: &[Word]) -> bool {
    find(words).is_some_and(|default| default.command.reads_only() && default.hazards(words).is_empty())
}

/// The positions of the words that make a default command do more than its kind says, or might.
pub fn hazards(words: &[Word]) -> Vec<usize> {
    find(words).map_or_else(Vec::new, |default| default.hazards(words))
}

impl DefaultMatch {
    pub fn hazards(self, words: &[Word]) -> Vec<usize> {
        let args = &words[self.length..];
        let mut found = positions(args, |_, arg| {
            arg.gives(self.command.options) || (self.command.has_guard() && may_become_option(arg))
        });
        if let Some(check) = self.command.check {
            found.extend(check(args));
        }
        found.into_iter().map(|at| at + self.length).collect()
    }
}

/// A pattern such as `*` can match a file that is called `--delete`.
fn may_become_option(arg: &Word) -> bool {
    arg.form == WordForm::Unknown
        || (arg.form == WordForm::Pattern && arg.text.starts_with(['*', '?', '[', '-']))
}

impl DefaultCommand {
    const fn except_with(self, options: &'static [&'static str]) -> Self {
        Self { options, ..self }
    }

    const fn checked_by(self, check: HazardCheck) -> Self {
        Self { check: Some(check), ..self }
    }

    /// Whether these arguments make it a command of its own, as in `git tag v1` and `make install`. A
    /// rule for its first words covers such a command, though not a hazardous option.
    pub fn is_another_command(&self, args: &[Word]) -> bool {
        let has_forms =
            self.kind == Runs || self.prefixes.first().is_some_and(|prefix| prefix.starts_with("git "));
        has_forms && self.check.is_some_and(|check| !check(args).is_empty())
    }

    pub fn reads_only(&self) -> bool {
        matches!(self.kind, Prints | Reads | Searches)
    }

    /// Whether some argument can be hazardous.
    fn has_guard(&self) -> bool {
        !self.options.is_empty() || self.check.is_some()
    }

    /// Whether no option takes this program beyond its level. A build runs the project's code whatever
    /// its options are, but a target such as `install` is another matter.
    fn is_safe_as_prefix(&self) -> bool {
        match self.kind {
            Prints | Reads | Searches => !self.has_guard(),
            Edits | Copies | Runs => false,
            Builds => true,
        }
    }
}

/// The defaults at `level` that need no look at their arguments.
pub fn unguarded(level: Permission) -> impl Iterator<Item = Prefix> {
    let is_offered = move |command: &&DefaultCommand| {
        command.is_safe_as_prefix() && (command.reads_only() || level > Permission::ReadOnly)
    };
    DEFAULTS
        .iter()
        .filter(is_offered)
        .flat_map(|command| command.prefixes)
        .flat_map(|prefix| expand_choices(prefix))
}

/// Turns `git stash list|show` into `git stash list` and `git stash show`.
fn expand_choices(prefix: &str) -> Vec<Prefix> {
    let mut expanded = vec![Prefix(Vec::new())];
    for choices in prefix.split(' ') {
        for start in std::mem::take(&mut expanded) {
            for choice in choices.split('|') {
                let mut longer = start.clone();
                longer.0.push(choice.trim_end_matches('*').to_owned());
                expanded.push(longer);
            }
        }
    }
    expanded
}

/// Whether `rule` only repeats a default whose arguments must be looked at.
pub fn is_guarded(rule: &Prefix) -> bool {
    let words: Vec<_> = rule.0.iter().map(Word::literal).collect();
    find(&words).is_some_and(|DefaultMatch { command, length }| {
        length == words.len() && command.kind != Runs && !command.is_safe_as_prefix()
    })
}
