//! The shell's grammar, as far as it takes to find each command of a check and what surrounds it.

use std::ops::Range;

const CLOSING_WORDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTIONS: [&str; 9] = ["<<<", "<<-", "<<", "&>", ">&", "<&", ">|", ">", "<"];
const MAX_DEPTH: usize = 32;

pub type List<'a> = Vec<Chain<'a>>;

/// Pipelines that `&&` and `||` join.
pub struct Chain<'a> {
    pub first: CheckPipeline<'a>,
    pub rest: Vec<(Operator, CheckPipeline<'a>)>,
    pub is_in_background: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    And,
    Or,
}

pub struct CheckPipeline<'a> {
    pub span: Range<usize>,
    pub is_negated: bool,
    pub commands: Vec<CheckCommand<'a>>,
}

pub struct CheckCommand<'a> {
    pub span: Range<usize>,
    pub form: CommandForm<'a>,
    /// What runs to give its words.
    pub substituted: List<'a>,
}

pub enum CommandForm<'a> {
    /// Its words as they are written, less its redirections.
    Simple(Vec<CheckWord<'a>>),
    Subshell(List<'a>),
    /// Braces, a `for` loop, a `case` or a function.
    Group(List<'a>),
    If {
        conditions: List<'a>,
        then: List<'a>,
        otherwise: List<'a>,
    },
    /// The body of a `while` or an `until`.
    Loop(List<'a>),
}

pub struct CheckWord<'a> {
    pub start: usize,
    pub text: &'a str,
}

/// `None` for syntax that this does not follow.
pub fn parse(text: &str) -> Option<List<'_>> {
    let mut reader = Reader { text, at: 0, depth: 0, is_in_backticks: false, document_ends: Vec::new() };
    let list = reader.list()?;
    reader.rest().is_empty().then_some(list)
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    is_in_backticks: bool,
    /// The last lines of the here-documents that begin after the next line break.
    document_ends: Vec<String>,
}

impl<'a> Reader<'a> {
    fn list(&mut self) -> Option<List<'a>> {
        let mut list = Vec::new();
        loop {
            self.skip_lines();
            if self.is_at_end_of_list() {
                return Some(list);
            }
            let chain = self.deeper(Self::chain)?;
            if !(chain.is_in_background || self.is_at_end_of_list() || self.rest().starts_with('\n')) {
                self.expect(";")?;
            }
            list.push(chain);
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

    fn chain(&mut self) -> Option<Chain<'a>> {
        let (first, mut rest) = (self.pipeline()?, Vec::new());
        while let Some((_, operator)) =
            [("&&", Operator::And), ("||", Operator::Or)].into_iter().find(|(text, _)| self.eat(text))
        {
            self.skip_lines();
            rest.push((operator, self.pipeline()?));
        }
        Some(Chain { first, rest, is_in_background: self.eat("&") })
    }

    fn pipeline(&mut self) -> Option<CheckPipeline<'a>> {
        let start = self.at;
        let is_negated = self.eat_word("!");
        let mut commands = vec![self.command()?];
        while !self.skip_blanks().starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.skip_lines();
            commands.push(self.command()?);
        }
        Some(CheckPipeline { span: start..commands.last()?.span.end, is_negated, commands })
    }

    fn command(&mut self) -> Option<CheckCommand<'a>> {
        self.skip_blanks();
        let (start, mut substituted) = (self.at, Vec::new());
        let compound = match self.next_word() {
            "if" => Some(self.conditional()?),
            "while" | "until" => {
                Some(self.word().and(self.list()).and(self.between("do", "done")).map(CommandForm::Loop)?)
            }
            "for" => Some(self.for_loop(&mut substituted)?),
            "case" => Some(self.cases(&mut substituted)?),
            "{" => Some(CommandForm::Group(self.between("{", "}")?)),
            "[[" => Some(self.test(&mut substituted)?),
            "" if self.rest().starts_with("((") => {
                Some(self.skip_brackets().map(|()| CommandForm::Group(Vec::new()))?)
            }
            "" if self.rest().starts_with('(') => Some(CommandForm::Subshell(self.between("(", ")")?)),
            name if name == "function"
                || self.rest()[name.len()..].trim_start_matches(' ').starts_with("()") =>
            {
                return self.function();
            }
            _ => None,
        };
        let words = self.arguments(&mut substituted)?;
        let form = compound.unwrap_or(CommandForm::Simple(words));
        (self.at > start).then_some(CheckCommand { span: start..self.at, form, substituted })
    }

    fn conditional(&mut self) -> Option<CommandForm<'a>> {
        let (mut conditions, mut then) = (Vec::new(), Vec::new());
        while self.eat_word("if") || self.eat_word("elif") {
            conditions.extend(self.list()?);
            self.expect("then")?;
            then.extend(self.list()?);
        }
        let otherwise = if self.eat_word("else") { self.list()? } else { Vec::new() };
        self.expect("fi").map(|()| CommandForm::If { conditions, then, otherwise })
    }

    fn for_loop(&mut self, substituted: &mut List<'a>) -> Option<CommandForm<'a>> {
        self.eat_word("for");
        if self.skip_blanks().starts_with("((") {
            self.skip_brackets()?;
        }
        self.arguments(substituted)?;
        self.eat(";");
        self.skip_lines();
        self.between("do", "done").map(CommandForm::Group)
    }

    fn cases(&mut self, substituted: &mut List<'a>) -> Option<CommandForm<'a>> {
        self.eat_word("case");
        self.skip_blanks();
        substituted.extend(self.word()?);
        self.expect("in")?;
        let mut branches = Vec::new();
        loop {
            self.skip_lines();
            if self.eat_word("esac") {
                return Some(CommandForm::Group(branches));
            }
            self.at += self.rest().find(')')? + 1;
            branches.extend(self.list()?);
            self.eat(";;");
        }
    }

    /// Between `[[` and `]]`, the shell's operators are words.
    fn test(&mut self, substituted: &mut List<'a>) -> Option<CommandForm<'a>> {
        let start = self.at;
        while !self.eat_word("]]") {
            match self.rest().starts_with(ends_word) {
                true => self.skip_character()?,
                false if self.rest().is_empty() || self.is_at_closing_backtick() => return None,
                false => substituted.extend(self.word()?),
            }
        }
        Some(CommandForm::Simple(vec![CheckWord { start, text: "[[" }]))
    }

    fn function(&mut self) -> Option<CheckCommand<'a>> {
        self.eat_word("function");
        self.skip_blanks();
        self.word()?;
        self.eat("()");
        self.skip_lines();
        let (start, body) = (self.at, self.deeper(Self::command)?);
        // Nothing may stand between a function's name and its body, so the body is no command of its own.
        let (CommandForm::Group(list) | CommandForm::Subshell(list)) = body.form else { return None };
        Some(CheckCommand {
            span: start..self.at,
            form: CommandForm::Group(list),
            substituted: body.substituted,
        })
    }

    fn between(&mut self, opening: &str, closing: &str) -> Option<List<'a>> {
        self.expect(opening)?;
        let list = self.list()?;
        self.expect(closing).map(|()| list)
    }

    /// Words and redirections. It stops right after the last of them, before any comment.
    fn arguments(&mut self, substituted: &mut List<'a>) -> Option<Vec<CheckWord<'a>>> {
        let (mut words, mut is_target) = (Vec::new(), false);
        loop {
            let end = self.at;
            self.skip_blanks();
            let start = self.at;
            if self.eat("<(") || self.eat(">(") {
                substituted.extend(self.substitution(")")?);
                is_target = false;
            } else if let Some(operator) = REDIRECTIONS.into_iter().find(|operator| self.eat(operator)) {
                is_target = !matches!(operator, "<<-" | "<<");
                if !is_target {
                    self.here_document()?;
                }
            } else if self.rest().starts_with(|character| !ends_word(character))
                && !self.is_at_closing_backtick()
            {
                substituted.extend(self.word()?);
                if !std::mem::take(&mut is_target) {
                    words.push(CheckWord { start, text: &self.text[start..self.at] });
                }
            } else {
                self.at = end;
                return Some(words);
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

    /// Returns the commands that run to give it.
    fn word(&mut self) -> Option<List<'a>> {
        let mut substituted = Vec::new();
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
                _ => substituted.extend(self.piece_of_word()?),
            }
        }
        Some(substituted)
    }

    /// A character, or a whole quotation or expansion that begins with it.
    fn piece_of_word(&mut self) -> Option<List<'a>> {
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
        let mut substituted = Vec::new();
        while !self.rest().starts_with(closing) {
            substituted.extend(self.deeper(Self::piece_of_word)?);
        }
        self.at += closing.len();
        Some(substituted)
    }

    fn substitution(&mut self, closing: &str) -> Option<List<'a>> {
        let was_in_backticks = std::mem::replace(&mut self.is_in_backticks, closing == "`");
        let list = self.list()?;
        self.is_in_backticks = was_in_backticks;
        self.expect(closing).map(|()| list)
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

fn ends_word(character: char) -> bool {
    " \t\n;&|<>()".contains(character)
}
