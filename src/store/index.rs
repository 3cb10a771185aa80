//! Finding a workspace's sessions without opening any of them.
//!
//! The index has a folder, called a group, for each workspace. That has an empty file for each session.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::record::SessionRecord;
use super::root::StoreRoot;
use crate::domain::SessionId;
use crate::files;

pub const INDEX_FOLDER: &str = ".index";

/// The file in each group that holds the path of its workspace.
const WORKSPACE_FILE: &str = ".workspace";

/// The group of the workflows' steps, which are listed only under their runs.
const STEPS_GROUP: &str = "steps";

pub struct IndexEntry {
    pub id: SessionId,
    pub last_used: SystemTime,
    /// The session's file in the index.
    pub marker: PathBuf,
}

impl IndexEntry {
    pub fn is_workflow_step(&self) -> bool {
        self.marker.parent().is_some_and(|group| group.ends_with(STEPS_GROUP))
    }

    fn read(marker: fs::DirEntry) -> Option<Self> {
        let id = marker.file_name().to_str()?.parse().ok()?;
        let last_used = marker.metadata().ok()?.modified().ok()?;
        Some(Self { id, last_used, marker: marker.path() })
    }
}

/// The sessions in `workspace` and the folders below it, or all of them.
pub fn entries(root: &StoreRoot, workspace: Option<&Path>) -> Vec<IndexEntry> {
    let mut entries = Vec::new();
    for group in readable_items(&root.path.join(INDEX_FOLDER)).map(|group| group.path()) {
        if workspace.is_none_or(|wanted| is_group_within(&group, wanted)) {
            entries.extend(readable_items(&group).filter_map(IndexEntry::read));
        }
    }
    entries
}

/// Adds the session to the index, if it is new, and sets the time of its last use.
pub fn note_use(root: &StoreRoot, record: &SessionRecord, time: SystemTime) -> io::Result<()> {
    let (name, workspace) = match record.step_of {
        Some(_) => (STEPS_GROUP.to_owned(), Path::new("")),
        None => (files::name_for(&record.workspace), record.workspace.as_path()),
    };
    let group = root.path.join(INDEX_FOLDER).join(name);
    if !group.join(WORKSPACE_FILE).exists() {
        files::private_dir(&group)?;
        files::write_json(&group.join(WORKSPACE_FILE), &workspace)?;
    }
    files::private_file(&group.join(record.id.as_str()))?.set_modified(time)
}

fn is_group_within(group: &Path, folder: &Path) -> bool {
    let workspace = files::read_json::<PathBuf>(&group.join(WORKSPACE_FILE));
    workspace.is_ok_and(|workspace| workspace.starts_with(folder))
}

fn readable_items(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
