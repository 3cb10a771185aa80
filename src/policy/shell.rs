//! Takes a command line apart into everything that it would run, open or set.

use std::collections::BTreeSet;
use std::path::{Component, PathBuf};

use brush_parser::ast::{
    AndOr, AndOrList, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList,
    IoFileRedirectKind as Direction, IoFileRedirectTarget as Target, IoRedirect, Pipeline, RedirectList,
    SimpleCommand,
};
use brush_parser::word::{
    self, Parameter, ParameterExpr, SpecialParameter, TildeExpr, WordPiece, WordPieceWithSource,
};
use brush_parser::{ParserOptions, Token};

use super::listed;
use super::word::{Form, Word, assigned_name, expand_braces};

const MAX_COMMAND_BYTES: usize = 128 * 1024;
const MAX_PARTS: usize = 1000;
const MAX_FOLDERS: usize = 16;
/// Commands within commands: substitutions, `sh -c` and wrappers.
pub const MAX_DEPTH: usize = 8;
/// The parser recurses and backtracks, so what can nest is counted before it runs.
const MAX_EXPANSIONS: usize = 100;
const MAX_NESTING: usize = 8;

/// The folders that a part may run in, relative to the workspace.
pub type Folders = BTreeSet<PathBuf>;

#[derive(Debug)]
pub enum Part {
    Call(Call),
    Read(Word, Folders),
    Write(Word, Folders),
    /// Sets this variable.
    Set(String),
    /// Expands this variable.
    Get(String),
    /// Source text whose effect we do not follow.
    Unread(String),
}

/// A program and its arguments, with any wrapper removed.
#[derive(Debug)]
pub struct Call {
    /// Never empty.
    pub words: Vec<Word>,
    pub folders: Folders,
}

pub struct Script {
    pub parts: Vec<Part>,
    pub(super) folders: Folders,
    pub(super) depth: usize,
}

impl Script {
    pub fn parse(source: &str) -> Self {
        let mut script = Self { parts: Vec::new(), folders: [PathBuf::new()].into(), depth: 0 };
        script.source(source);
        if script.parts.len() > MAX_PARTS {
            script.parts.clear();
            script.unknown_call();
        }
        script
    }

    pub(super) fn source(&mut self, source: &str) {
        self.depth += 1;
        if let Some(lists) = (self.depth <= MAX_DEPTH).then(|| syntax(source)).flatten() {
            self.maybe(|script| lists.iter().for_each(|list| script.list(list)));
        } else {
            self.unread(source);
            if source.contains(['$', '*', '?', '[', '{', '|', '<']) {
                self.unknown_call();
            }
        }
        self.depth -= 1;
    }

    /// Something runs, and nothing can be said about what.
    pub(super) fn unknown_call(&mut self) {
        self.record(vec![Word::unknown()]);
    }

    pub(super) fn record(&mut self, words: Vec<Word>) {
        self.parts.push(Part::Call(Call { words, folders: self.folders.clone() }));
    }

    /// Moves to `target`. Shells resolve `..` by name or on disk, so both results are kept.
    pub(super) fn enter(&mut self, target: &str) {
        for folder in std::mem::take(&mut self.folders) {
            let on_disk = if target.starts_with('~') { target.into() } else { folder.join(target) };
            let mut by_name = PathBuf::new();
            for component in on_disk.components() {
                match (component, by_name.components().next_back()) {
                    (Component::ParentDir, Some(Component::Normal(name))) if name != "~" => _ = by_name.pop(),
                    _ => by_name.push(component),
                }
            }
            self.folders.extend([on_disk, by_name]);
        }
        if self.folders.len() > MAX_FOLDERS {
            self.folders = [PathBuf::new()].into();
            self.unread("cd");
        }
    }

    /// Walks something that may not run, or may run in a subshell.
    pub(super) fn maybe(&mut self, walk: impl FnOnce(&mut Self)) {
        let before = self.folders.clone();
        walk(self);
        self.folders.extend(before);
    }

    pub(super) fn unread(&mut self, source: impl ToString) {
        self.parts.push(Part::Unread(source.to_string()));
    }

    fn list(&mut self, list: &CompoundList) {
        list.0.iter().for_each(|item| self.chain(&item.0));
    }

    /// Only after `&&` is a `cd` known to have worked.
    fn chain(&mut self, chain: &AndOrList) {
        let mut visited = self.folders.clone();
        self.pipeline(&chain.first);
        for next in &chain.additional {
            visited.extend(self.folders.iter().cloned());
            match next {
                AndOr::And(pipeline) => self.pipeline(pipeline),
                AndOr::Or(pipeline) => {
                    self.folders.clone_from(&visited);
                    self.maybe(|script| script.pipeline(pipeline));
                }
            }
        }
        self.folders.extend(visited);
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        match pipeline.seq.as_slice() {
            _ if self.parts.len() > MAX_PARTS => {}
            [command] if !pipeline.bang => self.command(command),
            commands => commands.iter().for_each(|command| self.maybe(|script| script.command(command))),
        }
    }

    fn command(&mut self, command: &Command) {
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, redirects) => {
                self.redirects(redirects.as_ref());
                self.compound(compound);
            }
            Command::Function(function) => {
                self.unread(&function.fname);
                self.redirects(function.body.1.as_ref());
                self.compound(&function.body.0);
            }
            Command::ExtendedTest(test, redirects) => {
                self.unread(test);
                self.redirects(redirects.as_ref());
            }
        }
    }

    fn compound(&mut self, compound: &Compound) {
        let before = self.folders.clone();
        match compound {
            Compound::BraceGroup(group) => return self.list(&group.list),
            Compound::Subshell(subshell) => {
                self.list(&subshell.list);
                self.folders.clone_from(&before);
            }
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let elses = elses.flat_map(|branch| branch.condition.iter().chain([&branch.body]));
                return [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(elses)
                    .for_each(|list| self.list(list));
            }
            Compound::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).for_each(|word| _ = self.word(&word.value));
                return clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.list(list));
            }
            Compound::ForClause(clause) => {
                self.parts.push(Part::Set(clause.variable_name.clone()));
                clause.values.iter().flatten().for_each(|word| _ = self.word(&word.value));
                self.list(&clause.body.list);
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
            Compound::ArithmeticForClause(clause) => {
                self.unread(clause);
                self.list(&clause.body.list);
            }
            // Some shells read `((…))` as two subshells.
            Compound::Arithmetic(sum) => self.unread(&sum.expr),
            Compound::Coprocess(_) => self.unknown_call(),
        }
        // A `cd` in a loop may repeat any number of times.
        if self.folders != before {
            self.unread("cd");
        }
    }

    fn simple(&mut self, command: &SimpleCommand) {
        let mut words = Vec::new();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            match item {
                Item::AssignmentWord(_, word) => {
                    self.word(&word.value);
                    match assigned_name(&word.value) {
                        Some(name) if !word.value.contains("=(") => {
                            self.parts.push(Part::Set(name.to_owned()))
                        }
                        _ => self.unread(word),
                    }
                }
                _ => self.item(item, &mut words),
            }
        }
        command.word_or_name.iter().for_each(|name| self.words(&name.value, &mut words));
        command.suffix.iter().flat_map(|suffix| &suffix.0).for_each(|item| self.item(item, &mut words));
        self.call(&words);
    }

    fn item(&mut self, item: &Item, words: &mut Vec<Word>) {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect),
            Item::Word(word) | Item::AssignmentWord(_, word) => self.words(&word.value, words),
            Item::ProcessSubstitution(_, inner) => {
                self.list(&inner.list);
                words.push(Word::literal("/dev/stdin"));
            }
        }
    }

    fn redirects(&mut self, redirects: Option<&RedirectList>) {
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect));
    }

    fn redirect(&mut self, redirect: &IoRedirect) {
        let (part, target): (fn(_, _) -> _, _) = match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, inner)) => return self.list(&inner.list),
            IoRedirect::File(_, _, Target::Duplicate(word))
                if word.value.bytes().all(|byte| byte.is_ascii_digit()) || word.value == "-" =>
            {
                return;
            }
            IoRedirect::File(_, Direction::Read, Target::Filename(word)) => (Part::Read, word),
            IoRedirect::File(_, _, Target::Filename(word) | Target::Duplicate(word))
            | IoRedirect::OutputAndError(word, _) => (Part::Write, word),
            IoRedirect::HereString(_, word) => return drop(self.word(&word.value)),
            IoRedirect::HereDocument(_, here) => {
                let text = &here.doc.value;
                // A continued line can spell the end marker, and what follows it then runs.
                if here.requires_expansion && text.contains("\\\n") {
                    self.unknown_call();
                } else if here.requires_expansion && text.contains(['$', '`']) {
                    self.expand(text, |text| word::parse_heredoc(text, &options()).ok());
                }
                return;
            }
        };
        let target = self.word(&target.value);
        self.parts.push(part(target, self.folders.clone()));
    }

    fn words(&mut self, source: &str, words: &mut Vec<Word>) {
        words.extend(expand_braces(source).iter().map(|source| self.word(source)));
    }

    fn word(&mut self, source: &str) -> Word {
        if source.chars().all(|c| c.is_alphanumeric() || "-_./,+".contains(c)) {
            return Word::literal(source);
        }
        self.expand(source, |source| word::parse(source, &options()).ok())
    }

    fn expand(&mut self, source: &str, parse: impl Fn(&str) -> Option<Vec<WordPieceWithSource>>) -> Word {
        let start = ["$(", "${", "$["].iter().filter_map(|opener| source.find(opener)).min();
        let nesting = start.map_or(0, |start| source[start..].matches(['(', '{', '[']).count());
        let quoted = source.starts_with('\'') && source.matches('\'').count() == 2 && source.ends_with('\'');
        let Some(pieces) = (quoted || nesting <= MAX_NESTING).then(|| parse(source)).flatten() else {
            self.unread(source);
            return Word::unknown();
        };
        let mut word = Word::literal("");
        let mut bare = String::new();
        for piece in &pieces {
            if let WordPiece::Text(text) = &piece.piece {
                bare.push_str(text);
            }
            self.piece(piece, source, &mut word);
        }
        let between = |open, close| bare.split_once(open).and_then(|(_, rest)| rest.rsplit_once(close));
        if between('{', '}').is_some_and(|(inside, _)| inside.contains(',') || inside.contains("..")) {
            word.form = Form::Unknown;
        } else if bare.contains(['*', '?']) || between('[', ']').is_some() {
            word.form = word.form.max(Form::Pattern);
        }
        word
    }

    fn piece(&mut self, piece: &WordPieceWithSource, source: &str, word: &mut Word) {
        match &piece.piece {
            WordPiece::Text(text) => {
                // zsh has expansions that bash leaves as text, such as `$=name` and `${(e)name}`.
                if ["${", "$(", "$[", "$=", "$~", "$^", "$+", "`"].iter().any(|opener| text.contains(opener))
                {
                    self.unknown_call();
                }
                return word.text.push_str(text);
            }
            WordPiece::SingleQuotedText(text) => return word.text.push_str(text),
            WordPiece::EscapeSequence(text) => return word.text.push_str(text[1..].trim_start_matches('\n')),
            WordPiece::DoubleQuotedSequence(pieces) => {
                return pieces.iter().for_each(|piece| self.piece(piece, source, word));
            }
            WordPiece::TildeExpansion(TildeExpr::Home) => return word.text.push('~'),
            WordPiece::TildeExpansion(_) => {}
            // Where `$'…'` is not special, `\'` ends the quote.
            WordPiece::AnsiCQuotedText(text) if !text.contains('\'') => {}
            WordPiece::CommandSubstitution(inner) => self.source(inner),
            WordPiece::BackquotedCommandSubstitution(inner) if !source.contains('\\') => self.source(inner),
            WordPiece::ParameterExpansion(ParameterExpr::Parameter { parameter, indirect: false })
                if !source.get(piece.end_index..).is_some_and(|rest| rest.starts_with('[')) =>
            {
                match parameter {
                    Parameter::Special(SpecialParameter::LastExitStatus) => return word.text.push('0'),
                    Parameter::NamedWithIndex { index, .. } if index.parse::<u8>().is_err() => {
                        self.unread(source)
                    }
                    Parameter::Named(name)
                    | Parameter::NamedWithIndex { name, .. }
                    | Parameter::NamedWithAllIndices { name, .. } => self.parts.push(Part::Get(name.clone())),
                    Parameter::Positional(_) | Parameter::Special(_) => {}
                }
            }
            _ => self.unread(source),
        }
        word.form = Form::Unknown;
    }
}

fn options() -> ParserOptions {
    ParserOptions { enable_extended_globbing: false, ..ParserOptions::default() }
}

fn syntax(source: &str) -> Option<Vec<CompoundList>> {
    let expansions = || ["$(", "${", "$["].iter().map(|opener| source.matches(opener).count()).sum::<usize>();
    let odd = |c: char| c.is_control() && c != '\n' && c != '\t';
    if source.len() > MAX_COMMAND_BYTES || source.contains(odd) || expansions() > MAX_EXPANSIONS {
        return None;
    }
    let tokens = brush_parser::uncached_tokenize_str(source, &options().tokenizer_options()).ok()?;
    // A closing word may be a mere argument, so only openings are counted.
    let openings = |words| tokens.iter().map(Token::to_str).filter(|token| listed(words, token)).count();
    if openings("( case") > MAX_NESTING
        || openings("{ if for while until ! [[ coproc function") > MAX_NESTING * 4
    {
        return None;
    }
    Some(brush_parser::parse_tokens(&tokens, &options()).ok()?.complete_commands)
}
