//! Checks on the arguments of the default commands for which a list of options is not enough.

use std::sync::LazyLock;

use regex::Regex;

use super::shell::PowerShellInvocation;
use super::word::{Word, WordForm};

/// Gives the positions of the arguments that make a command do more than its kind says. A position past the last
/// argument stands for one that is missing.
pub type HazardCheck = fn(&[Word]) -> Vec<usize>;

pub fn positions(args: &[Word], hazardous: impl Fn(usize, &Word) -> bool) -> Vec<usize> {
    (0..args.len()).filter(|&at| hazardous(at, &args[at])).collect()
}

/// Where zsh expects a number it evaluates an expression, which can set variables and run commands.
fn is_number(arg: &Word) -> bool {
    arg.text.parse::<f64>().is_ok()
}

/// Any conversion but `%s` takes its argument as a number.
pub fn printf(args: &[Word]) -> Vec<usize> {
    let is_text = |conversion: &str| {
        conversion.trim_start_matches(|c: char| "-.0123456789".contains(c)).starts_with('s')
    };
    let prints_only_text = args.iter().flat_map(|arg| arg.text.split('%').skip(1)).all(is_text);
    positions(args, |at, arg| !prints_only_text && at > 0 && !is_number(arg))
}

pub fn exit(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| !is_number(arg))
}

/// An argument that is neither a format nor an option sets the clock.
pub fn date(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| !arg.text.starts_with(['+', '-']))
}

/// With no arguments `set` prints every variable.
pub fn set(args: &[Word]) -> Vec<usize> {
    const USUAL_OPTIONS: &[&str] =
        &["-e", "-u", "-x", "-o", "-eu", "-ex", "-eux", "-eo", "-euo", "-euxo", "+e", "+x", "pipefail"];
    if args.is_empty() {
        return vec![0];
    }
    positions(args, |_, arg| !arg.is_one_of(USUAL_OPTIONS))
}

/// A shell may evaluate what stands in an array's brackets.
pub fn test(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| arg.text.contains('['))
}

/// `uniq` writes to its second file.
pub fn uniq(args: &[Word]) -> Vec<usize> {
    let input = args.iter().position(|arg| !arg.is_option() || arg.text == "--").unwrap_or(args.len());
    positions(args, |at, arg| at > input || arg.form != WordForm::Literal)
}

/// `env` and `$ENV` give jq the environment, with its keys.
pub fn jq(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| {
        let mut names = arg.text.split(|c: char| !c.is_alphanumeric() && c != '.');
        names.any(|name| matches!(name.split('.').next(), Some("env" | "ENV")))
    })
}

pub fn git_reflog(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| arg.is_one_of(&["expire", "delete", "drop", "write"]))
}

pub fn git_remote(args: &[Word]) -> Vec<usize> {
    positions(args, |_, arg| !arg.is_one_of(&["-v", "--verbose"]))
}

/// After an option that picks the packages of a workspace, the command has to be one that runs a script.
pub fn workspace_script(args: &[Word]) -> Vec<usize> {
    let runs_a_script =
        args.iter().any(|arg| arg.is_one_of(&["run", "exec", "test", "build", "lint", "typecheck"]));
    if runs_a_script { publishing(args) } else { vec![0] }
}

/// `python -m pip` and its like install or publish packages.
pub fn interpreter(args: &[Word]) -> Vec<usize> {
    positions(args, |at, arg| {
        at > 0 && args[at - 1].text == "-m" && arg.is_one_of(&["pip", "pipx", "twine", "uv"])
    })
}

/// The first argument has to be a script file.
pub fn shell_script(args: &[Word]) -> Vec<usize> {
    let is_file = |script: &Word| !script.text.starts_with(['-', '+']) && !script.text.starts_with("/dev/");
    if args.first().is_some_and(is_file) { Vec::new() } else { vec![0] }
}

pub fn powershell_script(args: &[Word]) -> Vec<usize> {
    if PowerShellInvocation::is_of_file(args) { Vec::new() } else { vec![0] }
}

/// A script or a target with such a name is meant to act outside the project.
pub fn publishing(args: &[Word]) -> Vec<usize> {
    const NAMES: [&str; 7] = ["publish", "deploy", "release", "install", "uninstall", "push", "upload"];
    let is_named = |part: &str| NAMES.contains(&part) || part.starts_with("publish");
    positions(args, |_, arg| !arg.is_option() && arg.text.split([':', '-']).any(is_named))
}

/// `git branch` and `git tag` create what they are given, unless an option makes them list.
pub fn git_listing(args: &[Word]) -> Vec<usize> {
    const LISTS: &[&str] =
        &["-l", "--list", "--contains", "--no-contains", "--merged", "--no-merged", "--points-at"];
    const SHOWS: &[&str] = &[
        "-a",
        "-r",
        "-v",
        "-vv",
        "-av",
        "-avv",
        "-n",
        "--all",
        "--remotes",
        "--verbose",
        "--show-current",
        "--no-color",
    ];
    let lists = args.iter().any(|arg| arg.is_one_of(LISTS));
    let only_shows = |option: &Word| {
        option.is_one_of(LISTS)
            || option.is_one_of(SHOWS)
            || ["--sort=", "--format="].iter().any(|start| option.text.starts_with(start))
    };
    positions(args, |_, arg| if arg.is_option() { !only_shows(arg) } else { !lists })
}

/// awk passes when nothing in it opens a file, starts a command or reads the environment.
pub fn awk(args: &[Word]) -> Vec<usize> {
    const REACHING: [&str; 9] = ["/inet", "system", "getline", "ENVIRON", "ARGV", "SYMTAB", "|", "@", "\\\n"];
    positions(args, |at, arg| {
        if arg.is_option() {
            return !arg.text.starts_with("-F") && arg.text != "-v";
        }
        let is_separator = at == 1 && args[0].text == "-F";
        // `||` is a logical or, while `|` pipes to a command.
        let script = arg.text.replace("||", "");
        let redirects = script.split_once("print").is_some_and(|(_, rest)| rest.contains('>'));
        !is_separator && (redirects || REACHING.iter().any(|word| script.contains(word)))
    })
}

/// sed can write files and run commands, so only scripts that print, delete and substitute pass.
pub fn sed(args: &[Word]) -> Vec<usize> {
    static HARMLESS_SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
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
    let announces_script = |arg: &Word| arg.is_one_of(&["-e", "-ne", "-Ee"]);
    let first_operand = args.iter().position(|arg| !arg.is_option() && !arg.text.is_empty());
    positions(args, |at, arg| {
        let is_script = Some(at) == first_operand || (at > 0 && announces_script(&args[at - 1]));
        if is_script {
            arg.form != WordForm::Literal || !(is_range(&arg.text) || HARMLESS_SCRIPT.is_match(&arg.text))
        } else {
            arg.is_option()
                && !announces_script(arg)
                && !arg.is_one_of(&["-n", "-E", "-r", "-nE", "-En", "-nr", "-s", "-u", "--quiet"])
        }
    })
}
