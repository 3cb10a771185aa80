//! What tracking a turn costs, beside `git status` on the same repository in the same run.
//!
//! `cargo bench --bench tracking [-- FILES...]`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use understudy::config::{Config, Env};
use understudy::workspace::{Activity, CommandPurpose, Ledger, Tracking};

const SIZES: [usize; 3] = [500, 50_000, 200_000];
const FILES_PER_FOLDER: usize = 25;
const ROUNDS: usize = 9;

fn main() {
    let sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    println!("Files of 4 kB, warm cache, medians of {ROUNDS} rounds. In brackets: times `git status`.\n");
    println!(
        "| Files | `git status` | First snapshot | Idle turn | Turn with 3 edits | Turn with a command | Stored | Per later turn |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    (if sizes.is_empty() { &SIZES[..] } else { &sizes }).iter().copied().for_each(measure);
}

fn measure(files: usize) {
    let folder = tempfile::tempdir().unwrap();
    let base = dunce::canonicalize(folder.path()).unwrap();
    let mut env = Env::current();
    env.retain(|name| ["PATH", "SYSTEMROOT"].contains(&name));
    env.set("HOME", &base);
    env.set("UNDERSTUDY_HOME", base.join("state"));
    let repo = Repo::generate(base.join("repo"), env, files);
    let config = Config::load(&repo.env).unwrap();
    let ledger = Ledger::new(&config, &config.sessions_dir.join("s"), "s".parse().unwrap(), &repo.root);

    let mut firsts = Vec::new();
    for _ in 0..3 {
        let _ = fs::remove_dir_all(&config.home);
        let start = Instant::now();
        let tracking = Tracking::begin(&ledger, 1);
        firsts.push(start.elapsed());
        tracking.finish();
    }
    let stored = disk_use(&config.home);
    let (mut number, mut next_file) = (1, 0..);
    let mut turn = |changes: usize, work: fn(&Tracking, Vec<PathBuf>)| {
        number += 1;
        let paths = next_file.by_ref().take(changes).map(|at| repo.file(at * 7 % files)).collect();
        timed(|| {
            let tracking = Tracking::begin(&ledger, number);
            work(&tracking, paths);
            assert_eq!(tracking.finish().changes.unwrap().len(), changes);
        })
    };
    // Interleaved, so that a busy machine slows all alike.
    let round =
        |_| [timed(|| repo.git("status --porcelain")), turn(0, |_, _| {}), turn(3, edit), turn(3, command)];
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let [status, idle, edits, command] =
        [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at]).collect()));
    let cell = |time: Duration| format!("{time:.1?} ({:.1})", time.div_duration_f64(status));
    let growth = disk_use(&config.home).saturating_sub(stored) / (3 * ROUNDS as u64);
    let times = [median(firsts), idle, edits, command].map(cell).join(" | ");
    println!("| {files} | {status:.1?} | {times} | {} kB | {} kB |", stored / 1000, growth / 1000);
}

fn edit(tracking: &Tracking, paths: Vec<PathBuf>) {
    for path in paths {
        tracking.record(Activity::WillEdit(path.clone()));
        append(&path);
        tracking.record(Activity::Edited(path));
    }
}

fn command(tracking: &Tracking, paths: Vec<PathBuf>) {
    tracking.record(Activity::WillRun("1".into(), CommandPurpose::BulkEdit));
    paths.iter().for_each(|path| append(path));
    tracking.record(Activity::CommandEnded("1".into()));
}

fn append(path: &Path) {
    std::io::Write::write_all(&mut fs::File::options().append(true).open(path).unwrap(), b"more\n").unwrap();
}

struct Repo {
    root: PathBuf,
    env: Env,
}

impl Repo {
    fn generate(root: PathBuf, env: Env, files: usize) -> Self {
        let repo = Self { root, env };
        for at in 0..files {
            fs::create_dir_all(repo.file(at).parent().unwrap()).unwrap();
            fs::write(repo.file(at), format!("let value_{at:07} = compute(input, 42);\n").repeat(100))
                .unwrap();
        }
        fs::write(repo.root.join(".gitignore"), "/target\nnode_modules/\n*.log\n*.py[co]\n.env*\n").unwrap();
        // Git reads again any file that is not a whole second older than its index.
        std::thread::sleep(Duration::from_secs(1));
        repo.git("init -q");
        repo.git("-c core.bigFileThreshold=1 add -A");
        repo.git("-c user.name=b -c user.email=b@example.com -c maintenance.auto=false commit -qm files");
        repo.git("status --porcelain");
        repo
    }

    fn file(&self, at: usize) -> PathBuf {
        let folder = at / FILES_PER_FOLDER;
        self.root.join(format!("package{}/module{folder}/file{at}.rs", folder / 40))
    }

    fn git(&self, args: &str) {
        let mut git = Command::new("git");
        git.args(args.split(' ')).current_dir(&self.root).env_clear().envs(self.env.vars());
        assert!(git.output().unwrap().status.success(), "git {args}");
    }
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// A file with several hard links counts once for each.
fn disk_use(folder: &Path) -> u64 {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len()).sum()
}
