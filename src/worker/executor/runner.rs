//! The worker's backend: starting it, deciding whether it may serve again, and ending it.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::task::{JoinHandle, spawn_local};

use crate::backend::{Backend, Confinement, Conversation, Launch, Standby, TurnHandle, registry};
use crate::blocking::blocking;
use crate::config::Config;
use crate::domain::{Failure, Permission};
use crate::process::{self, Tail, tree};
use crate::sandbox::{Protection, Sandbox, ShellHook, WriteWatch};
use crate::worker::protocol::Plan;
use crate::{files, workspace};

/// A CLI may keep each of its sessions in memory for as long as it runs.
const MAX_SESSIONS_IN_A_PROCESS: u32 = 32;
const TIME_TO_FORGET: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Runner {
    current: Option<Current>,
    /// Of the latest prompt. A failure is diagnosed from this alone.
    stderr: Tail,
    earlier_stderr: Tail,
    /// One for the worker's life, so that a backend which is kept has the same shell in its next turn.
    sandbox: OnceCell<Arc<Sandbox>>,
    /// Likewise one for the worker's life.
    write_watch: WriteWatch,
}

struct Current {
    launch: Launch,
    key: u64,
    earlier_sessions: u32,
    purpose: BackendUse,
    process: Process,
}

#[derive(PartialEq)]
enum BackendUse {
    /// Started ahead, with the state of the repository if the backend has read that.
    Standby { git: Option<Vec<u8>> },
    /// A schema is fixed when the conversation opens.
    Session { schema: Option<Value> },
    /// It has forgotten its last session, and waits for a new one.
    Freed,
}

enum Process {
    Starting(JoinHandle<Result<Box<dyn Conversation>, Failure>>),
    Started { conversation: Box<dyn Conversation>, is_open: bool },
    Failed(Failure),
}

/// Whether a standby for this plan would start anything.
pub fn can_stand_by(plan: &Plan, config: &Config) -> bool {
    Runner::default().launch(plan, config).is_ok_and(|launch| {
        launch.backend.ready(config).is_ok()
            && launch.backend.driver.fingerprint(&launch).standby != Standby::Never
    })
}

#[derive(PartialEq, Eq)]
pub enum ConversationState {
    /// The caller has to open it before it sends a prompt.
    ToBeOpened,
    Open,
}

impl Runner {
    pub fn launch(&self, plan: &Plan, config: &Config) -> Result<Launch, Failure> {
        let backend = registry::named(&plan.engine.backend, config)?;
        let is_handed =
            |name: &String| backend.profile().takes_mcp_servers && plan.mcp_servers.contains(name);
        Ok(Launch {
            mcp_servers: config
                .settings
                .mcp_servers
                .clone()
                .into_iter()
                .filter(|(name, _)| is_handed(name))
                .collect(),
            confinement: self.confinement(plan.level, config, |protection| backend.shell_hook(protection)),
            write_watch: must_watch_writes(&backend, plan.level, config).then(|| self.write_watch.clone()),
            backend,
            config: config.clone(),
            variables: process::inherited(&config.env),
            cwd: plan.cwd.clone(),
            origin: plan.origin.clone(),
            level: plan.level,
            tools: plan.tools.clone(),
            model: plan.engine.model.clone(),
            effort: plan.engine.effort.clone(),
            has_budget: config.settings.daily_budget_usd.is_some(),
            stderr: self.stderr.clone(),
        })
    }

    /// `shell_hook` is asked only at a level that has a sandbox.
    pub fn confinement(
        &self,
        level: Permission,
        config: &Config,
        shell_hook: impl FnOnce(&Protection) -> Option<&'static ShellHook>,
    ) -> Option<Confinement> {
        let protection =
            (level < Permission::Yolo).then(|| Protection::of(config)).filter(|it| !it.is_none())?;
        let shell_hook = shell_hook(&protection)?;
        Some(Confinement {
            sandbox: self.sandbox.get_or_init(|| Sandbox::new(config)).clone(),
            shell_hook,
            protection,
        })
    }

    /// For a worker that is leaving, once its processes have been stopped.
    pub fn remove_sandbox(&self) {
        self.sandbox.get().into_iter().for_each(|sandbox| sandbox.remove());
    }

    pub fn has_backend(&self) -> bool {
        self.current.is_some()
    }

    pub fn take_stderr(&self) -> String {
        self.set_stderr_aside();
        self.earlier_stderr.take()
    }

    pub fn set_stderr_aside(&self) {
        self.earlier_stderr.push(self.stderr.take().as_bytes());
    }

    /// Starts a backend ahead of its task, or starts it again if what it read has changed since.
    pub async fn stand_by(&mut self, plan: &Plan, config: &Config) {
        let Ok(launch) = self.launch(plan, config) else { return };
        // Both are taken before the start, so that a change during it counts as a change.
        let fingerprint = launch.backend.driver.fingerprint(&launch);
        let git = match fingerprint.standby {
            Standby::WhileGitIsUnchanged => Some(git_state(&launch).await),
            _ => None,
        };
        let purpose = BackendUse::Standby { git };
        let key = launch.key(&fingerprint);
        if !self.current.as_ref().is_some_and(|current| current.key == key && current.purpose == purpose) {
            self.shut_down().await;
            if fingerprint.standby != Standby::Never {
                self.start(&launch, key, purpose, None);
            }
        }
    }

    /// Keeps the backend if it is exactly what `launch` would start, else replaces it. The start
    /// goes on in the background.
    pub async fn prepare(&mut self, launch: &Launch, resume: Option<String>, schema: Option<&Value>) {
        let key = launch.key(&launch.backend.driver.fingerprint(launch));
        let purpose = BackendUse::Session { schema: schema.cloned() };
        if let Some(current) = &mut self.current {
            let fits = current.key == key
                && match &current.purpose {
                    BackendUse::Standby { .. } | BackendUse::Freed if resume.is_some() => false,
                    BackendUse::Standby { git: Some(git) } => *git == git_state(launch).await,
                    BackendUse::Standby { git: None } | BackendUse::Freed => true,
                    BackendUse::Session { schema: fixed } => fixed.as_ref() == schema,
                };
            if fits && current.process.is_healthy().await {
                tracing::debug!(backend = launch.backend.name, "reusing a started backend");
                current.purpose = purpose;
                return;
            }
            tracing::debug!(backend = launch.backend.name, fits, "replacing a started backend");
        }
        self.shut_down().await;
        self.start(launch, key, purpose, resume);
    }

    fn start(&mut self, launch: &Launch, key: u64, purpose: BackendUse, resume: Option<String>) {
        let starting = spawn_local(launch.backend.driver.start(launch.clone(), resume));
        self.current = Some(Current {
            launch: launch.clone(),
            key,
            earlier_sessions: 0,
            purpose,
            process: Process::Starting(starting),
        });
    }

    /// Leaves nothing of the session in the backend or the sandbox, so that both can serve another. Returns false,
    /// and changes nothing, when the backend cannot do that or the session has left a process running. A backend
    /// that fails to forget is ended, which frees the worker as well.
    pub async fn free_for_next_session(&mut self) -> bool {
        let Some(current) = &mut self.current else { return false };
        if current.earlier_sessions + 1 == MAX_SESSIONS_IN_A_PROCESS {
            return false;
        }
        let Process::Started { conversation, is_open } = &mut current.process else { return false };
        let Some(own_processes) = conversation.processes_if_reusable() else { return false };
        if let Some(why) = reason_not_to_reuse(&current.launch, current.key, own_processes) {
            tracing::info!(backend = current.launch.backend.name, why, "the backend is not reused");
            return false;
        }
        match tokio::time::timeout(TIME_TO_FORGET, conversation.forget()).await {
            Ok(Ok(())) => {
                *is_open = false;
                current.purpose = BackendUse::Freed;
                current.earlier_sessions += 1;
            }
            failed => {
                tracing::warn!(?failed, "a backend did not forget its session, and is replaced");
                self.shut_down().await;
            }
        }
        self.take_stderr();
        if let Err(error) = self.empty_temporary_folder() {
            tracing::warn!(%error, "the temporary folder was not emptied, so the backend is replaced");
            self.shut_down().await;
            self.sandbox.take().into_iter().for_each(|sandbox| sandbox.remove());
        }
        true
    }

    /// Whether the backend could be reused. Then the session has left nothing running, and no hook will run at its end.
    pub fn has_only_backend(&self) -> bool {
        let Some(Current { launch, key, process: Process::Started { conversation, .. }, .. }) = &self.current
        else {
            return false;
        };
        conversation
            .processes_if_reusable()
            .is_some_and(|own| reason_not_to_reuse(launch, *key, own).is_none())
    }

    fn empty_temporary_folder(&self) -> std::io::Result<()> {
        match self.sandbox.get().map(|sandbox| sandbox.temporary()) {
            Some(folder) if !files::names_in(folder).is_empty() => {
                files::remove_tree(folder)?;
                files::private_dir(folder)
            }
            _ => Ok(()),
        }
    }

    /// Waits for the prepared backend to start. From then on it counts as open.
    pub async fn conversation(&mut self) -> Result<(&mut dyn Conversation, ConversationState), Failure> {
        let current = self.current.as_mut().ok_or_else(|| Failure::failed("it is not running"))?;
        let (conversation, is_open) = current.process.started().await?;
        let state = if *is_open { ConversationState::Open } else { ConversationState::ToBeOpened };
        *is_open = true;
        Ok((conversation, state))
    }

    /// Ends the backend and every process that this worker has started.
    pub async fn shut_down(&mut self) {
        self.end(None).await;
    }

    /// Like [`Self::shut_down`], and tells `turn` what the backend has used, if it says so as it leaves.
    pub async fn interrupt(&mut self, turn: &dyn TurnHandle) {
        self.end(Some(turn)).await;
    }

    async fn end(&mut self, turn: Option<&dyn TurnHandle>) {
        match self.current.take().map(|current| current.process) {
            Some(Process::Starting(starting)) => starting.abort(),
            Some(Process::Started { mut conversation, is_open: true }) => conversation.close(turn).await,
            _ => {}
        }
        tree::stop_own().await;
    }
}

impl Process {
    async fn started(&mut self) -> Result<(&mut dyn Conversation, &mut bool), Failure> {
        if let Self::Starting(starting) = self {
            let started = starting.await.unwrap_or_else(|error| Err(Failure::failed(error.to_string())));
            *self = started
                .map_or_else(Self::Failed, |conversation| Self::Started { conversation, is_open: false });
        }
        match self {
            Self::Started { conversation, is_open } => Ok((conversation.as_mut(), is_open)),
            Self::Failed(failure) => Err(failure.clone()),
            Self::Starting(_) => unreachable!("the start was awaited above"),
        }
    }

    /// False for a backend that has died while it waited.
    async fn is_healthy(&mut self) -> bool {
        matches!(self, Self::Starting(starting) if !starting.is_finished())
            || self.started().await.is_ok_and(|(conversation, _)| conversation.is_running())
    }
}

fn must_watch_writes(backend: &Backend, level: Permission, config: &Config) -> bool {
    let can_be_watched = |program: PathBuf| WriteWatch::is_possible(&program, &Protection::of(config));
    backend.driver.may_act_unasked()
        && level < Permission::Yolo
        && backend.ready(config).ok().flatten().is_some_and(can_be_watched)
}

/// `key` is that of the launch when the backend started, and `own_processes` how many it consists of.
fn reason_not_to_reuse(launch: &Launch, key: u64, own_processes: usize) -> Option<&'static str> {
    let driver = launch.backend.driver;
    let fingerprint = driver.fingerprint(launch);
    if own_processes > 0 && fingerprint.standby == Standby::Never {
        Some("hooks for the start or the end of a session have to run as they would by hand")
    } else if launch.key(&fingerprint) != key {
        Some("files that it read as it started have changed")
    } else if tree::count_own(driver.helper_program()) != Some(own_processes) {
        // An MCP server counts too, since it may hold what the session did.
        Some("another process is running beside it")
    } else {
        None
    }
}

async fn git_state(launch: &Launch) -> Vec<u8> {
    let (env, cwd) = (launch.config.env.clone(), launch.cwd.clone());
    blocking(move || workspace::git_state(&env, &cwd)).await
}
