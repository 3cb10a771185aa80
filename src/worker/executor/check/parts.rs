//! Finding the commands of a check whose failure counts.
//!
//! A failure counts unless the check does something about it. In `pnpm test || npm test` it does. In
//! `cargo test || echo FAILED` it only reports it.

use std::ops::Range;

/// These ask a question. Where the check acts on the answer, "no" is no failure.
const QUESTIONS: [&str; 12] =
    ["[", "[[", "!", "test", "which", "command", "type", "hash", "grep", "egrep", "rg", "pgrep"];
/// These tell of a failure, and do not make it good.
const REPORTS: [&str; 5] = ["echo", "printf", "exit", "return", "false"];
const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTIONS: [&str; 9] = ["<<<", "<<-", "<<", "&>", ">&", "<&", ">|", ">", "<"];
const MAX_DEPTH: usize = 32;

pub struct Parts<'a> {
    pub commands: Vec<Command<'a>>,
    /// What stands between the quotes of each `bash -c '…'`.
    pub inner_scripts: Vec<Range<usize>>,
}

pub struct Command<'a> {
    pub span: Range<usize>,
    /// Its program, as it is written. Empty if it has none.
    name: &'a str,
}

impl<'a> Parts<'a> {
    /// `None` for syntax that this does not follow.
    pub fn of(text: &'a str) -> Option<Self> {
        let mut reader = Reader {
            text,
            at: 0,
            depth: 0,
            is_in_backticks: false,
            document_ends: Vec::new(),
            inner_scripts: Vec::new(),
        };
        let commands = reader.list()?;
        reader.rest().is_empty().then_some(Self { commands, inner_scripts: reader.inner_scripts })
    }
}

fn without_questions(mut commands: Vec<Command<'_>>) -> Vec<Command<'_>> {
    commands.retain(|command| !QUESTIONS.contains(&command.name));
    commands
}

fn only_reports(commands: &[Command]) -> bool {
    commands.iter().all(|command| REPORTS.contains(&command.name))
}

/// Each method reads one piece of the shell's grammar, and returns the commands in it that count.
struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    is_in_backticks: bool,
    /// The last lines of the here-documents that begin after the next line break.
    document_ends: Vec<String>,
    inner_scripts: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    fn list(&mut self) -> Option<Vec<Command<'a>>> {
        let mut commands = Vec::new();
        loop {
            self.skip_lines();
            if self.is_at_end_of_list() {
                return Some(commands);
            }
            let chain = self.deeper(Self::chain)?;
            let is_in_background = self.eat("&");
            // A server that the check starts and later kills is meant to end badly.
            if !(is_in_background && self.text.contains("kill")) {
                commands.extend(chain);
            }
            if !(is_in_background || self.is_at_end_of_list() || self.rest().starts_with('\n')) {
                self.expect(";")?;
            }
        }
    }

    fn is_at_end_of_list(&self) -> bool {
        let rest = self.rest();
        rest.is_empty()
            || rest.starts_with(')')
            || rest.starts_with(";;")
            || self.is_at_closing_backtick()
            || CLOSING_WORDS.contains(&self.next_word())
    }

    /// Pipelines that `&&` and `||` join.
    fn chain(&mut self) -> Option<Vec<Command<'a>>> {
        let mut settled = Vec::new();
        // Those whose failure would lead to the next `||`.
        let mut open = self.pipeline()?;
        while let Some(operator) = ["&&", "||"].into_iter().find(|operator| self.eat(operator)) {
            self.skip_lines();
            let next = self.pipeline()?;
            open = without_questions(open);
            if operator == "||" {
                let is_handled = !only_reports(&next);
                settled.extend(open.drain(..).filter(|_| !is_handled));
            }
            open.extend(next);
        }
        settled.extend(open);
        Some(settled)
    }

    fn pipeline(&mut self) -> Option<Vec<Command<'a>>> {
        let start = self.at;
        let is_negated = self.eat_word("!");
        let mut commands = self.command()?;
        let mut end = self.at;
        while !self.skip_blanks().starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.skip_lines();
            commands.extend(self.command()?);
            end = self.at;
        }
        Some(if is_negated { vec![Command { span: start..end, name: "!" }] } else { commands })
    }

    fn command(&mut self) -> Option<Vec<Command<'a>>> {
        self.skip_blanks();
        let start = self.at;
        let mut commands = match self.next_word() {
            "if" => self.conditional()?,
            "while" | "until" | "for" => self.repetition()?,
            "case" => self.cases()?,
            "{" => self.between("{", "}")?,
            "function" => {
                self.eat_word("function");
                return self.function();
            }
            "[[" => {
                self.at += self.rest().find(" ]]")? + " ]]".len();
                vec![Command { span: start..self.at, name: "[[" }]
            }
            "" if self.rest().starts_with("((") => self.skip_brackets().map(|()| Vec::new())?,
            "" if self.eat("(") => {
                let mut inner = self.list()?;
                self.expect(")")?;
                inner.push(Command { span: start..self.at, name: "" });
                inner
            }
            name if self.rest()[name.len()..].trim_start_matches(' ').starts_with("()") => {
                return self.function();
            }
            _ => return self.simple_command(),
        };
        commands.extend(self.arguments()?.substituted);
        Some(commands)
    }

    fn conditional(&mut self) -> Option<Vec<Command<'a>>> {
        let (mut conditions, mut branches) = (Vec::new(), Vec::new());
        while self.eat_word("if") || self.eat_word("elif") {
            conditions.extend(self.list()?);
            self.expect("then")?;
            branches.extend(self.list()?);
        }
        if self.eat_word("else") {
            branches.extend(self.list()?);
        }
        self.expect("fi")?;
        if only_reports(&branches) {
            branches.extend(without_questions(conditions));
        }
        Some(branches)
    }

    fn repetition(&mut self) -> Option<Vec<Command<'a>>> {
        let mut commands = Vec::new();
        if self.eat_word("for") {
            if self.skip_blanks().starts_with("((") {
                self.skip_brackets()?;
            }
            commands = self.arguments()?.substituted;
            self.eat(";");
            self.skip_lines();
        } else {
            self.word()?;
            self.list()?;
        }
        commands.extend(self.between("do", "done")?);
        Some(commands)
    }

    fn cases(&mut self) -> Option<Vec<Command<'a>>> {
        self.eat_word("case");
        self.skip_blanks();
        let mut commands = self.word()?;
        self.expect("in")?;
        loop {
            self.skip_lines();
            if self.eat_word("esac") {
                return Some(commands);
            }
            self.at += self.rest().find(')')? + 1;
            commands.extend(self.list()?);
            self.eat(";;");
        }
    }

    fn function(&mut self) -> Option<Vec<Command<'a>>> {
        self.skip_blanks();
        self.word()?;
        self.eat("()");
        self.skip_lines();
        self.deeper(Self::command)
    }

    fn between(&mut self, opening: &str, closing: &str) -> Option<Vec<Command<'a>>> {
        self.expect(opening)?;
        let commands = self.list()?;
        self.expect(closing)?;
        Some(commands)
    }

    fn simple_command(&mut self) -> Option<Vec<Command<'a>>> {
        let start = self.at;
        let Arguments { words, mut substituted } = self.arguments()?;
        if self.at == start {
            return None;
        }
        let text = |span: &Range<usize>| &self.text[span.clone()];
        let name = words.iter().map(text).find(|word| !word.contains('=')).unwrap_or_default();
        for [shell, option, script] in words.array_windows() {
            let is_shell = matches!(text(shell).rsplit('/').next(), Some("bash" | "sh"));
            if is_shell
                && text(option).starts_with('-')
                && text(option).ends_with('c')
                && is_plainly_quoted(text(script))
            {
                self.inner_scripts.push(script.start + 1..script.end - 1);
            }
        }
        substituted.push(Command { span: start..self.at, name });
        Some(substituted)
    }

    /// Words and redirections. It stops right after the last of them, before any comment.
    fn arguments(&mut self) -> Option<Arguments<'a>> {
        let mut arguments = Arguments { words: Vec::new(), substituted: Vec::new() };
        loop {
            let end = self.at;
            self.skip_blanks();
            let start = self.at;
            if self.eat("<(") || self.eat(">(") {
                arguments.substituted.extend(self.substitution(")")?);
            } else if let Some(operator) = REDIRECTIONS.into_iter().find(|operator| self.eat(operator)) {
                if matches!(operator, "<<-" | "<<") {
                    self.here_document()?;
                }
            } else if self.rest().starts_with(|character| !ends_word(character))
                && !self.is_at_closing_backtick()
            {
                arguments.substituted.extend(self.word()?);
                arguments.words.push(start..self.at);
            } else {
                self.at = end;
                return Some(arguments);
            }
        }
    }

    fn here_document(&mut self) -> Option<()> {
        self.skip_blanks();
        let start = self.at;
        self.word()?;
        self.document_ends.push(self.text[start..self.at].replace(['\'', '"', '\\'], ""));
        Some(())
    }

    fn word(&mut self) -> Option<Vec<Command<'a>>> {
        let mut commands = Vec::new();
        while let Some(character) = self.rest().chars().next() {
            match character {
                '(' if self.text[..self.at].ends_with('=') => self.skip_brackets()?,
                '`' if self.is_at_closing_backtick() => break,
                _ if ends_word(character) => break,
                '\'' => self.at += self.rest()[1..].find('\'')? + 2,
                '$' if self.rest().starts_with("$'") => {
                    self.at += 2;
                    while !self.rest().starts_with('\'') {
                        self.skip_character()?;
                    }
                    self.at += 1;
                }
                _ => commands.extend(self.piece_of_word()?),
            }
        }
        Some(commands)
    }

    /// A character, or a whole quotation or expansion that begins with it.
    fn piece_of_word(&mut self) -> Option<Vec<Command<'a>>> {
        let rest = self.rest();
        if rest.starts_with("$((") {
            self.at += 1;
            return self.skip_brackets().map(|()| Vec::new());
        }
        let forms = [("$(", ")"), ("`", "`"), ("\"", "\""), ("${", "}")];
        let Some((opening, closing)) = forms.into_iter().find(|(opening, _)| rest.starts_with(opening))
        else {
            return self.skip_character().map(|()| Vec::new());
        };
        self.at += opening.len();
        if [")", "`"].contains(&closing) {
            return self.substitution(closing);
        }
        let mut commands = Vec::new();
        while !self.rest().starts_with(closing) {
            commands.extend(self.deeper(Self::piece_of_word)?);
        }
        self.at += closing.len();
        Some(commands)
    }

    /// A search that finds nothing gives the empty text, which is what the command around it looks at.
    fn substitution(&mut self, closing: &str) -> Option<Vec<Command<'a>>> {
        let was_in_backticks = std::mem::replace(&mut self.is_in_backticks, closing == "`");
        let commands = self.list()?;
        self.is_in_backticks = was_in_backticks;
        self.expect(closing)?;
        Some(without_questions(commands))
    }

    fn is_at_closing_backtick(&self) -> bool {
        self.is_in_backticks && self.rest().starts_with('`')
    }

    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let found = if self.depth <= MAX_DEPTH { read(self) } else { None };
        self.depth -= 1;
        found
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn next_word(&self) -> &'a str {
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    fn eat(&mut self, text: &str) -> bool {
        let is_next = self.skip_blanks().starts_with(text);
        self.at += if is_next { text.len() } else { 0 };
        is_next
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.skip_blanks();
        self.next_word() == word && self.eat(word)
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    /// With the one that it escapes, if it is a backslash.
    fn skip_character(&mut self) -> Option<()> {
        let count = if self.rest().starts_with('\\') { 2 } else { 1 };
        let (at, last) = self.rest().char_indices().nth(count - 1)?;
        self.at += at + last.len_utf8();
        Some(())
    }

    fn skip_brackets(&mut self) -> Option<()> {
        let mut open = 0;
        let closes_all = |character| {
            open += i32::from(character == '(') - i32::from(character == ')');
            open == 0
        };
        self.at += self.rest().find(closes_all)? + 1;
        Some(())
    }

    /// Also skips continued lines and a comment. Returns what is left.
    fn skip_blanks(&mut self) -> &'a str {
        while let Some(blank) = [" ", "\t", "\\\n"].iter().find(|blank| self.rest().starts_with(**blank)) {
            self.at += blank.len();
        }
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
        self.rest()
    }

    /// Also skips the text of here-documents.
    fn skip_lines(&mut self) {
        while self.eat("\n") {
            for end in std::mem::take(&mut self.document_ends) {
                for line in self.rest().split_inclusive('\n') {
                    self.at += line.len();
                    if line.trim_start_matches('\t').trim_end_matches('\n') == end {
                        break;
                    }
                }
            }
        }
    }
}

struct Arguments<'a> {
    words: Vec<Range<usize>>,
    /// The commands that run to give those words.
    substituted: Vec<Command<'a>>,
}

fn ends_word(character: char) -> bool {
    " \t\n;&|<>()".contains(character)
}

/// Whether an inner shell gets the text between these quotes as it is written, apart from variables.
fn is_plainly_quoted(word: &str) -> bool {
    let inside = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').is_some_and(|text| !text.contains('\''))
        || inside('"').is_some_and(|text| !text.contains(['"', '\\', '`']) && !text.contains("$("))
}
