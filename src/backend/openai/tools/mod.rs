//! The agent's tools. Each use is confined, announced and permitted here, and done in a module below.

mod command;
mod diff;
mod edit;
mod patch;
mod search;
mod spec;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use spec::{Request, Spec, TOOLS};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use self::command::Shell;
use self::edit::{Change, Occurrences};
use self::search::Scope;
use crate::backend::text_file::TextFile;
use crate::backend::{Launch, Turn};
use crate::blocking::blocking;
use crate::domain::text::head;
use crate::domain::{Action, Event, ToolKind};
use crate::policy::Masker;

const MAX_FILES_AT_ONCE: usize = 20;
/// For the line that says how to get the rest.
const FOOTER_BYTES: usize = 300;

/// Either way, text for the model.
type Output = Result<String, String>;

pub struct Toolbox {
    launch: Launch,
    masker: Arc<Masker>,
    shell: Shell,
    /// Held by the thread that changes files, which a dropped turn does not stop.
    writing: Arc<Mutex<()>>,
}

/// One call in progress.
struct Use<'a> {
    id: &'a str,
    max_bytes: usize,
    turn: &'a dyn Turn,
}

impl Toolbox {
    pub fn new(launch: &Launch) -> Self {
        let masker = Arc::new(Masker::new(&launch.config));
        Self { shell: Shell::new(launch), launch: launch.clone(), masker, writing: Arc::default() }
    }

    pub fn offered(&self) -> Vec<&'static Spec> {
        let offers = |kind| self.launch.offers(kind) && (kind != ToolKind::Shell || self.shell.is_usable());
        TOOLS.iter().filter(|tool| tool.kind.is_none_or(offers)).collect()
    }

    pub fn masker(&self) -> &Arc<Masker> {
        &self.masker
    }

    pub async fn finish_writing(&self) {
        drop(self.writing.lock().await);
    }

    /// What the model is told, in at most about `max_bytes`.
    pub async fn run(&mut self, request: Request, id: &str, max_bytes: usize, turn: &dyn Turn) -> String {
        let call = Use { id, max_bytes: max_bytes - FOOTER_BYTES, turn };
        let output = self.dispatch(request, &call).await.unwrap_or_else(|why| format!("Error: {why}"));
        let output = self.masker.mask_known(&output);
        if matches!(output, Cow::Owned(_)) {
            turn.note_masks();
        }
        if output.len() <= max_bytes {
            return output.into_owned();
        }
        format!(
            "{}\n[Cut at {} of {} bytes. Ask for less.]",
            head(&output, call.max_bytes),
            call.max_bytes,
            output.len()
        )
    }

    async fn dispatch(&mut self, request: Request, call: &Use<'_>) -> Output {
        match request {
            Request::ReadFile { path, start_line, end_line } => {
                call.read(path, start_line.unwrap_or(1), end_line.unwrap_or(usize::MAX)).await
            }
            Request::ReadFiles { paths } => call.read_all(paths).await,
            Request::ListFiles { path, glob } => {
                let subject = glob.clone().unwrap_or("all files".to_owned());
                self.look(call, subject, path, move |scope| scope.list(glob.as_deref())).await
            }
            Request::RepoMap { path, depth } => {
                self.look(call, "the layout".to_owned(), path, move |scope| scope.map(depth.unwrap_or(3)))
                    .await
            }
            Request::Search { query, path, glob } => {
                self.look(call, query.clone(), path, move |scope| scope.search(&query, glob.as_deref())).await
            }
            Request::GitDiff { range, path } => {
                let env = self.launch.config.env.clone();
                let subject = format!("the changes ({})", range.as_deref().unwrap_or("uncommitted"));
                self.look(call, subject, path, move |scope| diff::show(scope, &env, range.as_deref())).await
            }
            Request::WriteFile { path, content } => {
                self.change(call, vec![Change::Write { path, content }]).await
            }
            Request::EditFile { path, old_text, new_text, replace_all } => {
                let which = if replace_all == Some(true) { Occurrences::All } else { Occurrences::One };
                self.change(call, vec![Change::Replace { path, old_text, new_text, which }]).await
            }
            Request::ApplyPatch { patch } => {
                self.change(call, patch::parse(&patch)?.into_iter().map(Change::Patch).collect()).await
            }
            Request::RunCommand { command } => {
                let action = Action::Run { command: command.clone() };
                if !self.shell.is_usable() {
                    return Err(
                        call.refuse(action, "This system cannot run commands in a read-only session.".into())
                    );
                }
                call.doing(vec![action], self.shell.run(&command, &mut self.masker, call)).await
            }
            Request::AskCaller { question } => {
                let answer = call.turn.ask(&question).await;
                answer.ok_or_else(|| {
                    "Nobody answered. Go on as best you can, and say what you assumed.".to_owned()
                })
            }
        }
    }

    /// Runs a tool that walks a folder.
    async fn look(
        &self,
        call: &Use<'_>,
        subject: String,
        path: Option<PathBuf>,
        work: impl FnOnce(&Scope) -> Output + Send + 'static,
    ) -> Output {
        let query = path.as_ref().map_or(subject.clone(), |path| format!("{subject} in {}", path.display()));
        let (start, rules) = (call.readable(&path.unwrap_or_default())?, call.turn.rules().clone());
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let scope = Scope { root: rules.root().to_owned(), start, rules, max_bytes: call.max_bytes, stop };
        call.doing(
            vec![Action::Search { query }],
            blocking(move || scope.exists().and_then(|()| work(&scope))),
        )
        .await
    }

    async fn change(&self, call: &Use<'_>, changes: Vec<Change>) -> Output {
        let (mut actions, rules) = (Vec::new(), call.turn.rules().clone());
        for (change, path) in changes.iter().flat_map(|it| it.paths().into_iter().map(move |path| (it, path)))
        {
            let action = Action::Edit { path: path.to_owned() };
            call.turn.check_content(&action, &change.new_text())?;
            rules.writable(path).map_err(|why| call.refuse(action.clone(), why))?;
            actions.extend(Some(action).filter(|action| !actions.contains(action)));
        }
        let work = async {
            let writing = self.writing.clone().lock_owned().await;
            blocking(move || (edit::apply(&changes, &rules), writing).0).await
        };
        call.doing(actions, work).await
    }
}

impl Use<'_> {
    /// Does `work` if each of the actions is permitted.
    async fn doing(&self, actions: Vec<Action>, work: impl Future<Output = Output>) -> Output {
        let ids = (0..actions.len()).map(|at| format!("{}.{at}", self.id));
        let mut permitted = Ok(());
        let mut started = Vec::new();
        for (id, action) in ids.zip(&actions) {
            if permitted.is_ok() {
                started.push(id.clone());
                self.turn.emit(Event::Started { id, action: action.clone() });
                permitted = self.turn.permit(action).await;
            }
        }
        let output = async { permitted.map(|()| work)?.await }.await;
        started.into_iter().for_each(|id| self.turn.emit(Event::Finished { id, ok: output.is_ok() }));
        output
    }

    fn refuse(&self, action: Action, why: String) -> String {
        self.turn.emit(Event::Denied { action });
        why
    }

    fn readable(&self, path: &Path) -> Result<PathBuf, String> {
        self.turn
            .rules()
            .readable(path)
            .map_err(|why| self.refuse(Action::Read { path: path.to_owned() }, why))
    }

    async fn read(&self, path: PathBuf, first: usize, last: usize) -> Output {
        let (real, max_bytes) = (self.readable(&path)?, self.max_bytes);
        let work = blocking(move || TextFile::read(&real).map(|file| file.excerpt(first, last, max_bytes)));
        let work = async { work.await.map_err(|error| format!("Cannot read {}: {error}.", path.display())) };
        self.doing(vec![Action::Read { path: path.clone() }], work).await
    }

    async fn read_all(&self, paths: Vec<PathBuf>) -> Output {
        if !(1..=MAX_FILES_AT_ONCE).contains(&paths.len()) {
            return Err(format!("Name from 1 to {MAX_FILES_AT_ONCE} files."));
        }
        let mut output = String::new();
        for (at, path) in paths.iter().enumerate() {
            output += &format!("==> {} <==\n", path.display());
            // What a short file leaves of its share goes to those after it.
            let share = self.max_bytes.saturating_sub(output.len()) / (paths.len() - at);
            let text = Use { max_bytes: share, ..*self }.read(path.clone(), 1, usize::MAX).await;
            output += &(text.unwrap_or_else(|why| format!("Error: {why}")) + "\n");
        }
        Ok(output)
    }
}
