//! Reading the files, images and folders that a task's `files` names.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ignore::WalkBuilder;

use super::guards::check_prompt_size;
use crate::domain::text::decode;
use crate::domain::{Failure, Image, Remedy};
use crate::policy::Rules;

/// A line range may be taken from a file that is too large to hand over whole.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// These are the kinds, and about the sizes, that every vendor takes.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BYTES: usize = 5 << 20;
const MAX_ENCODED_IMAGES_BYTES: usize = 20 << 20;
const MAX_IMAGES: usize = 20;
/// About a third of a usual context. The agent can read the rest of a folder by itself.
const MAX_FOLDER_BYTES: u64 = 200 << 10;
const MAX_FOLDER_FILES: usize = 2000;

pub struct FileReader<'a> {
    pub rules: &'a Rules,
    /// Set when the caller is a person, who may name a file anywhere.
    pub shell_folder: Option<&'a Path>,
    /// False when the names come from a list that the person may not have read, and which may hold a secret file.
    pub are_names_typed: bool,
}

pub enum FileContent {
    Text(String),
    Image(Image),
    Folder {
        /// Each file's name and text.
        whole: Vec<(String, String)>,
        only_named: Vec<String>,
    },
}

impl FileReader<'_> {
    /// `reference` is a path, which may end in a range of lines.
    pub fn read(&self, reference: &str) -> Result<FileContent, Failure> {
        // A file may really have a name such as `notes:10`.
        let is_a_name = self.locate(reference).is_ok_and(|path| path.exists());
        let Some((path, first, last)) = split_line_range(reference).filter(|_| !is_a_name) else {
            return self.read_whole(reference);
        };
        let FileContent::Text(text) = self.read_whole(path)? else {
            return Err(Failure::invalid("only a text file has lines.", "Leave out the range."));
        };
        let count = text.lines().count();
        if first == 0 || first > last || first > count {
            return Err(Failure::invalid(
                format!("the file has lines 1-{count}."),
                "Give a range within them.",
            ));
        }
        Ok(FileContent::Text(text.split_inclusive('\n').take(last).skip(first - 1).collect()))
    }

    fn locate(&self, name: &str) -> Result<PathBuf, Failure> {
        match self.shell_folder {
            Some(folder) => {
                let in_workspace = self.rules.root().join(name);
                let path = if in_workspace.exists() { in_workspace } else { folder.join(name) };
                if !self.are_names_typed && self.rules.is_secret(&path) {
                    return Err(Failure::invalid(
                        "it is a secret file.",
                        "To hand it over all the same, name it in a task of its own.",
                    ));
                }
                Ok(path)
            }
            None => self
                .rules
                .readable_by_model(Path::new(name))
                .map_err(|why| Failure::invalid(why, Remedy::LeaveOut)),
        }
    }

    fn read_whole(&self, name: &str) -> Result<FileContent, Failure> {
        let path = self.locate(name)?;
        match path.metadata() {
            Ok(found) if found.is_dir() => return self.read_folder(name, &path),
            Ok(found) if found.is_file() && found.len() <= MAX_FILE_BYTES => {}
            Ok(found) if found.is_file() => check_prompt_size(usize::MAX)?,
            Ok(_) => {
                return Err(Failure::invalid("it is no ordinary file.", "Save it in one, or pipe it in."));
            }
            Err(_) => {
                return Err(Failure::invalid("there is no such file.", "Give its path from the workspace."));
            }
        }
        let bytes =
            std::fs::read(path).map_err(|error| Failure::invalid(format!("{error}."), Remedy::LeaveOut))?;
        if let Some(text) = as_text(&bytes) {
            return Ok(FileContent::Text(text));
        }
        match infer::get(&bytes).map(|kind| kind.mime_type()).filter(|kind| IMAGE_TYPES.contains(kind)) {
            Some(_) if bytes.len() > MAX_IMAGE_BYTES => Err(Failure::invalid(
                format!("an image may have at most {} MB.", MAX_IMAGE_BYTES >> 20),
                "Scale it down.",
            )),
            Some(kind) => Ok(FileContent::Image(Image {
                media_type: kind.to_owned(),
                base64: BASE64_STANDARD.encode(bytes),
            })),
            None => Err(Failure::invalid(
                "it is not UTF-8 or UTF-16 text, nor a PNG, JPEG, GIF or WebP image.",
                "Name it in the prompt instead.",
            )),
        }
    }

    /// Leaves out links, secrets and what git ignores. A file of settings with a credential is only named.
    fn read_folder(&self, name: &str, folder: &Path) -> Result<FileContent, Failure> {
        let mut walk = WalkBuilder::new(folder);
        walk.hidden(false)
            .require_git(false)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(|entry| entry.file_name() != ".git");
        let files =
            walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let files: Vec<_> = files
            .filter(|file| {
                !self.rules.is_secret(file.path()) && file.path().iter().all(|name| name != ".git")
            })
            .take(MAX_FOLDER_FILES + 1)
            .collect();
        match files.len() {
            0 => {
                return Err(Failure::invalid(
                    "the folder has no files, or only ignored and secret ones.",
                    Remedy::LeaveOut,
                ));
            }
            1..=MAX_FOLDER_FILES => {}
            _ => {
                return Err(Failure::invalid(
                    format!("the folder has over {MAX_FOLDER_FILES} files."),
                    "Name a smaller one.",
                ));
            }
        }
        let mut whole = Vec::new();
        let mut only_named = Vec::new();
        let mut room = MAX_FOLDER_BYTES;
        for file in files {
            let inside = file.path().strip_prefix(folder).unwrap_or(file.path());
            let name = Path::new(name).join(inside).display().to_string();
            let size = file.metadata().map_or(u64::MAX, |found| found.len());
            let is_shown = size <= room && !self.rules.has_credentials(file.path());
            let bytes = if is_shown { std::fs::read(file.path()).ok() } else { None };
            match bytes.as_deref().and_then(as_text) {
                Some(text) => {
                    room -= size;
                    whole.push((name, text));
                }
                None => only_named.push(name),
            }
        }
        Ok(FileContent::Folder { whole, only_named })
    }
}

pub fn check_images(images: &[Image]) -> Result<(), Failure> {
    let bytes: usize = images.iter().map(|image| image.base64.len()).sum();
    if images.len() <= MAX_IMAGES && bytes <= MAX_ENCODED_IMAGES_BYTES {
        return Ok(());
    }
    let most = MAX_ENCODED_IMAGES_BYTES / 4 * 3;
    Err(Failure::invalid(
        format!("A task takes at most {MAX_IMAGES} images, and {} MB of them.", most >> 20),
        "Give fewer or smaller ones.",
    ))
}

/// Splits `path:10-40` or `path:10` into the path, the first line and the last.
fn split_line_range(reference: &str) -> Option<(&str, usize, usize)> {
    let (path, lines) = reference.rsplit_once(':')?;
    let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
    Some((path, first.parse().ok()?, last.parse().ok()?))
}

fn as_text(bytes: &[u8]) -> Option<String> {
    decode(bytes).filter(|text| !text.contains('\0')).map(String::from)
}
