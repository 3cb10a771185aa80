//! Recording one command, whose arguments have been worked out: a cmdlet, or a program.

use super::arguments::{BoundArguments, EvaluatedArgument, for_program, split_at_quotes};
use super::cmdlets::{self, ALSO_PROGRAMS, Cmdlet, CmdletKind, FileCmdlet};
use super::invocation::Edition;
use super::twins::{self, CallContext, wildcard_path};
use crate::policy::shell::part::ShellPart;
use crate::policy::shell::recorder::PartRecorder;
use crate::policy::windows;
use crate::policy::word::{Word, WordForm};

pub struct EvaluatedCommand {
    /// As it was written.
    pub name: Word,
    pub arguments: Vec<EvaluatedArgument>,
    /// What is piped into it, as far as that is known. `None` at the start of a pipeline.
    pub input: Option<String>,
}

impl EvaluatedCommand {
    pub fn record_as_program(&self, recorder: &mut PartRecorder, edition: Edition) {
        let program = match self.name.text.to_lowercase().as_str() {
            "where.exe" => "which".to_owned(),
            _ => windows::program(&self.name.text),
        };
        let words =
            [vec![Word { text: program, form: self.name.form }], for_program(&self.arguments)].concat();
        let split = split_at_quotes(&words).filter(|_| edition == Edition::Desktop);
        for words in split.into_iter().chain([words]) {
            // A program cannot change the folder of the PowerShell that starts it.
            recorder.keeping_folders(|recorder| recorder.call(&words));
            recorder.add_input(recorder.last_position(), self.input.as_deref().unwrap_or_default());
        }
    }

    pub fn record_as_cmdlet(&self, cmdlet: &Cmdlet, recorder: &mut PartRecorder) {
        let alias = self.name.text.to_lowercase();
        let bound = match &cmdlet.kind {
            CmdletKind::Files(files) => BoundArguments::new(files, &self.arguments),
            _ => None,
        };
        self.record_spellings(cmdlet, bound.as_ref(), recorder);
        // No POSIX option is as long as a parameter's usual name, so with one of those it can only be the cmdlet.
        let has_long_parameter = self.parameters().any(|name| name.len() > 3);
        let may_be_program = ALSO_PROGRAMS.contains(&alias.as_str()) && !has_long_parameter;
        if may_be_program {
            let mut words = [vec![Word::literal(&alias)], for_program(&self.arguments)].concat();
            let fits_no_parameters = matches!(cmdlet.kind, CmdletKind::Files(_)) && bound.is_none();
            if fits_no_parameters && self.means_more_to_cmdlet() {
                words.push(Word::unknown());
            }
            recorder.call(&words);
        }
        let with_arguments = |arguments: &[EvaluatedArgument]| {
            [vec![Word::literal(cmdlet.name.to_lowercase())], for_program(arguments)].concat()
        };
        match &cmdlet.kind {
            CmdletKind::Files(files) => match bound {
                Some(bound) => self.record_twin(files, &bound, recorder),
                None if may_be_program => {}
                None => recorder.call(&twins::doubtful_words(files.twin, &self.arguments)),
            },
            CmdletKind::Computes
            | CmdletKind::ForEach
            | CmdletKind::PathText
            | CmdletKind::GetCommand
            | CmdletKind::PopLocation => {
                if self.parameters().any(cmdlets::sets_variable) {
                    recorder.unknown_call();
                }
            }
            CmdletKind::RunsCode => recorder.unknown_call(),
            CmdletKind::StartProcess => {
                // A denial looks for the program before its arguments, and `-FilePath` may come last.
                let is_program = |given: &EvaluatedArgument| {
                    given.parameter_name().is_some_and(|name| "filepath".starts_with(&name.to_lowercase()))
                };
                let (before, after) =
                    self.arguments.split_at(self.arguments.iter().position(is_program).unwrap_or(0));
                recorder.record([with_arguments(after), for_program(before)].concat());
            }
            CmdletKind::Other => recorder.record(with_arguments(&self.arguments)),
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().filter_map(EvaluatedArgument::parameter_name)
    }

    /// Lets a denial name the cmdlet, the alias that was used, and a parameter in full.
    fn record_spellings(&self, cmdlet: &Cmdlet, bound: Option<&BoundArguments>, recorder: &mut PartRecorder) {
        let mut arguments = for_program(&self.arguments);
        for name in bound.iter().flat_map(|bound| &bound.names) {
            arguments.extend([format!("-{name}"), format!("-{}", name.to_lowercase())].map(Word::literal));
        }
        for name in [cmdlet.name, &self.name.text] {
            recorder.parts.push(ShellPart::Wrapper([&[Word::literal(name)], &arguments[..]].concat()));
        }
    }

    /// Whether the arguments would do more if the cmdlet ran than if the program of that name did. To a cmdlet, a
    /// list is several files, and `Env:KEY` is no file at all.
    fn means_more_to_cmdlet(&self) -> bool {
        let differs = |given: &EvaluatedArgument| match given.words() {
            [] => false,
            [word] => wildcard_path(word).form > WordForm::Literal,
            _ => true,
        };
        self.parameters().any(cmdlets::sets_variable) || self.arguments.iter().any(differs)
    }

    fn record_twin(&self, files: &FileCmdlet, bound: &BoundArguments, recorder: &mut PartRecorder) {
        let context = CallContext {
            has_input: self.input.is_some(),
            makes_folder: ["mkdir", "md"].iter().any(|name| self.name.text.eq_ignore_ascii_case(name)),
        };
        if let Some(words) = twins::words(files.twin, bound, context) {
            recorder.call(&words);
        }
    }
}
