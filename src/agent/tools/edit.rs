//! Changing files: all of a call's changes are worked out first, and then written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::output::ToolOutput;
use super::patch::FilePatch;
use crate::policy::Rules;
use crate::text_file::{TextFile, read_bytes};
use crate::user_file::{self, IfNew};

pub enum FileEdit {
    Write { path: PathBuf, content: String },
    Replace { path: PathBuf, old_text: String, new_text: String, which: Occurrences },
    Patch(FilePatch),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occurrences {
    One,
    All,
}

impl FileEdit {
    /// The text that the model has written.
    pub fn new_text(&self) -> Cow<'_, str> {
        match self {
            Self::Write { content: text, .. } | Self::Replace { new_text: text, .. } => text.into(),
            Self::Patch(patch) => patch.added_lines().collect::<Vec<_>>().join("\n").into(),
        }
    }

    pub fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Write { path, .. } | Self::Replace { path, .. } => vec![path],
            Self::Patch(patch) => patch.from.iter().chain(&patch.to).map(PathBuf::as_path).collect(),
        }
    }
}

pub fn apply(changes: &[FileEdit], rules: &Rules) -> ToolOutput {
    let mut stage = StagedFiles { files: BTreeMap::new(), rules };
    for change in changes {
        let path = change.paths()[0].display();
        stage.add(change).map_err(|error| format!("Cannot change {path}: {error}. Nothing was changed."))?;
    }
    stage.commit()
}

/// The files that the changes touch, as they were and as they are to be.
struct StagedFiles<'a> {
    /// By real path.
    files: BTreeMap<PathBuf, StagedFile>,
    rules: &'a Rules,
}

/// `None` stands for no file.
struct StagedFile {
    before: Option<FileVersion>,
    after: Option<FileVersion>,
}

#[derive(Clone, PartialEq, Eq, Default)]
struct FileVersion {
    bytes: Vec<u8>,
    /// `None` for a new file, which gets the usual ones.
    permissions: Option<Permissions>,
}

impl StagedFiles<'_> {
    fn add(&mut self, change: &FileEdit) -> io::Result<()> {
        let (path, content) = match change {
            FileEdit::Write { path, content } => {
                let old = self.file(path)?.take().unwrap_or_default();
                (path, rewrite(old, |_| Ok(content.as_bytes().to_vec()))?)
            }
            FileEdit::Replace { path, old_text, new_text, which } => {
                let old = self.take(path)?;
                (path, rewrite(old, |text| replace(text, old_text, new_text, *which))?)
            }
            FileEdit::Patch(patch) => {
                let is_link = |from: &PathBuf| self.rules.root().join(from).is_symlink();
                if patch.from != patch.to && patch.from.as_ref().is_some_and(is_link) {
                    return Err(io::Error::other("it is a link, which a patch cannot move or delete"));
                }
                let mut content =
                    patch.from.as_ref().map(|from| self.take(from)).transpose()?.unwrap_or_default();
                if !patch.hunks.is_empty() {
                    content = rewrite(content, |text| patch.apply(text).map_err(io::Error::other))?;
                }
                let Some(to) = &patch.to else { return Ok(()) };
                if self.file(to)?.is_some() {
                    return Err(io::Error::other(format!("{} already exists", to.display())));
                }
                (to, content)
            }
        };
        *self.file(path)? = Some(content);
        Ok(())
    }

    /// What is to be at this path so far.
    fn file(&mut self, path: &Path) -> io::Result<&mut Option<FileVersion>> {
        let staged = match self.files.entry(self.rules.writable(path).map_err(io::Error::other)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let before = read_writable(new.key())?;
                new.insert(StagedFile { after: before.clone(), before })
            }
        };
        Ok(&mut staged.after)
    }

    fn take(&mut self, path: &Path) -> io::Result<FileVersion> {
        self.file(path)?.take().ok_or_else(|| io::Error::other("there is no such file"))
    }

    fn commit(self) -> ToolOutput {
        let mut changed: Vec<_> = self.files.iter().filter(|(_, file)| file.before != file.after).collect();
        // A renamed file is written before it is removed, so that a crash cannot lose it.
        changed.sort_by_key(|(_, file)| file.after.is_none());
        let shown = |path: &Path| path.strip_prefix(self.rules.root()).unwrap_or(path).display().to_string();
        let mut report = Vec::new();
        for (done, (path, file)) in changed.iter().enumerate() {
            if let Err(error) = put(path, file.after.as_ref()) {
                // The files that have been written are put back.
                let mut stuck = String::new();
                for (path, file) in &changed[..done] {
                    if put(path, file.before.as_ref()).is_err() {
                        stuck += &format!(" {} stays changed.", shown(path));
                    }
                }
                return Err(format!("Cannot write {}: {error}.{stuck}", shown(path)));
            }
            let verb = match (&file.before, &file.after) {
                (None, _) => "Created",
                (_, None) => "Deleted",
                _ => "Changed",
            };
            report.push(format!("{verb} {}.", shown(path)));
        }
        Ok(if report.is_empty() {
            "Nothing differs from what was there.".to_owned()
        } else {
            report.join("\n")
        })
    }
}

/// The file that is about to be changed. `None` if there is none.
fn read_writable(path: &Path) -> io::Result<Option<FileVersion>> {
    let permissions = match path.metadata() {
        Ok(metadata) => metadata.permissions(),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error),
    };
    if permissions.readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    Ok(Some(FileVersion { bytes: read_bytes(path)?, permissions: Some(permissions) }))
}

fn rewrite(old: FileVersion, edit: impl FnOnce(&[u8]) -> io::Result<Vec<u8>>) -> io::Result<FileVersion> {
    let file = TextFile::decode(old.bytes)?;
    let text = edit(&file.text)?;
    Ok(FileVersion { bytes: file.encode(&text)?, ..old })
}

fn put(path: &Path, content: Option<&FileVersion>) -> io::Result<()> {
    let Some(FileVersion { bytes, permissions }) = content else { return fs::remove_file(path) };
    user_file::write(path, bytes, IfNew::Usual)?;
    permissions.clone().map_or(Ok(()), |permissions| fs::set_permissions(path, permissions))
}

fn replace(text: &[u8], old: &str, new: &str, which: Occurrences) -> io::Result<Vec<u8>> {
    let old = old.replace("\r\n", "\n");
    let why = match text.find(&old) {
        _ if old.is_empty() => "old_text is empty",
        None => "old_text is not in it. Read it again, and copy the text exactly, with its indentation",
        first if which == Occurrences::One && first != text.rfind(&old) => {
            "old_text occurs more than once. Add the lines around it, or set replace_all"
        }
        Some(_) => return Ok(text.replace(&old, new)),
    };
    Err(io::Error::other(why))
}
