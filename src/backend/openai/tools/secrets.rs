//! The secret files that a command could reach without naming them, as `grep -r KEY .` does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ignore::{WalkBuilder, WalkState};

use crate::backend::survey;
use crate::config::Config;
use crate::policy::{Rules, SAMPLES, is_secret_variable};

/// A larger one is a bundle of public certificates or a state file, and too slow to look for in output.
const MAX_READ_BYTES: u64 = 64 << 10;
/// Shorter lines, such as `PORT=80`, occur in any output by chance.
const MIN_LINE_BYTES: usize = 8;

pub struct Secrets {
    /// Real paths of files and folders.
    pub paths: Vec<PathBuf>,
    pub lines: Vec<String>,
}

impl Secrets {
    /// Looks in ignored folders too, less those of `snapshot_ignore`, which hold builds and packages.
    pub fn find(rules: &Rules, config: &Config) -> Self {
        let mut walk = WalkBuilder::new(rules.root());
        for root in config.settings.extra_read_roots.iter().flat_map(dunce::canonicalize) {
            walk.add(root);
        }
        let (found, skipped) = (Mutex::new(Vec::new()), &config.settings.snapshot_ignore);
        walk.standard_filters(false).build_parallel().run(|| {
            Box::new(|entry| {
                let Ok(entry) = entry else { return WalkState::Continue };
                let (path, name) = (entry.path(), entry.file_name());
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                let target = entry.path_is_symlink().then(|| dunce::canonicalize(path).ok()).flatten();
                let is_secret = |path: &Path| {
                    let path = path.strip_prefix(rules.root()).unwrap_or(path);
                    if is_folder {
                        rules.secrets().names_folder(path)
                    } else {
                        rules.secrets().names_file(path)
                    }
                };
                if is_secret(path) || target.as_deref().is_some_and(is_secret) {
                    found.lock().unwrap().push(target.unwrap_or(path.to_owned()));
                } else if entry.depth() == 0
                    || (name != ".git" && skipped.iter().all(|skipped| name != skipped.as_str()))
                {
                    return WalkState::Continue;
                }
                WalkState::Skip
            })
        });
        let mut paths = found.into_inner().unwrap();
        let lines = paths.iter().flat_map(|path| lines_below(path)).collect();
        // A link in the workspace may lead to the home folder.
        let home = config.env.home().and_then(|home| home.read_dir().ok()).into_iter().flatten().flatten();
        let home = home.filter(|entry| rules.secrets().covers(entry.file_name().as_ref()));
        paths.extend(home.flat_map(|entry| dunce::canonicalize(entry.path())));
        paths.retain(|path| !rules.root().starts_with(path) && (path.is_file() || path.is_dir()));
        Self { paths, lines }
    }

    /// The values that their names show to be keys, as in `API_KEY=…` and `"client_secret": "…"`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().filter_map(|line| {
            let (name, value) = line.split_once(['=', ':'])?;
            let is_noise = |c: char| c.is_whitespace() || "\"',".contains(c);
            let name = name.trim_matches(is_noise).rsplit(' ').next()?;
            is_secret_variable(name).then(|| value.trim_matches(is_noise))
        })
    }
}

fn lines_below(path: &Path) -> Vec<String> {
    // A Python environment is often called `.env`, and its lines are ordinary code.
    if path.join("pyvenv.cfg").exists() {
        return Vec::new();
    }
    // What `.env` shares with the sample that it was copied from is no secret.
    let samples = SAMPLES.split(' ').map(|name| path.with_file_name(name));
    let samples: Vec<_> = samples
        .filter(|sample| !sample.is_symlink() && sample != path)
        .filter_map(|sample| survey::read(&sample))
        .collect();
    let public: HashSet<_> = samples.iter().flat_map(|text| text.lines()).map(str::trim).collect();
    let files = WalkBuilder::new(path).standard_filters(false).build().flatten().take(100);
    let files = files.filter(|file| file.metadata().is_ok_and(|found| found.len() <= MAX_READ_BYTES));
    let texts: Vec<_> = files.filter_map(|file| survey::read(file.path())).collect();
    let lines =
        texts.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !public.contains(line));
    lines
        .filter(|line| line.len() >= MIN_LINE_BYTES && line.contains(char::is_alphanumeric))
        .map(str::to_owned)
        .collect()
}
