//! Whether an undo might destroy all that is left of a file which the session removed for good.
//!
//! We do not have that file's content, so these go by what we do know, and err on the side of keeping.

use std::collections::BTreeMap;
use std::path::Path;

use crate::workspace::changes::{Credit, LostFile, PathDelta, Step, StepId};
use crate::workspace::snapshot::Node;

const ARCHIVES: [&str; 9] = ["7z", "bak", "bz2", "gz", "tar", "tgz", "xz", "zip", "zst"];
/// Among more lost files than this, as after a build's clean-up, a name or a size alone matches by chance.
const FEW: usize = 100;

/// By turn.
pub type LostByTurn = BTreeMap<u32, Vec<LostFile>>;

pub fn resembles_lost_file(lost: &LostByTurn, root: &Path, write: &PathDelta) -> bool {
    if lost.is_empty() || !matches!(write.before, Node::File { .. }) {
        return false;
    }
    let size = root.join(&write.path).metadata().map_or(0, |metadata| metadata.len());
    let is_deletion = !write.after.is_file();
    let is_archive =
        write.path.extension().is_some_and(|ending| ARCHIVES.iter().any(|archive| ending == *archive));
    let resembles = |file: &LostFile, lost_in_turn: usize| {
        let has_its_name = write.path.file_name() == Some(&file.name);
        let has_its_size = size > 0 && file.size == size;
        let is_one_match_enough = file.was_data || lost_in_turn <= FEW;
        let may_be_packed_in_it = file.was_data && is_deletion && is_archive;
        (has_its_name && has_its_size)
            || (is_one_match_enough && (has_its_size || (is_deletion && has_its_name)))
            || may_be_packed_in_it
    };
    lost.values().any(|files| files.iter().any(|file| resembles(file, files.len())))
}

/// Whether a command wrote this file in a turn that removed data, and so may have made it from that data.
pub fn was_written_beside_loss(lost: &LostByTurn, write: &PathDelta, steps: &[(StepId, &Step)]) -> bool {
    let has_lost_data =
        |turn: &u32| lost.get(turn).is_some_and(|files| files.iter().any(|file| file.was_data));
    matches!(write.before, Node::File { .. })
        && steps.iter().any(|((turn, _), step)| step.credit == Credit::Command && has_lost_data(turn))
}
