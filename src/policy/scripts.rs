//! Finding the text of the scripts that a command runs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::paths::PathBounds;
use super::shell::{self, ShellCall, ShellPart};

/// A larger file is a bundled tool, whose text says nothing about this project.
const MAX_SCRIPT_BYTES: u64 = 64 << 10;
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

/// The command line and the scripts that it runs, directly or through others.
pub struct ScriptsOfCommand {
    /// The command line comes first.
    pub scripts: Vec<Script>,
    /// The words that name a script's file.
    pub file_words: HashSet<String>,
}

impl ScriptsOfCommand {
    pub fn find(command: &str, folder: &Path, bounds: &PathBounds) -> Self {
        let mut found = Self { scripts: vec![in_shell(command, folder)], file_words: HashSet::new() };
        let mut next = 0;
        while let Some(script) = found.scripts.get(next) {
            let mut more = Vec::new();
            for part in script.parts.iter().flatten() {
                let ShellPart::Call(call) = part else { continue };
                for folder in call.folders.iter().map(|folder| bounds.absolute(folder)) {
                    more.extend(tasks_run_by(call, &folder).iter().map(|task| in_shell(task, &folder)));
                    for (word, file) in files_run_by(call, &folder, bounds) {
                        more.extend(in_file(&file, &folder));
                        found.file_words.insert(word.to_owned());
                    }
                }
            }
            found.scripts.extend(more);
            found.scripts.truncate(MAX_TEXTS);
            next += 1;
        }
        found
    }
}

fn in_shell(text: &str, folder: &Path) -> Script {
    Script { text: text.to_owned(), parts: Some(shell::parse_in(text, folder)) }
}

fn in_file(file: &Path, folder: &Path) -> Option<Script> {
    let text = read(file)?;
    let first_line = text.lines().next().unwrap_or_default();
    let is_shell = match first_line.starts_with("#!") {
        true => first_line.split([' ', '/']).any(|word| SHELL_ENDINGS.contains(&word)),
        false => file.extension().is_none_or(|ending| SHELL_ENDINGS.iter().any(|known| ending == *known)),
    };
    Some(if is_shell { in_shell(&text, folder) } else { Script { text, parts: None } })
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
    let patches = words().filter(|word| word.ends_with(".patch") || word.ends_with(".diff"));
    program.map(|file| (name, file)).into_iter().chain(script).chain(patches.filter_map(as_file)).collect()
}

fn is_runner(word: &str) -> bool {
    let name = Path::new(word).file_stem().and_then(OsStr::to_str).unwrap_or(word);
    RUNNERS.contains(&name.trim_end_matches(|character: char| character.is_ascii_digit()))
}

/// The commands behind `npm run NAME` or `make NAME`.
fn tasks_run_by(call: &ShellCall, folder: &Path) -> Vec<String> {
    let names = call.words[1..].iter().map(|word| word.text.as_str());
    let text_of = |files: &[&str]| files.iter().find_map(|file| read(&folder.join(file))).unwrap_or_default();
    match call.words[0].text.as_str() {
        "npm" | "pnpm" | "yarn" | "bun" => {
            let package: serde_json::Value =
                serde_json::from_str(&text_of(&["package.json"])).unwrap_or_default();
            names.filter_map(|name| package["scripts"][name].as_str()).map(str::to_owned).collect()
        }
        "make" | "just" => {
            let recipes = text_of(&["Makefile", "makefile", "justfile"]);
            names.map(|name| recipe(&recipes, name)).collect()
        }
        _ => Vec::new(),
    }
}

fn recipe(recipes: &str, name: &str) -> String {
    let is_heading = |line: &str| line.split_once(':').is_some_and(|(target, _)| target.trim_end() == name);
    let after_heading = recipes.lines().skip_while(|line| !is_heading(line)).skip(1);
    let lines = after_heading.take_while(|line| line.starts_with([' ', '\t']));
    lines.map(|line| line.trim_start().trim_start_matches(['@', '-'])).collect::<Vec<_>>().join("\n")
}
