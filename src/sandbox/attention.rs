//! Which of a command's reads and signals the listener has to hear of, going by the command's text.
//!
//! A call that waits for the listener is slower, and a signal can interrupt it where programs do not expect that. So a
//! command is spared if its text shows that it can do no harm that way.

use std::path::{Component, Path};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::policy;

/// These choose their victims by a name or a port.
const KILLERS: [&str; 4] = ["pkill", "killall", "fuser", "kill-port"];
/// These can give `kill` the number of any process.
const FINDERS: [&str; 7] = ["pgrep", "pidof", "ps", "lsof", "ss", "netstat", "cat"];
/// A number up to this is a signal's, and not a process's.
const LAST_SIGNAL: i32 = 64;
/// These work out the folder above, or have a search follow links.
const WAYS_OUT: [&str; 5] = ["dirname", "-R", "-L", "--follow", "--dereference-recursive"];
/// `cd` with no folder.
static GOES_HOME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)(?-u:\b)cd[ \t]*(?:$|[;&|)])").expect("it is valid"));
const SYSTEM_FOLDERS: [&str; 5] = ["/bin", "/dev", "/lib", "/sbin", "/usr"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attention {
    pub to_reads: ReadAttention,
    pub to_signals: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadAttention {
    /// The command reads only what it names, and that is in the workspace.
    #[default]
    Unheard,
    /// It runs code, which may open another project's secrets. Tools also try the user's hidden credentials and do
    /// without, so Landlock refuses those with no word from us.
    ForMasking,
    /// Each read is also held to the limits, and a refusal is reported.
    Judged,
}

impl Attention {
    /// `folder` is where the command starts.
    pub fn for_command(command: &str, folder: &Path, workspace: &Path) -> Self {
        // Text inside quotes counts too, as it may be a program for `python -c`.
        let is_separator = |c: char| c.is_whitespace() || "\"'`=(){};|&<>,".contains(c);
        let words: Vec<&str> = command.split(is_separator).filter(|word| !word.is_empty()).collect();
        let leaves_workspace = !folder.starts_with(workspace)
            || GOES_HOME.is_match(command)
            || words.iter().any(|word| WAYS_OUT.contains(word) || leads_outside(word, folder, workspace));
        let to_reads = if leaves_workspace {
            ReadAttention::Judged
        } else if policy::only_reads_what_it_names(command) {
            ReadAttention::Unheard
        } else {
            ReadAttention::ForMasking
        };
        Self { to_reads, to_signals: may_signal_any_process(&words) }
    }
}

fn leads_outside(word: &str, folder: &Path, workspace: &Path) -> bool {
    let path = Path::new(word);
    let is_foreign = |path: &Path| {
        !path.starts_with(workspace) && !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
    };
    // A program is no danger, and a virtual environment's Python is always a link to somewhere else.
    let is_linked_folder =
        || dunce::canonicalize(folder.join(path)).is_ok_and(|real| real.is_dir() && is_foreign(&real));
    word.starts_with('~')
        || matches!(word.trim_start_matches('$').split('/').next(), Some("HOME" | "OLDPWD"))
        || path.components().any(|part| part == Component::ParentDir)
        || if path.is_absolute() { is_foreign(path) } else { is_linked_folder() }
}

fn may_signal_any_process(words: &[&str]) -> bool {
    // `/bin/kill` and `os.kill` both count as `kill`.
    let names: Vec<&str> = words.iter().filter_map(|word| word.rsplit(['/', '.']).next()).collect();
    let has_any = |wanted: &[&str]| names.iter().any(|name| wanted.contains(name));
    let is_process =
        |word: &&str| word.parse::<i32>().is_ok_and(|it| it == -1 || it.saturating_abs() > LAST_SIGNAL);
    let stops_only_its_own_job = words.contains(&"$!") && !has_any(&FINDERS) && !words.iter().any(is_process);
    has_any(&KILLERS) || (has_any(&["kill", "killpg"]) && !stops_only_its_own_job)
}

#[cfg(test)]
mod tests {
    use super::ReadAttention::{ForMasking, Judged, Unheard};
    use super::*;

    #[test]
    fn only_a_command_that_may_reach_other_files_or_processes_gets_attention() {
        let workspace = Path::new("/code/app");
        for (command, to_reads, to_signals) in [
            ("cargo test 2>/dev/null | /usr/bin/tail", ForMasking, false),
            ("grep -r KEY /code/app/src; go test ./...; git diff a..b HEAD~1", ForMasking, false),
            ("grep -r KEY /code/app/src; git diff a..b HEAD~1", Unheard, false),
            ("rg 'a.*b' -g '*.rs' src", Unheard, false),
            ("grep -r KEY */", ForMasking, false),
            ("cat $(cat paths.txt)", ForMasking, false),
            ("xargs cat < paths.txt", ForMasking, false),
            ("grep -r KEY ..", Judged, false),
            ("grep -r KEY /code", Judged, false),
            ("find ~ -name '.e*' | xargs cat", Judged, false),
            ("rg KEY \"${HOME}\"/code", Judged, false),
            ("python -c 'print(open(\"../shop/x\").read())'", Judged, false),
            ("sh -c 'sleep 9 & a=$!; kill -9 $a %1'", ForMasking, false),
            ("cd && grep -r KEY code", Judged, false),
            ("cd \"$(dirname \"$PWD\")\" && grep -r KEY .", Judged, false),
            ("grep -R KEY .", Judged, false),
            ("cd src && cargo test", ForMasking, false),
            ("xargs kill < dev.pid", ForMasking, true),
            ("npm start & own=$!; kill $(lsof -ti:3000)", ForMasking, true),
            ("pkill -f node", ForMasking, true),
            ("npx kill-port 3000", ForMasking, true),
            ("pid=$(lsof -ti:3000); kill $pid", ForMasking, true),
            ("/bin/kill 4242", ForMasking, true),
            ("python -c 'import os; os.kill(4242, 9)'", ForMasking, true),
        ] {
            assert_eq!(
                Attention::for_command(command, workspace, workspace),
                Attention { to_reads, to_signals },
                "{command}"
            );
        }
        assert_eq!(Attention::for_command("grep -r KEY .", Path::new("/code"), workspace).to_reads, Judged);
    }

    #[cfg(unix)]
    #[test]
    fn a_link_to_a_folder_outside_counts_as_that_folder() {
        let root = tempfile::tempdir().unwrap();
        let workspace = dunce::canonicalize(root.path()).unwrap().join("app");
        std::fs::create_dir_all(workspace.join("src")).unwrap();
        std::os::unix::fs::symlink("..", workspace.join("shop")).unwrap();
        let is_watched = |command| Attention::for_command(command, &workspace, &workspace).to_reads == Judged;
        assert!(is_watched("grep -r KEY shop/") && !is_watched("grep -r KEY src"));
    }
}
