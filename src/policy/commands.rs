//! The verdict on a command line: the strictest of those on its parts.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::paths::{MAX_PATH_BYTES, Zone};
use super::prefix::{Prefix, check_rule};
use super::programs::{self, Kind, hazards};
use super::rules::{Rules, Verdict, secret};
use super::shell::{Call, Folders, Part, Script};
use super::word::{Form, Word};
use super::{deny, is_secret_variable, listed};
use crate::domain::text::one_line;
use crate::domain::{Action, Permission};

/// How many folder entries one command's patterns and paths may make us look at.
const MAX_ENTRIES: usize = 20_000;
const DEVICES: &str = "/dev/null /dev/stdout /dev/stderr";
/// Not allowed by default. When a rule allows one, its arguments are still judged as edits.
const FILE_CHANGERS: &str = "rm rmdir mv chmod truncate";
/// These cannot read a folder.
const FILTERS: &str = "awk column cut jq paste sed sort";

/// Whether `command` cannot change a file.
pub fn only_reads(command: &str) -> bool {
    Script::parse(command).parts.iter().all(|part| match part {
        Part::Call(call) => programs::only_reads(&call.words),
        Part::Write(target, _) => is_device(target),
        Part::Set(name, value) => programs::is_harmless_variable(name, value),
        Part::Wrapper(_) | Part::Read(..) | Part::Get(_) => true,
        Part::Unread(_) => false,
    })
}

impl Rules {
    pub(super) fn judge_command(&self, command: &str) -> Verdict {
        let mut entries_left = MAX_ENTRIES;
        let parts = Script::parse(command).parts;
        let limits =
            parts.iter().filter_map(|part| self.breaks_limit(part)).map(|why| Verdict::Forbid { why });
        limits
            .chain(parts.iter().map(|part| self.judge_part(part, &mut entries_left)))
            .fold(Verdict::Allow, Verdict::and)
    }

    /// Denials and the agent's own list hold at every level.
    fn breaks_limit(&self, part: &Part) -> Option<String> {
        if let Some(denial) = self.denied.iter().find(|denial| deny::may_run(denial, part)) {
            return Some(format!(
                "'{denial}' is denied, and this command runs it or could. Use plain commands that avoid it."
            ));
        }
        let only = self.only.as_ref()?;
        let within = match part {
            Part::Call(Call { words, .. }) => {
                let spelt = only.iter().filter(|rule| rule.starts(words)).map(|rule| rule.0.len()).max();
                words[0] == Word::literal("cd")
                    || spelt.is_some_and(|spelt| hazards(words).iter().all(|&at| at < spelt))
            }
            Part::Set(name, value) => programs::is_harmless_variable(name, value),
            Part::Unread(_) => false,
            Part::Wrapper(_) | Part::Read(..) | Part::Write(..) | Part::Get(_) => true,
        };
        let names = || only.iter().map(Prefix::to_string).collect::<Vec<_>>().join(", ");
        (!within).then(|| format!("This agent's file allows only these commands: {}.", names()))
    }

    fn judge_part(&self, part: &Part, entries_left: &mut usize) -> Verdict {
        match part {
            Part::Read(target, _) | Part::Write(target, _) if is_device(target) => Verdict::Allow,
            Part::Write(target, folders) => self.judge_target(target, folders, Self::judge_change),
            _ if self.level == Permission::Yolo => Verdict::Allow,
            Part::Read(target, folders) => self.judge_target(target, folders, Self::judge_read),
            Part::Call(call) => {
                let verdicts =
                    call.folders.iter().map(|folder| self.judge_call(&call.words, folder, entries_left));
                verdicts.fold(Verdict::Allow, Verdict::and)
            }
            Part::Set(name, value) => {
                let rule = format!("{name}=");
                if programs::is_harmless_variable(name, value)
                    || self.spelt(&[Word::literal(&rule)]).is_some()
                {
                    return Verdict::Allow;
                }
                self.beyond(&format!("set {name}"), Some(rule))
            }
            Part::Get(name) if is_secret_variable(name) => self.beyond(&format!("read ${name}"), None),
            Part::Wrapper(_) | Part::Get(_) => Verdict::Allow,
            Part::Unread(_) => self.beyond("run a command this involved; use plain commands", None),
        }
    }

    fn judge_target(&self, target: &Word, folders: &Folders, judge: fn(&Self, &Path) -> Verdict) -> Verdict {
        let known = match target.form {
            Form::Literal => Verdict::Allow,
            _ => self.beyond("redirect to a computed name", None),
        };
        folders
            .iter()
            .map(|folder| judge(self, &self.bounds.join(folder, target.path())))
            .fold(known, Verdict::and)
    }

    fn judge_change(&self, path: &Path) -> Verdict {
        self.judge(&Action::Edit { path: path.to_owned() })
    }

    /// A user's rule vouches for the words that it spells out. Those after them are still looked at.
    fn judge_call(&self, words: &[Word], folder: &Path, entries_left: &mut usize) -> Verdict {
        let (origins, expanded): (Vec<_>, Vec<_>) =
            self.expand(words, folder, entries_left).into_iter().unzip();
        let Some(left) = entries_left.checked_sub(expanded.len()) else {
            return self.beyond("name this many files in one command", None);
        };
        *entries_left = left;

        let program = words[0].text.as_str();
        let default = programs::find(words);
        let kind = default
            .map(|(default, _)| default.kind)
            .or(listed(FILE_CHANGERS, program).then_some(Kind::Edits));
        let in_place = program == "sed" && expanded.iter().any(|word| word.gives("-i --in-place"));
        let pattern = search_pattern(&expanded)
            .filter(|&at| origins.get(at).is_some_and(|&at| words[at].form == Form::Literal));
        let mut doubts = hazards(&expanded);
        let mut verdict = match program == "git" && self.bounds.is_in_bare_repository(folder) {
            true => self.beyond("run git in a bare repository, whose settings could start a program", None),
            false => Verdict::Allow,
        };
        for (at, word) in expanded.iter().enumerate().skip(default.map_or(1, |(_, length)| length)) {
            if kind == Some(Kind::Prints) || is_device(word) || Some(at) == pattern {
                continue;
            }
            let path = self.bounds.join(folder, word.path());
            if (kind == Some(Kind::Edits) && !word.is_option()) || (in_place && path.is_file()) {
                verdict = verdict.and(self.judge_change(&path));
            }
            match self.strays(program, kind, word, folder) {
                Ok(strays) => doubts.extend(strays.then_some(at)),
                Err(why) => return Verdict::Forbid { why },
            }
        }

        let offered =
            default.filter(|(default, _)| default.reads_only() || self.level > Permission::ReadOnly);
        let doubt = doubts.iter().map(|&at| origins.get(at).copied().unwrap_or(words.len())).max();
        let needed = doubt.map_or(0, |at| at + 1);
        if self.spelt(words).or(offered.map(|_| 0)).is_some_and(|vouched| needed <= vouched) {
            return verdict;
        }
        let shown = |words: &[Word]| match words.iter().all(|word| word.form != Form::Unknown) {
            true => format!("`{}`", one_line(&Prefix::of(words).to_string(), 80)),
            false => "words that the shell computes".to_owned(),
        };
        let doing = match (offered, doubt.and_then(|at| words.get(at..=at))) {
            (Some((_, length)), Some(word)) => {
                format!("run {} with {}", shown(&words[..length]), shown(word))
            }
            _ => format!("run {}", shown(words)),
        };
        verdict.and(self.beyond(&doing, suggestion(words, needed)))
    }

    /// The words with patterns replaced by file names, each with the position that it came from.
    fn expand(&self, words: &[Word], folder: &Path, entries_left: &mut usize) -> Vec<(usize, Word)> {
        let mut expanded = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let resolve = |path: &Path| self.bounds.join(folder, path);
            let names =
                match (word.form == Form::Pattern && at > 0).then(|| word.matches(resolve, entries_left)) {
                    None => vec![word.clone()],
                    Some(None) => vec![Word { form: Form::Unknown, ..word.clone() }],
                    Some(Some(names)) if names.is_empty() => vec![Word::literal(&word.text)],
                    Some(Some(names)) => names,
                };
            expanded.extend(names.into_iter().map(|name| (at, name)));
        }
        expanded
    }

    /// Whether an argument may lead where the command should not go. The error is for a secret.
    fn strays(&self, program: &str, kind: Option<Kind>, word: &Word, folder: &Path) -> Result<bool, String> {
        let mut strays = word.form == Form::Unknown;
        for name in file_names(word) {
            let place = self.bounds.locate(&self.bounds.join(folder, name.as_ref()));
            // `process.env` and `/api/users` are more often patterns than files.
            let is_file = (kind == Some(Kind::Reads) && name == word.text && !word.is_option())
                || (program == "git"
                    && word.text.strip_suffix(name).is_some_and(|revision| revision.ends_with(':')));
            if place.secret && (is_file || place.real.exists()) {
                return Err(secret(name.as_ref()));
            }
            let reads = matches!(kind, Some(Kind::Reads | Kind::Searches));
            strays |= match place.zone {
                Zone::Workspace => false,
                // A delimiter, as in `cut -d/`, or a long message.
                Zone::Outside
                    if (listed(FILTERS, program) && place.real.is_dir()) || name.len() > MAX_PATH_BYTES =>
                {
                    false
                }
                Zone::Outside => is_file || could_be_path(kind, &place.real),
                Zone::Extra => !reads || program == "cd",
                // A CLI's shell may stay in that folder for the next command.
                Zone::Git | Zone::Control => !reads || program == "cd",
            };
        }
        Ok(strays)
    }

    /// How many words the user's longest matching rule spells out.
    fn spelt(&self, words: &[Word]) -> Option<usize> {
        let rules =
            self.allowed.iter().filter(|rule| self.level > Permission::ReadOnly && rule.starts(words));
        rules.map(|rule| rule.0.len()).max()
    }
}

/// Whether an argument that looks like this outside path is more than a pattern or a route.
fn could_be_path(kind: Option<Kind>, path: &Path) -> bool {
    let is_missing =
        |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match kind {
        // Shells there map `/c/…` to drives in their own way.
        _ if cfg!(windows) => true,
        Some(Kind::Prints | Kind::Reads | Kind::Searches) => !is_missing(path),
        Some(Kind::Edits | Kind::Builds) => true,
        None => !is_missing(&path.components().take(2).collect::<PathBuf>()),
    }
}

fn is_device(word: &Word) -> bool {
    word.form == Form::Literal && listed(DEVICES, &word.text)
}

/// The position of grep's pattern, when that is certain.
fn search_pattern(words: &[Word]) -> Option<usize> {
    let given_by_option =
        words.iter().any(|word| word.gives("-e -f --regexp --file --files --exclude-from --ignore-file"));
    let searches = listed("grep egrep fgrep rg", &words[0].text) && !given_by_option;
    let at = 1 + words[1..].iter().position(|word| !word.is_option() || word.text == "--")?;
    searches.then(|| at + usize::from(words[at].text == "--"))
}

/// The files that an argument may name: itself, `--file=NAME`, `-fNAME`, `HEAD:NAME` or `@NAME`.
fn file_names(word: &Word) -> Vec<&str> {
    let text = word.text.as_str();
    if ["--exclude=", "--exclude-dir=", "--glob=!", ":!", ":(exclude)"]
        .iter()
        .any(|start| text.starts_with(start))
    {
        return vec![text];
    }
    let mut names = vec![text];
    if !text.contains("://") {
        names.extend(['=', ':', '@'].iter().filter_map(|&mark| Some(text.rsplit_once(mark)?.1)));
    }
    if word.is_option() {
        let letters = text[1..].bytes().take_while(u8::is_ascii_alphabetic).take(8).count();
        names.extend((2..=letters + 1).map(|start| &text[start..]));
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The narrowest useful rule that spells out at least `needed` words.
fn suggestion(words: &[Word], needed: usize) -> Option<String> {
    /// Words that say little without the next one.
    const LEADING: &str = "run exec compose pr issue stash";
    let leads = |word: &Word| word.text.starts_with(['-', '+']) || listed(LEADING, &word.text);
    let known = words.iter().take_while(|word| word.form == Form::Literal).count();
    // What follows an option such as `-exec` or `-c` matters as much as the option.
    let length = if words[0].text == "sed" && needed > 0 {
        needed
    } else if needed > 0 || words.get(1).is_some_and(|word| word.is_option() && word.text != "-m") {
        known.max(needed)
    } else {
        known.min(2 + words[1..].iter().take_while(|word| leads(word)).count())
    };
    let prefix = Prefix::of(words.get(..length)?);
    let rule = prefix.to_string();
    (prefix.starts(words) && check_rule(&rule).is_ok()).then_some(rule)
}
