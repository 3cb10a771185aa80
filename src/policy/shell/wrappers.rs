//! Looks through the programs whose only job is to run another command.

use super::powershell::{Edition, PowerShellInvocation, with_forward_slashes};
use crate::policy::windows;
use crate::policy::word::{Word, WordForm, assigned_name};

/// A program here is the one that its bare name would find.
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];
pub const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash"];

const SHELL_FLAGS: &[&str] =
    &["-c", "-lc", "-cl", "-ec", "-l", "-e", "-u", "-x", "-eu", "-euc", "--login", "--noprofile", "--norc"];
const HARMLESS_GIT_FLAGS: &[&str] = &["--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs"];

/// A program that runs the words after its own options. With any option that is not listed, it is not looked through.
struct Launcher {
    name: &'static str,
    flags: &'static [&'static str],
    options_with_value: &'static [&'static str],
}

const LAUNCHERS: &[Launcher] = &[
    Launcher { name: "builtin", flags: &[], options_with_value: &[] },
    Launcher { name: "command", flags: &["-p"], options_with_value: &[] },
    Launcher { name: "env", flags: &[], options_with_value: &["-u"] },
    Launcher { name: "exec", flags: &[], options_with_value: &[] },
    Launcher { name: "nice", flags: &[], options_with_value: &["-n"] },
    Launcher { name: "nohup", flags: &[], options_with_value: &[] },
    Launcher { name: "stdbuf", flags: &["-oL", "-eL", "-o0", "-e0"], options_with_value: &[] },
    Launcher { name: "time", flags: &["-p", "-v"], options_with_value: &[] },
    Launcher {
        name: "timeout",
        flags: &["--foreground", "--preserve-status"],
        options_with_value: &["-k", "-s"],
    },
    Launcher {
        name: "xargs",
        flags: &["-0", "-r", "-t", "-n1"],
        options_with_value: &["-n", "-P", "-L", "-d"],
    },
];

/// What a wrapper runs.
pub enum Wrapped {
    PosixScript(String),
    PowerShellScript(String, Edition),
    Command {
        variables: Vec<(String, Word)>,
        words: Vec<Word>,
    },
    /// git without its harmless global options, so that rules see the subcommand second.
    Git {
        /// The values of `-C`, which it enters one after the other.
        folders: Vec<String>,
        words: Vec<Word>,
    },
}

/// The words, of which there is at least one, with the program named as rules name it: `/usr/bin/git` is `git`.
pub fn with_usual_program_name(written: &[Word]) -> Vec<Word> {
    let mut words = written.to_vec();
    let program = &mut words[0];
    if let Some((folder, name)) = program.text.rsplit_once('/')
        && SYSTEM_FOLDERS.contains(&folder)
    {
        program.text = name.to_owned();
    }
    if let Some(edition) = Edition::of(&program.text) {
        program.text = edition.program().to_owned();
        if PowerShellInvocation::is_of_file(&words[1..]) {
            words = words.iter().map(with_forward_slashes).collect();
        }
    } else if cfg!(windows) {
        // Git's bash finds programs as Windows does.
        program.text = windows::program(&program.text);
    }
    words
}

/// `None` when `words` is not a wrapper in a form that we know.
pub fn look_through(words: &[Word]) -> Option<Wrapped> {
    let (program, args) = words.split_first()?;
    match program.as_literal()? {
        "git" => git(args),
        "eval" => {
            let texts: Option<Vec<_>> = args.iter().map(Word::as_literal).collect();
            Some(Wrapped::PosixScript(texts?.join(" ")))
        }
        name if let Some(edition) = Edition::of(name) => match PowerShellInvocation::of(edition, args)? {
            PowerShellInvocation::Command(source) => Some(Wrapped::PowerShellScript(source, edition)),
            PowerShellInvocation::File => None,
        },
        name if SHELLS.contains(&name) => shell(args),
        name => launched(LAUNCHERS.iter().find(|launcher| launcher.name == name)?, args),
    }
}

fn shell(args: &[Word]) -> Option<Wrapped> {
    let operands = skip_options(args, SHELL_FLAGS, &[]);
    let options = &args[..args.len() - operands.len()];
    let source = operands.first()?.as_literal()?;
    if !options.iter().any(|option| option.gives(&["-c"])) || source.starts_with(['-', '+']) {
        return None;
    }
    Some(Wrapped::PosixScript(source.to_owned()))
}

fn launched(launcher: &Launcher, args: &[Word]) -> Option<Wrapped> {
    let operands = skip_options(args, launcher.flags, launcher.options_with_value);
    let own_count = match launcher.name {
        "env" => operands.iter().take_while(|word| assigned_name(&word.text).is_some()).count(),
        // Its duration.
        "timeout" => 1,
        _ => 0,
    };
    let (own, command) = operands.split_at_checked(own_count)?;
    let is_plain = |word: &Word| word.form == WordForm::Literal && !word.is_option();
    if !own.iter().all(is_plain) || !is_plain(command.first()?) {
        return None;
    }
    let mut words = command.to_vec();
    if launcher.name == "xargs" {
        // It adds words from its input.
        words.push(Word::unknown());
    }
    Some(Wrapped::Command { variables: own.iter().filter_map(Word::assignment).collect(), words })
}

/// `None` when there is no global option to drop.
fn git(args: &[Word]) -> Option<Wrapped> {
    let mut folders = Vec::new();
    let mut rest = skip_options(args, HARMLESS_GIT_FLAGS, &[]);
    while let [option, folder, after @ ..] = rest
        && option.as_literal() == Some("-C")
        && let Some(folder) = folder.as_literal()
    {
        folders.push(folder.to_owned());
        rest = skip_options(after, HARMLESS_GIT_FLAGS, &[]);
    }
    if rest.len() == args.len() {
        return None;
    }
    Some(Wrapped::Git { folders, words: [&[Word::literal("git")], rest].concat() })
}

fn skip_options<'a>(mut args: &'a [Word], flags: &[&str], options_with_value: &[&str]) -> &'a [Word] {
    loop {
        let literal = |at: usize| args.get(at).and_then(Word::as_literal);
        match literal(0) {
            Some(option) if flags.contains(&option) => args = &args[1..],
            Some(option) if options_with_value.contains(&option) && literal(1).is_some() => args = &args[2..],
            _ => return args,
        }
    }
}
