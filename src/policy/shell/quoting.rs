//! Words: their quotes, patterns and expansions.

use super::Part;
use super::syntax::{Parser, ends_word};
use crate::policy::word::{Form, Word};

const MAX_BRACE_WORDS: usize = 64;

impl Parser<'_> {
    /// The next word, or the words that the plain form of braces makes of it: `src/{a,b}.rs`.
    pub(super) fn words(&mut self) -> Option<Vec<Word>> {
        let start = self.rest;
        let word = self.word()?;
        let written = self.since(start);
        let braces = written.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        match braces {
            // Before a redirection, `{PATH}` sets that variable.
            Some(("", _)) if self.rest.starts_with(['<', '>']) => None,
            Some((before, (choices, after)))
                if !written.contains(['\'', '"', '\\', '$', '`'])
                    && written.matches(['{', '}']).count() == 2
                    && (2..=MAX_BRACE_WORDS).contains(&choices.split(',').count()) =>
            {
                let texts = choices.split(',').map(|choice| format!("{before}{choice}{after}"));
                texts
                    .filter(|text| !text.is_empty())
                    .map(|text| Parser::new(self.script, &text).word())
                    .collect()
            }
            _ => Some(vec![word]),
        }
    }

    pub(super) fn word(&mut self) -> Option<Word> {
        let mut word = Word::literal("");
        if self.rest.strip_prefix('~').is_some_and(|user| user.starts_with(|c| c != '/' && !ends_word(c))) {
            word.form = Form::Unknown;
        }
        let mut unquoted = String::new();
        while let Some(c) = self.rest.chars().next().filter(|&c| !ends_word(c)) {
            self.rest = &self.rest[c.len_utf8()..];
            match c {
                // A line continued inside a word could join an operator or a keyword.
                '\\' if self.eat("\n") => self.rest.starts_with([' ', '\t']).then_some(())?,
                '\\' => word.text.push(self.next()?),
                '\'' => word.text.push_str(self.until('\'')?),
                '"' => self.expanding(&mut word, Some('"'))?,
                '$' if self.rest.starts_with('"') => return None,
                '$' if self.eat("'") => {
                    // Shells disagree on whether `\'` ends this quote.
                    self.until('\'').filter(|text| !text.ends_with('\\'))?;
                    word.form = Form::Unknown;
                }
                '$' | '`' => self.expansion(c, &mut word)?,
                _ => [&mut word.text, &mut unquoted].into_iter().for_each(|text| text.push(c)),
            }
        }
        let between = |open, close| unquoted.split_once(open).and_then(|(_, rest)| rest.rsplit_once(close));
        if between('{', '}').is_some_and(|(inside, _)| inside.contains(',') || inside.contains("..")) {
            word.form = Form::Unknown;
        } else if unquoted.contains(['*', '?']) || between('[', ']').is_some() {
            word.form = word.form.max(Form::Pattern);
        }
        Some(word)
    }

    /// Double-quoted text up to `end`, or all of a here-document.
    pub(super) fn expanding(&mut self, word: &mut Word, end: Option<char>) -> Option<()> {
        if end.is_some()
            && let Some((text, rest)) = quoted_message(self.rest)
        {
            word.text.push_str(text);
            self.rest = rest;
            return Some(());
        }
        loop {
            match self.next() {
                next if next == end => return Some(()),
                None => return None,
                Some('\\') if self.eat("\n") => {}
                Some('\\') if self.rest.starts_with(['$', '`', '"', '\\']) => word.text.push(self.next()?),
                Some(c @ ('$' | '`')) => self.expansion(c, word)?,
                Some(c) => word.text.push(c),
            }
        }
    }

    /// The commands after `$(` or `<(`.
    pub(super) fn substitution(&mut self) -> Option<()> {
        let start = self.rest;
        self.subshell()?;
        // The bash of macOS looks for the `)` in comments and here-documents too.
        if ["#", "<<"].iter().any(|hider| self.since(start).contains(hider)) {
            self.script.unread("substitution");
        }
        Some(())
    }

    /// What follows `((`. It can set variables, and some shells run it as commands.
    pub(super) fn arithmetic(&mut self) -> Option<()> {
        let text = self.take_while(|c| !"()'\"`\\\n#".contains(c));
        self.script.unread(text);
        self.eat("))").then_some(())
    }

    /// What follows a `$` or a backquote.
    fn expansion(&mut self, opener: char, word: &mut Word) -> Option<()> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if opener == '`' {
            let source = self.until('`').filter(|source| !source.contains('\\'))?;
            self.script.source(source);
        } else if self.eat("((") {
            self.arithmetic()?;
        } else if self.eat("(") {
            self.substitution()?;
        } else if self.eat("{") {
            match self.until('}').filter(|text| !text.contains(['{', '(', '\'', '"', '`', '\\', '\n']))? {
                name if name.chars().all(is_name) => self.script.parts.push(Part::Get(name.to_owned())),
                text => self.script.unread(text),
            }
        } else if self.rest.starts_with(is_name) {
            let name = self.take_while(is_name);
            // zsh evaluates `$name[…]`.
            (!self.rest.starts_with('[') && !self.rest.starts_with("\\\n")).then_some(())?;
            self.script.parts.push(Part::Get(name.to_owned()));
        } else if self.rest.starts_with(['[', '=', '~', '^', '+']) || self.rest.starts_with("\\\n") {
            return None;
        } else if !["$", "@", "*", "#", "!", "-"].iter().any(|special| self.eat(special)) {
            // An exit status is a number, and which one makes no difference here.
            word.text.push(if self.eat("?") { '0' } else { '$' });
            return (!word.text.ends_with('0') || !self.rest.starts_with('[')).then_some(());
        } else if self.rest.starts_with(|c| is_name(c) || "[({".contains(c)) {
            return None;
        }
        word.form = Form::Unknown;
        Some(())
    }
}

/// The text of `$(cat <<'EOF' … EOF)"`, which is how agents pass a commit message, and what follows it.
fn quoted_message(source: &str) -> Option<(&str, &str)> {
    let (text, rest) = source.strip_prefix("$(cat <<'EOF'\n")?.split_once("\nEOF")?;
    let rest = rest.strip_prefix('\n')?.trim_start_matches(' ').strip_prefix(")\"")?;
    // The bash of macOS pairs quotes and brackets inside the text, and may end it early or late.
    let could_escape =
        (text.contains(')') && text.contains(['$', '`', '"'])) || rest.contains(['\'', '"', '\\', '#']);
    (!could_escape && !text.starts_with("EOF")).then_some((text, rest))
}
