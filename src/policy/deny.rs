//! Whether a part of a command could be one that a denial names. Doubt counts as a match.

use super::prefix::Prefix;
use super::programs;
use super::shell::{PowerShellInvocation, SHELLS, ShellCall, ShellPart};
use super::word::{Word, WordForm};

/// Programs that run their arguments, and that were not in a form we could look through.
const LAUNCHERS: &[&str] = &[
    "builtin",
    "command",
    "env",
    "exec",
    "nice",
    "nohup",
    "stdbuf",
    "time",
    "timeout",
    "eval",
    "trap",
    "sudo",
    "doas",
    "su",
    "setsid",
    "watch",
    "flock",
    "script",
    "ssh",
    "chroot",
    "unshare",
    "nsenter",
    "ionice",
    "taskset",
    "strace",
    "busybox",
    "noglob",
    "nocorrect",
    "repeat",
    "coproc",
    "start-process",
];
/// These take the command, or some of its words, from somewhere that we cannot see.
const INDIRECT: &[&str] = &["xargs", "parallel", "alias", "hash"];
const OTHER_SHELLS: &[&str] =
    &["ksh", "ash", "fish", "csh", "tcsh", "pwsh", "powershell", "cmd", "source", "."];
/// git subcommands whose arguments are never commands.
const PLAIN_GIT: &[&str] = &[
    "add", "commit", "checkout", "switch", "restore", "stash", "branch", "tag", "merge", "mv", "rm", "reset",
];

pub fn may_run(denial: &Prefix, part: &ShellPart) -> bool {
    match part {
        ShellPart::Call(call) => may_call(denial, call),
        // git is recorded again without its global options, so only a denial of those applies here.
        ShellPart::Wrapper(words) => {
            let applies = words[0].text != "git" || denial.0.get(1).is_some_and(|word| word.starts_with('-'));
            applies && is_program(denial, &words[0]) && may_give(&denial.0[1..], &words[1..])
        }
        ShellPart::Set(name, value) => {
            let is_denied_variable = denial.0[0].strip_suffix('=') == Some(name);
            // These can define an alias, which hides any subcommand.
            let configures_git = name.starts_with("GIT_CONFIG") && denial.0[0] == "git";
            is_denied_variable
                || configures_git
                || contains_denied(denial, &words_as_code(&Word::literal(&value.text)))
        }
        ShellPart::Unread(source) => {
            let source = source.replace("$((", "");
            let has_substitution = ["$(", "`", "@P", "<(", ">("].iter().any(|opener| source.contains(opener));
            has_substitution
                || words_as_code(&Word::literal(source)).iter().any(|word| is_program(denial, word))
        }
        ShellPart::Read(..) | ShellPart::Write(..) | ShellPart::Get(_) | ShellPart::UnknownFolder => false,
    }
}

fn may_call(denial: &Prefix, ShellCall { words, input, .. }: &ShellCall) -> bool {
    let name = program_name(&words[0].text);
    let args = &words[1..];
    // A computed program may be any, and `git-push` is `git push`.
    if words[0].form != WordForm::Literal || name == denial.0.join("-") {
        return true;
    }
    if is_program(denial, &words[0]) && !is_other_git(denial, words) && may_give(&denial.0[1..], args) {
        return true;
    }
    if programs::only_reads(words) || git_subcommand(words).is_some_and(|verb| PLAIN_GIT.contains(&verb)) {
        return false;
    }
    // Any other program may run its arguments or its input, as words or as a line of code.
    let skipped = if is_other_git(denial, words) { 1 } else { 0 };
    let mut code: Vec<_> = words[skipped..].iter().flat_map(words_as_code).collect();
    // `find` and `xargs` put other words in the place of `{}`.
    for placeholder in code.iter_mut().filter(|word| word.text == "{}") {
        placeholder.form = WordForm::Unknown;
    }
    hides_command(&name, args)
        || contains_denied(denial, args)
        || contains_denied(denial, &code)
        || contains_denied(denial, &words_as_code(&Word::literal(input)))
}

/// Whether the program runs a command that is not in its arguments as written.
fn hides_command(name: &str, args: &[Word]) -> bool {
    if INDIRECT.contains(&name) || (is_shell(name) && !shows_what_it_runs(name, args)) {
        return true;
    }
    if ["find", "fd"].contains(&name) {
        let launched = command_after_exec(args);
        let runs_found_files = launched.first().is_some_and(|program| program.text.contains("{}"));
        return runs_found_files || launched.iter().any(may_start_anything);
    }
    LAUNCHERS.contains(&name) && args.iter().any(may_start_anything)
}

/// Whether a shell is given a script file, or for `cmd`, plain words.
fn shows_what_it_runs(shell: &str, args: &[Word]) -> bool {
    let is_script = |file: &Word| {
        let is_pipe = ["/dev/", "/proc/"].iter().any(|folder| file.text.contains(folder));
        !is_computed(file) && !file.text.starts_with(['-', '+']) && !is_pipe
    };
    match shell {
        "pwsh" | "powershell" => PowerShellInvocation::is_of_file(args),
        // Its options look like paths, and it has escapes and variables of its own.
        "cmd" => {
            !args.is_empty() && !args.iter().any(|arg| is_computed(arg) || arg.text.contains(['^', '%', '!']))
        }
        _ => args.first().is_some_and(is_script),
    }
}

/// The words that follow the option with which `find` or `fd` runs a command.
fn command_after_exec(args: &[Word]) -> &[Word] {
    let is_exec = |arg: &Word| {
        arg.gives(&["-exec", "-execdir", "-ok", "-okdir", "--exec"])
            || arg.is_one_of(&["-x", "-X", "--exec-batch"])
    };
    match args.iter().position(is_exec) {
        Some(at) => &args[at + 1..],
        None => &[],
    }
}

/// For a word of the command that a launcher is given. There, `.` is a folder and not the shell's `source`.
fn may_start_anything(arg: &Word) -> bool {
    let name = program_name(&arg.text);
    is_computed(arg) || (name != "." && is_shell(&name)) || INDIRECT.contains(&name.as_str())
}

fn is_shell(name: &str) -> bool {
    SHELLS.contains(&name) || OTHER_SHELLS.contains(&name)
}

fn is_computed(arg: &Word) -> bool {
    arg.form != WordForm::Literal || arg.text.contains(['$', '`'])
}

fn git_subcommand(words: &[Word]) -> Option<&str> {
    let verb = words.get(1).filter(|verb| verb.form == WordForm::Literal && !verb.is_option())?;
    (words[0].text == "git").then_some(&verb.text)
}

/// `git stash push` is not `git push`, though `git config alias.p push` leads to it.
fn is_other_git(denial: &Prefix, words: &[Word]) -> bool {
    let verbs = git_subcommand(words).zip(denial.0.get(1));
    verbs.is_some_and(|(verb, denied)| {
        verb != denied && !denied.starts_with('-') && !["config", "subtree"].contains(&verb)
    })
}

/// Whether the denied command may stand anywhere among `words`.
fn contains_denied(denial: &Prefix, words: &[Word]) -> bool {
    let start = words.iter().position(|word| is_program(denial, word));
    start.is_some_and(|at| may_give(&denial.0[1..], &words[at + 1..]))
}

/// Whether `args` may hold the denial's options anywhere, and its other words in order.
fn may_give(denied: &[String], args: &[Word]) -> bool {
    if args.iter().any(|arg| arg.form == WordForm::Unknown) {
        return true;
    }
    let fits = |arg: &Word, word: &str| match arg.form {
        WordForm::Literal => arg.text == word,
        WordForm::Pattern | WordForm::Wildcard => {
            word.starts_with(arg.text.split(['*', '?', '[']).next().unwrap_or_default())
        }
        WordForm::Unknown => true,
    };
    let is_given = |option: &str| {
        // A quoted word of a denial may hold several options.
        let options: Vec<_> = option.split_ascii_whitespace().collect();
        args.iter().any(|arg| fits(arg, option) || arg.gives(&options))
    };
    let mut rest = args.iter();
    denied.iter().all(|word| {
        if word.starts_with("--") {
            is_given(word)
        } else if let Some(letters) = word.strip_prefix('-') {
            // `-rf` is also given by `-r -f`.
            is_given(word) || letters.chars().all(|letter| is_given(&format!("-{letter}")))
        } else {
            rest.any(|arg| fits(arg, word))
        }
    })
}

fn is_program(denial: &Prefix, word: &Word) -> bool {
    program_name(&word.text) == program_name(&denial.0[0])
}

/// Folders, letter case and `.exe` do not make another program; nor does zsh's `=git`.
fn program_name(text: &str) -> String {
    let name = text.rsplit(['/', '\\', '=']).next().unwrap_or(text).to_lowercase();
    name.trim_end_matches(".exe")
        .trim_end_matches(".cmd")
        .trim_end_matches(".bat")
        .trim_end_matches(".ps1")
        .to_owned()
}

/// The words that `word` holds if it is itself a line of code.
fn words_as_code(word: &Word) -> Vec<Word> {
    let text = word.text.replace("\\\n", "").replace(['\'', '"', '\\'], "");
    let pieces = text.split(|c: char| c.is_whitespace() || ";&|()<>[],=!`".contains(c));
    pieces.map(|piece| Word { text: piece.to_owned(), form: word.form }).collect()
}
