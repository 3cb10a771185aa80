//! Running the user's git so that it only reads, and runs nothing that a repository names.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use bstr::ByteSlice;

use super::line_endings::{LineEndings, with_crlf};
use crate::config::Env;
use crate::domain::text::one_line;
use crate::workspace::blobs::{BlobId, Blobs};

/// Git's other variables point it at another repository, index or program.
const INHERITED: [&str; 4] =
    ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"];

#[derive(Debug, Clone)]
pub struct Git {
    program: PathBuf,
    env: Env,
    folder: PathBuf,
    settings: Vec<(String, &'static str)>,
}

impl Git {
    pub fn new(env: &Env, folder: &Path) -> io::Result<Self> {
        let program = crate::process::find_all("git", env)
            .next()
            .ok_or_else(|| io::Error::other("the git program is not on PATH"))?;
        let mut env = env.clone();
        env.retain(|name| !name.starts_with("GIT_") || INHERITED.contains(&name));
        env.set("GIT_OPTIONAL_LOCKS", "0");
        env.set("GIT_NO_LAZY_FETCH", "1");
        env.set("GIT_ALLOW_PROTOCOL", "");
        env.set("GIT_DEFAULT_REF_FORMAT", "files");
        let settings = [
            ("core.fsmonitor", ""),
            ("core.hooksPath", "/dev/null"),
            ("core.quotePath", "false"),
            // `git diff` rewrites the index even when optional locks are off.
            ("diff.autoRefreshIndex", "false"),
        ];
        let settings = settings.map(|(key, value)| (key.to_owned(), value)).into();
        Ok(Self { program, env, folder: folder.to_owned(), settings })
    }

    /// For commands that read the work tree: turns off the filters that the repository itself defines.
    pub fn without_local_filters(mut self) -> io::Result<Self> {
        let list = self.run(&["config", "-z", "--list", "--show-scope", "--name-only"])?;
        for pair in fields(&list).collect::<Vec<_>>().chunks(2) {
            if let [b"local" | b"worktree", key] = pair
                && key.starts_with(b"filter.")
                && let Some((filter, _)) = key.to_str().map_err(io::Error::other)?.rsplit_once('.')
            {
                let off = [("clean", ""), ("smudge", ""), ("process", ""), ("required", "false")];
                self.settings.extend(off.map(|(part, value)| (format!("{filter}.{part}"), value)));
            }
        }
        Ok(self)
    }

    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Vec<u8>> {
        output(self.spawn(args, Stdio::null())?)
    }

    pub fn line(&self, args: &[&str]) -> io::Result<String> {
        Ok(self.run(args)?.to_str_lossy().trim().to_owned())
    }

    pub fn feed(&self, args: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        output(self.spawn(args, as_stdin(input)?)?)
    }

    /// `None` as soon as the output passes `limit` bytes.
    pub fn run_within(&self, args: &[impl AsRef<OsStr>], limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut child = self.spawn(args, Stdio::null())?;
        let mut bytes = Vec::new();
        child.stdout.take().expect("piped").take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            child.kill()?;
            child.wait()?;
            return Ok(None);
        }
        output(child).map(|_| Some(bytes))
    }

    /// Copies those of the blobs that the repository still has. `self` must be in its git folder.
    pub fn copy_blobs(&self, ids: &[BlobId], target: &Blobs) -> io::Result<()> {
        let endings = LineEndings::of(&self.folder)?;
        let committed_as = |id: &BlobId| endings.as_ref()?.committed_as(*id);
        let input: String = ids.iter().map(|id| format!("{}\n", committed_as(id).unwrap_or(*id))).collect();
        let args = ["--git-dir=.", "--work-tree=.", "--no-replace-objects", "cat-file", "--batch"];
        let mut command = self.command(&args);
        let mut child = command.stdin(as_stdin(input.as_bytes())?).stderr(Stdio::null()).spawn()?;
        let copied = store_batch(BufReader::new(child.stdout.take().expect("piped")), target);
        child.wait().and(copied)?;
        // For a file with CRLF endings, git has given the form with LF.
        for committed in ids.iter().filter_map(committed_as) {
            if let Ok(bytes) = target.get(committed) {
                target.add(&with_crlf(&bytes))?;
            }
        }
        Ok(())
    }

    /// Those of the blobs that the repository has. `self` must be in its git folder.
    pub fn blobs_among(&self, ids: &[BlobId]) -> io::Result<Vec<BlobId>> {
        let input: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let args = ["--git-dir=.", "--work-tree=.", "cat-file", "--batch-check"];
        let answers = self.feed(&args, input.as_bytes())?;
        let found =
            ids.iter().zip(answers.split_str("\n")).filter(|(_, answer)| !answer.ends_with(b"missing"));
        Ok(found.map(|(id, _)| *id).collect())
    }

    fn spawn(&self, args: &[impl AsRef<OsStr>], input: Stdio) -> io::Result<Child> {
        self.command(args).stdin(input).stderr(Stdio::piped()).spawn()
    }

    fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(&self.folder).env_clear().envs(self.env.vars()).stdout(Stdio::piped());
        command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (at, (key, value)) in self.settings.iter().enumerate() {
            command.env(format!("GIT_CONFIG_KEY_{at}"), key).env(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        command
    }
}

/// The parts of output that was asked for with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_str("\0").filter(|field| !field.is_empty())
}

fn output(child: Child) -> io::Result<Vec<u8>> {
    let output = child.wait_with_output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(io::Error::other(format!("git said \"{}\"", one_line(&output.stderr.to_str_lossy(), 300))))
}

/// A file, because a pipe would need a thread to keep both directions moving.
fn as_stdin(input: &[u8]) -> io::Result<Stdio> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file.into())
}

/// Reads the output of `git cat-file --batch`. For each object that is "ID TYPE SIZE", the content and a line break,
/// or else only "ID missing".
fn store_batch(mut batch: impl BufRead, target: &Blobs) -> io::Result<()> {
    let mut header = String::new();
    while batch.read_line(&mut header)? > 0 {
        if let Some(size) = header.split_whitespace().nth(2).and_then(|size| size.parse::<usize>().ok()) {
            let mut bytes = vec![0; size + 1];
            batch.read_exact(&mut bytes)?;
            target.add(&bytes[..size])?;
        }
        header.clear();
    }
    Ok(())
}
