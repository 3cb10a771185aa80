//! A command rule: the first words of the commands that it covers.

use std::fmt;

use super::shell::{self, ShellPart};
use super::windows;
use super::word::{Word, WordForm, assigned_name};
use crate::domain::Failure;
use crate::domain::text::{one_line, quoted};

const MAX_RULE_BYTES: usize = 1000;
const GIVE_FIRST_WORDS: &str = "Give the first words of one command, such as 'just test'.";

/// Checks an entry for `allow_commands`.
pub fn check_rule(rule: &str) -> Result<(), Failure> {
    Prefix::allowance(rule).map(drop)
}

/// Checks an entry for `deny_commands`.
pub fn check_denial(rule: &str) -> Result<(), Failure> {
    Prefix::denial(rule).map(drop)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prefix(pub Vec<String>);

impl Prefix {
    /// Parses an allow rule. Wrappers are looked through, so a rule that starts with one would never match.
    pub fn allowance(rule: &str) -> Result<Self, Failure> {
        let prefix = Self::parse(rule)?;
        match shell::parse(&prefix.to_string()).first() {
            Some(ShellPart::Wrapper(_)) => {
                Err(bad_rule(rule, "wraps another command", "Give the inner command alone."))
            }
            _ => Ok(prefix),
        }
    }

    fn parse(rule: &str) -> Result<Self, Failure> {
        let refuse = |cause| bad_rule(rule, cause, GIVE_FIRST_WORDS);
        let text = rule.trim();
        let text = text.strip_suffix(":*").unwrap_or_else(|| text.trim_end_matches('*'));
        if text.len() > MAX_RULE_BYTES || text.contains(|c: char| c.is_control() && c != '\t') {
            return Err(refuse("is not one short line"));
        }
        let words = shlex::split(text).ok_or_else(|| refuse("has an open quote"))?;
        if !text.contains(['\'', '"']) && text.contains([';', '&', '|', '<', '>', '`', '$', '(', ')']) {
            return Err(refuse("holds shell syntax"));
        }
        match words.as_slice() {
            [] => Err(refuse("names no command")),
            [first, ..] if first.is_empty() => Err(refuse("names no command")),
            [first, rest @ ..]
                if assigned_name(first).is_some() && !(rest.is_empty() && first.ends_with('=')) =>
            {
                Err(bad_rule(
                    rule,
                    "sets a variable",
                    "Give the command as one rule, and 'NAME=' as another.",
                ))
            }
            _ => Ok(Self(words)),
        }
    }

    /// The words of a denial need not be adjacent, so a `*` between them adds nothing.
    pub fn denial(rule: &str) -> Result<Self, Failure> {
        let mut prefix = Self::parse(rule)?;
        prefix.0.retain(|word| word != "*");
        if prefix.0.iter().any(|word| word.contains('*')) {
            return Err(bad_rule(rule, "has a * inside a word", "Write the word in full."));
        }
        if prefix.0.is_empty() {
            return Err(bad_rule("", "names no command", GIVE_FIRST_WORDS));
        }
        Ok(prefix)
    }

    pub fn of(words: &[Word]) -> Self {
        Self(words.iter().map(|word| word.text.clone()).collect())
    }

    /// How many words the longest of the `rules` has that `words` start with.
    pub fn longest_match(rules: &[Self], words: &[Word]) -> Option<usize> {
        rules.iter().filter(|rule| rule.starts(words)).map(|rule| rule.0.len()).max()
    }

    /// Whether `words` start with this prefix.
    pub fn starts(&self, words: &[Word]) -> bool {
        // A command from PowerShell has its program in one spelling, and the rule may have another.
        let is_same = |at: usize, rule: &str, word: &Word| {
            word.form == WordForm::Literal
                && (word.text == rule || (at == 0 && word.text == windows::program(rule)))
        };
        self.0.len() <= words.len()
            && self.0.iter().enumerate().all(|(at, rule)| is_same(at, rule, &words[at]))
    }

    /// The prefix of the commands that both cover.
    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let (short, long) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        long.0.starts_with(&short.0).then(|| long.clone())
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |c: char| c.is_alphanumeric() || "-_./:=@%+,~[".contains(c);
        let quote = |word: &String| match word.chars().all(plain) && !word.is_empty() {
            true => word.clone(),
            false => quoted(word),
        };
        f.write_str(&self.0.iter().map(quote).collect::<Vec<_>>().join(" "))
    }
}

fn bad_rule(rule: &str, cause: &str, remedy: &str) -> Failure {
    Failure::invalid(format!("The rule '{}' {cause}.", one_line(rule, 80)), remedy)
}

/// The sentence that tells how to add these rules.
pub fn allow_hint(rules: &[String]) -> Option<String> {
    let line = |rule| Some(format!("`understudy allow {}`", shlex::try_quote(rule).ok()?));
    let lines: Vec<_> = rules.iter().take(5).map(String::as_str).filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("To allow it, the user can run {}.", lines.join(" and ")))
}
