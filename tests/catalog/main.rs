//! Finding and parsing agent files, through the library's API.

mod folders;
mod forms;
mod headers;
mod properties;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use understudy::catalog::{Catalog, CatalogEntry};
use understudy::config::{Config, Env};
use understudy::domain::Agent;

/// An empty home, whose `work` folder is the workspace.
struct Home {
    folder: TempDir,
    config: Config,
}

impl Home {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = folder.path();
        let config = Config::load(&Env::new([("HOME", home), ("USERPROFILE", home)], home.into())).unwrap();
        Self { folder, config }
    }

    /// With `AGENTS_DIR` set.
    fn reading(folders: &[impl AsRef<Path>]) -> Self {
        let mut home = Self::new();
        home.config.agent_dirs = Some(folders.iter().map(|folder| home.path(folder)).collect());
        home
    }

    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn load(&self) -> Catalog {
        Catalog::load(&self.config, Some(&self.path("work")))
    }

    fn listed(&self) -> Vec<String> {
        self.load().entries().iter().map(|entry| entry.agent.name.clone()).collect()
    }

    /// Every use also checks that the quick way and the whole catalog agree.
    #[track_caller]
    fn find(&self, name: &str) -> Result<CatalogEntry, String> {
        let found = Catalog::lookup(&self.config, Some(&self.path("work")), name);
        assert_eq!(found, self.load().find(name).cloned(), "{name}");
        found.map_err(|failure| failure.to_string())
    }
}

fn parse(file: &str, content: impl AsRef<[u8]>) -> Result<Agent, String> {
    let home = Home::reading(&["a"]);
    home.write(&format!("a/{file}"), content);
    home.find(file.split('.').next().unwrap()).map(|entry| entry.agent)
}

fn with_header(header: &str) -> Result<Agent, String> {
    parse("x.md", format!("---\n{header}\n---\nBody.\n"))
}
