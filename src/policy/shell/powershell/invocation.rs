//! PowerShell's own command line: which program is PowerShell, and what it is told to run.

use std::sync::LazyLock;

use regex::Regex;

use crate::policy::windows;
use crate::policy::word::{Word, WordForm};

/// Where installers put it. A program of that name anywhere else could be anything.
static INSTALL_FOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let version = r"[^/.][^/]*";
    let folders = [
        r"/?[a-z]:/windows/(system32|syswow64|sysnative)/windowspowershell/v1\.0".to_owned(),
        format!(r"/?[a-z]:/program files( \(x86\))?/(powershell|windowsapps)/{version}"),
        r"/?[a-z]:/users/[^/.][^/]*/(appdata/local/microsoft/windowsapps|scoop/shims|\.dotnet/tools)"
            .to_owned(),
        format!(r"/(opt|usr/local)/microsoft/powershell/{version}"),
    ];
    Regex::new(&format!("^({})$", folders.join("|"))).expect("it is valid")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edition {
    /// `powershell`, version 5.1, which comes with Windows.
    Desktop,
    /// `pwsh`.
    Core,
}

/// What PowerShell is told to run.
#[derive(Debug, PartialEq, Eq)]
pub enum PowerShellInvocation {
    Command(String),
    File,
}

#[derive(Clone, Copy)]
enum OptionMeaning {
    Switch,
    TakesValue,
    Command,
    File,
}

/// The options that change nothing about what runs, and the two that say what does. Each may be cut down to the
/// second word.
const OPTIONS: [(&str, &str, OptionMeaning); 13] = [
    ("noprofile", "nop", OptionMeaning::Switch),
    ("nologo", "nol", OptionMeaning::Switch),
    ("noninteractive", "noni", OptionMeaning::Switch),
    ("login", "l", OptionMeaning::Switch),
    ("sta", "sta", OptionMeaning::Switch),
    ("mta", "mta", OptionMeaning::Switch),
    ("executionpolicy", "ex", OptionMeaning::TakesValue),
    ("ep", "ep", OptionMeaning::TakesValue),
    ("inputformat", "inp", OptionMeaning::TakesValue),
    ("outputformat", "o", OptionMeaning::TakesValue),
    ("windowstyle", "win", OptionMeaning::TakesValue),
    ("command", "c", OptionMeaning::Command),
    ("file", "f", OptionMeaning::File),
];

impl Edition {
    /// `None` for a program that is not known to be PowerShell.
    pub fn of(program: &str) -> Option<Self> {
        let spelling = windows::program(program).to_lowercase();
        let (folder, name) =
            spelling.rsplit_once('/').map_or((None, &*spelling), |(folder, name)| (Some(folder), name));
        let edition = [Self::Desktop, Self::Core].into_iter().find(|edition| edition.program() == name)?;
        // Where there are no drives, `C:/Windows` is a folder in the workspace.
        let is_relative = !cfg!(windows) && program.contains('/') && !program.starts_with('/');
        (folder.is_none_or(|folder| INSTALL_FOLDER.is_match(folder)) && !is_relative).then_some(edition)
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Desktop => "powershell",
            Self::Core => "pwsh",
        }
    }
}

impl PowerShellInvocation {
    /// `None` when the script is encoded or comes on the input, and with any option that we do not know.
    pub fn of(edition: Edition, mut args: &[Word]) -> Option<Self> {
        loop {
            let (first, rest) = args.split_first().filter(|(first, _)| first.form == WordForm::Literal)?;
            let Some(option) = first.text.strip_prefix('-').map(str::to_lowercase) else {
                return match edition {
                    _ if first.text.starts_with('/') && !first.text.ends_with(".ps1") => None,
                    Edition::Desktop => Self::command(args),
                    Edition::Core => Self::file(args),
                };
            };
            let is_given = |(name, shortest, _): &(&str, &str, OptionMeaning)| {
                name.starts_with(&option) && option.starts_with(shortest)
            };
            args = match OPTIONS.into_iter().find(is_given)?.2 {
                OptionMeaning::Switch => rest,
                OptionMeaning::TakesValue => {
                    rest.split_first().filter(|(value, _)| value.form == WordForm::Literal)?.1
                }
                OptionMeaning::Command => return Self::command(rest),
                OptionMeaning::File => return Self::file(rest),
            };
        }
    }

    /// Whether these arguments make PowerShell run a script file.
    pub fn is_of_file(args: &[Word]) -> bool {
        Self::of(Edition::Core, args) == Some(Self::File)
    }

    fn command(words: &[Word]) -> Option<Self> {
        let texts = words.iter().map(|word| (word.form == WordForm::Literal).then_some(word.text.as_str()));
        let script = texts.collect::<Option<Vec<_>>>()?.join(" ");
        (!words.is_empty() && script != "-").then_some(Self::Command(script))
    }

    fn file(words: &[Word]) -> Option<Self> {
        let is_script =
            |word: &&Word| word.form == WordForm::Literal && word.text.to_lowercase().ends_with(".ps1");
        words.first().filter(is_script).map(|_| Self::File)
    }
}
