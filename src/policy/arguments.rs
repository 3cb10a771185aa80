//! What the arguments of one call name: secrets, files that it changes, and places outside.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::paths::{MAX_PATH_BYTES, PathBounds, Zone};
use super::programs::{self, CommandKind, DefaultMatch, PROJECT_TOOL};
use super::windows;
use super::word::{Word, WordForm};

/// How many folder entries one command line's patterns and paths may make us look at.
pub const MAX_ENTRIES: usize = 20_000;
const DEVICES: &[&str] = &["/dev/null", "/dev/stdout", "/dev/stderr"];
/// These cannot read a folder.
const FILTERS: &[&str] = &["awk", "column", "cut", "jq", "paste", "sed", "sort"];

/// One call, as far as its text tells.
#[derive(Default)]
pub struct CallArguments {
    /// The default command that it is.
    pub default: Option<DefaultMatch>,
    /// The first secret that it names.
    pub secret: Option<PathBuf>,
    /// Each argument that may be a path, as one.
    pub named: Vec<PathBuf>,
    /// The paths that it writes, moves or removes.
    pub changed: Vec<PathBuf>,
    /// The position of the last word that may take it beyond what its kind says.
    pub last_doubtful: Option<usize>,
}

impl CallArguments {
    /// `None` when its patterns name more than `entries_left` files.
    pub fn read(
        words: &[Word],
        folder: &Path,
        bounds: &PathBounds,
        entries_left: &mut usize,
    ) -> Option<Self> {
        // `origins` has, for each expanded word, the position in `words` of the one that it came from.
        let (origins, expanded): (Vec<_>, Vec<_>) =
            expand(words, folder, bounds, entries_left).into_iter().unzip();
        *entries_left = entries_left.checked_sub(expanded.len())?;

        let default = default_command(words, folder, bounds);
        let mut found = Self { default, ..Self::default() };
        let call = CallSite {
            program: &words[0].text,
            kind: found.kind(),
            edits_in_place: words[0].text == "sed"
                && expanded.iter().any(|word| word.gives(&["-i", "--in-place"])),
            folder,
            bounds,
        };
        let is_written_plainly =
            |at: &usize| origins.get(*at).is_some_and(|&origin| words[origin].form == WordForm::Literal);
        let pattern_position = search_pattern(&expanded).filter(is_written_plainly);
        let mut doubtful = match default {
            Some(default) if !call.edits_in_place => default.hazards(&expanded),
            _ => Vec::new(),
        };

        let first_argument = default.map_or(1, |default| default.length);
        for (at, word) in expanded.iter().enumerate().skip(first_argument) {
            let names_no_file =
                call.kind == Some(CommandKind::Prints) || is_device(word) || Some(at) == pattern_position;
            if names_no_file {
                continue;
            }
            let path = bounds.join(folder, word.path());
            if call.changes(&expanded, at, &path) {
                found.changed.push(path.clone());
            }
            found.named.push(path);
            match call.inspect(word) {
                ArgumentRisk::None => {}
                ArgumentRisk::Doubtful => doubtful.push(at),
                ArgumentRisk::Secret(secret) => return Some(Self { secret: Some(secret), ..found }),
            }
        }
        // A position past the last word means that an argument is missing.
        found.last_doubtful =
            doubtful.iter().map(|&at| origins.get(at).copied().unwrap_or(words.len())).max();
        if ["mv", "cp", "ln"].contains(&call.program) {
            found.enter_target_folder(&expanded);
        }
        Some(found)
    }

    /// For a call that names too many files to look at. No rule covers it.
    pub fn too_many(words: &[Word]) -> Self {
        Self { last_doubtful: Some(words.len()), ..Self::default() }
    }

    pub fn kind(&self) -> Option<CommandKind> {
        self.default.map(|default| default.command.kind)
    }

    /// How many words a rule must have to cover this call.
    pub fn words_needed(&self) -> usize {
        self.last_doubtful.map_or(0, |at| at + 1)
    }

    /// `mv a b` with a folder `b` changes `b/a`, and leaves the rest of `b` alone.
    fn enter_target_folder(&mut self, words: &[Word]) {
        let is_plain = words.iter().all(|word| word.form == WordForm::Literal && !word.text.ends_with('.'));
        let Some(folder) = self.changed.pop_if(|target| is_plain && target.is_dir()) else { return };
        let sources = words[1..words.len() - 1].iter().filter(|word| !word.is_option());
        self.changed.extend(sources.filter_map(|word| Some(folder.join(word.path().file_name()?))));
    }
}

enum ArgumentRisk {
    None,
    /// It may lead where the command should not go.
    Doubtful,
    Secret(PathBuf),
}

/// What a call's arguments are read against.
struct CallSite<'a> {
    program: &'a str,
    kind: Option<CommandKind>,
    /// Whether it is `sed -i`.
    edits_in_place: bool,
    folder: &'a Path,
    bounds: &'a PathBounds,
}

impl CallSite<'_> {
    /// Whether the call changes `path`, which its word at this position names.
    fn changes(&self, words: &[Word], at: usize, path: &Path) -> bool {
        if words[at].form == WordForm::Unknown || words[at].is_option() {
            return false;
        }
        match self.kind {
            Some(CommandKind::Edits) => true,
            Some(CommandKind::Copies) => at + 1 == words.len() && self.bounds.locate(path).zone.is_inside(),
            _ => self.edits_in_place && path.is_file(),
        }
    }

    fn inspect(&self, word: &Word) -> ArgumentRisk {
        let only_reads = matches!(self.kind, Some(CommandKind::Reads | CommandKind::Searches));
        let mut is_doubtful = word.form == WordForm::Unknown;
        for name in file_names(word) {
            let location = self.bounds.locate(&self.bounds.join(self.folder, name.as_ref()));
            let is_file = self.surely_means_file(word, name);
            if location.is_secret && (is_file || location.real.exists()) {
                return ArgumentRisk::Secret(name.into());
            }
            is_doubtful |= match location.zone {
                Zone::Workspace => false,
                Zone::Outside if self.is_mere_text(name, &location.real) => false,
                Zone::Outside => is_file || could_be_path(self.kind, &location.real),
                // After a `cd`, a CLI's shell may stay in that folder for the next command.
                Zone::Extra | Zone::Git | Zone::Control => !only_reads || self.program == "cd",
            };
        }
        if is_doubtful { ArgumentRisk::Doubtful } else { ArgumentRisk::None }
    }

    /// Whether `name` is meant as a file even if there is none. Elsewhere, words such as `process.env` and
    /// `/api/users` are more often patterns.
    fn surely_means_file(&self, word: &Word, name: &str) -> bool {
        let is_read_operand = self.kind == Some(CommandKind::Reads) && name == word.text && !word.is_option();
        let follows_revision = word.text.strip_suffix(name).is_some_and(|revision| revision.ends_with(':'));
        is_read_operand || (self.program == "git" && follows_revision)
    }

    /// Whether what looks like an outside path is a delimiter, as in `cut -d/`, or a long message.
    fn is_mere_text(&self, name: &str, real: &Path) -> bool {
        (FILTERS.contains(&self.program) && real.is_dir()) || name.len() > MAX_PATH_BYTES
    }
}

fn default_command(words: &[Word], folder: &Path, bounds: &PathBounds) -> Option<DefaultMatch> {
    let default = programs::find(words).or_else(|| project_tool(words, folder, bounds))?;
    (!default.command.is_another_command(&words[default.length..])).then_some(default)
}

/// A program in the workspace, one that `npx` finds there, or any program's `--version` or `--help`.
fn project_tool(words: &[Word], folder: &Path, bounds: &PathBounds) -> Option<DefaultMatch> {
    let literal = |at: usize| words.get(at).and_then(Word::as_literal);
    // Only its folder is resolved: a virtual environment's `python` is a link to the system's.
    let is_in_workspace = |path: &Path| {
        let path = bounds.join(folder, path);
        path.parent().is_some_and(|parent| bounds.locate(parent).zone == Zone::Workspace)
            && (path.exists() || windows::has_program(&path))
    };
    let is_installed = |name: &str| {
        let start = bounds.locate(&bounds.absolute(folder)).real;
        start.ancestors().any(|above| above.join("node_modules/.bin").join(name).exists())
    };
    let length = match (literal(0)?, literal(1)) {
        (program, _) if program.contains('/') => is_in_workspace(program.as_ref()).then_some(1),
        (_, Some("--version" | "--help")) if words.len() == 2 => Some(2),
        ("npx" | "pnpm" | "yarn" | "bunx", Some(name)) if !name.contains('/') => {
            is_installed(name).then_some(2)
        }
        _ => None,
    };
    length.map(|length| DefaultMatch { command: &PROJECT_TOOL, length })
}

/// The words with patterns replaced by file names, each with the position that it came from.
fn expand(
    words: &[Word],
    folder: &Path,
    bounds: &PathBounds,
    entries_left: &mut usize,
) -> Vec<(usize, Word)> {
    let mut expanded = Vec::new();
    for (at, word) in words.iter().enumerate() {
        if at == 0 || !word.form.is_pattern() {
            expanded.push((at, word.clone()));
            continue;
        }
        let names = match word.matches(|path| bounds.join(folder, path), entries_left) {
            None => vec![Word { form: WordForm::Unknown, ..word.clone() }],
            // The shell leaves a pattern that matches nothing as it is.
            Some(names) if names.is_empty() => vec![Word::literal(&word.text)],
            Some(names) => names,
        };
        expanded.extend(names.into_iter().map(|name| (at, name)));
    }
    expanded
}

/// Whether an argument that looks like this outside path is more than a pattern or a route.
fn could_be_path(kind: Option<CommandKind>, path: &Path) -> bool {
    let is_missing =
        |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    match kind {
        // Shells there map `/c/…` to drives in their own way.
        _ if cfg!(windows) => true,
        Some(CommandKind::Prints | CommandKind::Reads | CommandKind::Searches) => !is_missing(path),
        Some(CommandKind::Edits | CommandKind::Copies | CommandKind::Builds) => true,
        Some(CommandKind::Runs) | None => !is_missing(&path.components().take(2).collect::<PathBuf>()),
    }
}

pub fn is_device(word: &Word) -> bool {
    word.form == WordForm::Literal && word.is_one_of(DEVICES)
}

/// The position of grep's pattern, when that is certain.
fn search_pattern(words: &[Word]) -> Option<usize> {
    let given_by_option = words.iter().any(|word| {
        word.gives(&["-e", "-f", "--regexp", "--file", "--files", "--exclude-from", "--ignore-file"])
    });
    if given_by_option || !words[0].is_one_of(&["grep", "egrep", "fgrep", "rg"]) {
        return None;
    }
    let at = 1 + words[1..].iter().position(|word| !word.is_option() || word.text == "--")?;
    Some(if words[at].text == "--" { at + 1 } else { at })
}

/// The files that an argument may name: itself, `--file=NAME`, `-fNAME`, `HEAD:NAME` or `@NAME`.
fn file_names(word: &Word) -> Vec<&str> {
    /// These name what a command is to leave alone.
    const EXCLUSIONS: [&str; 5] = ["--exclude=", "--exclude-dir=", "--glob=!", ":!", ":(exclude)"];
    let text = word.text.as_str();
    if EXCLUSIONS.iter().any(|start| text.starts_with(start)) {
        return vec![text];
    }
    let mut names = vec![text];
    if !text.contains("://") {
        names.extend(['=', ':', '@'].iter().filter_map(|&mark| Some(text.rsplit_once(mark)?.1)));
    }
    if word.is_option() {
        // In a cluster such as `-rfNAME`, the name may start after any of the letters.
        let letters = text[1..].bytes().take_while(u8::is_ascii_alphabetic).take(8).count();
        names.extend((2..=letters + 1).map(|start| &text[start..]));
    }
    names.retain(|name| !name.is_empty());
    names
}
