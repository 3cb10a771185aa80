//! The sandbox on a system that has none. [`super::Protection`] says so, and no backend then asks for it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{SandboxedTurn, ShellHook, TurnSetup};
use crate::config::{Config, Env};

pub struct Sandbox;

impl Sandbox {
    pub fn new(_: &Config) -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn begin(&self, setup: TurnSetup) -> Arc<SandboxedTurn> {
        Arc::new(SandboxedTurn::new(setup))
    }

    pub fn temporary(&self) -> &Path {
        Path::new("")
    }

    pub fn shell(self: &Arc<Self>, _: &ShellHook, _: &mut Env) -> io::Result<PathBuf> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn stand_in(self: &Arc<Self>, _: &str, _: String, _: &mut Env) -> io::Result<()> {
        self.install()
    }

    pub fn put_on_path(&self, _: &Path, _: &mut Env) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn install(self: &Arc<Self>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn note_bypass(&self) {}

    pub fn take_bypass(&self) -> bool {
        false
    }

    pub fn remove(&self) {}
}

pub fn remove_abandoned(_: &Path) {}
