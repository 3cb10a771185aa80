//! What the arguments of one call name: secrets, files that it changes, and places outside.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::paths::{Bounds, MAX_PATH_BYTES, Zone};
use super::programs::{self, Kind, PROJECT_TOOL, Program};
use super::word::{Form, Word};
use super::{listed, windows};

/// How many folder entries one command line's patterns and paths may make us look at.
pub const MAX_ENTRIES: usize = 20_000;
const DEVICES: &str = "/dev/null /dev/stdout /dev/stderr";
/// These cannot read a folder.
const FILTERS: &str = "awk column cut jq paste sed sort";

/// One call, as far as its text tells.
#[derive(Default)]
pub struct Arguments {
    /// The default command that it is, and how many words name that.
    pub default: Option<(&'static Program, usize)>,
    /// The first secret that it names.
    pub secret: Option<PathBuf>,
    /// Each argument that may be a path, as one.
    pub named: Vec<PathBuf>,
    /// The paths that it writes, moves or removes.
    pub changed: Vec<PathBuf>,
    /// The position of the last word that may take it beyond what its kind says.
    pub doubt: Option<usize>,
}

impl Arguments {
    /// `None` when its patterns name more than `entries_left` files.
    pub fn read(words: &[Word], folder: &Path, bounds: &Bounds, entries_left: &mut usize) -> Option<Self> {
        let (origins, expanded): (Vec<_>, Vec<_>) =
            expand(words, folder, bounds, entries_left).into_iter().unzip();
        *entries_left = entries_left.checked_sub(expanded.len())?;

        let default = programs::find(words).or_else(|| project_tool(words, folder, bounds));
        let default = default.filter(|(program, length)| !program.is_another_command(&words[*length..]));
        let call = Site { program: &words[0].text, kind: default.map(|(it, _)| it.kind), folder, bounds };
        let in_place = call.program == "sed" && expanded.iter().any(|word| word.gives("-i --in-place"));
        let pattern = search_pattern(&expanded)
            .filter(|&at| origins.get(at).is_some_and(|&at| words[at].form == Form::Literal));
        let mut doubts = match default {
            Some((program, length)) if !in_place => program.hazards(&expanded, length),
            _ => Vec::new(),
        };
        let mut found = Self { default, ..Self::default() };
        for (at, word) in expanded.iter().enumerate().skip(default.map_or(1, |(_, length)| length)) {
            if call.kind == Some(Kind::Prints) || is_device(word) || Some(at) == pattern {
                continue;
            }
            let path = bounds.join(folder, word.path());
            let is_changed = match call.kind {
                _ if word.form == Form::Unknown || word.is_option() => false,
                Some(Kind::Edits) => true,
                Some(Kind::Copies) => at + 1 == expanded.len() && bounds.locate(&path).zone.is_inside(),
                _ => in_place && path.is_file(),
            };
            found.named.push(path.clone());
            found.changed.extend(is_changed.then_some(path));
            match call.leads_astray(word) {
                Ok(strays) => doubts.extend(strays.then_some(at)),
                Err(secret) => return Some(Self { secret: Some(secret), ..found }),
            }
        }
        found.doubt = doubts.iter().map(|&at| origins.get(at).copied().unwrap_or(words.len())).max();
        if listed("mv cp ln", call.program) {
            found.enter_target_folder(&expanded);
        }
        Some(found)
    }

    pub fn kind(&self) -> Option<Kind> {
        self.default.map(|(program, _)| program.kind)
    }

    /// How many words a rule has to spell out to cover this call.
    pub fn words_needed(&self) -> usize {
        self.doubt.map_or(0, |at| at + 1)
    }

    /// `mv a b` with a folder `b` changes `b/a`, and leaves the rest of `b` alone.
    fn enter_target_folder(&mut self, words: &[Word]) {
        let is_plain = words.iter().all(|word| word.form == Form::Literal && !word.text.ends_with('.'));
        let Some(folder) = self.changed.pop_if(|target| is_plain && target.is_dir()) else { return };
        let sources = words[1..words.len() - 1].iter().filter(|word| !word.is_option());
        self.changed.extend(sources.filter_map(|word| Some(folder.join(word.path().file_name()?))));
    }
}

/// What a call's arguments are read against.
struct Site<'a> {
    program: &'a str,
    kind: Option<Kind>,
    folder: &'a Path,
    bounds: &'a Bounds,
}

impl Site<'_> {
    /// Whether an argument may lead where the command should not go. The error is a secret that it names.
    fn leads_astray(&self, word: &Word) -> Result<bool, PathBuf> {
        let Self { program, kind, folder, bounds } = *self;
        let mut strays = word.form == Form::Unknown;
        for name in file_names(word) {
            let place = bounds.locate(&bounds.join(folder, name.as_ref()));
            // `process.env` and `/api/users` are more often patterns than files.
            let is_file = (kind == Some(Kind::Reads) && name == word.text && !word.is_option())
                || (program == "git"
                    && word.text.strip_suffix(name).is_some_and(|revision| revision.ends_with(':')));
            if place.secret && (is_file || place.real.exists()) {
                return Err(name.into());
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
                // A CLI's shell may stay in that folder for the next command.
                Zone::Extra | Zone::Git | Zone::Control => !reads || program == "cd",
            };
        }
        Ok(strays)
    }
}

/// A program in the workspace, one that `npx` finds there, or any program's `--version` or `--help`.
fn project_tool(words: &[Word], folder: &Path, bounds: &Bounds) -> Option<(&'static Program, usize)> {
    let literal = |at: usize| words.get(at).filter(|word| word.form == Form::Literal).map(|word| &*word.text);
    // Only its folder is resolved: a virtual environment's `python` is a link to the system's.
    let is_in_workspace = |path: &Path| {
        let path = bounds.join(folder, path);
        path.parent().is_some_and(|parent| bounds.locate(parent).zone == Zone::Workspace)
            && (path.exists() || windows::has_program(&path))
    };
    let is_installed = |name: &str| {
        let start = bounds.locate(&bounds.join(folder, Path::new(""))).real;
        start.ancestors().any(|above| above.join("node_modules/.bin").join(name).exists())
    };
    match (literal(0)?, literal(1)) {
        (program, _) if program.contains('/') => is_in_workspace(program.as_ref()).then_some(1),
        (_, Some("--version" | "--help")) if words.len() == 2 => Some(2),
        ("npx" | "pnpm" | "yarn" | "bunx", Some(name)) if !name.contains('/') => {
            is_installed(name).then_some(2)
        }
        _ => None,
    }
    .map(|length| (&PROJECT_TOOL, length))
}

/// The words with patterns replaced by file names, each with the position that it came from.
fn expand(words: &[Word], folder: &Path, bounds: &Bounds, entries_left: &mut usize) -> Vec<(usize, Word)> {
    let mut expanded = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let resolve = |path: &Path| bounds.join(folder, path);
        let names = match (word.form.is_pattern() && at > 0).then(|| word.matches(resolve, entries_left)) {
            None => vec![word.clone()],
            Some(None) => vec![Word { form: Form::Unknown, ..word.clone() }],
            Some(Some(names)) if names.is_empty() => vec![Word::literal(&word.text)],
            Some(Some(names)) => names,
        };
        expanded.extend(names.into_iter().map(|name| (at, name)));
    }
    expanded
}

/// Whether an argument that looks like this outside path is more than a pattern or a route.
fn could_be_path(kind: Option<Kind>, path: &Path) -> bool {
    let is_missing =
        |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match kind {
        // Shells there map `/c/…` to drives in their own way.
        _ if cfg!(windows) => true,
        Some(Kind::Prints | Kind::Reads | Kind::Searches) => !is_missing(path),
        Some(Kind::Edits | Kind::Copies | Kind::Builds) => true,
        Some(Kind::Runs) | None => !is_missing(&path.components().take(2).collect::<PathBuf>()),
    }
}

pub fn is_device(word: &Word) -> bool {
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
