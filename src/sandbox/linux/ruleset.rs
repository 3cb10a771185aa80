//! The Landlock ruleset. For files it uses only the rights of ABI 3 (Linux 6.2), so every later kernel behaves alike.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};

use crate::sandbox::enforcement::KernelEnforcement;
use crate::sandbox::limits::{AreaAccess, SandboxLimits};

/// Whom Landlock lets a command signal.
#[derive(Clone, Copy)]
pub enum SignalScope {
    Anyone,
    /// Only what the command has started itself.
    OwnProcesses,
}

/// Whether Landlock can hold a command to [`SignalScope::OwnProcesses`], as it can from Linux 6.12.
pub fn has_signal_scope() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::Signal).is_ok()
}

pub fn for_limits(
    limits: &SandboxLimits,
    enforcement: KernelEnforcement,
    signals: SignalScope,
) -> io::Result<OwnedFd> {
    let has_listener = enforcement == KernelEnforcement::Whole;
    // A home folder may lie in `/tmp`. Only the listener can keep it safe while the rest is open.
    let is_safe = |root: &&Path| has_listener || *root == limits.workspace || !limits.hides_below(root);
    let hidden: Vec<&Path> = limits.with(&[AreaAccess::Hidden]).collect();
    let exposed = limits
        .with(&[AreaAccess::ReadOnly])
        .filter(|path| hidden.iter().any(|above| path.starts_with(above)));
    let readable = all_but(&hidden).into_iter().chain(exposed.map(Path::to_owned));
    create(readable, limits.writable().filter(is_safe), signals)
}

pub fn create<'a>(
    readable: impl Iterator<Item = PathBuf>,
    writable: impl Iterator<Item = &'a Path>,
    signals: SignalScope,
) -> io::Result<OwnedFd> {
    let reading = BitFlags::from(AccessFs::ReadFile);
    let everything = reading | AccessFs::from_write(ABI::V3);
    let rights = |path: &Path| match path.is_dir() {
        true => everything & !(AccessFs::MakeBlock | AccessFs::MakeChar),
        false => everything & AccessFs::from_file(ABI::V3),
    };
    let grants =
        readable.map(|path| (path, reading)).chain(writable.map(|path| (path.to_owned(), rights(path))));
    // A path that has gone needs no rule.
    let rules = grants.filter_map(|(path, rights)| Some(PathBeneath::new(PathFd::new(path).ok()?, rights)));
    let build = || {
        let ruleset =
            Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(everything)?;
        let ruleset = match signals {
            SignalScope::Anyone => ruleset,
            SignalScope::OwnProcesses => ruleset
                .set_compatibility(CompatLevel::BestEffort)
                .scope(Scope::Signal)?
                .set_compatibility(CompatLevel::HardRequirement),
        };
        ruleset.create()?.add_rules(rules.map(Ok::<_, landlock::RulesetError>))
    };
    Option::from(build().map_err(io::Error::other)?).ok_or_else(|| io::ErrorKind::Unsupported.into())
}

/// Landlock can only allow. So a path is hidden by allowing all that branches off the way to it.
fn all_but(hidden: &[&Path]) -> Vec<PathBuf> {
    let way: HashSet<&Path> =
        hidden.iter().flat_map(|path| path.ancestors()).chain([Path::new("/")]).collect();
    let open = way.iter().filter(|folder| !hidden.iter().any(|above| folder.starts_with(above)));
    let entries = open.flat_map(|folder| folder.read_dir()).flatten().flatten();
    // A rule for a link would be one for its target.
    let plain = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file()));
    plain.map(|entry| entry.path()).filter(|path| !way.contains(path.as_path())).collect()
}
