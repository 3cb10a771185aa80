//! The commands that are allowed without a rule, and the arguments that take that away.

use std::sync::LazyLock;

use regex::Regex;

use self::Kind::{Builds, Copies, Edits, Prints, Reads, Runs, Searches};
use super::listed;
use super::prefix::Prefix;
use super::shell::Invocation;
use super::word::{Form, Word};
use crate::domain::Permission;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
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

/// The positions of the arguments that make a command do more than its kind says.
type Check = fn(&[Word]) -> Vec<usize>;

pub struct Program {
    pub kind: Kind,
    /// Comma-separated prefixes. In each, `a|b` is either word, and `a*` also fits `a:unit`.
    prefixes: &'static str,
    /// Options that write, run another program or reach outside the workspace.
    options: &'static str,
    check: Option<Check>,
}

const fn program(kind: Kind, prefixes: &'static str, options: &'static str) -> Program {
    Program { kind, prefixes, options, check: None }
}

const fn checked(kind: Kind, prefixes: &'static str, options: &'static str, check: Check) -> Program {
    Program { kind, prefixes, options, check: Some(check) }
}

const GIT_OUTPUT: &str = "--output --ext-diff --textconv --filters";

static PROGRAMS: &[Program] = &[
    program(Prints, "echo|pwd|true|false|:|basename|dirname|seq|sleep|tr|uname|whoami|nproc|which|type", ""),
    program(Prints, "command -v", ""),
    checked(Prints, "printf", "-v", |args| {
        let mut conversions = args.iter().flat_map(|arg| arg.text.split('%').skip(1));
        let only_text = conversions
            .all(|rest| rest.trim_start_matches(|c: char| "-.0123456789".contains(c)).starts_with('s'));
        positions(args, |at, arg| !only_text && at > 0 && !is_number(arg))
    }),
    checked(Prints, "exit", "", |args| positions(args, |_, arg| !is_number(arg))),
    checked(Prints, "date", "-s --set -f --file -r --reference", |args| {
        positions(args, |_, arg| !arg.text.starts_with(['+', '-']))
    }),
    checked(Prints, "set", "", |args| match args {
        [] => vec![0],
        _ => positions(args, |_, arg| {
            !listed("-e -u -x -o -eu -ex -eux -eo -euo -euxo +e +x pipefail", &arg.text)
        }),
    }),
    program(
        Reads,
        "cd|ls|cat|head|tail|nl|tac|rev|cut|paste|comm|cmp|diff|column|fold|od|hexdump|strings",
        "",
    ),
    program(Reads, "wc|du|stat|realpath|readlink|md5sum|sha1sum|sha256sum|shasum|cksum", ""),
    checked(Searches, "test|[", "-v -R -t", |args| positions(args, |_, arg| arg.text.contains('['))),
    program(Reads, "sort", "-o --output -T --temporary-directory --compress-program --files0-from"),
    program(Reads, "file", "-C --compile -z -Z --uncompress"),
    checked(Reads, "uniq", "", |args| {
        let input = args.iter().position(|arg| !arg.is_option() || arg.text == "--").unwrap_or(args.len());
        positions(args, |at, arg| at > input || arg.form != Form::Literal)
    }),
    program(Searches, "tree", "-o -R"),
    program(Searches, "grep|egrep|fgrep", ""),
    program(Searches, "rg", "--pre --hostname-bin -z --search-zip"),
    program(
        Searches,
        "find",
        "-exec -execdir -ok -okdir -delete -fls -fprint -fprint0 -fprintf -files0-from",
    ),
    program(Searches, "fd", "-x -X --exec --exec-batch"),
    checked(Searches, "sed", "", sed),
    checked(Searches, "awk", "", awk),
    checked(Searches, "jq", "", |args| {
        let names = |arg: &Word| {
            arg.text
                .split(|c: char| !c.is_alphanumeric() && c != '.')
                .any(|name| listed("env ENV", name.split('.').next().unwrap_or_default()))
        };
        positions(args, |_, arg| names(arg))
    }),
    program(
        Searches,
        "git status|ls-files|ls-tree|rev-parse|merge-base|describe|name-rev|show-ref|for-each-ref|check-ignore, \
         git count-objects|--version, git worktree list, git remote get-url",
        "",
    ),
    program(
        Searches,
        "git diff|log|show|blame|shortlog|rev-list|cat-file|diff-tree|range-diff, git stash list|show",
        GIT_OUTPUT,
    ),
    program(Searches, "git grep", "-O --open-files-in-pager --textconv"),
    checked(Searches, "git reflog", GIT_OUTPUT, |args| {
        positions(args, |_, arg| listed("expire delete drop write", &arg.text))
    }),
    checked(Searches, "git remote", "", |args| positions(args, |_, arg| !listed("-v --verbose", &arg.text))),
    checked(Searches, "git branch|tag", "", git_listing),
    program(Edits, "mkdir|touch|tee|rm|rmdir|chmod|truncate", ""),
    program(Edits, "mv", "-t --target-directory"),
    program(Copies, "cp|ln", "-t --target-directory"),
    program(
        Builds,
        "cargo build|check|test|bench|clippy|fmt|doc|tree|metadata|--version, cargo nextest run|list, rustfmt",
        "--config -Z --open",
    ),
    program(
        Builds,
        "go build|test|vet|fmt|list|version, gofmt, golangci-lint run",
        "-exec -toolexec -vettool -ldflags",
    ),
    program(
        Builds,
        "npm test, pnpm|yarn test*|build*|lint*|typecheck, bun test, deno test|check|lint|fmt, \
         npm|pnpm|yarn|bun run test*|build*|lint*|check*|typecheck|type-check|format*|fmt",
        "--script-shell --node-options --userconfig --globalconfig",
    ),
    program(Builds, "node --test", "-e --eval -p --print --import"),
    program(
        Builds,
        "tsc|eslint|prettier|jest|vitest|mocha, npx tsc|eslint|prettier|jest|vitest|mocha, \
         pnpm exec tsc|eslint|prettier|jest|vitest|mocha, biome check|lint|format",
        "",
    ),
    program(
        Builds,
        "pytest|mypy|pyright|flake8|pylint|black|isort, ruff check|format, \
         python|python3 -m pytest|unittest|mypy|ruff|black|flake8|py_compile|compileall, \
         uv|poetry run pytest|mypy|ruff|black",
        "--install-types --python-executable",
    ),
    checked(Runs, "make", "-E --eval", publishing),
    checked(Runs, "mvn|./mvnw|gradle|./gradlew", "-I --init-script", publishing),
    program(Builds, "cmake --build, ctest", "--target -t -S --script --build-and-test"),
    program(
        Builds,
        "dotnet build|test|format, swift build|test, mix compile|test|format, dart|flutter test|analyze, \
         dart format, zig test|fmt, rspec|rubocop, bundle exec rspec|rubocop, phpunit|vendor/bin/phpunit, shellcheck",
        "",
    ),
    // Version and list queries. They start the project's toolchain, so they count as builds.
    program(
        Builds,
        "pip|pip3 list|show|freeze|check, python|python3 -m pip list|show|freeze|check, uv tree, \
         uv pip list|show|freeze|check, npm|pnpm|yarn ls|list|why|explain, rustup show, gem|bundle list, \
         node|npm|pnpm|yarn|bun|ruby|php -v, python|python3|rustc|cargo -V, java|javac -version",
        "",
    ),
    // The project's own scripts and tools. Whoever may edit a test and run it can do all that these can.
    checked(
        Runs,
        "npm|pnpm|yarn|bun|deno|cargo|go|dotnet|swift|mix|dart|uv|poetry|pipenv|pdm|hatch run, \
         npm|pnpm|yarn start|dev, pnpm|bundle exec, deno task, go generate, just|task|rake|tox|nox",
        "",
        publishing,
    ),
    checked(Runs, "pnpm -r|--recursive|--filter|-F|-C|--dir, npm -w|--workspace|--prefix", "", |args| {
        let runs_a_script = args.iter().any(|arg| listed("run exec test build lint typecheck", &arg.text));
        if runs_a_script { publishing(args) } else { vec![0] }
    }),
    checked(Runs, "python|python3|node|tsx|ts-node|ruby|perl|php|java", "", |args| {
        positions(args, |at, arg| {
            at > 0 && args[at - 1].text == "-m" && listed("pip pipx twine uv", &arg.text)
        })
    }),
    // Only a script file: the rules read a command line that a shell is given, and cannot read its input.
    checked(Runs, "sh|bash|zsh|source|.", "", |args| match args.first() {
        Some(script) if !script.text.starts_with(['-', '+']) && !script.text.starts_with("/dev/") => {
            Vec::new()
        }
        _ => vec![0],
    }),
    checked(
        Runs,
        "pwsh|powershell",
        "",
        |args| if Invocation::is_of_file(args) { Vec::new() } else { vec![0] },
    ),
];

/// A program that the project holds, or a question about any program's version or usage.
pub static PROJECT_TOOL: Program = checked(Runs, "", "", publishing);

/// The default that `words` start with, and how many words its prefix has.
pub fn find(words: &[Word]) -> Option<(&'static Program, usize)> {
    let fits = |choice: &str, text: &str| match choice.strip_suffix('*') {
        Some(script) => text.split(':').next() == Some(script),
        None => choice == text,
    };
    PROGRAMS.iter().find_map(|program| {
        let length = program.prefixes.split(',').find_map(|prefix| {
            prefix.split_ascii_whitespace().try_fold(0, |at, choices| {
                let word = words.get(at).filter(|word| word.form == Form::Literal)?;
                choices.split('|').any(|choice| fits(choice, &word.text)).then_some(at + 1)
            })
        })?;
        Some((program, length))
    })
}

/// Whether this is a default command that, with these arguments, changes nothing and starts nothing.
pub fn only_reads(words: &[Word]) -> bool {
    find(words).is_some_and(|(program, _)| program.reads_only()) && hazards(words).is_empty()
}

/// The positions of the words that make a default command do more than its kind says, or might.
pub fn hazards(words: &[Word]) -> Vec<usize> {
    find(words).map_or_else(Vec::new, |(program, length)| program.hazards(words, length))
}

impl Program {
    /// The first `length` words are those that name this program.
    pub fn hazards(&self, words: &[Word], length: usize) -> Vec<usize> {
        let args = &words[length..];
        let mut found = positions(args, |_, arg| {
            let open_start = arg.form == Form::Pattern && arg.text.starts_with(['*', '?', '[', '-']);
            arg.gives(self.options) || (self.has_guard() && (arg.form == Form::Unknown || open_start))
        });
        found.extend(self.check.into_iter().flat_map(|check| check(args)));
        found.into_iter().map(|at| at + length).collect()
    }

    /// Whether these arguments make it a command of its own, as in `git tag v1` and `make install`. A
    /// rule for its first words covers such a command, though not a hazardous option.
    pub fn is_another_command(&self, args: &[Word]) -> bool {
        let has_forms = self.kind == Runs || self.prefixes.starts_with("git ");
        has_forms && self.check.is_some_and(|check| !check(args).is_empty())
    }

    pub fn reads_only(&self) -> bool {
        matches!(self.kind, Prints | Reads | Searches)
    }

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
    let offered = move |program: &&Program| {
        program.is_safe_as_prefix() && (program.reads_only() || level > Permission::ReadOnly)
    };
    PROGRAMS.iter().filter(offered).flat_map(|program| program.prefixes.split(',')).flat_map(|prefix| {
        prefix.split_ascii_whitespace().fold(vec![Prefix(Vec::new())], |starts, choices| {
            let longer = |start: Prefix| {
                let words = choices.split('|').map(|word| word.trim_end_matches('*').to_owned());
                words.map(move |word| Prefix([start.0.clone(), vec![word]].concat()))
            };
            starts.into_iter().flat_map(longer).collect()
        })
    })
}

/// Whether `rule` only repeats a default whose arguments must be looked at.
pub fn is_guarded(rule: &Prefix) -> bool {
    let words: Vec<_> = rule.0.iter().map(Word::literal).collect();
    find(&words).is_some_and(|(program, length)| {
        length == words.len() && program.kind != Runs && !program.is_safe_as_prefix()
    })
}

/// Whether setting this variable leaves alone which code runs and which files it uses.
pub fn is_harmless_variable(name: &str, value: &Word) -> bool {
    const KNOWN: &str = "\
        CI DEBUG VERBOSE LOG_LEVEL TZ LANG LC_ALL LC_CTYPE LC_COLLATE TERM COLUMNS NO_COLOR FORCE_COLOR CLICOLOR \
        RUST_BACKTRACE RUST_LOG RUST_TEST_THREADS RUST_MIN_STACK CARGO_TERM_COLOR CARGO_INCREMENTAL \
        CARGO_BUILD_JOBS PROPTEST_CASES NODE_ENV NODE_NO_WARNINGS RAILS_ENV RACK_ENV MIX_ENV APP_ENV \
        PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED CGO_ENABLED GOOS GOARCH GOMAXPROCS";
    // zsh ties `path`, `cdpath` and their like to the capital ones.
    let is_local = name.bytes().all(|byte| byte.is_ascii_lowercase()) && !name.ends_with("path");
    (is_local || listed(KNOWN, name)) && value.form != Form::Unknown && !value.text.contains('[')
}

/// Whether setting this variable changes what a reading command or a file command does.
pub fn redirects_commands(name: &str) -> bool {
    const NAMES: &str = "PATH CDPATH IFS ENV BASH_ENV SHELLOPTS BASHOPTS GLOBIGNORE HOME PWD PS4 PAGER ZDOTDIR \
        PATHEXT COMSPEC USERPROFILE PSMODULEPATH";
    listed(NAMES, &name.to_ascii_uppercase())
        || ["LD_", "DYLD_", "GIT_", "XDG_", "RIPGREP_"].iter().any(|prefix| name.starts_with(prefix))
}

fn positions(args: &[Word], hazardous: impl Fn(usize, &Word) -> bool) -> Vec<usize> {
    (0..args.len()).filter(|&at| hazardous(at, &args[at])).collect()
}

/// Where zsh expects a number it evaluates an expression, which can set variables and run commands.
fn is_number(arg: &Word) -> bool {
    arg.text.parse::<f64>().is_ok()
}

/// A script or a target with such a name is meant to act outside the project.
fn publishing(args: &[Word]) -> Vec<usize> {
    const NAMES: [&str; 7] = ["publish", "deploy", "release", "install", "uninstall", "push", "upload"];
    let is_named = |part: &str| NAMES.contains(&part) || part.starts_with("publish");
    positions(args, |_, arg| !arg.is_option() && arg.text.split([':', '-']).any(is_named))
}

/// `git branch` and `git tag` create what they are given, unless an option makes them list.
fn git_listing(args: &[Word]) -> Vec<usize> {
    const LISTS: &str = "-l --list --contains --no-contains --merged --no-merged --points-at";
    const SHOWS: &str = "-a -r -v -vv -av -avv -n --all --remotes --verbose --show-current --no-color";
    let lists = args.iter().any(|arg| listed(LISTS, &arg.text));
    positions(args, |_, arg| match arg.is_option() {
        true => {
            !(listed(LISTS, &arg.text)
                || listed(SHOWS, &arg.text)
                || ["--sort=", "--format="].iter().any(|option| arg.text.starts_with(option)))
        }
        false => !lists,
    })
}

/// awk passes when nothing in it opens a file, starts a command or reads the environment.
fn awk(args: &[Word]) -> Vec<usize> {
    const REACHING: [&str; 9] = ["/inet", "system", "getline", "ENVIRON", "ARGV", "SYMTAB", "|", "@", "\\\n"];
    positions(args, |at, arg| {
        let script = arg.text.replace("||", "");
        let redirects = script.split_once("print").is_some_and(|(_, rest)| rest.contains('>'));
        match arg.is_option() {
            true => !arg.text.starts_with("-F") && arg.text != "-v",
            false => {
                (redirects || REACHING.iter().any(|word| script.contains(word)))
                    && !(at == 1 && args[0].text == "-F")
            }
        }
    })
}

/// sed can write files and run commands, so only scripts that print, delete and substitute pass.
fn sed(args: &[Word]) -> Vec<usize> {
    static SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
        // seds disagree on a delimiter inside brackets, so none may be there.
        let pattern = |end: &str| {
            format!(
                r"(?:[^{end}\\\[\n]|\\.|\[\^?[^{end}\\\[\]\n^](?:[^{end}\\\[\]\n])*\]|\[\[:[a-z]+:\]\])*{end}"
            )
        };
        let substitute = |end: &str| format!(r"s{end}{}(?:[^{end}\\\n]|\\.)*{end}[gpiI0-9]*", pattern(end));
        let address = format!(r"(?:[0-9$+~]+|/{})", pattern("/"));
        let action = ["/", r"\|", "#"].map(substitute).join("|");
        let script = format!(
            r"^(?:[ ;{{}}]|(?:{address}(?:,{address})?)? *!?(?:\{{|(?:[pdq=]|{action}) *(?:[;}}]|$)))*$"
        );
        Regex::new(&script).expect("the pattern is fixed")
    });
    let is_range = |text: &str| {
        text.strip_suffix('p').is_some_and(|range| range.chars().all(|c| "0123456789,$".contains(c)))
    };
    let is_expression = |arg: &Word| listed("-e -ne -Ee", &arg.text);
    let first = args.iter().position(|arg| !arg.is_option() && !arg.text.is_empty());
    positions(args, |at, arg| {
        if Some(at) == first || (at > 0 && is_expression(&args[at - 1])) {
            arg.form != Form::Literal || !(is_range(&arg.text) || SCRIPT.is_match(&arg.text))
        } else {
            arg.is_option() && !is_expression(arg) && !listed("-n -E -r -nE -En -nr -s -u --quiet", &arg.text)
        }
    })
}
