//! Looks through the programs whose only job is to run another command.

use super::powershell::{Edition, Invocation, with_forward_slashes};
use super::{MAX_DEPTH, Part, Script};
use crate::policy::word::{Form, Word, assigned_name};
use crate::policy::{listed, windows};

/// A program here is the one that its bare name would find.
const SYSTEM_FOLDERS: &str = "/bin /usr/bin /usr/local/bin /opt/homebrew/bin";
pub const SHELLS: &str = "sh bash zsh dash";
/// Wrappers that are part of the shell, and no programs.
const SHELL_WORDS: &str = "builtin command eval exec time";

/// The name, its options without a value, and its options with one.
const WRAPPERS: [(&str, &str, &str); 10] = [
    ("builtin", "", ""),
    ("command", "-p", ""),
    ("env", "", "-u"),
    ("exec", "", ""),
    ("nice", "", "-n"),
    ("nohup", "", ""),
    ("stdbuf", "-oL -eL -o0 -e0", ""),
    ("time", "-p -v", ""),
    ("timeout", "--foreground --preserve-status", "-k -s"),
    ("xargs", "-0 -r -t -n1", "-n -P -L -d"),
];

impl Script {
    /// Records a simple command as the program that it ends up running.
    pub(super) fn call(&mut self, written: &[Word]) {
        let mut words = written.to_vec();
        let Some(program) = words.first_mut() else { return };
        if let Some((folder, name)) = program.text.rsplit_once('/')
            && listed(SYSTEM_FOLDERS, folder)
        {
            program.text = name.to_owned();
        }
        if let Some(edition) = Edition::of(&program.text) {
            program.text = edition.program().to_owned();
            if Invocation::is_of_file(&words[1..]) {
                words = words.iter().map(with_forward_slashes).collect();
            }
        } else if cfg!(windows) {
            // Git's bash finds programs as Windows does.
            program.text = windows::program(&program.text);
        }
        let start = self.parts.len();
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.unknown_call();
        } else if words[0] == Word::literal("cd") {
            self.cd(words);
        } else if let Some(assignments) = exported(&words) {
            self.parts.extend(assignments);
        } else if self.unwrap(&words).is_some() {
            self.parts.insert(start, Part::Wrapper(words));
        } else {
            self.record(words);
        }
        self.depth -= 1;
        if !listed(SHELL_WORDS, &written[0].text) {
            self.remember_spelling(start, written);
        }
    }

    /// If the parts from `start` on are one call and nothing more, `written` is how it was spelt.
    fn remember_spelling(&mut self, start: usize, written: &[Word]) {
        let is_incidental =
            |part: &&mut Part| matches!(part, Part::Wrapper(_) | Part::Set(..) | Part::Read(..));
        let mut acts = self.parts.iter_mut().skip(start).filter(|part| !is_incidental(part));
        if let (Some(Part::Call(call)), None) = (acts.next(), acts.next()) {
            call.written = written.to_vec();
        }
    }

    fn cd(&mut self, words: Vec<Word>) {
        let target =
            literal(words.get(1)).filter(|target| words.len() == 2 && !target.starts_with(['-', '+']));
        let target = target.map(str::to_owned);
        self.record(words);
        match target {
            Some(target) => self.enter(&target),
            None => self.parts.push(Part::UnknownFolder),
        }
    }

    /// `None`, with nothing recorded, when `words` is not a wrapper in a form that we know.
    fn unwrap(&mut self, words: &[Word]) -> Option<()> {
        let (name, args) = (literal(words.first())?, &words[1..]);
        match name {
            "git" => self.git(args)?,
            "eval" => {
                let source = args.iter().map(|word| literal(Some(word))).collect::<Option<Vec<_>>>()?;
                self.source(&source.join(" "));
            }
            _ if let Some(edition) = Edition::of(name) => match Invocation::of(edition, args)? {
                Invocation::Command(source) => self.powershell(&source, edition),
                Invocation::File => return None,
            },
            _ if listed(SHELLS, name) => {
                let flags = "-c -lc -cl -ec -l -e -u -x -eu -euc --login --noprofile --norc";
                let source = skip_options(args, flags, "");
                let options = &args[..args.len() - source.len()];
                options.iter().find(|option| option.gives("-c"))?;
                self.source(literal(source.first()).filter(|source| !source.starts_with(['-', '+']))?);
            }
            _ => {
                let (_, flags, valued) = WRAPPERS.iter().find(|wrapper| wrapper.0 == name)?;
                let rest = skip_options(args, flags, valued);
                let variables =
                    rest.iter().take_while(|word| name == "env" && assigned_name(&word.text).is_some());
                let (own, inner) =
                    rest.split_at_checked(variables.count() + usize::from(name == "timeout"))?;
                if own
                    .iter()
                    .chain([inner.first()?])
                    .any(|word| word.form != Form::Literal || word.is_option())
                {
                    return None;
                }
                self.parts.extend(
                    own.iter().filter_map(Word::assignment).map(|(name, value)| Part::Set(name, value)),
                );
                let mut inner = inner.to_vec();
                inner.extend((name == "xargs").then(Word::unknown));
                self.maybe(|script| script.call(&inner));
            }
        }
        Some(())
    }

    /// Drops git's harmless global options, so that rules see the subcommand second.
    fn git(&mut self, all: &[Word]) -> Option<()> {
        let mut args = all;
        let before = self.folders.clone();
        loop {
            args = skip_options(args, "--no-pager -P --no-optional-locks --literal-pathspecs", "");
            let (Some("-C"), Some(folder)) = (literal(args.first()), literal(args.get(1))) else { break };
            self.parts.push(Part::Read(Word::literal(folder), self.folders.clone()));
            self.enter(folder);
            args = &args[2..];
        }
        (args.len() < all.len()).then(|| {
            self.record([&[Word::literal("git")], args].concat());
            self.folders = before;
        })
    }
}

/// The assignments of `export NAME=value …`.
fn exported(words: &[Word]) -> Option<Vec<Part>> {
    if words[0] != Word::literal("export") || words.len() == 1 {
        return None;
    }
    let assignments = words[1..].iter().map(Word::assignment);
    assignments.map(|found| found.map(|(name, value)| Part::Set(name, value))).collect()
}

fn literal(word: Option<&Word>) -> Option<&str> {
    word.filter(|word| word.form == Form::Literal).map(|word| word.text.as_str())
}

fn skip_options<'a>(mut args: &'a [Word], flags: &str, valued: &str) -> &'a [Word] {
    loop {
        match literal(args.first()) {
            Some(option) if listed(flags, option) => args = &args[1..],
            Some(option) if listed(valued, option) && literal(args.get(1)).is_some() => args = &args[2..],
            _ => return args,
        }
    }
}
