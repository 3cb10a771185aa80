//! Choosing what to leave out when there are too many new files to copy.
//!
//! The heaviest group goes first, and no more groups than need be. A group is a folder, or a folder's own
//! files with one extension. Say that a turn writes `app/main.py`, and 30,000 files in `app/vendor`:
//!
//! ```text
//! app           most of it is in bulky groups, so look inside
//! app/vendor    spread over many small groups, so it goes as a whole
//! app/*.py      the rest now fits, and is kept
//! ```

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::tree::{Node, Snapshot, SnapshotEntry, WhyUnkept};

/// The most files, and bytes, that a snapshot copies because no git holds them.
pub const MAX_COPIED_FILES: usize = 20_000;
pub const MAX_COPIED_BYTES: u64 = 500 << 20;

pub struct NewFile<'a> {
    pub folder: &'a Path,
    pub entry: &'a mut SnapshotEntry,
}

/// A file, under the names of the groups that it is in, outermost first.
type Grouped<'a> = (Vec<OsString>, &'a mut SnapshotEntry);

#[derive(Clone, Copy)]
struct Load {
    files: usize,
    bytes: u64,
}

/// Marks files as unkept until the rest fit. A folder that `earlier` has is never left out as a whole.
pub fn leave_out(files: Vec<NewFile>, earlier: &Snapshot) {
    let mut left = Load { files: files.len(), bytes: files.iter().map(|file| file.entry.stamp.size).sum() };
    if left.fits() {
        return;
    }
    let mut files: Vec<Grouped> = files.into_iter().map(|file| (group_names(&file), file.entry)).collect();
    files.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    leave_out_groups(&mut files, 0, earlier, &mut left);
}

/// Leaves out groups at level `depth`, the heaviest first, and takes them off `left`. All of `files` have the same
/// first `depth` names.
fn leave_out_groups(files: &mut [Grouped], depth: usize, earlier: &Snapshot, left: &mut Load) {
    let mut heaviest_first: Vec<_> = groups(files, depth).collect();
    heaviest_first.sort_by_cached_key(|group| Reverse(Load::of(group).weight()));
    for group in heaviest_first {
        let load = Load::of(group);
        let names = group[0].0.clone();
        // Of a new folder all the bulk goes, or what is left of it would bury the real work in the list.
        if left.fits() && (is_earlier_folder(&names[..depth], earlier) || !load.is_bulky()) {
            return;
        }
        let is_single_file = depth + 1 == names.len();
        let bulk = if is_single_file { 0 } else { weight_of_bulky_groups(group, depth + 1) };
        if is_earlier_folder(&names[..=depth], earlier) || bulk > load.weight() / 2 {
            leave_out_groups(group, depth + 1, earlier, left);
        } else {
            for (_, entry) in group {
                entry.node = Node::Unkept(WhyUnkept::TooMany);
            }
            left.files -= load.files;
            left.bytes -= load.bytes;
        }
    }
}

fn is_earlier_folder(names: &[OsString], earlier: &Snapshot) -> bool {
    names.is_empty() || earlier.folder(&names.iter().collect::<PathBuf>()).is_some()
}

fn weight_of_bulky_groups(files: &mut [Grouped], depth: usize) -> u64 {
    let loads = groups(files, depth).map(|group| Load::of(group));
    loads.filter(|load| load.is_bulky()).map(Load::weight).sum()
}

fn groups<'a, 'b>(files: &'a mut [Grouped<'b>], depth: usize) -> impl Iterator<Item = &'a mut [Grouped<'b>]> {
    files.chunk_by_mut(move |one, other| one.0[depth] == other.0[depth])
}

fn group_names(file: &NewFile) -> Vec<OsString> {
    // No folder can have a name with a zero in it.
    let mut extension = OsString::from("\0");
    extension.push(Path::new(&file.entry.name).extension().unwrap_or_default());
    file.folder.iter().map(Into::into).chain([extension, file.entry.name.clone()]).collect()
}

impl Load {
    fn of(files: &[Grouped]) -> Self {
        Self { files: files.len(), bytes: files.iter().map(|(_, entry)| entry.stamp.size).sum() }
    }

    fn fits(self) -> bool {
        self.files <= MAX_COPIED_FILES && self.bytes <= MAX_COPIED_BYTES
    }

    fn is_bulky(self) -> bool {
        self.weight() >= MAX_COPIED_BYTES / 20
    }

    /// Its share of whichever limit it takes more of, in bytes.
    fn weight(self) -> u64 {
        self.bytes.max(self.files as u64 * (MAX_COPIED_BYTES / MAX_COPIED_FILES as u64))
    }
}
