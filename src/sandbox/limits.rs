//! The one policy: what a command may write, read and reach.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::registries::Hosts;
use super::{Assignment, OriginalWatch, folder, places};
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
pub enum Access {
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

pub struct Limits {
    /// Real paths, longest first.
    pub areas: Vec<(PathBuf, Access)>,
    pub workspace: PathBuf,
    pub temporary: PathBuf,
    pub secrets: SecretPaths,
    pub network: Network,
    recorder: Option<Arc<Recorder>>,
    original: Option<Arc<OriginalWatch>>,
}

impl Limits {
    pub fn new(assignment: &Assignment, temporary: &Path) -> Self {
        let Assignment { config, rules, origin, own_git, .. } = assignment;
        let (env, workspace, secrets) = (&config.env, rules.root().to_owned(), rules.secrets().clone());
        let mut areas = Vec::new();
        let mut add = |access: Access, paths: Vec<PathBuf>| {
            let real = paths.iter().filter_map(|path| policy::real_path(path));
            // Nothing that a variable or a setting names can open up a part of the workspace.
            let counts = |path: &PathBuf| {
                access != Access::Writable || !path.starts_with(&workspace) || path.starts_with(temporary)
            };
            areas.extend(real.filter(counts).map(|path| (path, access)));
        };
        let paths = |names: &[&str]| names.iter().map(PathBuf::from).filter(|path| path.exists()).collect();

        add(Access::Writable, paths(&DEVICES));
        add(Access::Writable, vec![temporary.to_owned()]);
        add(
            Access::ReadOnly,
            vec![env.absolute("~"), origin.clone(), workspace.clone(), folder::shared_base()],
        );
        add(Access::ReadOnly, std::env::current_exe().into_iter().collect());
        add(Access::Hidden, places::credentials(env, &secrets));
        add(Access::Hidden, vec![config.home.clone(), config.sessions_dir.clone(), config.path.clone()]);
        // A worktree lies in the store, and a task in one of its folders needs to read the rest.
        add(Access::ReadOnly, own_git.iter().filter_map(|git| git.parent()).map(Path::to_owned).collect());
        if rules.level() > Permission::ReadOnly {
            for root in config.settings.extra_write_roots.iter().filter(|root| !root.exists()) {
                // The kernel can open up only what exists. If it cannot be made, a write there is refused.
                std::fs::create_dir_all(root).ok();
            }
            add(
                Access::Project,
                [&config.settings.extra_write_roots[..], std::slice::from_ref(&workspace)].concat(),
            );
            add(Access::Writable, paths(&["/tmp"]));
            add(Access::Writable, paths(&SHARED_DEVICES));
            add(Access::Writable, places::caches(env));
            add(Access::Writable, places::shared_outputs(&workspace));
            add(
                Access::Git,
                Repository::around(origin).map_or_else(Vec::new, |it| vec![it.git_dir, it.common_dir]),
            );
            if let Some(git) = own_git {
                add(Access::Git, GIT_CONTROLS.map(|name| git.join(name)).into());
                areas.push((git.clone(), Access::Writable));
            }
        }
        // Of two entries for one path, the later kind in `Access` holds.
        areas.sort_by(|a, b| (b.0.as_os_str().len(), &b.0, b.1).cmp(&(a.0.as_os_str().len(), &a.0, a.1)));
        areas.dedup_by(|later, earlier| later.0 == earlier.0);

        let network = match rules.level() {
            Permission::ReadOnly => Network::Closed,
            _ if config.settings.network => Network::Open,
            _ => Network::Proxied { hosts: Hosts::of(config), users_proxies: local_proxies(env) },
        };
        let (recorder, original) = (assignment.recorder.clone(), assignment.original.clone());
        Self { areas, workspace, temporary: temporary.to_owned(), secrets, network, recorder, original }
    }

    /// Limits of every kind, for a self-test.
    #[cfg(any(test, not(target_os = "linux")))]
    pub fn sample(workspace: &Path, hidden: &Path) -> Self {
        Self {
            areas: vec![(hidden.to_owned(), Access::Hidden), (workspace.to_owned(), Access::Project)],
            workspace: workspace.to_owned(),
            temporary: workspace.to_owned(),
            secrets: SecretPaths::new(&["*.secret".to_owned()]).unwrap_or_default(),
            network: Network::Proxied { hosts: Hosts::default(), users_proxies: Vec::new() },
            recorder: None,
            original: None,
        }
    }

    pub fn with(&self, wanted: &[Access]) -> impl Iterator<Item = &Path> {
        self.areas.iter().filter(|(_, access)| wanted.contains(access)).map(|(path, _)| path.as_path())
    }

    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        self.with(&[Access::Writable, Access::Project])
    }

    /// No folder in `path` is a link.
    pub fn may_write(&self, path: &Path, touch: Touch) -> Result<(), Limit> {
        let path_buf = || path.to_owned();
        match self.area_of(path) {
            None | Some((_, Access::ReadOnly)) => {
                let folder = path.parent().filter(|_| touch != Touch::MakeFolder).unwrap_or(path);
                let choices = [Some(folder), path.is_file().then_some(path)];
                let root =
                    choices.into_iter().flatten().find(|root| !self.hides_below(root)).map(Path::to_owned);
                return Err(Limit::Write { path: path_buf(), root });
            }
            Some((_, Access::Git)) => return Err(Limit::Git { path: path_buf() }),
            Some((root, Access::Hidden)) => return Err(Limit::Secret { path: root.to_owned() }),
            Some((_, Access::Writable)) => {}
            Some((root, Access::Project)) => {
                let relative = path.strip_prefix(root).unwrap_or(path);
                match Zone::by_name(relative) {
                    Zone::Git if !self.is_in_spare_repository(root, relative) => {
                        return Err(Limit::Git { path: path_buf() });
                    }
                    // A package may bring a `.claude` of its own, which nothing obeys.
                    Zone::Control
                        if touch != Touch::MakeFolder
                            && !relative.iter().any(policy::is_usual_output_name) =>
                    {
                        return Err(Limit::Settings { path: path_buf() });
                    }
                    _ => {}
                }
            }
        }
        // Moving a folder would take what is below it out of its area.
        // git tries to remove each folder above a file that it has deleted, and the kernel refuses a full one.
        let is_full_git = || path.ends_with(".git") && !path.is_symlink() && path.join("config").is_file();
        let unlinks = touch.is_move() || (touch == Touch::Remove && !is_full_git());
        if unlinks && self.areas.iter().any(|(area, _)| is_within(area, path)) {
            return Err(Limit::Write { path: path_buf(), root: None });
        }
        self.unless_listed(path)
    }

    pub fn may_read(&self, path: &Path) -> Result<(), Limit> {
        self.original.iter().for_each(|watch| watch.note_read(path));
        match self.area_of(path) {
            Some((root, Access::Hidden)) => Err(Limit::Secret { path: root.to_owned() }),
            _ => self.unless_listed(path),
        }
    }

    /// Landlock cannot hide a file in a folder where new ones must be readable. Then the listener has to.
    pub fn must_see_reads(&self) -> bool {
        self.original.is_some()
            || self.secrets.has_user_patterns()
            || self.writable().any(|root| self.hides_below(root))
    }

    pub fn hides_below(&self, folder: &Path) -> bool {
        self.with(&[Access::Hidden]).any(|hidden| is_within(hidden, folder))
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

    fn area_of(&self, path: &Path) -> Option<(&Path, Access)> {
        self.areas
            .iter()
            .find(|(area, _)| is_within(path, area))
            .map(|(area, access)| (area.as_path(), *access))
    }

    fn unless_listed(&self, path: &Path) -> Result<(), Limit> {
        if !self.secrets.has_user_patterns() {
            return Ok(());
        }
        // A pattern such as `*.crt` is about the user's files, and not the system's or a package's.
        let relative = path.strip_prefix(&self.workspace).unwrap_or(path);
        let is_systems =
            ["/usr", "/etc", "/lib", "/proc", "/sys"].iter().any(|folder| relative.starts_with(folder));
        if self.secrets.user_lists(relative)
            && !is_systems
            && !relative.iter().any(policy::is_dependency_name)
        {
            return Err(Limit::Secret { path: path.to_owned() });
        }
        Ok(())
    }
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
        is_local.then(|| host.to_socket_addrs().ok()?.next())?.map(|found| found.port())
    };
    names.iter().filter_map(|name| port(env.text(name)?)).collect()
}
