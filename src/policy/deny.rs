//! Whether a part of a command could be one that a denial names. Doubt counts as a match.

use super::prefix::Prefix;
use super::shell::{Call, Invocation, Part, SHELLS};
use super::word::{Form, Word};

use super::{listed, programs};

/// Programs that run their arguments, and that were not in a form we could look through.
const LAUNCHERS: &str = "\
    builtin command env exec nice nohup stdbuf time timeout eval trap sudo doas su setsid watch flock \
    script ssh chroot unshare nsenter ionice taskset strace busybox noglob nocorrect repeat coproc start-process";
/// These take the command, or some of its words, from somewhere that we cannot see.
const INDIRECT: &str = "xargs parallel alias hash";
const OTHER_SHELLS: &str = "ksh ash fish csh tcsh pwsh powershell cmd source .";
/// git subcommands whose arguments are never commands.
const PLAIN_GIT: &str = "add commit checkout switch restore stash branch tag merge mv rm reset";

pub fn may_run(denial: &Prefix, part: &Part) -> bool {
    match part {
        Part::Call(call) => may_call(denial, call),
        // git is recorded again without its global options, so only a denial of those applies here.
        Part::Wrapper(words) => {
            let applies = words[0].text != "git" || denial.0.get(1).is_some_and(|word| word.starts_with('-'));
            applies && is_program(denial, &words[0]) && may_give(&denial.0[1..], &words[1..])
        }
        Part::Set(name, value) => {
            denial.0[0].strip_suffix('=') == Some(name)
                || (name.starts_with("GIT_CONFIG") && denial.0[0] == "git")
                || holds(denial, &pieces(&Word::literal(&value.text)))
        }
        Part::Unread(source) => {
            let source = source.replace("$((", "");
            ["$(", "`", "@P", "<(", ">("].iter().any(|opener| source.contains(opener))
                || pieces(&Word::literal(source)).iter().any(|word| is_program(denial, word))
        }
        Part::Read(..) | Part::Write(..) | Part::Get(_) | Part::UnknownFolder => false,
    }
}

fn may_call(denial: &Prefix, Call { words, input, .. }: &Call) -> bool {
    let (name, args) = (program_name(&words[0].text), &words[1..]);
    if words[0].form != Form::Literal || name == denial.0.join("-") {
        return true;
    }
    if is_program(denial, &words[0]) && !is_other_git(denial, words) && may_give(&denial.0[1..], args) {
        return true;
    }
    if programs::only_reads(words) || git_subcommand(words).is_some_and(|verb| listed(PLAIN_GIT, verb)) {
        return false;
    }
    // Any other program may run its arguments or its input, as words or as a line of code.
    let skipped = usize::from(is_other_git(denial, words));
    let mut code: Vec<_> = words[skipped..].iter().flat_map(pieces).collect();
    code.iter_mut().filter(|word| word.text == "{}").for_each(|word| word.form = Form::Unknown);
    hides_command(&name, args)
        || [args, &code, &pieces(&Word::literal(input))].iter().any(|words| holds(denial, words))
}

/// Whether the program runs a command that is not in its arguments as written.
fn hides_command(name: &str, args: &[Word]) -> bool {
    let is_shell = |name: &str| listed(SHELLS, name) || listed(OTHER_SHELLS, name);
    let is_computed = |arg: &Word| arg.form != Form::Literal || arg.text.contains(['$', '`']);
    let is_script = |file: &Word| {
        !is_computed(file)
            && !file.text.starts_with(['-', '+'])
            && !["/dev/", "/proc/"].iter().any(|pipe| file.text.contains(pipe))
    };
    let launched = match name {
        "find" | "fd" => args
            .iter()
            .position(|arg| {
                arg.gives("-exec -execdir -ok -okdir --exec") || listed("-x -X --exec-batch", &arg.text)
            })
            .map_or(&[][..], |at| &args[at + 1..]),
        _ if listed(LAUNCHERS, name) => args,
        _ => &[],
    };
    let launches = |arg: &Word| {
        let name = program_name(&arg.text);
        is_computed(arg) || (name != "." && is_shell(&name)) || listed(INDIRECT, &name)
    };
    let hides_nothing = match name {
        "pwsh" | "powershell" => Invocation::is_of_file(args),
        // Its options look like paths, and it has escapes and variables of its own.
        "cmd" => {
            !args.iter().any(|arg| is_computed(arg) || arg.text.contains(['^', '%', '!'])) && !args.is_empty()
        }
        _ => args.first().is_some_and(is_script),
    };
    listed(INDIRECT, name)
        || (is_shell(name) && !hides_nothing)
        || launched.iter().any(launches)
        || (listed("find fd", name) && launched.first().is_some_and(|program| program.text.contains("{}")))
}

fn git_subcommand(words: &[Word]) -> Option<&str> {
    let verb = words.get(1).filter(|verb| verb.form == Form::Literal && !verb.is_option())?;
    (words[0].text == "git").then_some(&verb.text)
}

/// `git stash push` is not `git push`, though `git config alias.p push` leads to it.
fn is_other_git(denial: &Prefix, words: &[Word]) -> bool {
    let verbs = git_subcommand(words).zip(denial.0.get(1));
    verbs.is_some_and(|(verb, denied)| {
        verb != denied && !denied.starts_with('-') && !listed("config subtree", verb)
    })
}

fn holds(denial: &Prefix, words: &[Word]) -> bool {
    let start = words.iter().position(|word| is_program(denial, word));
    start.is_some_and(|at| may_give(&denial.0[1..], &words[at + 1..]))
}

/// Whether `args` may hold the denial's options anywhere, and its other words in order.
fn may_give(denied: &[String], args: &[Word]) -> bool {
    let fits = |arg: &Word, word: &str| match arg.form {
        Form::Literal => arg.text == word,
        Form::Pattern | Form::Wildcard => {
            word.starts_with(arg.text.split(['*', '?', '[']).next().unwrap_or_default())
        }
        Form::Unknown => true,
    };
    let given = |option: &str| args.iter().any(|arg| fits(arg, option) || arg.gives(option));
    let mut rest = args.iter();
    args.iter().any(|arg| arg.form == Form::Unknown)
        || denied.iter().all(|word| match word.strip_prefix('-') {
            Some(letters) if !letters.starts_with('-') => {
                given(word) || letters.chars().all(|letter| given(&format!("-{letter}")))
            }
            Some(_) => given(word),
            None => rest.any(|arg| fits(arg, word)),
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
fn pieces(word: &Word) -> Vec<Word> {
    let text = word.text.replace("\\\n", "").replace(['\'', '"', '\\'], "");
    let pieces = text.split(|c: char| c.is_whitespace() || ";&|()<>[],=!`".contains(c));
    pieces.map(|piece| Word { text: piece.to_owned(), form: word.form }).collect()
}
