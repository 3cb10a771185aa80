//! What the commands of one sandbox share, and what the kernel's side is given for each of them.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::blame::CommandRefusals;
use super::limits::SandboxLimits;
use super::opened_secrets::OpenedSecrets;
use super::proxy::Proxy;
use super::sandboxed_turn::SandboxedTurn;
use crate::config::Env;

/// It outlasts a turn, as a server that a command has started may.
pub struct SharedState {
    pub temporary: PathBuf,
    sandboxed_turn: Mutex<Weak<SandboxedTurn>>,
    proxy: Mutex<Option<Proxy>>,
    pub opened_secrets: Arc<OpenedSecrets>,
    /// The sockets that the commands have made. Where a name is abstract, it starts with `@`.
    #[cfg(target_os = "linux")]
    pub own_sockets: Mutex<std::collections::HashSet<PathBuf>>,
}

/// What the kernel's side needs to watch over one command.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct CommandWatch {
    pub shared: Arc<SharedState>,
    pub limits: Arc<SandboxLimits>,
    pub refusals: Arc<CommandRefusals>,
}

impl SharedState {
    pub fn new(temporary: PathBuf) -> Self {
        Self {
            temporary,
            sandboxed_turn: Mutex::default(),
            proxy: Mutex::default(),
            opened_secrets: Arc::default(),
            #[cfg(target_os = "linux")]
            own_sockets: Mutex::default(),
        }
    }

    pub fn set_duty(&self, sandboxed_turn: &Arc<SandboxedTurn>) {
        *self.sandboxed_turn.lock().unwrap() = Arc::downgrade(sandboxed_turn);
    }

    /// `None` between turns.
    pub fn sandboxed_turn(&self) -> Option<Arc<SandboxedTurn>> {
        self.sandboxed_turn.lock().unwrap().upgrade()
    }

    /// Starts the proxy if need be. What it refuses from now on is added to `refusals`, while that lives.
    pub fn proxy(
        &self,
        env: &Env,
        limits: &Arc<SandboxLimits>,
        refusals: &Arc<CommandRefusals>,
    ) -> io::Result<SocketAddr> {
        let mut proxy = self.proxy.lock().unwrap();
        let proxy = match &mut *proxy {
            Some(proxy) => proxy,
            none => none.insert(Proxy::start(env, limits.clone())?),
        };
        Ok(proxy.serve(limits.clone(), refusals))
    }
}
