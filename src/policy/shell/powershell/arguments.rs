//! A command's arguments once their values are worked out, and matching them to a cmdlet's parameters.

use super::characters::is_dash;
use super::cmdlets::{COMMON, FileCmdlet, ParameterRole};
use crate::policy::windows;
use crate::policy::word::{Word, WordForm};

pub enum EvaluatedArgument {
    /// `-Name`, or `-Name:value`.
    Parameter { name: String, value: Option<Vec<Word>> },
    /// One value, or the items of a list.
    Value { words: Vec<Word>, spelling: Spelling },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Quoted,
    /// `a,b` is a list to a cmdlet, and one word to a program.
    ListWithoutSpaces,
    Other,
}

/// The arguments of a cmdlet that works on files.
#[derive(Default)]
pub struct BoundArguments {
    values: Vec<(ParameterRole, Word)>,
    roles: Vec<ParameterRole>,
    /// The full names of the parameters that were named.
    pub names: Vec<&'static str>,
}

impl BoundArguments {
    /// `None` if an argument fits no parameter that we know.
    pub fn new(cmdlet: &FileCmdlet, arguments: &[EvaluatedArgument]) -> Option<Self> {
        let mut bound = Self::default();
        let mut unnamed = Vec::new();
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let EvaluatedArgument::Parameter { name, value } = argument else {
                unnamed.push(argument.as_value()?);
                continue;
            };
            let (name, role) = parameter(cmdlet, name)?;
            bound.names.push(name);
            match (role, value) {
                (ParameterRole::Switch | ParameterRole::Recurse | ParameterRole::Force, _) => {
                    bound.add(role, &[])
                }
                (_, Some(words)) => bound.add(role, words),
                (_, None) => bound.add(role, arguments.next()?.as_value()?),
            }
        }
        let is_free = |role: &&ParameterRole| match role {
            ParameterRole::Path => !bound.has(ParameterRole::Path) && !bound.has(ParameterRole::LiteralPath),
            // Several parameters have each of these roles, so one that is named may not be the one with a position.
            ParameterRole::Other | ParameterRole::Filter => true,
            role => !bound.has(**role),
        };
        let free: Vec<ParameterRole> = cmdlet.positions.iter().filter(is_free).copied().collect();
        for (at, words) in unnamed.into_iter().enumerate() {
            bound.add(*free.get(at)?, words);
        }
        Some(bound)
    }

    pub fn has(&self, role: ParameterRole) -> bool {
        self.roles.contains(&role)
    }

    pub fn values(&self, wanted: ParameterRole) -> impl Iterator<Item = &Word> {
        self.values.iter().filter(move |(role, _)| *role == wanted).map(|(_, word)| word)
    }

    fn add(&mut self, role: ParameterRole, words: &[Word]) {
        self.roles.push(role);
        self.values.extend(words.iter().map(|word| (role, word.clone())));
    }
}

impl EvaluatedArgument {
    pub fn words(&self) -> &[Word] {
        match self {
            Self::Parameter { value, .. } => value.as_deref().unwrap_or_default(),
            Self::Value { words, .. } => words,
        }
    }

    pub fn parameter_name(&self) -> Option<&str> {
        match self {
            Self::Parameter { name, .. } => Some(name),
            Self::Value { .. } => None,
        }
    }

    /// `None` for a parameter, and for a word such as `--` or `-a.b`, which a cmdlet does not take as it stands.
    fn as_value(&self) -> Option<&[Word]> {
        let has_leading_dash =
            |word: &Word| word.text.starts_with(is_dash) && word.text.parse::<i64>().is_err();
        match self {
            Self::Value { words, spelling }
                if *spelling == Spelling::Quoted || !words.first().is_some_and(has_leading_dash) =>
            {
                Some(words)
            }
            _ => None,
        }
    }
}

/// The words that a program gets for these arguments.
pub fn for_program(arguments: &[EvaluatedArgument]) -> Vec<Word> {
    let mut all = Vec::new();
    for argument in arguments {
        let mut words: Vec<Word> = argument.words().iter().map(with_forward_slashes).collect();
        if matches!(argument, EvaluatedArgument::Value { spelling: Spelling::ListWithoutSpaces, .. }) {
            let join = |all: Word, next: Word| Word {
                text: all.text + "," + &next.text,
                form: all.form.max(next.form),
            };
            words = words.into_iter().reduce(join).into_iter().collect();
        }
        match (argument.parameter_name(), words.first_mut()) {
            (Some(name), Some(value)) => value.text.insert_str(0, &format!("-{name}:")),
            (Some(name), None) => all.push(Word::literal(format!("-{name}"))),
            (None, _) => {}
        }
        all.append(&mut words);
    }
    all
}

pub fn with_forward_slashes(word: &Word) -> Word {
    if !windows::looks_like_path(&word.text) {
        return word.clone();
    }
    let text = match word.text.split_once('=') {
        Some((option, value)) if word.is_option() => format!("{option}={}", windows::path(value)),
        _ => windows::path(&word.text),
    };
    Word { text, form: word.form }
}

/// Windows PowerShell passes on the double quotes in an argument unescaped, so the program drops them and may
/// split it there. These are the most words that could come of that. `None` if they are the same.
pub fn split_at_quotes(words: &[Word]) -> Option<Vec<Word>> {
    // A path with a space is put in quotes, and the backslash at its end then escapes the closing one.
    let breaks_quoting = |word: &Word| {
        word.text.contains('"') || (word.text.contains(' ') && word.text.ends_with(['\\', '/']))
    };
    let first = 1 + words[1..].iter().position(breaks_quoting)?;
    let mut split = words[..first].to_vec();
    for word in &words[first..] {
        if word.form == WordForm::Unknown {
            split.push(word.clone());
        } else {
            split.extend(word.text.replace('"', "").split_whitespace().map(Word::literal));
        }
    }
    Some(split)
}

/// A name may be cut short for as long as it fits one parameter. The cmdlet's own come before the common ones.
fn parameter(cmdlet: &FileCmdlet, written: &str) -> Option<(&'static str, ParameterRole)> {
    let own = || cmdlet.parameters.iter().copied().flatten();
    if let Some(exact) = own().chain(COMMON).find(|(name, _)| name.eq_ignore_ascii_case(written)) {
        return Some(*exact);
    }
    let written = written.to_lowercase();
    let fits = |(name, _): &&(&str, ParameterRole)| name.to_lowercase().starts_with(&written);
    let mut fitting: Vec<_> = own().filter(fits).collect();
    // One letter is more likely a parameter that we have not listed, as `-V` is `-Variable` to `Tee-Object`.
    if fitting.is_empty() && written.len() > 1 {
        fitting.extend(COMMON.iter().filter(fits));
    }
    let first = **fitting.first()?;
    fitting.iter().all(|(_, role)| *role == first.1).then_some(first)
}
