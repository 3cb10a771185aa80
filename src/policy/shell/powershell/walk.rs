//! Following a script's tree, and recording all that it could do.

use super::arguments::{EvaluatedArgument, Spelling};
use super::cmdlets::{self, Cmdlet, CmdletKind, Twin};
use super::commands::EvaluatedCommand;
use super::invocation::Edition;
use super::objects::ObjectRisks;
use super::tree::{
    Argument, Expression, MemberAccess, Pipeline, StageSource, Statement, TextPiece, Variable,
};
use super::twins::wildcard_path;
use super::variables::{Variables, steers_powershell};
use super::{dotnet, grammar};
use crate::policy::shell::cursor::TextCursor;
use crate::policy::shell::limits::MAX_DEPTH;
use crate::policy::shell::part::{PossibleFolders, ShellPart};
use crate::policy::shell::recorder::PartRecorder;
use crate::policy::word::{Word, WordForm};

/// Records all that a script could do. `None`, with nothing recorded, if it has syntax that we do not follow.
pub fn read(recorder: &mut PartRecorder, source: &str, edition: Edition) -> Option<()> {
    let statements = grammar::script(&mut TextCursor::new(source))?;
    ScriptWalker::new(recorder, edition).top_level(&statements);
    Some(())
}

struct ScriptWalker<'a> {
    recorder: &'a mut PartRecorder,
    edition: Edition,
    /// Every folder that the script has been in so far. It may be in any of them, since a `Set-Location` may fail, and
    /// one in a block or in brackets lasts beyond them.
    visited: PossibleFolders,
    variables: Variables,
    /// Whether a block that stands here runs here. One that is kept could run later, in another folder.
    runs_blocks: bool,
    objects: ObjectRisks,
}

impl<'a> ScriptWalker<'a> {
    fn new(recorder: &'a mut PartRecorder, edition: Edition) -> Self {
        Self {
            visited: recorder.folders.clone(),
            recorder,
            edition,
            variables: Variables::default(),
            runs_blocks: false,
            objects: ObjectRisks::default(),
        }
    }

    fn top_level(mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                // Only here is an assignment certain to run, and to run before all that follows.
                Statement::Assignment {
                    target: Expression::Variable(Variable::Plain(name)),
                    replaces: true,
                    value,
                } if let Some(text) = value.as_expression().and_then(Expression::as_literal)
                    && !steers_powershell(name) =>
                {
                    self.variables.forget(name);
                    self.variables.set(name, text.to_owned());
                }
                _ => drop(self.statement(statement)),
            }
        }
        if self.objects.may_be_misused() {
            self.not_understood();
        }
    }

    fn not_understood(&mut self) {
        self.recorder.unread("");
    }

    /// Returns their value.
    fn statements(&mut self, statements: &[Statement]) -> Vec<Word> {
        self.recorder.depth += 1;
        let mut value = vec![Word::unknown()];
        match statements {
            _ if self.recorder.depth > MAX_DEPTH => self.recorder.unknown_call(),
            [only] => value = self.statement(only),
            _ => statements.iter().for_each(|statement| drop(self.statement(statement))),
        }
        self.recorder.depth -= 1;
        value
    }

    /// Statements that may run any number of times.
    fn repeated(&mut self, statements: &[Statement]) {
        let known_folders = self.visited.len();
        let runs_blocks = std::mem::replace(&mut self.runs_blocks, false);
        self.statements(statements);
        self.runs_blocks = runs_blocks;
        if self.visited.len() != known_folders {
            self.recorder.parts.push(ShellPart::UnknownFolder);
        }
    }

    fn statement(&mut self, statement: &Statement) -> Vec<Word> {
        let mut value = vec![Word::unknown()];
        match statement {
            // The caller then gives up on the whole command line.
            _ if self.recorder.is_full() => {}
            Statement::Chain(pipelines) => value = self.chain(pipelines),
            Statement::Assignment { target, replaces, value } => {
                let assigned = self.statement(value);
                self.assign(target, if *replaces { single(assigned) } else { Word::unknown() });
            }
            Statement::Branches(branches) => drop(self.statements(branches)),
            Statement::Loop { variable, body } => {
                if let Some(variable) = variable {
                    self.set_variable(variable, Word::unknown());
                }
                self.repeated(body);
            }
            Statement::Function(body) => {
                self.not_understood();
                self.variables.forget_all();
                self.repeated(body);
            }
        }
        value
    }

    /// Only right after `&&` is a `Set-Location` known to have worked.
    fn chain(&mut self, pipelines: &[Pipeline]) -> Vec<Word> {
        let mut value = Vec::new();
        let mut is_certain = true;
        for (at, pipeline) in pipelines.iter().enumerate() {
            is_certain &= at == 0 || pipeline.needs_success;
            if !is_certain {
                self.recorder.folders.clone_from(&self.visited);
            }
            value = self.pipeline(pipeline);
            is_certain &= pipeline.stages.len() == 1;
        }
        self.recorder.folders.clone_from(&self.visited);
        if pipelines.len() == 1 { value } else { vec![Word::unknown()] }
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> Vec<Word> {
        let known_folders = self.visited.len();
        let mut output: Option<Vec<Word>> = None;
        for stage in &pipeline.stages {
            if self.recorder.is_full() {
                break;
            }
            stage.targets.iter().for_each(|target| self.redirect(target));
            let input = output.map(|words| words.into_iter().map(|word| word.text + "\n").collect());
            output = Some(match &stage.source {
                StageSource::Value(expression) if stage.targets.is_empty() => self.value(expression),
                StageSource::Value(expression) => {
                    vec![Word { form: WordForm::Unknown, ..single(self.value(expression)) }]
                }
                StageSource::Command { name, arguments } => vec![self.command(name, arguments, input)],
            });
            self.visited.extend(self.recorder.folders.iter().cloned());
        }
        // The stages run by turns, so a later one may change the folder under an earlier one.
        if pipeline.stages.len() > 1 && self.visited.len() != known_folders && !is_silenced(pipeline) {
            self.recorder.parts.push(ShellPart::UnknownFolder);
        }
        output.unwrap_or_default()
    }

    fn redirect(&mut self, target: &Expression) {
        if !matches!(target, Expression::Variable(Variable::Plain(name)) if name == "null") {
            let path = wildcard_path(&single(self.value(target)));
            self.recorder.parts.push(ShellPart::Write(path, self.recorder.folders.clone()));
        }
    }

    /// Returns its output, which holds the text of its arguments in case it prints them.
    fn command(&mut self, name: &Expression, arguments: &[Argument], input: Option<String>) -> Word {
        if let Expression::Block(body) = name {
            self.arguments(arguments, false);
            self.repeated(body);
            return Word::unknown();
        }
        let name = single(self.value(name));
        let cmdlet = cmdlets::find(&name.text.to_lowercase()).filter(|_| name.form != WordForm::Unknown);
        let runs_blocks =
            cmdlet.is_some_and(|cmdlet| matches!(cmdlet.kind, CmdletKind::Computes | CmdletKind::ForEach));
        let command = EvaluatedCommand { name, arguments: self.arguments(arguments, runs_blocks), input };
        match cmdlet {
            Some(cmdlet) => {
                command.record_as_cmdlet(cmdlet, self.recorder);
                self.follow_cmdlet(cmdlet, &command, arguments);
            }
            None => {
                command.record_as_program(self.recorder, self.edition);
                // A cmdlet or a script, unlike a program, can set our variables.
                if command.name.text.contains(['-', '/', '\\']) {
                    self.variables.forget_all();
                }
            }
        }
        if cmdlet.is_none_or(|cmdlet| cmdlet.name != "Write-Output") {
            return Word::unknown();
        }
        let printed =
            command.arguments.iter().flat_map(EvaluatedArgument::words).map(|word| word.text.as_str());
        Word { text: printed.collect::<Vec<_>>().join(" "), form: WordForm::Unknown }
    }

    /// Notes what a cmdlet means for the rest of the script.
    fn follow_cmdlet(&mut self, cmdlet: &Cmdlet, command: &EvaluatedCommand, arguments: &[Argument]) {
        match &cmdlet.kind {
            CmdletKind::Files(files) => {
                let passes_on = command.parameters().any(|name| name.to_lowercase().starts_with("pas"));
                self.objects.has_files |= passes_on || matches!(files.twin, Twin::List | Twin::Create);
            }
            CmdletKind::ForEach if !arguments.iter().all(calls_no_method) => self.not_understood(),
            CmdletKind::PathText if command.parameters().any(|name| name.starts_with(['r', 'R'])) => {
                self.not_understood()
            }
            CmdletKind::GetCommand => {
                self.objects.has_commands = true;
                // Given the path of a script, it shows what is in it.
                let is_name =
                    |word: &Word| word.form != WordForm::Unknown && !word.text.contains(['/', '\\']);
                if !command.arguments.iter().flat_map(EvaluatedArgument::words).all(is_name) {
                    self.not_understood();
                }
            }
            CmdletKind::PopLocation => self.recorder.folders.clone_from(&self.visited),
            CmdletKind::Computes | CmdletKind::ForEach | CmdletKind::PathText => {}
            CmdletKind::RunsCode | CmdletKind::StartProcess | CmdletKind::Other => {
                self.variables.forget_all()
            }
        }
    }

    fn arguments(&mut self, arguments: &[Argument], runs_blocks: bool) -> Vec<EvaluatedArgument> {
        let outer = std::mem::replace(&mut self.runs_blocks, runs_blocks);
        let given = arguments.iter().map(|argument| match argument {
            Argument::Parameter { name, value } => EvaluatedArgument::Parameter {
                name: name.clone(),
                value: value.as_ref().map(|value| self.value(value)),
            },
            Argument::Value(value) => {
                let spelling = match value {
                    Expression::Text { is_quoted: true, .. } => Spelling::Quoted,
                    Expression::List { has_spaces: false, .. } => Spelling::ListWithoutSpaces,
                    _ => Spelling::Other,
                };
                EvaluatedArgument::Value { words: self.value(value), spelling }
            }
        });
        let given = given.collect();
        self.runs_blocks = outer;
        given
    }

    fn assign(&mut self, target: &Expression, value: Word) {
        match target {
            Expression::Variable(variable) => self.set_variable(variable, value),
            Expression::Access { target, steps }
                if let (Expression::Type(kind), [MemberAccess::Property(property)]) =
                    (&**target, &steps[..])
                    && dotnet::is_console_encoding(kind, property) => {}
            _ => {
                self.value(target);
                self.variables.forget_all();
                self.not_understood();
            }
        }
    }

    fn set_variable(&mut self, variable: &Variable, value: Word) {
        match variable {
            Variable::Environment(name) => self.recorder.parts.push(ShellPart::Set(name.clone(), value)),
            // In a loop or a pipeline, this may come before a use that we have recorded with the old value.
            Variable::Plain(name) if self.variables.forget(name) => self.recorder.unknown_call(),
            Variable::Plain(name) if !steers_powershell(name) => {}
            Variable::Plain(_) | Variable::Qualified => {
                self.variables.forget_all();
                self.not_understood();
            }
        }
    }

    /// One word, or a word for each item of a list.
    fn value(&mut self, expression: &Expression) -> Vec<Word> {
        self.objects.note(expression, self.runs_blocks);
        match expression {
            Expression::Text { pieces, is_quoted } => return vec![self.text(pieces, *is_quoted)],
            Expression::Variable(variable) => return vec![self.variable(variable)],
            Expression::List { items, .. } => {
                return items.iter().flat_map(|item| self.value(item)).collect();
            }
            Expression::Group(statements) => return self.statements(statements),
            Expression::Block(body) => {
                if !self.runs_blocks {
                    self.not_understood();
                }
                self.repeated(body);
            }
            Expression::Type(name) if dotnet::is_value_type(name) => {}
            Expression::Type(_) => self.not_understood(),
            Expression::Access { target, steps } => self.accesses(target, steps),
            Expression::Increment(target) => self.assign(target, Word::unknown()),
            Expression::Computed(operands) => operands.iter().for_each(|operand| drop(self.value(operand))),
        }
        vec![Word::unknown()]
    }

    fn text(&mut self, pieces: &[TextPiece], is_quoted: bool) -> Word {
        // Whatever is put in a string becomes text, so no block in it is run.
        let runs_blocks = std::mem::replace(&mut self.runs_blocks, false);
        let mut word = Word::literal("");
        for (at, piece) in pieces.iter().enumerate() {
            let part = match piece {
                TextPiece::Literal(text) => Word::literal(text),
                TextPiece::Value(expression) => single(self.value(expression)),
            };
            // `$HOME` and `$PWD` are stood in for by `~` and `.`, which mean that only as a path's first name.
            let is_stand_in = matches!(piece, TextPiece::Value(_)) && (part.text.starts_with(['~', '.']));
            let is_followed_by_name = match pieces.get(at + 1) {
                Some(TextPiece::Literal(next)) => !next.starts_with(['/', '\\']),
                next => next.is_some(),
            };
            if is_stand_in && (at > 0 || is_followed_by_name) {
                word.form = WordForm::Unknown;
            }
            word.text += &part.text;
            word.form = word.form.max(part.form);
        }
        self.runs_blocks = runs_blocks;
        if !is_quoted && word.text.contains(['*', '?']) && word.text != "?" {
            word.form = word.form.max(WordForm::Pattern);
        }
        word
    }

    fn variable(&mut self, variable: &Variable) -> Word {
        match variable {
            Variable::Plain(name) if name == "home" => Word::literal("~"),
            Variable::Plain(name) if name == "pwd" => Word::literal("."),
            Variable::Plain(name) => self.variables.value(name).map_or_else(Word::unknown, Word::literal),
            // Only Windows is sure to have it.
            Variable::Environment(name) if name == "USERPROFILE" => Word {
                text: "~".to_owned(),
                form: if cfg!(windows) { WordForm::Literal } else { WordForm::Unknown },
            },
            Variable::Environment(name) => {
                self.recorder.parts.push(ShellPart::Get(name.clone()));
                Word::unknown()
            }
            Variable::Qualified => {
                self.not_understood();
                Word::unknown()
            }
        }
    }

    fn accesses(&mut self, target: &Expression, steps: &[MemberAccess]) {
        let runs_blocks = std::mem::replace(&mut self.runs_blocks, false);
        self.value(target);
        for (at, step) in steps.iter().enumerate() {
            match step {
                MemberAccess::Property(_) => {}
                MemberAccess::Index(index) => drop(self.statements(index)),
                MemberAccess::Method { name, arguments } => {
                    self.statements(arguments);
                    match (name.as_str(), target) {
                        ("replace", _) => self.objects.note_replace(arguments),
                        ("new", Expression::Type(kind)) if at == 0 && dotnet::is_encoding(kind) => {}
                        _ if dotnet::is_harmless_method(name) => {}
                        _ if dotnet::may_run_code(name) => self.recorder.unknown_call(),
                        _ => self.not_understood(),
                    }
                }
            }
        }
        self.runs_blocks = runs_blocks;
    }
}

/// The value as one word. The items of a list make an unknown one.
fn single(mut words: Vec<Word>) -> Word {
    match words.pop() {
        Some(word) if words.is_empty() => word,
        _ => Word::unknown(),
    }
}

/// Whether it is one command and `| Out-Null`, as is usual after `Push-Location`.
fn is_silenced(pipeline: &Pipeline) -> bool {
    let is_out_null =
        |name: &Expression| name.as_literal().is_some_and(|name| name.eq_ignore_ascii_case("Out-Null"));
    let [_, last] = &pipeline.stages[..] else { return false };
    matches!(&last.source, StageSource::Command { name, .. } if is_out_null(name))
}

/// Whether this argument of `ForEach-Object` is a block, or the name of a property. `Delete` would be called.
fn calls_no_method(argument: &Argument) -> bool {
    match argument {
        Argument::Parameter { name, value } => {
            value.is_none() && ["begin", "process", "end"].contains(&name.to_lowercase().as_str())
        }
        Argument::Value(Expression::Block(_)) => true,
        Argument::Value(value) => {
            value.as_literal().is_some_and(|name| dotnet::is_property(&name.to_lowercase()))
        }
    }
}
