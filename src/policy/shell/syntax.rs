//! Lists, pipelines, simple commands and redirections.

use super::{Folders, MAX_DEPTH, MAX_PARTS, Part, Script};
use crate::policy::listed;
use crate::policy::word::{Word, assigned_name};

/// Each only decides whether the commands around it run, and all of those are judged anyway.
const KEYWORDS: &str = "if then elif else fi while until for do done { } !";
const REDIRECTS: [&str; 12] = ["<<<", "<<-", "<<", "<>", "<&", "<", "&>>", "&>", ">>", ">|", ">&", ">"];

/// Every method gives `None` at syntax that we do not follow, or that shells read differently.
pub struct Parser<'a> {
    pub(super) script: &'a mut Script,
    pub(super) rest: &'a str,
    /// Here-documents whose text starts after the next line break.
    pending: Vec<HereDocument<'a>>,
}

struct HereDocument<'a> {
    end: &'a str,
    is_indented: bool,
    is_quoted: bool,
    folders: Folders,
    /// The position of the part that reads it.
    reader: Option<usize>,
}

impl<'a> Parser<'a> {
    pub fn new(script: &'a mut Script, source: &'a str) -> Self {
        Self { script, rest: source, pending: Vec::new() }
    }

    pub fn all(&mut self) -> Option<()> {
        self.list()?;
        (self.rest.is_empty() && self.pending.is_empty()).then_some(())
    }

    /// The commands after a `(`, and the `)` that ends them.
    pub(super) fn subshell(&mut self) -> Option<()> {
        let (start, folders, outer) =
            (self.rest, self.script.folders.clone(), std::mem::take(&mut self.pending));
        self.script.depth += 1;
        let listed = (self.script.depth <= MAX_DEPTH && !start.starts_with('\\')).then(|| self.list());
        self.script.depth -= 1;
        listed??;
        let is_tangled = !self.pending.is_empty() || (!outer.is_empty() && self.since(start).contains('\n'));
        (self.script.folders, self.pending) = (folders, outer);
        (self.eat(")") && !is_tangled).then_some(())
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub(super) fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'a str {
        let start = self.rest;
        self.rest = start.trim_start_matches(fits);
        self.since(start)
    }

    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        chars.next().inspect(|_| self.rest = chars.as_str())
    }

    /// The text before `end`, which is consumed too.
    pub(super) fn until(&mut self, end: char) -> Option<&'a str> {
        let text;
        (text, self.rest) = self.rest.split_once(end)?;
        Some(text)
    }

    pub(super) fn since(&self, start: &'a str) -> &'a str {
        &start[..start.len() - self.rest.len()]
    }

    /// Only right after `&&` is a `cd` known to have worked. Elsewhere, any visited folder is possible.
    fn list(&mut self) -> Option<()> {
        let mut visited = self.script.folders.clone();
        let mut loops = Vec::new();
        let mut is_conditional = false;
        while self.script.parts.len() <= MAX_PARTS {
            self.skip_blanks();
            let keyword = self.rest.split(ends_word).next().filter(|word| listed(KEYWORDS, word));
            if let Some(keyword) = keyword {
                self.eat(keyword);
                self.script.folders.clone_from(&visited);
                is_conditional = true;
                match keyword {
                    "for" | "while" | "until" => loops.push(visited.len()),
                    // A `cd` in a loop may repeat any number of times.
                    "done" if loops.pop()? != visited.len() => self.script.parts.push(Part::UnknownFolder),
                    _ => {}
                }
                if keyword == "for" {
                    self.loop_variable()?;
                }
                continue;
            }
            let before = self.script.folders.clone();
            self.command()?;
            visited.extend(self.script.folders.iter().cloned());
            if is_conditional {
                self.script.folders.extend(before.iter().cloned());
            }
            if self.rest.is_empty() || self.rest.starts_with(')') {
                self.script.folders = visited;
                return loops.is_empty().then_some(());
            }
            let operator =
                ["&&", "||", "|&", "|", ";", "&", "\n"].into_iter().find(|operator| self.eat(operator));
            is_conditional = matches!(operator, Some("||" | "|&" | "|"));
            match operator {
                Some("&&") => {}
                Some("|&" | "|") => self.script.folders.extend(before),
                _ => self.script.folders.clone_from(&visited),
            }
            if operator == Some("\n") {
                self.here_documents()?;
            }
            // Line breaks after an operator do not end its chain.
            while self.skip_blanks().starts_with('\n') {
                self.next();
                self.here_documents()?;
            }
        }
        None
    }

    fn loop_variable(&mut self) -> Option<()> {
        self.skip_blanks();
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        self.skip_blanks();
        (!name.is_empty() && self.eat("in ")).then_some(())?;
        while self.skip_blanks().starts_with(|c| !ends_word(c)) {
            let values = self.words()?;
            self.script.parts.extend(values.into_iter().map(|value| Part::Set(name.to_owned(), value)));
        }
        Some(())
    }

    fn command(&mut self) -> Option<()> {
        if self.eat("((") {
            return self.arithmetic();
        }
        if self.eat("(") {
            return self.subshell();
        }
        let (mut words, mut input) = (Vec::new(), String::new());
        let first_document = self.pending.len();
        // To a plain `sh`, `&>` ends the command, and words after it are another.
        let mut has_ended = false;
        loop {
            let start = self.skip_blanks();
            let number = start.len() - start.trim_start_matches(|c: char| c.is_ascii_digit()).len();
            if self.eat("<(") || self.eat(">(") {
                self.substitution()?;
                words.push(Word::literal("/dev/stdout"));
            } else if let Some(operator) =
                REDIRECTS.into_iter().find(|operator| start[number..].starts_with(operator))
            {
                (number == 0 || (number == 1 && !operator.starts_with('&'))).then_some(())?;
                self.rest = &start[number + operator.len()..];
                has_ended |= operator.starts_with('&');
                self.redirect(&start[..number], operator, &mut input)?;
            } else if words.len() == 1 && self.eat("()") {
                self.script.unread("function");
                return Some(());
            } else if start.starts_with('(') {
                return None;
            } else if start.starts_with(|c| !ends_word(c)) {
                (!has_ended).then_some(())?;
                if words.is_empty() && assigned_name(start).is_some() {
                    let (name, value) = self.word()?.assignment()?;
                    self.script.parts.push(Part::Set(name, value));
                } else {
                    words.append(&mut self.words()?);
                }
            } else {
                break;
            }
        }
        self.script.call(&words);
        let reader = self.script.parts.len().checked_sub(1);
        self.pending[first_document..].iter_mut().for_each(|document| document.reader = reader);
        self.script.feed(reader, &input);
        Some(())
    }

    fn redirect(&mut self, number: &str, operator: &str, input: &mut String) -> Option<()> {
        // zsh gives `>!file` and `>=program` meanings of its own.
        let start = Some(self.skip_blanks())
            .filter(|start| start.starts_with(|c| !ends_word(c) && !"!=".contains(c)))?;
        let target = self.word()?;
        let folders = self.script.folders.clone();
        match operator {
            "<<<" => input.push_str(&target.text),
            "<<" | "<<-" => {
                let written = self.since(start);
                let end = written.trim_matches(['\'', '"', '\\']);
                (end == target.text
                    && !end.is_empty()
                    && end.chars().all(|c| c.is_alphanumeric() || c == '_'))
                .then_some(())?;
                let (is_indented, is_quoted) = (operator == "<<-", end != written);
                self.pending.push(HereDocument { end, is_indented, is_quoted, folders, reader: None });
            }
            ">&" if listed("1 2 -", self.since(start)) => {}
            "<" if number.is_empty() => self.script.parts.push(Part::Read(target, folders)),
            // A file that was opened for reading as stdout can be written through `/dev/stdout`.
            "<" | "<&" => self.script.unread(operator),
            ">&" if !target.text.starts_with(['.', '/']) => self.script.unread(operator),
            _ => self.script.parts.push(Part::Write(target, folders)),
        }
        Some(())
    }

    fn here_documents(&mut self) -> Option<()> {
        for document in std::mem::take(&mut self.pending) {
            let start = self.rest;
            let text = loop {
                let text = self.since(start);
                let line = self.rest.split_inclusive('\n').next()?;
                self.eat(line);
                let line = if document.is_indented { line.trim_start_matches('\t') } else { line };
                match line.strip_prefix(document.end) {
                    Some("" | "\n") => break text,
                    // bash also ends it at `EOF)`, or at an end marker that is spelt over two lines.
                    Some(after) if after.contains(')') => return None,
                    _ if !document.is_quoted && line.ends_with("\\\n") => return None,
                    _ => {}
                }
            };
            self.script.feed(document.reader, text);
            if !document.is_quoted {
                let folders = std::mem::replace(&mut self.script.folders, document.folders);
                Parser::new(self.script, text).expanding(&mut Word::literal(""), None)?;
                self.script.folders = folders;
            }
        }
        Some(())
    }

    /// Skips spaces, continued lines and a comment, and gives what is left.
    fn skip_blanks(&mut self) -> &'a str {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
        }
        self.rest
    }
}

pub fn ends_word(c: char) -> bool {
    " \t\n;&|<>()".contains(c)
}
