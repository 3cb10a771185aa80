//! A throwaway workspace with its own home, state and git settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use tempfile::TempDir;
use understudy::config::{Config, Env};
use understudy::domain::Failure;
use understudy::workspace::{
    self, Activity, ApplyReport, CommandPurpose, Ledger, Redo, Tracked, Tracking, UndoReport, UndoRequest,
    Worktree,
};

pub use crate::trees::*;

pub struct Desk {
    pub base: PathBuf,
    pub root: PathBuf,
    pub config: Config,
    _folder: TempDir,
}

impl Desk {
    /// Returns once all of it has been copied.
    pub fn try_worktree(
        &self,
        session: &str,
        origin: &Path,
    ) -> Result<Worktree, understudy::domain::Failure> {
        let (worktree, delivery) = workspace::create_worktree(
            &self.config,
            &self.session_dir(session),
            origin,
            &Default::default(),
        )?;
        assert_eq!(delivery.wait(), [""; 0]);
        Ok(worktree)
    }

    pub fn plain(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let base = dunce::canonicalize(folder.path()).unwrap();
        let (home, root) = (base.join("home"), base.join("project"));
        write(
            &home.join(".gitconfig"),
            "[user]\nname = t\nemail = t@example.com\n[init]\ndefaultBranch = main\n",
        );
        fs::create_dir(&root).unwrap();
        let mut env = Env::current();
        env.retain(|name| ["PATH", "SYSTEMROOT"].contains(&name));
        env.set("HOME", &home);
        env.set("USERPROFILE", &home);
        env.set("GIT_CONFIG_NOSYSTEM", "1");
        let desk = Self { config: Config::load(&env).unwrap(), base, root, _folder: folder };
        files.iter().for_each(|(path, text)| desk.write(path, text));
        desk
    }

    /// A repository with these files committed.
    pub fn repo(files: &[(&str, &str)]) -> Self {
        let desk = Self::plain(files);
        desk.git("init -q");
        desk.commit();
        desk
    }

    pub fn both(files: &[(&str, &str)]) -> [Self; 2] {
        [Self::repo(files), Self::plain(files)]
    }

    pub fn commit(&self) {
        self.git("add -A");
        self.git("commit -q --allow-empty -m work");
    }

    pub fn git(&self, args: &str) -> String {
        self.git_in(&self.root, &args.split(' ').collect::<Vec<_>>())
    }

    pub fn git_in(&self, folder: &Path, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "maintenance.auto=false"]).args(args).current_dir(folder);
        let output = git.env_clear().envs(self.config.env.vars()).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Rewrites history so that git forgets everything but the files as they are now.
    pub fn forget_history(&self) {
        self.git("add -A");
        self.git("commit -q --amend --allow-empty -m rewritten");
        self.git("reflog expire --expire=now --all");
        self.git("gc -q --prune=now");
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        write(&self.path(path), bytes);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn remove(&self, path: &str) {
        remove(&self.path(path));
    }

    pub fn session_dir(&self, name: &str) -> PathBuf {
        self.config.sessions_dir.join(name)
    }

    /// Every call makes a new handle, as a restart would.
    pub fn ledger(&self) -> Ledger {
        self.ledger_at("one", &self.root)
    }

    pub fn ledger_at(&self, name: &str, root: &Path) -> Ledger {
        Ledger::new(&self.config, &self.session_dir(name), name.parse().unwrap(), root)
    }

    /// A turn that consists of one command.
    pub fn turn(&self, number: u32, work: impl FnOnce()) -> Tracked {
        turn(&self.ledger(), number, work)
    }

    pub fn edit(&self, tracking: &Tracking, path: &str, text: &str) {
        tracking.record(Activity::WillEdit(self.path(path)));
        self.write(path, text);
        tracking.record(Activity::Edited(self.path(path)));
    }

    pub fn undo(&self) -> UndoReport {
        self.undo_with(UndoRequest::default())
    }

    pub fn undo_with(&self, request: UndoRequest) -> UndoReport {
        self.ledger().undo(&request).unwrap()
    }

    pub fn tree(&self) -> Tree {
        tree(&self.root)
    }

    /// Whether any file of our state holds `text`.
    pub fn stores(&self, text: &str) -> bool {
        let holds = |item: &Item| matches!(item, Item::File(bytes, _) if String::from_utf8_lossy(bytes).contains(text));
        tree(&self.config.home).values().any(holds)
    }

    /// Returns once a new file would be dated after everything so far, on the file system's coarser clock.
    pub fn let_time_pass(&self, span: Duration) {
        let (until, probe) = (SystemTime::now() + span, self.base.join("clock"));
        wait_until(|| {
            write(&probe, "tick");
            fs::metadata(&probe).unwrap().modified().unwrap() > until
        });
    }
}

/// What can be done with a session's changes, so that a test reads from left to right.
pub trait Session {
    fn begin(&self, turn: u32) -> Tracking;
    fn finish_abandoned(&self, turn: u32) -> Tracked;
    fn diff(&self, turn: Option<u32>) -> Result<String, Failure>;
    fn undo(&self, request: &UndoRequest) -> Result<UndoReport, Failure>;
    fn redo(&self) -> Result<UndoReport, Failure>;
}

impl Session for Ledger {
    fn begin(&self, turn: u32) -> Tracking {
        Tracking::begin(self, turn)
    }

    fn finish_abandoned(&self, turn: u32) -> Tracked {
        workspace::finish_abandoned(self, turn)
    }

    fn diff(&self, turn: Option<u32>) -> Result<String, Failure> {
        workspace::diff(self, turn)
    }

    fn undo(&self, request: &UndoRequest) -> Result<UndoReport, Failure> {
        workspace::undo(self, request)
    }

    fn redo(&self) -> Result<UndoReport, Failure> {
        workspace::redo(self, Redo::Carefully)
    }
}

pub fn turn(ledger: &Ledger, number: u32, work: impl FnOnce()) -> Tracked {
    let tracking = ledger.begin(number);
    command(&tracking, work);
    tracking.finish()
}

pub fn command(tracking: &Tracking, work: impl FnOnce()) {
    tracking.record(Activity::WillRun("call".into(), CommandPurpose::BulkEdit));
    work();
    tracking.record(Activity::CommandEnded("call".into()));
}

pub fn naming(paths: &[&str]) -> UndoRequest {
    UndoRequest { paths: paths.iter().map(|path| path.to_string()).collect(), ..UndoRequest::default() }
}

pub fn forced() -> UndoRequest {
    UndoRequest { force: true, ..UndoRequest::default() }
}

pub fn of_turn(turn: u32) -> UndoRequest {
    UndoRequest { turn: Some(turn), ..UndoRequest::default() }
}

/// Each change as "KIND PATH +ADDED -REMOVED".
pub fn rows(tracked: &Tracked) -> Vec<String> {
    let changes = tracked.changes.as_ref().unwrap_or_else(|| panic!("not tracked: {:?}", tracked.notes));
    let rows = changes.iter().map(|it| match it.added.zip(it.removed) {
        Some((added, removed)) => format!("{} {} +{added} -{removed}", it.change, it.path),
        None => format!("{} {}", it.change, it.path),
    });
    rows.collect()
}

#[track_caller]
pub fn assert_noted(notes: &[String], words: &[&str]) {
    assert!(notes.iter().any(|note| words.iter().all(|word| note.contains(word))), "{words:?} in {notes:#?}");
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn sparse(desk: &Desk, path: &str, size: u64) {
    fs::File::create(desk.path(path)).unwrap().set_len(size).unwrap();
}

/// A session with a worktree.
pub struct Copy {
    pub worktree: Worktree,
    pub ledger: Ledger,
}

impl Copy {
    pub fn of(desk: &Desk, session: &str) -> Self {
        let created = desk.try_worktree(session, &desk.root).unwrap();
        let worktree: Worktree = serde_json::from_value(serde_json::to_value(created).unwrap()).unwrap();
        Self { ledger: desk.ledger_at(session, worktree.path()), worktree }
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        write(&self.worktree.path().join(path), bytes);
    }

    pub fn turn(&self, number: u32, files: &[(&str, &str)]) {
        turn(&self.ledger, number, || files.iter().for_each(|(path, text)| self.write(path, text)));
    }

    pub fn apply(&self, paths: &[&str]) -> ApplyReport {
        workspace::apply(&self.worktree, &self.ledger, &naming(paths).paths).unwrap()
    }

    pub fn has_work(&self) -> bool {
        workspace::has_unapplied_work(&self.worktree, &self.ledger)
    }
}
