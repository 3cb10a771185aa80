//! Lists of commands and the words in them, each of which may hold the other.

use super::here_document::HereDocument;
use super::word_text::{
    ends_word, expand_plain_braces, form_of_unquoted, is_name_character, quoted_message,
    starts_with_named_home,
};
use crate::policy::shell::cursor::TextCursor;
use crate::policy::shell::limits::MAX_DEPTH;
use crate::policy::shell::part::ShellPart;
use crate::policy::shell::recorder::PartRecorder;
use crate::policy::word::{Word, WordForm, assigned_name};

/// Each only decides whether the commands around it run, and all of those are judged anyway.
const KEYWORDS: &[&str] =
    &["if", "then", "elif", "else", "fi", "while", "until", "for", "do", "done", "{", "}", "!"];
/// In both lists, an operator comes before the shorter ones that it starts with.
const REDIRECTS: [&str; 12] = ["<<<", "<<-", "<<", "<>", "<&", "<", "&>>", "&>", ">>", ">|", ">&", ">"];
const SEPARATORS: [&str; 7] = ["&&", "||", "|&", "|", ";", "&", "\n"];

/// Records all that a command line could do. `None` if it has syntax that we do not follow.
pub fn read(recorder: &mut PartRecorder, source: &str) -> Option<()> {
    let mut parser = PosixParser::new(recorder, source);
    parser.list()?;
    let is_at_end = parser.cursor.rest.is_empty() && parser.pending.is_empty();
    is_at_end.then_some(())
}

/// Every method gives `None` at syntax that we do not follow, or that shells read differently.
struct PosixParser<'a> {
    recorder: &'a mut PartRecorder,
    cursor: TextCursor<'a>,
    /// Here-documents whose text starts after the next line break.
    pending: Vec<HereDocument<'a>>,
}

/// Commands.
impl<'a> PosixParser<'a> {
    fn new(recorder: &'a mut PartRecorder, source: &'a str) -> Self {
        Self { recorder, cursor: TextCursor::new(source), pending: Vec::new() }
    }

    /// The commands up to the end of the text or a `)`.
    ///
    /// Only right after `&&` is a `cd` known to have worked. Elsewhere, any folder visited so far is possible.
    fn list(&mut self) -> Option<()> {
        let mut visited = self.recorder.folders.clone();
        let mut open_loops = Vec::new();
        let mut may_be_skipped = false;
        while !self.recorder.is_full() {
            self.skip_blanks();
            if let Some(keyword) = self.keyword() {
                self.recorder.folders.clone_from(&visited);
                may_be_skipped = true;
                self.follow_loops(keyword, &mut open_loops, visited.len())?;
                continue;
            }
            let before = self.recorder.folders.clone();
            self.command()?;
            visited.extend(self.recorder.folders.iter().cloned());
            if may_be_skipped {
                self.recorder.folders.extend(before.iter().cloned());
            }
            if self.cursor.rest.is_empty() || self.cursor.rest.starts_with(')') {
                self.recorder.folders = visited;
                return open_loops.is_empty().then_some(());
            }
            let separator = SEPARATORS.into_iter().find(|separator| self.cursor.eat(separator));
            may_be_skipped = matches!(separator, Some("||" | "|&" | "|"));
            match separator {
                Some("&&") => {}
                Some("|&" | "|") => self.recorder.folders.extend(before),
                _ => self.recorder.folders.clone_from(&visited),
            }
            if separator == Some("\n") {
                self.here_documents()?;
            }
            // Line breaks after an operator do not end its chain.
            while self.skip_blanks().starts_with('\n') {
                self.cursor.next();
                self.here_documents()?;
            }
        }
        None
    }

    /// Takes the next word if it is a keyword.
    fn keyword(&mut self) -> Option<&'a str> {
        let keyword = self.cursor.rest.split(ends_word).next().filter(|word| KEYWORDS.contains(word))?;
        self.cursor.eat(keyword);
        Some(keyword)
    }

    /// `open_loops` has, for each loop that has not ended, how many folders had been visited when it began.
    fn follow_loops(
        &mut self,
        keyword: &str,
        open_loops: &mut Vec<usize>,
        visited_count: usize,
    ) -> Option<()> {
        match keyword {
            "while" | "until" => open_loops.push(visited_count),
            "for" => {
                open_loops.push(visited_count);
                self.loop_variable()?;
            }
            // A `cd` in a loop may repeat any number of times.
            "done" if open_loops.pop()? != visited_count => {
                self.recorder.parts.push(ShellPart::UnknownFolder)
            }
            _ => {}
        }
        Some(())
    }

    /// The `NAME in WORDS…` after `for`.
    fn loop_variable(&mut self) -> Option<()> {
        self.skip_blanks();
        let name = self.cursor.take_while(is_name_character);
        self.skip_blanks();
        if name.is_empty() || !self.cursor.eat("in ") {
            return None;
        }
        while self.skip_blanks().starts_with(|c| !ends_word(c)) {
            let values = self.words()?;
            self.recorder
                .parts
                .extend(values.into_iter().map(|value| ShellPart::Set(name.to_owned(), value)));
        }
        Some(())
    }

    /// The commands after a `(`, and the `)` that ends them.
    fn subshell(&mut self) -> Option<()> {
        let start = self.cursor.rest;
        if self.recorder.depth >= MAX_DEPTH || start.starts_with('\\') {
            return None;
        }
        let outer_folders = self.recorder.folders.clone();
        let outer_documents = std::mem::take(&mut self.pending);
        self.recorder.depth += 1;
        let parsed = self.list();
        self.recorder.depth -= 1;
        parsed?;
        // Shells disagree on where a here-document's text starts if a bracket lies between it and its `<<`.
        let has_line_break = self.cursor.since(start).contains('\n');
        let splits_document = !self.pending.is_empty() || (!outer_documents.is_empty() && has_line_break);
        self.recorder.folders = outer_folders;
        self.pending = outer_documents;
        if splits_document { None } else { self.cursor.expect(")") }
    }

    fn command(&mut self) -> Option<()> {
        if self.cursor.eat("((") {
            self.arithmetic()
        } else if self.cursor.eat("(") {
            self.subshell()
        } else {
            self.simple_command()
        }
    }

    /// Assignments, words and redirections.
    fn simple_command(&mut self) -> Option<()> {
        let mut words = Vec::new();
        let mut input = String::new();
        let first_document = self.pending.len();
        // To a plain `sh`, `&>` ends the command, and words after it are another.
        let mut has_ended = false;
        loop {
            let start = self.skip_blanks();
            if self.cursor.eat_any(&["<(", ">("]) {
                self.substitution()?;
                // The program gets the name of a pipe, which is as harmless as this one.
                words.push(Word::literal("/dev/stdout"));
            } else if let Some((descriptor, operator)) = self.redirection_operator() {
                has_ended |= operator.starts_with('&');
                self.redirection(descriptor, operator, &mut input)?;
            } else if words.len() == 1 && self.cursor.eat("()") {
                self.recorder.unread("function");
                return Some(());
            } else if start.starts_with('(') {
                return None;
            } else if start.chars().next().is_none_or(ends_word) {
                break;
            } else if has_ended {
                return None;
            } else if words.is_empty() && assigned_name(start).is_some() {
                let (name, value) = self.word()?.assignment()?;
                self.recorder.parts.push(ShellPart::Set(name, value));
            } else {
                words.extend(self.words()?);
            }
        }
        self.recorder.call(&words);
        let reader = self.recorder.last_position();
        for document in &mut self.pending[first_document..] {
            document.reader = reader;
        }
        self.recorder.add_input(reader, &input);
        Some(())
    }

    /// Takes an operator such as `2>>`, if one comes next. Returns its digits, which may be none, and the rest.
    fn redirection_operator(&mut self) -> Option<(&'a str, &'static str)> {
        let start = self.cursor.rest;
        let descriptor = self.cursor.take_while(|c| c.is_ascii_digit());
        let Some(operator) = REDIRECTS.into_iter().find(|operator| self.cursor.eat(operator)) else {
            self.cursor.rest = start;
            return None;
        };
        Some((descriptor, operator))
    }

    /// The word after a redirection's operator. The text of a `<<<` is added to `input`.
    fn redirection(&mut self, descriptor: &str, operator: &str, input: &mut String) -> Option<()> {
        // Shells disagree on whether the digits of `10>` and `2&>` are a descriptor or a word.
        let max_digits = if operator.starts_with('&') { 0 } else { 1 };
        if descriptor.len() > max_digits {
            return None;
        }
        let start = self.skip_blanks();
        // zsh gives `>!file` and `>=program` meanings of its own.
        if !start.starts_with(|c| !ends_word(c) && !"!=".contains(c)) {
            return None;
        }
        let target = self.word()?;
        let written = self.cursor.since(start);
        let folders = self.recorder.folders.clone();
        match operator {
            "<<<" => input.push_str(&target.text),
            "<<" | "<<-" => self.pending.push(HereDocument::new(operator, written, &target.text, folders)?),
            ">&" if ["1", "2", "-"].contains(&written) => {}
            "<" if descriptor.is_empty() => self.recorder.parts.push(ShellPart::Read(target, folders)),
            // A file that was opened for reading as stdout can be written through `/dev/stdout`.
            "<" | "<&" => self.recorder.unread(operator),
            ">&" if !target.text.starts_with(['.', '/']) => self.recorder.unread(operator),
            _ => self.recorder.parts.push(ShellPart::Write(target, folders)),
        }
        Some(())
    }

    /// The texts of the here-documents that the line before has announced.
    fn here_documents(&mut self) -> Option<()> {
        for document in std::mem::take(&mut self.pending) {
            let text = document.take_text(&mut self.cursor)?;
            self.recorder.add_input(document.reader, text);
            if !document.is_quoted {
                let folders = std::mem::replace(&mut self.recorder.folders, document.folders);
                PosixParser::new(self.recorder, text).expanding_text(&mut Word::literal(""), None)?;
                self.recorder.folders = folders;
            }
        }
        Some(())
    }

    /// Skips spaces, continued lines and a comment, and gives what is left.
    fn skip_blanks(&mut self) -> &'a str {
        while self.cursor.eat_any(&[" ", "\t", "\\\n"]) {}
        if self.cursor.rest.starts_with('#') {
            self.cursor.take_while(|c| c != '\n');
        }
        self.cursor.rest
    }
}

/// Words, with their quotes, patterns and expansions.
impl PosixParser<'_> {
    /// The next word, or the words that the plain form of braces makes of it: `src/{a,b}.rs`.
    fn words(&mut self) -> Option<Vec<Word>> {
        let start = self.cursor.rest;
        let word = self.word()?;
        let written = self.cursor.since(start);
        // Before a redirection, `{PATH}` sets that variable.
        if written.starts_with('{') && written.contains('}') && self.cursor.rest.starts_with(['<', '>']) {
            return None;
        }
        match expand_plain_braces(written) {
            Some(texts) => texts.iter().map(|text| PosixParser::new(self.recorder, text).word()).collect(),
            None => Some(vec![word]),
        }
    }

    fn word(&mut self) -> Option<Word> {
        let mut word = Word::literal("");
        if starts_with_named_home(self.cursor.rest) {
            word.form = WordForm::Unknown;
        }
        let mut unquoted = String::new();
        while self.cursor.is_at(|c| !ends_word(c)) {
            match self.cursor.next()? {
                '\\' if self.cursor.eat("\n") => {
                    // A line continued inside a word could join an operator or a keyword.
                    if !self.cursor.rest.starts_with([' ', '\t']) {
                        return None;
                    }
                }
                '\\' => word.text.push(self.cursor.next()?),
                '\'' => word.text.push_str(self.cursor.until('\'')?),
                '"' => self.double_quoted(&mut word)?,
                '$' if self.cursor.rest.starts_with('"') => return None,
                '$' if self.cursor.eat("'") => {
                    // Shells disagree on whether `\'` ends this quote.
                    if self.cursor.until('\'')?.ends_with('\\') {
                        return None;
                    }
                    word.form = WordForm::Unknown;
                }
                '$' => self.dollar(&mut word)?,
                '`' => self.backquoted(&mut word)?,
                plain => {
                    word.text.push(plain);
                    unquoted.push(plain);
                }
            }
        }
        word.form = word.form.max(form_of_unquoted(&unquoted));
        Some(word)
    }

    fn double_quoted(&mut self, word: &mut Word) -> Option<()> {
        let Some((text, rest)) = quoted_message(self.cursor.rest) else {
            return self.expanding_text(word, Some('"'));
        };
        word.text.push_str(text);
        self.cursor.rest = rest;
        Some(())
    }

    /// Text in which only `$`, backquotes and backslashes are special. With no `end`, it is all of a here-document.
    fn expanding_text(&mut self, word: &mut Word, end: Option<char>) -> Option<()> {
        while self.cursor.peek() != end {
            match self.cursor.next()? {
                '\\' if self.cursor.eat("\n") => {}
                '\\' if self.cursor.rest.starts_with(['$', '`', '"', '\\']) => {
                    word.text.push(self.cursor.next()?)
                }
                '$' => self.dollar(word)?,
                '`' => self.backquoted(word)?,
                plain => word.text.push(plain),
            }
        }
        self.cursor.next();
        Some(())
    }

    /// What follows a backquote. A backslash there is read twice, which we do not follow.
    fn backquoted(&mut self, word: &mut Word) -> Option<()> {
        let source = self.cursor.until('`').filter(|source| !source.contains('\\'))?;
        self.recorder.read_posix(source);
        word.form = WordForm::Unknown;
        Some(())
    }

    /// What follows a `$`.
    fn dollar(&mut self, word: &mut Word) -> Option<()> {
        if self.cursor.eat("((") {
            self.arithmetic()?;
        } else if self.cursor.eat("(") {
            self.substitution()?;
        } else if self.cursor.eat("{") {
            self.braced_variable()?;
        } else if self.cursor.is_at(is_name_character) {
            self.named_variable()?;
        } else if self.cursor.rest.starts_with(['[', '=', '~', '^', '+'])
            || self.cursor.rest.starts_with("\\\n")
        {
            // These start an expansion in some shells only.
            return None;
        } else if self.cursor.eat_any(&["$", "@", "*", "#", "!", "-"]) {
            // To zsh, what follows may still belong to it, as in `$#name`.
            if self.cursor.is_at(|c| is_name_character(c) || "[({".contains(c)) {
                return None;
            }
        } else if self.cursor.eat("?") {
            // An exit status is a number, and which one makes no difference here.
            word.text.push('0');
            return if self.cursor.rest.starts_with('[') { None } else { Some(()) };
        } else {
            word.text.push('$');
            return Some(());
        }
        word.form = WordForm::Unknown;
        Some(())
    }

    fn named_variable(&mut self) -> Option<()> {
        let name = self.cursor.take_while(is_name_character);
        // zsh evaluates `$name[…]`.
        if self.cursor.rest.starts_with('[') || self.cursor.rest.starts_with("\\\n") {
            return None;
        }
        self.recorder.parts.push(ShellPart::Get(name.to_owned()));
        Some(())
    }

    /// What follows `${`.
    fn braced_variable(&mut self) -> Option<()> {
        let inside = self.cursor.until('}')?;
        if inside.contains(['{', '(', '\'', '"', '`', '\\', '\n']) {
            return None;
        }
        if inside.chars().all(is_name_character) {
            self.recorder.parts.push(ShellPart::Get(inside.to_owned()));
        } else {
            self.recorder.unread(inside);
        }
        Some(())
    }

    /// The commands after `$(` or `<(`.
    fn substitution(&mut self) -> Option<()> {
        let start = self.cursor.rest;
        self.subshell()?;
        // The bash of macOS looks for the `)` in comments and here-documents too.
        let source = self.cursor.since(start);
        if source.contains('#') || source.contains("<<") {
            self.recorder.unread("substitution");
        }
        Some(())
    }

    /// What follows `((`. It can set variables, and some shells run it as commands.
    fn arithmetic(&mut self) -> Option<()> {
        let text = self.cursor.take_while(|c| !"()'\"`\\\n#".contains(c));
        self.recorder.unread(text);
        self.cursor.expect("))")
    }
}
