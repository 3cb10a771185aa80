//! What the text of a command, and of the scripts that it runs, says about the files that it may write.
//!
//! Where no kernel tells who wrote a file, these clues set a command's work apart from what a person saves meanwhile.

use std::collections::BTreeSet;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::builds::is_build;
use super::effects::is_reading;
use super::known_tools::{self, Rewriting};
use super::mentions::{self, Mention};
use super::paths::{PathBounds, real};
use super::scripts::{Script, ScriptsOfCommand};
use super::shell::{PossibleFolders, ShellCall, ShellPart};
use super::word::{Word, WordForm};

/// A program only reads the file that follows one of these options.
const INPUT_OPTIONS: &[&str] = &["--config", "--input", "--env-file", "--settings", "--requirement"];

/// Clues are stored in the turn's journal. Any word of a command may be a password, so words and names are kept as hashes.
///
/// The methods take absolute paths.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandClues {
    /// The files that the command may write. Each is an absolute path, or a [`short_form`] if its folder is not known.
    names: BTreeSet<u32>,
    /// Short forms with a `*` for each part that is filled in later, as `report-*.txt` for `report-$i.txt`.
    templates: BTreeSet<String>,
    /// The folders that the command is told to put new files in.
    destinations: BTreeSet<String>,
    rewriters: Vec<Rewriter>,
    words_of_line: BTreeSet<u32>,
    words_of_scripts: BTreeSet<u32>,
    pub checks_out_from_git: bool,
}

/// A program that finds its files by itself, and where it looks for them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Rewriter {
    rewriting: Rewriting,
    /// The file or folder that it searches.
    top: String,
    /// The endings of the files that it works on. Empty if it takes any file.
    endings: Vec<String>,
}

impl CommandClues {
    pub(super) fn of(command: &ScriptsOfCommand, bounds: &PathBounds) -> Self {
        let (line, scripts) = (&command.scripts[0], &command.scripts[1..]);
        let clues = Self {
            words_of_line: word_hashes(&line.text).into_iter().collect(),
            words_of_scripts: scripts.iter().flat_map(|script| word_hashes(&script.text)).collect(),
            ..Self::default()
        };
        let mut reader = ClueReader { clues, command, bounds, is_folder_known: true };
        for script in command.scripts.iter().filter(|script| script.may_write()) {
            reader.add_script(script);
        }
        reader.clues
    }

    /// Whether the text has the name of this file or folder, other than to read it.
    pub fn names_file(&self, path: &Path) -> bool {
        let path = comparable(path);
        let mut forms = short_forms(&path).into_iter().chain([path.clone()]);
        // `*.txt` alone could be any file.
        let has_stem = |template: &&String| !template.starts_with("*.") && !template.contains("/*.");
        forms.any(|form| self.names.contains(&hash(&form)))
            || fits_any(self.templates.iter().filter(has_stem), &path)
    }

    /// Whether a new file or folder at this path may be the command's.
    pub fn may_create(&self, path: &Path) -> bool {
        let text = comparable(path);
        self.names_file(path)
            || fits_any(self.templates.iter(), &text)
            || self.destinations.iter().any(|folder| Path::new(&text).starts_with(folder))
    }

    /// How the command's programs may change this file, which they would find by themselves.
    pub fn rewritings_of(&self, path: &Path) -> Vec<Rewriting> {
        let path = PathBuf::from(comparable(path));
        let reaches = |Rewriter { top, endings, .. }: &&Rewriter| {
            let has_ending =
                |wanted: &String| path.extension().is_some_and(|ending| ending == wanted.as_str());
            path.starts_with(top) && (endings.is_empty() || endings.iter().any(has_ending))
        };
        self.rewriters.iter().filter(reaches).map(|rewriter| rewriter.rewriting).collect()
    }

    pub fn has_formatter_or_fixer(&self) -> bool {
        self.rewriters
            .iter()
            .any(|rewriter| matches!(rewriter.rewriting, Rewriting::Formats | Rewriting::Fixes))
    }

    /// Whether the command line has this word, which must come from [`words_in`].
    pub fn line_has(&self, word: &str) -> bool {
        self.words_of_line.contains(&hash(word))
    }

    pub fn line_or_script_has(&self, word: &str) -> bool {
        self.line_has(word) || self.words_of_scripts.contains(&hash(word))
    }
}

struct ClueReader<'a> {
    clues: CommandClues,
    command: &'a ScriptsOfCommand,
    bounds: &'a PathBounds,
    /// False once the script has changed to a folder that its text does not spell out.
    is_folder_known: bool,
}

impl ClueReader<'_> {
    fn add_script(&mut self, script: &Script) {
        match &script.parts {
            Some(parts) => self.add_shell_script(&script.text, parts),
            None => self.add_program(script),
        }
    }

    /// For a script in a language that is not a shell's, such as Python.
    fn add_program(&mut self, script: &Script) {
        let mentions = mentions::in_code(&script.text);
        let has_file_ending = mentions.iter().any(|mention| matches!(mention, Mention::Ending(_)));
        // A search that names no ending may find any file.
        if script.may_search() && !has_file_ending {
            self.add_search(Rewriting::Replaces, Vec::new());
        }
        self.add_mentions(mentions);
    }

    fn add_shell_script(&mut self, text: &str, parts: &[ShellPart]) {
        self.is_folder_known = true;
        // The parser does not keep the place of a variable in a word, so templates come from the plain text.
        let mut templates = mentions::in_shell(text);
        templates.retain(|mention| matches!(mention, Mention::Template(_)));
        self.add_mentions(templates);
        // A loop over `*.py` that writes `$f` may change those files as `sed -i` would.
        if parts.iter().any(writes_computed_name) {
            for mention in mentions::in_shell(text) {
                if let Mention::Ending(ending) = mention {
                    self.add_search(Rewriting::Fixes, vec![ending]);
                }
            }
        }
        // A file that is only read or tested is the very one that a person is likely to be working on.
        for part in parts.iter().filter(|part| !is_reading(part) || matches!(part, ShellPart::Set(..))) {
            match part {
                ShellPart::Call(call) => self.add_call(call),
                ShellPart::Write(target, folders) => self.add_operand(&target.text, target.form, folders),
                ShellPart::Set(_, value) => self.add_mentions(mentions::in_shell(&value.text)),
                ShellPart::Unread(text) => self.add_mentions(mentions::in_shell(text)),
                ShellPart::UnknownFolder => self.is_folder_known = false,
                ShellPart::Read(..) | ShellPart::Wrapper(_) | ShellPart::Get(_) => {}
            }
        }
    }

    fn add_call(&mut self, call: &ShellCall) {
        let ShellCall { words, folders, .. } = call;
        for name in known_tools::package_files(words) {
            self.clues.names.insert(hash(&name.to_lowercase()));
        }
        if is_build(words) {
            return;
        }
        self.clues.checks_out_from_git |= known_tools::checks_out_from_git(words);
        for destination in known_tools::destinations(words) {
            let places = self.places(destination, folders);
            self.clues.destinations.extend(places.iter().map(|place| comparable(place)));
        }

        let is_operand = |pair: &&[Word]| {
            !pair[0].is_one_of(INPUT_OPTIONS) && !self.command.script_words.contains(&pair[1].text)
        };
        let operands: Vec<_> = words.windows(2).filter(is_operand).map(|pair| &pair[1]).collect();
        // What a task such as `npm run format` does is known from its own text.
        let is_task = words.iter().any(|word| self.command.task_names.contains(&word.text));
        if let Some(rewriting) = known_tools::rewriting_by(words).filter(|_| !is_task) {
            self.add_rewriter(rewriting, call, &operands);
        }
        let only_reads = words.iter().any(|word| self.command.reader_words.contains(&word.text));
        if only_reads || !known_tools::may_write_operands(words) {
            return;
        }
        for word in operands {
            let (option, text) =
                word.text.split_once('=').filter(|_| word.is_option()).unwrap_or(("", &word.text));
            if !INPUT_OPTIONS.contains(&option) {
                self.add_operand(text, word.form, folders);
            }
        }
    }

    fn add_operand(&mut self, text: &str, form: WordForm, folders: &PossibleFolders) {
        if form == WordForm::Literal && self.is_folder_known && !text.contains('*') {
            let places = self.places(text, folders);
            self.clues.names.extend(places.iter().map(|place| hash(&comparable(place))));
        } else if !text.contains(char::is_whitespace) {
            self.add_mentions(mentions::in_shell(text));
        }
        // The operand may be a program, as it is after `python -c`.
        self.add_mentions(mentions::in_code(text));
    }

    /// A formatter or a fixer works on the files and folders that it is given, or else on the folder that it runs in.
    fn add_rewriter(&mut self, rewriting: Rewriting, call: &ShellCall, operands: &[&Word]) {
        let given = operands.iter().filter(|word| !word.is_option() && word.form != WordForm::Unknown);
        // A pattern stands for the folder in which it starts.
        let starts = given.map(|word| match word.text.split_once(['*', '{']) {
            Some((start, _)) => start.rsplit_once('/').map_or(".", |(folder, _)| folder),
            None => word.text.as_str(),
        });
        let mut tops: Vec<_> = starts.flat_map(|start| self.places(start, &call.folders)).collect();
        tops.retain(|top| top.exists());
        // rustfmt also formats a file's modules, which lie in that file's folder.
        if call.words[0].text == "rustfmt" {
            for top in tops.iter_mut().filter(|top| top.is_file()) {
                top.pop();
            }
        }
        if tops.is_empty() || rewriting == Rewriting::RunsHooks {
            tops = self.places(".", &call.folders);
        }
        let endings: Vec<_> =
            known_tools::endings_for(&call.words).iter().map(|ending| ending.to_string()).collect();
        for top in tops.iter().map(|top| comparable(top)) {
            self.clues.rewriters.push(Rewriter { rewriting, top, endings: endings.clone() });
        }
    }

    fn add_mentions(&mut self, mentions: Vec<Mention>) {
        for mention in mentions {
            match mention {
                Mention::Path(path) => {
                    self.clues.names.insert(hash(&short_form(&path)));
                    // A name that starts with a dot may also be an ending, as in `name.endswith('.py')`.
                    if let Some(ending) = path.strip_prefix('.') {
                        self.add_search(Rewriting::Replaces, vec![ending.to_owned()]);
                    }
                }
                Mention::Template(path) => {
                    self.clues.templates.insert(short_form(&path));
                }
                Mention::Ending(ending) => self.add_search(Rewriting::Replaces, vec![ending]),
            }
        }
    }

    /// Records a search of the whole workspace for files with these endings.
    fn add_search(&mut self, rewriting: Rewriting, mut endings: Vec<String>) {
        endings.iter_mut().for_each(|ending| ending.make_ascii_lowercase());
        self.clues.rewriters.push(Rewriter { rewriting, top: comparable(&self.bounds.root), endings });
    }

    /// The absolute paths that a word may mean. A link gives two, because a command may replace it or write through it.
    fn places(&self, word: &str, folders: &PossibleFolders) -> Vec<PathBuf> {
        let given = folders.iter().map(|folder| self.bounds.join(folder, Path::new(word)));
        let link_itself = |path: &Path| Some(real(path.parent()?)?.join(path.file_name()?));
        given.flat_map(|path| [real(&path), link_itself(&path)]).flatten().collect()
    }
}

/// Whether the whole name of the written file is computed, as in `> "$f"` or `mv x "$f"`.
fn writes_computed_name(part: &ShellPart) -> bool {
    let target = match part {
        ShellPart::Write(target, _) => Some(target),
        ShellPart::Call(call) if call.words[0].is_one_of(&["mv", "cp"]) => call.words.last(),
        _ => None,
    };
    target.is_some_and(|word| *word == Word::unknown())
}

/// The words, numbers and operators of a text, in lower case. `parseUrl` and `parse_url` have the same two.
pub fn words_in(text: &str) -> impl Iterator<Item = String> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[A-Z]+[a-z]*|[a-z]+|[0-9]+|[^\x00-\x7F\s]|[<>=!+*/&%#-]").expect("it is valid")
    });
    WORD.find_iter(text).map(|word| word.as_str().to_lowercase())
}

fn word_hashes(text: &str) -> Vec<u32> {
    let without_escapes = text.replace("\\n", " ").replace("\\t", " ").replace("\\b", " ");
    words_in(&without_escapes).map(|word| hash(&word)).collect()
}

/// The path in lower case and with forward slashes, so that it compares alike on every system.
fn comparable(path: &Path) -> String {
    path.to_string_lossy().replace(MAIN_SEPARATOR, "/").to_lowercase()
}

/// A path's last name, with its folder's name if that is spelt out. So `../src/a.py` gives `src/a.py`.
fn short_form(path: &str) -> String {
    let mut names = path.rsplit('/').filter(|name| !name.is_empty());
    let name = names.next().unwrap_or_default();
    match names.next().filter(|folder| ![".", ".."].contains(folder) && !folder.contains('*')) {
        Some(folder) => format!("{folder}/{name}").to_lowercase(),
        None => name.to_lowercase(),
    }
}

/// The two ways in which a text may refer to `/work/src/a.py`: as `src/a.py` and as `a.py`.
fn short_forms(path: &str) -> [String; 2] {
    [short_form(path), path.rsplit('/').next().unwrap_or_default().to_owned()]
}

/// Whether a template fits the path. A `*` stands for no slash and no dot, so `part*` does not fit `parts.py`.
fn fits_any<'a>(mut templates: impl Iterator<Item = &'a String>, path: &str) -> bool {
    let marks = |text: &str| text.matches(['/', '.']).count();
    let forms = short_forms(path);
    templates.any(|template| {
        forms.iter().any(|form| marks(form) == marks(template) && WildMatch::new(template).matches(form))
    })
}

fn hash(text: &str) -> u32 {
    let hash = blake3::hash(text.as_bytes());
    u32::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}
