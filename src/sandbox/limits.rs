//! The one policy: what a command may write, read and reach.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::cmp::Reverse;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::registries::Hosts;
use super::{OriginalWatch, TurnSetup, folder, places};
use crate::config::Env;
use crate::domain::{Limit, Permission, Touch};
use crate::policy::{self, SecretPaths, Zone};
use crate::repository::Repository;
use crate::workspace::{OUR_FOLDER, Recorder};

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];
/// For Python's `multiprocessing`, and for tests that use a graphics card.
const SHARED_DEVICES: [&str; 6] =
    ["/dev/shm", "/dev/dri", "/dev/kfd", "/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia-uvm"];
/// Through these, what is done in our own worktree's `.git` could run a program or reach another repository.
pub const GIT_CONTROLS: [&str; 7] =
    ["config", "config.worktree", "hooks", "commondir", "modules", "objects/info/alternates", OUR_FOLDER];

/// What holds at and below a path, unless a longer path says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AreaAccess {
    /// Read-only, though a folder above it may be writable.
    ReadOnly,
    Writable,
    /// Writable, less `.git` and the CLIs' settings files.
    Project,
    Git,
    Hidden,
}

pub enum Network {
    Closed,
    /// Loopback, and these hosts through the proxy.
    Proxied {
        hosts: Hosts,
        users_proxies: Vec<u16>,
    },
    Open,
}

pub struct SandboxLimits {
    /// Real paths, longest first.
    pub areas: Vec<(PathBuf, AreaAccess)>,
    pub workspace: PathBuf,
    pub temporary: PathBuf,
    pub secrets: SecretPaths,
    pub network: Network,
    recorder: Option<Arc<Recorder>>,
    original: Option<Arc<OriginalWatch>>,
}

impl SandboxLimits {
    pub fn new(setup: &TurnSetup, temporary: &Path) -> Self {
        let TurnSetup { config, rules, .. } = setup;
        let mut areas = AreaList { areas: Vec::new(), workspace: rules.root(), temporary };
        areas.add_for_every_level(setup);
        if rules.level() > Permission::ReadOnly {
            areas.add_for_editing(setup);
        }
        let network = match rules.level() {
            Permission::ReadOnly => Network::Closed,
            _ if config.settings.network => Network::Open,
            _ => Network::Proxied { hosts: Hosts::of(config), users_proxies: local_proxies(&config.env) },
        };
        Self {
            areas: areas.longest_first(),
            workspace: rules.root().to_owned(),
            temporary: temporary.to_owned(),
            secrets: rules.secrets().clone(),
            network,
            recorder: setup.recorder.clone(),
            original: setup.original.clone(),
        }
    }

    /// Limits of every kind, for a self-test.
    #[cfg(any(test, not(target_os = "linux")))]
    pub fn sample(workspace: &Path, hidden: &Path) -> Self {
        Self {
            areas: vec![(hidden.to_owned(), AreaAccess::Hidden), (workspace.to_owned(), AreaAccess::Project)],
            workspace: workspace.to_owned(),
            temporary: workspace.to_owned(),
            secrets: SecretPaths::new(&["*.secret".to_owned()]).unwrap_or_default(),
            network: Network::Proxied { hosts: Hosts::default(), users_proxies: Vec::new() },
            recorder: None,
            original: None,
        }
    }

    pub fn with(&self, wanted: &[AreaAccess]) -> impl Iterator<Item = &Path> {
        self.areas.iter().filter(|(_, access)| wanted.contains(access)).map(|(path, _)| path.as_path())
    }

    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        self.with(&[AreaAccess::Writable, AreaAccess::Project])
    }

    /// The caller has resolved the links among the folders of `path`.
    pub fn may_write(&self, path: &Path, touch: Touch) -> Result<(), Limit> {
        match self.area_of(path) {
            None | Some((_, AreaAccess::ReadOnly)) => {
                return Err(Limit::Write { path: path.to_owned(), root: self.root_to_offer(path, touch) });
            }
            Some((_, AreaAccess::Git)) => return Err(Limit::Git { path: path.to_owned() }),
            Some((root, AreaAccess::Hidden)) => return Err(Limit::Secret { path: root.to_owned() }),
            Some((_, AreaAccess::Writable)) => {}
            Some((root, AreaAccess::Project)) => self.may_write_in_project(root, path, touch)?,
        }
        if self.would_displace_area(path, touch) {
            return Err(Limit::Write { path: path.to_owned(), root: None });
        }
        self.check_secret_paths(path)
    }

    /// The entry of `extra_write_roots` that would allow a write, and that has no credentials below it.
    fn root_to_offer(&self, path: &Path, touch: Touch) -> Option<PathBuf> {
        let folder = if touch == Touch::MakeFolder { path } else { path.parent().unwrap_or(path) };
        if !self.hides_below(folder) {
            return Some(folder.to_owned());
        }
        (path.is_file() && !self.hides_below(path)).then(|| path.to_owned())
    }

    fn may_write_in_project(&self, root: &Path, path: &Path, touch: Touch) -> Result<(), Limit> {
        let relative = path.strip_prefix(root).unwrap_or(path);
        // A package may bring a `.claude` of its own, which nothing obeys.
        let is_in_package = || relative.iter().any(policy::is_usual_output_name);
        match Zone::by_name(relative) {
            Zone::Git if !self.is_in_spare_repository(root, relative) => {
                Err(Limit::Git { path: path.to_owned() })
            }
            Zone::Control if touch != Touch::MakeFolder && !is_in_package() => {
                Err(Limit::Settings { path: path.to_owned() })
            }
            _ => Ok(()),
        }
    }

    /// Areas go by their paths, so moving or removing one, or a folder above one, would end its protection.
    fn would_displace_area(&self, path: &Path, touch: Touch) -> bool {
        // git tries to remove each folder above a file that it has deleted, and the kernel refuses a full one.
        let is_full_git = || path.ends_with(".git") && !path.is_symlink() && path.join("config").is_file();
        let unlinks = touch.is_move() || (touch == Touch::Remove && !is_full_git());
        unlinks && self.areas.iter().any(|(area, _)| is_within(area, path))
    }

    pub fn may_read(&self, path: &Path) -> Result<(), Limit> {
        self.original.iter().for_each(|watch| watch.note_read(path));
        match self.area_of(path) {
            Some((root, AreaAccess::Hidden)) => Err(Limit::Secret { path: root.to_owned() }),
            _ => self.check_secret_paths(path),
        }
    }

    /// Landlock cannot hide a file in a folder where new ones must be readable. Then the listener has to.
    pub fn must_see_reads(&self) -> bool {
        self.original.is_some()
            || self.secrets.has_user_patterns()
            || self.writable().any(|root| self.hides_below(root))
    }

    /// The secret file or folder that `path` is or lies in, if the search of the workspace may have missed it.
    pub fn secret_at<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if is_within(path, &self.temporary) {
            return None;
        }
        if is_within(path, &self.workspace) {
            // It may be newer than that search, or lie among the packages. Secret folders have hidden names.
            let relative = path.strip_prefix(&self.workspace).ok()?;
            let is_hidden =
                |folder: &Path| folder.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."));
            let is_secret = |folder: &Path| is_hidden(folder) && self.secrets.names_folder(folder);
            return match relative.ancestors().skip(1).position(is_secret) {
                Some(at) => path.ancestors().nth(at + 1),
                None => self.secrets.names_file(relative).then_some(path),
            };
        }
        let folders = path.ancestors().skip(1).take_while(|folder| !is_within(&self.workspace, folder));
        let secret_folder = folders.filter(|folder| self.secrets.names_folder(folder)).last();
        secret_folder.or(self.secrets.names_file(path).then_some(path))
    }

    /// Whether `path` may be a file of settings, and is not the system's, a package's or in a cache.
    pub fn may_be_users_settings(&self, path: &Path) -> bool {
        let relative = || path.strip_prefix(&self.workspace).unwrap_or(path);
        policy::may_hold_settings(path)
            && !is_systems_or_packages(relative())
            && !self.secrets.user_exempts(relative())
            && !matches!(self.area_of(path), Some((_, AreaAccess::Writable)))
    }

    pub fn hides_below(&self, folder: &Path) -> bool {
        self.with(&[AreaAccess::Hidden]).any(|hidden| is_within(hidden, folder))
    }

    pub fn may_connect(&self, address: SocketAddr) -> Result<(), Limit> {
        let ip = address.ip().to_canonical();
        let is_local = ip.is_loopback() || ip.is_unspecified();
        match &self.network {
            Network::Open => Ok(()),
            // A resolver on loopback would carry any text out, in the names that it is asked for.
            _ if address.port() == 53 => Err(Limit::NameLookup),
            Network::Proxied { users_proxies, .. }
                if is_local && !users_proxies.contains(&address.port()) =>
            {
                Ok(())
            }
            _ => Err(Limit::Address { address: SocketAddr::new(ip, address.port()).to_string() }),
        }
    }

    /// For a socket that no command has made. Most lead to a service that runs programs, as Docker's and tmux's do.
    pub fn may_use_socket(&self, path: &Path) -> Result<(), Limit> {
        const DATABASES: [&str; 5] = [".s.PGSQL.", "mysql", "mariadb", "redis", "mongodb-"];
        const USER_LOOKUP: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"];
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_local_service =
            is_within(path, &self.workspace) || DATABASES.iter().any(|it| name.starts_with(it.as_bytes()));
        let is_allowed = is_within(path, &self.temporary)
            || USER_LOOKUP.iter().any(|place| path.starts_with(place))
            || (is_local_service && !matches!(self.network, Network::Closed));
        if is_allowed { Ok(()) } else { Err(Limit::Socket { path: path.to_owned() }) }
    }

    /// Whether the `.git` in this path is a dependency's, or one that the turn makes in a subfolder, as
    /// `cargo new` does. At the top none may be made: a CLI runs git there, outside the sandbox.
    fn is_in_spare_repository(&self, root: &Path, relative: &Path) -> bool {
        let folder: PathBuf = relative.iter().take_while(|name| !name.eq_ignore_ascii_case(".git")).collect();
        let git = root.join(&folder).join(".git");
        let is_nested = folder.file_name().is_some() && !self.workspace.starts_with(root.join(&folder));
        let is_spare = |recorder: &Arc<Recorder>| recorder.is_spare(&git);
        folder.iter().any(policy::is_dependency_name)
            || (is_nested && self.recorder.as_ref().is_some_and(is_spare))
    }

    fn area_of(&self, path: &Path) -> Option<(&Path, AreaAccess)> {
        self.areas
            .iter()
            .find(|(area, _)| is_within(path, area))
            .map(|(area, access)| (area.as_path(), *access))
    }

    fn check_secret_paths(&self, path: &Path) -> Result<(), Limit> {
        if !self.secrets.has_user_patterns() {
            return Ok(());
        }
        // A pattern such as `*.crt` is about the user's files, and not the system's or a package's.
        let relative = path.strip_prefix(&self.workspace).unwrap_or(path);
        if self.secrets.user_lists(relative) && !is_systems_or_packages(relative) {
            return Err(Limit::Secret { path: path.to_owned() });
        }
        Ok(())
    }
}

/// The areas of a turn, while they are being gathered.
struct AreaList<'a> {
    areas: Vec<(PathBuf, AreaAccess)>,
    workspace: &'a Path,
    temporary: &'a Path,
}

impl AreaList<'_> {
    fn add_for_every_level(&mut self, setup: &TurnSetup) {
        let TurnSetup { config, rules, origin, own_git, .. } = setup;
        self.add(AreaAccess::Writable, existing(&DEVICES));
        self.add(AreaAccess::Writable, [self.temporary]);
        self.add(
            AreaAccess::ReadOnly,
            [&config.env.absolute("~"), origin, self.workspace, &folder::shared_base()],
        );
        self.add(AreaAccess::ReadOnly, std::env::current_exe().ok());
        self.add(AreaAccess::Hidden, places::credentials(&config.env, rules.secrets()));
        self.add(AreaAccess::Hidden, [&config.home, &config.sessions_dir, &config.path]);
        // A worktree lies in the store, and a task in one of its folders needs to read the rest.
        self.add(AreaAccess::ReadOnly, own_git.as_deref().and_then(Path::parent));
    }

    fn add_for_editing(&mut self, setup: &TurnSetup) {
        let TurnSetup { config, origin, own_git, .. } = setup;
        for root in config.settings.extra_write_roots.iter().filter(|root| !root.exists()) {
            // The kernel can open up only what exists. If it cannot be made, a write there is refused.
            std::fs::create_dir_all(root).ok();
        }
        self.add(AreaAccess::Project, &config.settings.extra_write_roots);
        self.add(AreaAccess::Project, [self.workspace]);
        self.add(AreaAccess::Writable, existing(&["/tmp"]));
        self.add(AreaAccess::Writable, existing(&SHARED_DEVICES));
        self.add(AreaAccess::Writable, places::caches(&config.env));
        self.add(AreaAccess::Writable, places::shared_outputs(self.workspace));
        if let Some(repository) = Repository::around(origin) {
            self.add(AreaAccess::Git, [repository.git_dir, repository.common_dir]);
        }
        if let Some(git) = own_git {
            self.add(AreaAccess::Git, GIT_CONTROLS.map(|name| git.join(name)));
            // This one is writable although it lies in the workspace, which `add` would not allow.
            self.areas.push((git.clone(), AreaAccess::Writable));
        }
    }

    fn add(&mut self, access: AreaAccess, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        for path in paths.into_iter().filter_map(|path| policy::real_path(path.as_ref())) {
            // Nothing that a variable or a setting names can open up a part of the workspace.
            let is_in_workspace = path.starts_with(self.workspace) && !path.starts_with(self.temporary);
            if access != AreaAccess::Writable || !is_in_workspace {
                self.areas.push((path, access));
            }
        }
    }

    /// Of two entries for one path, the one whose kind comes later in [`AreaAccess`] is kept.
    fn longest_first(mut self) -> Vec<(PathBuf, AreaAccess)> {
        self.areas
            .sort_by_cached_key(|(path, access)| Reverse((path.as_os_str().len(), path.clone(), *access)));
        self.areas.dedup_by(|(later, _), (earlier, _)| later == earlier);
        self.areas
    }
}

fn is_systems_or_packages(path: &Path) -> bool {
    ["/usr", "/etc", "/lib", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
        || path.iter().any(policy::is_dependency_name)
}

fn existing<'a>(paths: &[&'a str]) -> Vec<&'a Path> {
    paths.iter().map(|path| Path::new(*path)).filter(|path| path.exists()).collect()
}

/// As `Path::starts_with`, which is too slow for every write of an install. Both paths are real.
fn is_within(path: &Path, folder: &Path) -> bool {
    let folder = folder.as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(folder);
    rest.is_some_and(|rest| rest.is_empty() || rest[0] == b'/' || folder == b"/")
}

/// The ports of the user's own proxies on this machine, which lead everywhere.
fn local_proxies(env: &Env) -> Vec<u16> {
    let names = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    let port = |address: &str| {
        let host = address.rsplit(['@']).next()?.rsplit("://").next()?.trim_end_matches('/');
        let is_local =
            host.starts_with("localhost:") || host.starts_with("127.") || host.starts_with("[::1]");
        if !is_local {
            return None;
        }
        Some(host.to_socket_addrs().ok()?.next()?.port())
    };
    names.iter().filter_map(|name| port(env.text(name)?)).collect()
}
