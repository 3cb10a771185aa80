//! Recording one command, whose arguments have been worked out: a cmdlet, or a program.

use super::arguments::{Bound, Given, for_program, split_at_quotes};
use super::cmdlets::{self, ALSO_PROGRAMS, Cmdlet, FileCmdlet, Kind};
use super::invocation::Edition;
use super::twins::{Circumstances, wildcard_path};
use crate::policy::shell::{Part, Script};
use crate::policy::windows;
use crate::policy::word::{Form, Word};

pub struct Command {
    /// As it was written.
    pub name: Word,
    pub arguments: Vec<Given>,
    /// What is piped into it, as far as that is known. `None` at the start of a pipeline.
    pub input: Option<String>,
}

impl Command {
    pub fn record_as_program(&self, script: &mut Script, edition: Edition) {
        let program = match self.name.text.to_lowercase().as_str() {
            "where.exe" => "which".to_owned(),
            _ => windows::program(&self.name.text),
        };
        let words =
            [vec![Word { text: program, form: self.name.form }], for_program(&self.arguments)].concat();
        let split = split_at_quotes(&words).filter(|_| edition == Edition::Desktop);
        for words in split.into_iter().chain([words]) {
            // A program cannot change the folder of the PowerShell that starts it.
            script.maybe(|script| script.call(&words));
            script.feed(script.parts.len().checked_sub(1), self.input.as_deref().unwrap_or_default());
        }
    }

    pub fn record_as_cmdlet(&self, cmdlet: &Cmdlet, script: &mut Script) {
        let alias = self.name.text.to_lowercase();
        let bound = match &cmdlet.kind {
            Kind::Files(files) => Bound::new(files, &self.arguments),
            _ => None,
        };
        self.record_spellings(cmdlet, bound.as_ref(), script);
        // No POSIX option is as long as a parameter's usual name, so with one of those it can only be the cmdlet.
        let has_long_parameter = self.parameters().any(|name| name.len() > 3);
        let may_be_program = ALSO_PROGRAMS.contains(&alias.as_str()) && !has_long_parameter;
        if may_be_program {
            script.call(
                &self.as_posix_program(&alias, matches!(cmdlet.kind, Kind::Files(_)) && bound.is_none()),
            );
        }
        let with_arguments = |arguments: &[Given]| {
            [vec![Word::literal(cmdlet.name.to_lowercase())], for_program(arguments)].concat()
        };
        match &cmdlet.kind {
            Kind::Files(files) => match bound {
                Some(bound) => self.record_twin(files, &bound, script),
                None if may_be_program => {}
                None => script.call(&files.twin.doubtful_words(&self.arguments)),
            },
            Kind::Computes | Kind::ForEach | Kind::PathText | Kind::GetCommand | Kind::PopLocation => {
                if self.parameters().any(cmdlets::sets_variable) {
                    script.unknown_call();
                }
            }
            Kind::RunsCode => script.unknown_call(),
            Kind::StartProcess => {
                // A denial looks for the program before its arguments, and `-FilePath` may come last.
                let is_program = |given: &Given| {
                    given.parameter_name().is_some_and(|name| "filepath".starts_with(&name.to_lowercase()))
                };
                let (before, after) =
                    self.arguments.split_at(self.arguments.iter().position(is_program).unwrap_or(0));
                script.record([with_arguments(after), for_program(before)].concat());
            }
            Kind::Other => script.record(with_arguments(&self.arguments)),
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().filter_map(Given::parameter_name)
    }

    /// Lets a denial name the cmdlet, the alias that was used, and a parameter in full.
    fn record_spellings(&self, cmdlet: &Cmdlet, bound: Option<&Bound>, script: &mut Script) {
        let mut arguments = for_program(&self.arguments);
        for name in bound.iter().flat_map(|bound| &bound.names) {
            arguments.extend([format!("-{name}"), format!("-{}", name.to_lowercase())].map(Word::literal));
        }
        for name in [cmdlet.name, &self.name.text] {
            script.parts.push(Part::Wrapper([&[Word::literal(name)], &arguments[..]].concat()));
        }
    }

    /// `is_unbound` is true when the arguments do not fit the cmdlet as we know it. If it runs after all, a list
    /// is several files, and `Env:KEY` is none.
    fn as_posix_program(&self, alias: &str, is_unbound: bool) -> Vec<Word> {
        let mut words = [vec![Word::literal(alias)], for_program(&self.arguments)].concat();
        let differs = |given: &Given| match given.words() {
            [] => false,
            [word] => wildcard_path(word).form > Form::Literal,
            _ => true,
        };
        let sets_variable = self.parameters().any(cmdlets::sets_variable);
        if is_unbound && (sets_variable || self.arguments.iter().any(differs)) {
            words.push(Word::unknown());
        }
        words
    }

    fn record_twin(&self, files: &FileCmdlet, bound: &Bound, script: &mut Script) {
        let circumstances = Circumstances {
            has_input: self.input.is_some(),
            makes_folder: ["mkdir", "md"].iter().any(|name| self.name.text.eq_ignore_ascii_case(name)),
        };
        if let Some(words) = files.twin.words(bound, circumstances) {
            script.call(&words);
        }
    }
}
