//! Finding the text of the scripts that a command runs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::effects::is_reading;
use super::paths::PathBounds;
use super::shell::{self, ShellCall, ShellPart};
use super::word::Word;

/// A larger file is a bundled tool, whose text says nothing about this project.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;
/// The most scripts that are read for one command.
const MAX_TEXTS: usize = 12;
/// The first file after one of these words is run.
const RUNNERS: &[&str] = &[
    "sh",
    "bash",
    "zsh",
    "dash",
    "source",
    ".",
    "python",
    "node",
    "tsx",
    "ts-node",
    "deno",
    "bun",
    "ruby",
    "perl",
    "php",
    "pwsh",
    "powershell",
    "run",
];
const SHELL_ENDINGS: [&str; 3] = ["sh", "bash", "zsh"];

/// A command line, or a script that it runs.
pub struct Script {
    pub text: String,
    /// `None` for a language that is not a shell's.
    pub parts: Option<Vec<ShellPart>>,
}

impl Script {
    /// Whether this is a program in another language than a shell's that seems to search for files.
    pub fn may_search(&self) -> bool {
        const SIGNS: [&str; 8] =
            ["walk(", "glob", "listdir", "iterdir", "readdir", "ls-files", "grep", "argv[1:]"];
        self.parts.is_none() && SIGNS.iter().any(|sign| self.text.contains(sign))
    }

    /// False only for a program that shows no sign of writing a file. A shell script is judged part by part instead.
    pub fn may_write(&self) -> bool {
        const SIGNS: [&str; 17] = [
            "write",
            "save",
            "dump",
            "copy",
            "move",
            "rename",
            "to_",
            "export",
            "'w",
            "\"w",
            "'a'",
            "\"a\"",
            "exec",
            "inplace",
            "subprocess",
            "system(",
            "+++ ",
        ];
        let text = self.text.to_lowercase();
        self.parts.is_some() || SIGNS.iter().any(|sign| text.contains(sign))
    }
}

/// The command line and the scripts that it runs, directly or through others.
#[derive(Default)]
pub struct ScriptsOfCommand {
    /// The command line comes first.
    pub scripts: Vec<Script>,
    /// The words that name a script's file.
    pub script_words: HashSet<String>,
    /// The `script_words` whose script is given to an interpreter and shows no sign of writing a file.
    pub reader_words: HashSet<String>,
    /// The tasks whose text has been found, such as `format` in `npm run format`.
    pub task_names: HashSet<String>,
}

impl ScriptsOfCommand {
    pub fn find(command: &str, folder: &Path, bounds: &PathBounds) -> Self {
        let mut found = Self { scripts: vec![shell_script(command, folder)], ..Self::default() };
        let mut next = 0;
        while let Some(script) = found.scripts.get(next) {
            let (parts, runs_own_file) = (script.parts.clone(), runs_what_it_writes(script));
            for part in parts.iter().flatten() {
                found.add_scripts_of(part, runs_own_file, bounds);
            }
            found.scripts.truncate(MAX_TEXTS);
            next += 1;
        }
        found
    }

    fn add_scripts_of(&mut self, part: &ShellPart, runs_own_file: bool, bounds: &PathBounds) {
        match part {
            ShellPart::Read(source, folders) if is_patch(&source.text) => {
                for folder in folders.iter() {
                    self.scripts.extend(script_in_file(&bounds.join(folder, source.path()), folder));
                }
            }
            ShellPart::Call(call) => {
                // A here-document is a program, unless it is only printed into a file that nothing runs.
                if !call.input.is_empty() && (!is_reading(part) || runs_own_file) {
                    self.scripts.push(Script { text: call.input.clone(), parts: None });
                }
                for folder in call.folders.iter() {
                    self.add_tasks_and_files(call, &bounds.absolute(folder), bounds);
                }
            }
            _ => {}
        }
    }

    fn add_tasks_and_files(&mut self, call: &ShellCall, folder: &Path, bounds: &PathBounds) {
        for (name, text) in tasks_run_by(call, folder) {
            self.scripts.push(shell_script(&text, folder));
            self.task_names.insert(name.to_owned());
        }
        for (word, file) in files_run_by(call, folder, bounds) {
            let script = script_in_file(&file, folder);
            let is_operand = word != call.words[0].text;
            if is_operand && script.as_ref().is_some_and(|script| !script.may_write()) {
                self.reader_words.insert(word.to_owned());
            }
            self.scripts.extend(script);
            self.script_words.insert(word.to_owned());
        }
    }
}

/// Whether the script writes a file and then runs it, as in `cat > fix.py <<E … E; python fix.py`.
fn runs_what_it_writes(script: &Script) -> bool {
    let parts = || script.parts.iter().flatten();
    let is_written =
        |word: &Word| parts().any(|part| matches!(part, ShellPart::Write(target, _) if target == word));
    parts().any(|part| match part {
        ShellPart::Call(call) => call.words.iter().skip_while(|word| !is_runner(&word.text)).any(is_written),
        _ => false,
    })
}

fn shell_script(text: &str, folder: &Path) -> Script {
    Script { text: text.to_owned(), parts: Some(shell::parse_in(text, folder)) }
}

fn script_in_file(file: &Path, folder: &Path) -> Option<Script> {
    let text = read(file)?;
    let first_line = text.lines().next().unwrap_or_default();
    let is_shell = match first_line.starts_with("#!") {
        true => first_line.split([' ', '/']).any(|word| SHELL_ENDINGS.contains(&word)),
        false => file.extension().is_none_or(|ending| SHELL_ENDINGS.iter().any(|known| ending == *known)),
    };
    Some(if is_shell { shell_script(&text, folder) } else { Script { text, parts: None } })
}

/// `None` for anything but a small text file.
fn read(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_SCRIPT_BYTES)?;
    let bytes = std::fs::read(file).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()).filter(|text| !text.contains('\0'))
}

/// The program, the script that an interpreter is given, and any patch. Each comes with the word that names it.
fn files_run_by<'a>(call: &'a ShellCall, folder: &Path, bounds: &PathBounds) -> Vec<(&'a str, PathBuf)> {
    let words = || call.words.iter().map(|word| word.text.as_str());
    let as_file =
        |word: &'a str| Some((word, bounds.join(folder, Path::new(word)))).filter(|(_, file)| file.is_file());
    let name = call.words[0].text.as_str();
    let program = which::which_in(name, bounds.program_folders.as_ref(), folder).ok();
    let script = words().skip_while(|word| !is_runner(word)).skip(1).find_map(as_file);
    let module = words().skip_while(|word| *word != "-m").nth(1);
    let module = module.map(|name| (name, folder.join(name.replace('.', "/") + ".py")));
    let patches = words().filter(|word| is_patch(word));
    program
        .map(|file| (name, file))
        .into_iter()
        .chain(script)
        .chain(module)
        .chain(patches.filter_map(as_file))
        .collect()
}

fn is_patch(word: &str) -> bool {
    word.ends_with(".patch") || word.ends_with(".diff")
}

fn is_runner(word: &str) -> bool {
    let name = Path::new(word).file_stem().and_then(OsStr::to_str).unwrap_or(word);
    RUNNERS.contains(&name.trim_end_matches(|character: char| character.is_ascii_digit()))
}

/// For `npm run NAME` or `make NAME`, the name and the commands behind it.
fn tasks_run_by<'a>(call: &'a ShellCall, folder: &Path) -> Vec<(&'a str, String)> {
    let names = call.words[1..].iter().map(|word| word.text.as_str());
    let text_of = |files: &[&str]| files.iter().find_map(|file| read(&folder.join(file))).unwrap_or_default();
    match call.words[0].text.as_str() {
        "npm" | "pnpm" | "yarn" | "bun" => {
            let package: serde_json::Value =
                serde_json::from_str(&text_of(&["package.json"])).unwrap_or_default();
            names.filter_map(|name| Some((name, package["scripts"][name].as_str()?.to_owned()))).collect()
        }
        "make" | "just" => {
            let recipes = text_of(&["Makefile", "makefile", "justfile"]);
            names.filter_map(|name| Some((name, recipe(&recipes, name)?))).collect()
        }
        _ => Vec::new(),
    }
}

/// A make target's commands, as a shell script. The targets that it depends on become a call of `make` in the first line.
fn recipe(recipes: &str, name: &str) -> Option<String> {
    let mut lines = recipes.lines();
    let (_, needs) =
        lines.find_map(|line| line.split_once(':').filter(|(target, _)| target.trim_end() == name))?;
    let steps = lines.take_while(|line| line.starts_with([' ', '\t']));
    let steps = steps.map(|line| line.trim_start().trim_start_matches(['@', '-']));
    let targets = needs
        .split_whitespace()
        .filter(|need| recipes.lines().any(|line| line.starts_with(&format!("{need}:"))));
    Some(format!("make {}\n{}", targets.collect::<Vec<_>>().join(" "), steps.collect::<Vec<_>>().join("\n")))
}
