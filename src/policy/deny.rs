//! Whether a part of a command could be one that a denial names. Doubt counts as a match.

use super::prefix::Prefix;
use super::shell::{Call, Part};
use super::word::{Form, Word};
use super::wrappers::SHELLS;
use super::{listed, programs};

/// Programs that run their arguments, and that were not in a form we could look through.
const LAUNCHERS: &str = "\
    builtin command env exec nice nohup stdbuf time timeout eval trap sudo doas su setsid watch flock \
    script ssh chroot unshare nsenter ionice taskset strace busybox noglob nocorrect repeat find fd";
/// These take the command, or some of its words, from somewhere that we cannot see.
const INDIRECT: &str = "xargs parallel alias hash";
const OTHER_SHELLS: &str = "ksh ash fish csh tcsh pwsh powershell cmd source .";
/// git subcommands whose arguments are never commands.
const PLAIN_GIT: &str = "add commit checkout switch restore stash branch tag merge mv rm reset";

pub fn may_run(denial: &Prefix, part: &Part) -> bool {
    match part {
        Part::Call(call) => may_call(denial, call),
        Part::Set(name) => denial.0[0].strip_suffix('=') == Some(name) || name.starts_with("GIT_CONFIG"),
        Part::Unread(source) => {
            let substitutes = source.replace("$((", "").contains("$(");
            substitutes
                || ["`", "@P", "<(", ">("].iter().any(|opener| source.contains(opener))
                || pieces(&Word::literal(source)).iter().any(|word| is_program(denial, word))
        }
        Part::Read(..) | Part::Write(..) | Part::Get(_) => false,
    }
}

fn may_call(denial: &Prefix, Call { words, .. }: &Call) -> bool {
    let (name, args) = (program_name(&words[0].text), &words[1..]);
    let unknown = |word: &Word| word.form != Form::Literal;
    if unknown(&words[0]) || name == denial.0.join("-") {
        return true;
    }
    let reads = programs::find(words).is_some_and(|(program, length)| {
        program.reads_only() && program.hazards(&words[length..]).is_empty()
    });
    let subcommand = args.first().filter(|word| name == "git" && !unknown(word));
    if reads || subcommand.is_some_and(|word| listed(PLAIN_GIT, &word.text)) {
        let other = subcommand
            .zip(denial.0.get(1))
            .is_some_and(|(word, denied)| !denied.starts_with('-') && word.text != *denied);
        return !other && is_program(denial, &words[0]) && may_give(&denial.0[1..], args);
    }
    let is_shell =
        |word: &Word| [SHELLS, OTHER_SHELLS].iter().any(|list| listed(list, &program_name(&word.text)));
    let runs_file = args.first().is_some_and(|file| {
        !unknown(file)
            && !file.text.starts_with(['-', '+'])
            && !["/dev/", "/proc/"].iter().any(|pipe| file.text.contains(pipe))
    });
    let hides = |word: &Word| word.form == Form::Unknown || word.text.contains(['$', '`']);
    let launches = |word: &Word| (word.text != "." && is_shell(word)) || listed(INDIRECT, &word.text);
    let searches = listed("find fd", &name)
        && !args.iter().any(|arg| {
            arg.gives("-exec -execdir -ok -okdir --exec") || listed("-x -X", &arg.text) || hides(arg)
        });
    if listed(INDIRECT, &name)
        || (is_shell(&words[0]) && !runs_file)
        || (listed(LAUNCHERS, &name)
            && !searches
            && args.iter().any(|arg| hides(arg) || launches(arg) || (unknown(arg) && name != "find")))
    {
        return true;
    }
    // Any other program may run its arguments, whole or as a line of code.
    let mut all: Vec<_> = words.iter().flat_map(pieces).collect();
    all.iter_mut().filter(|word| word.text == "{}").for_each(|word| word.form = Form::Unknown);
    [words, &all].iter().any(|words| {
        let start = words.iter().position(|word| is_program(denial, word));
        start.is_some_and(|at| may_give(&denial.0[1..], &words[at + 1..]))
    })
}

/// Whether `args` may hold the denial's options anywhere, and its other words in order.
fn may_give(denied: &[String], args: &[Word]) -> bool {
    let fits = |arg: &Word, word: &str| match arg.form {
        Form::Literal => arg.text == word,
        Form::Pattern => word.starts_with(arg.text.split(['*', '?', '[']).next().unwrap_or_default()),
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
    name.trim_end_matches(".exe").trim_end_matches(".cmd").to_owned()
}

/// The words that `word` holds if it is itself a line of code.
fn pieces(word: &Word) -> Vec<Word> {
    let text = word.text.replace("\\\n", "").replace(['\'', '"', '\\'], "");
    let pieces = text.split(|c: char| c.is_whitespace() || ";&|()<>[],=!`".contains(c));
    pieces.map(|piece| Word { text: piece.to_owned(), form: word.form }).collect()
}
