//! Changes as a patch, from which `git apply` makes exactly the same bytes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::{ByteSlice, ByteVec};

use super::hunks::{MAX_TEXT_BYTES, write_header, write_hunks};
use super::ledger::Ledger;
use super::step::PathDelta;
use crate::domain::Failure;
use crate::policy::{self, Masker, SecretPaths};
use crate::workspace::git::PatchTarget;
use crate::workspace::paths;
use crate::workspace::snapshot::Node;

/// A pager would pass these on to the terminal.
const TERMINAL_CONTROLS: [char; 4] = ['\u{1b}', '\u{9b}', '\u{9d}', '\u{7}'];

/// Writes what [`super::diff`] shows, for the repository that `workspace` is in. Returns a note on each
/// kind of file that is left out.
pub fn write_patch(
    ledger: &Ledger,
    turn: Option<u32>,
    workspace: &Path,
    out: &mut dyn Write,
) -> Result<Vec<String>, Failure> {
    let secrets = SecretPaths::of(&ledger.config, &ledger.root)?;
    let files = ledger.deltas(turn)?.into_iter().filter(PathDelta::is_file);
    let (secret, deltas): (Vec<_>, Vec<_>) = files.partition(|delta| secrets.covers(&delta.path));
    let unkept = write_deltas(ledger, &deltas, workspace, out).map_err(Failure::cannot("write the patch"))?;
    let notes = [
        paths::note("The patch leaves out these secret files", secret.iter().map(|delta| &delta.path)),
        paths::note("The patch leaves out these files, whose content was not kept", unkept),
    ];
    Ok(notes.into_iter().flatten().collect())
}

/// The paths in `deltas` are relative to `folder`. Returns those whose content we do not have.
pub fn write_deltas(
    ledger: &Ledger,
    deltas: &[PathDelta],
    folder: &Path,
    out: &mut dyn Write,
) -> io::Result<Vec<PathBuf>> {
    let changed: Vec<_> = deltas.iter().map(|delta| delta.path.as_path()).collect();
    let target = PatchTarget::of(&ledger.config.env, folder, &changed)?;
    if let Some(command) = target.command() {
        writeln!(out, "At the top of the repository, apply this with: {command}\n")?;
    }
    let blobs = ledger.blobs();
    let masker = Masker::new(&ledger.config);
    let mut unkept = Vec::new();
    let parts = deltas.iter().flat_map(PathDelta::file_parts).map(with_gits_modes);
    for delta in parts.filter(|delta| delta.before != delta.after || delta.before.is_unkept()) {
        match delta.contents(&blobs) {
            Ok([before, after]) => {
                let file = ledger.root.join(&delta.path);
                let of_settings = policy::masker_for_versions(&file, &[&before, &after], &ledger.root);
                out.write_all(&one_file(delta, [before, after], &target, [&masker, &of_settings]))?;
            }
            Err(_) => unkept.push(delta.path),
        }
    }
    Ok(unkept)
}

/// Lines that must not appear on a screen go in git's binary form, which is just as exact.
fn one_file(
    delta: PathDelta,
    [before, after]: [Vec<u8>; 2],
    target: &PatchTarget,
    maskers: [&Masker; 2],
) -> Vec<u8> {
    let is_changed = before != after;
    let is_text = |bytes: &[u8]| bytes.len() as u64 <= MAX_TEXT_BYTES && !bytes.contains(&0);
    let can_be_lines = is_text(&before) && is_text(&after) && !target.is_in_lfs(&delta.path);
    let before = target.as_git_reads(&delta.path, &before);
    let delta = PathDelta { path: target.prefix.join(&delta.path), ..delta };

    let mut out = Vec::new();
    let old_id = target.id(delta.before.is_file().then_some(&before));
    let new_id = target.id(delta.after.is_file().then_some(&after));
    write_header(&mut out, &delta, [&old_id, &new_id]);
    let mut lines = Vec::new();
    if can_be_lines {
        write_hunks(&mut lines, &delta, &before, &after);
    }
    let shown = lines.to_str_lossy();
    let has_credential = maskers.iter().any(|masker| masker.mask_known(&shown) != shown);
    if can_be_lines && !shown.contains(TERMINAL_CONTROLS) && !has_credential {
        out.extend(&lines);
    } else if is_changed {
        out.push_str("GIT binary patch\n");
        literal(&mut out, &after);
        literal(&mut out, &before);
    }
    out
}

/// Git knows only whether a file is executable.
fn with_gits_modes(mut delta: PathDelta) -> PathDelta {
    for node in [&mut delta.before, &mut delta.after] {
        if let Node::File { mode, .. } = node {
            *mode = if *mode & 0o100 == 0 { 0o644 } else { 0o755 };
        }
    }
    delta
}

/// Git's form for binary content: deflated, then base 85 in lines that start with their length.
fn literal(out: &mut Vec<u8>, bytes: &[u8]) {
    const DIGITS: &[u8] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    out.push_str(format!("literal {}\n", bytes.len()));
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        // A length from 1 to 52 is a letter from A to z.
        out.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let value = u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|place| DIGITS[(value / 85_u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    out.push(b'\n');
}
