use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::domain::Failure;
use crate::domain::text::choice;

/// A process's variables and working folder. It travels to workers in memory and is never stored.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Env {
    /// Sorted by name, so that equal environments hash alike.
    vars: Vec<(OsString, OsString)>,
    cwd: PathBuf,
}

impl Env {
    pub fn current() -> Self {
        Self::new(std::env::vars_os(), std::env::current_dir().unwrap_or_default())
    }

    pub fn new<K, V>(vars: impl IntoIterator<Item = (K, V)>, cwd: PathBuf) -> Self
    where
        K: AsRef<OsStr>,
        V: AsRef<OsStr>,
    {
        let mut env = Self { vars: Vec::new(), cwd };
        vars.into_iter().for_each(|(name, value)| env.set(name, value));
        env
    }

    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    pub fn vars(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.vars.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// The variables whose name and value are both UTF-8.
    pub fn text_vars(&self) -> impl Iterator<Item = (&str, &str)> {
        self.vars().filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.position(&key(name.as_ref())).ok().map(|at| self.vars[at].1.as_os_str())
    }

    /// The trimmed value. An empty one counts as unset.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str().map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        let name = key(name.as_ref());
        let value = value.as_ref().to_owned();
        match self.position(&name) {
            Ok(at) => self.vars[at].1 = value,
            Err(at) => self.vars.insert(at, (name, value)),
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.retain(|other| other != name);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.vars.retain(|(name, _)| keep(&name.to_string_lossy()));
    }

    /// The user's home folder.
    pub fn home(&self) -> Option<PathBuf> {
        let name = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
        self.text(name).map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// Makes a path that a person typed absolute. Hosts pass `~` on without expanding it.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.cwd.join(path),
        }
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(|text| self.absolute(text))
    }

    /// A list in the style of `PATH`.
    pub fn paths(&self, name: &str) -> Option<Vec<PathBuf>> {
        let entries = std::env::split_paths(self.text(name)?);
        Some(entries.filter(|path| !path.as_os_str().is_empty()).map(|path| self.absolute(path)).collect())
    }

    pub fn state_home(&self) -> Result<PathBuf, Failure> {
        let home = self.path("UNDERSTUDY_HOME").or_else(|| Some(self.home()?.join(".understudy")));
        home.ok_or_else(|| Failure::invalid("There is no home folder.", "Set HOME or UNDERSTUDY_HOME."))
    }

    pub fn config_path(&self) -> Result<PathBuf, Failure> {
        self.path("UNDERSTUDY_CONFIG").map_or_else(|| Ok(self.state_home()?.join("config.toml")), Ok)
    }

    pub fn log_level(&self) -> Result<LogLevel, String> {
        self.text("LOG_LEVEL").map_or(Ok(LogLevel::default()), |word| choice("LOG_LEVEL", word))
    }

    fn position(&self, name: &OsStr) -> Result<usize, usize> {
        self.vars.binary_search_by(|(other, _)| other.as_os_str().cmp(name))
    }
}

#[derive(Debug, Clone, Copy, Default, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LogLevel {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

/// Windows spells one variable `Path` or `PATH`.
fn key(name: &OsStr) -> OsString {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}

/// The values hold keys, so no log line can print them by accident.
impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Env({} variables)", self.vars.len())
    }
}
