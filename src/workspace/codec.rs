//! The stored form of everything but file contents: a version line, then postcard.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files;

/// postcard does not describe itself. A stored enum may gain variants at its end; any other change needs a
/// new number.
pub const HEADER: &[u8] = b"understudy changes 1\n";

pub fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    files::replace(path, &encode(value)?)
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_extend(value, HEADER.to_vec()).map_err(io::Error::other)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    postcard::from_bytes(body(path, &std::fs::read(path)?)?).map_err(|_| unreadable(path))
}

/// `None` when there is no such file.
pub fn read_optional<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn body<'a>(path: &Path, bytes: &'a [u8]) -> io::Result<&'a [u8]> {
    bytes.strip_prefix(HEADER).ok_or_else(|| unreadable(path))
}

fn unreadable(path: &Path) -> io::Error {
    let cause = format!("{} is damaged, or from another version of Understudy", path.display());
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// For `#[serde(with)]`: serde's own form of a path refuses names that are not UTF-8.
pub mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, target: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(target)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(source).map(PathBuf::from)
    }
}
