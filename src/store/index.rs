//! Finding a workspace's sessions without opening any of them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Folder, SessionRecord, Store};
use crate::files;

/// In each workspace's folder of the index: that workspace's path.
const WORKSPACE: &str = ".workspace";

/// The group of the workflows' steps, which are listed only under their runs.
const STEPS: &str = "steps";

pub(super) struct Entry {
    pub folder: Folder,
    pub used: SystemTime,
    pub path: PathBuf,
}

impl Store {
    /// The sessions in `workspace` and the folders below it, or all of them; the latest first.
    pub fn list(&self, workspace: Option<&Path>) -> Vec<Folder> {
        let mut entries = self.entries(workspace);
        entries.retain(|entry| !entry.path.parent().is_some_and(|group| group.ends_with(STEPS)));
        entries.sort_by(|a, b| (b.used, &b.folder.id).cmp(&(a.used, &a.folder.id)));
        entries.into_iter().map(|entry| entry.folder).collect()
    }

    pub(super) fn entries(&self, workspace: Option<&Path>) -> Vec<Entry> {
        let is_wanted = |group: &PathBuf| {
            workspace.is_none_or(|wanted| {
                files::read_json(&group.join(WORKSPACE)).is_ok_and(|path: PathBuf| path.starts_with(wanted))
            })
        };
        let groups =
            self.root.join(".index").read_dir().into_iter().flatten().flatten().map(|group| group.path());
        let markers = groups.filter(is_wanted).flat_map(|group| group.read_dir()).flatten().flatten();
        let entry = |marker: fs::DirEntry| {
            let folder = self.folder(&marker.file_name().to_str()?.parse().ok()?);
            Some(Entry { folder, used: marker.metadata().ok()?.modified().ok()?, path: marker.path() })
        };
        markers.filter_map(entry).collect()
    }

    pub(super) fn index(&self, record: &SessionRecord) -> io::Result<()> {
        self.index_as_of(record, SystemTime::now())
    }

    pub(super) fn index_as_of(&self, record: &SessionRecord, used: SystemTime) -> io::Result<()> {
        let is_step = record.step_of.is_some();
        let group = self.root.join(".index").join(if is_step {
            STEPS.to_owned()
        } else {
            files::name_for(&record.workspace)
        });
        if !group.join(WORKSPACE).exists() {
            files::private_dir(&group)?;
            let workspace = if is_step { Path::new("") } else { &record.workspace };
            files::write_json(&group.join(WORKSPACE), &workspace)?;
        }
        files::private_file(&group.join(record.id.as_str()))?.set_modified(used)
    }
}
