//! Files that we write for a CLI to read, kept under a hash of their content.

use std::path::PathBuf;

use super::fingerprint;
use crate::config::Config;
use crate::domain::Failure;
use crate::files;

/// A file with this content, which parallel launches and standbys share. A CLI may pass over a missing file in
/// silence, so failing to write one fails the launch.
pub fn file(config: &Config, name: &str, content: &str) -> Result<PathBuf, Failure> {
    Ok(folder(config, &[(name, content)])?.join(name))
}

/// Likewise, a folder with these relative paths and their contents.
pub fn folder(config: &Config, contents: &[(&str, &str)]) -> Result<PathBuf, Failure> {
    let all: String = contents.iter().map(|(_, content)| *content).collect();
    let folder = config.home.join("cache").join(&blake3::hash(all.as_bytes()).to_hex()[..20]);
    for (name, content) in contents {
        let path = folder.join(name);
        if fingerprint::read(&path).as_deref() != Some(content) {
            files::private_dir(path.parent().unwrap_or(&folder))
                .and_then(|()| files::replace(&path, content.as_bytes()))
                .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))?;
        }
    }
    Ok(folder)
}
