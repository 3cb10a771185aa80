//! Keeping the exact form of a text that is stored masked.
//!
//! A model that goes on with a session needs its earlier words as they were. Those are stored encrypted,
//! under a key that is not in the session's folder. So that folder can be read or shared without showing a
//! credential. This is no defence against someone who can read all of the user's files.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::files;

#[derive(Debug, Clone)]
pub struct Vault {
    key_file: PathBuf,
}

impl Vault {
    /// `home` is our own state's folder.
    pub fn new(home: &Path) -> Self {
        Self { key_file: home.join("key") }
    }

    pub fn encrypt(&self, text: &str) -> io::Result<Vec<u8>> {
        if !self.key_file.exists() {
            self.make_key()?;
        }
        let nonce = random::<NONCE_LEN>()?;
        let mut bytes = text.as_bytes().to_vec();
        let sealed = self.key()?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        sealed.map(|()| [&nonce[..], &bytes].concat()).map_err(|_| ErrorKind::InvalidInput.into())
    }

    /// `None` if the key is another, as on another machine. The masked form then has to do.
    pub fn decrypt(&self, mut bytes: Vec<u8>) -> Option<String> {
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let text = self
            .key()
            .ok()?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed)
            .ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    fn key(&self) -> io::Result<LessSafeKey> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &std::fs::read(&self.key_file)?);
        key.map(LessSafeKey::new)
            .map_err(|_| io::Error::other(format!("{} is damaged; delete it", self.key_file.display())))
    }

    /// Of two processes that do this at once, the first one's key stands.
    fn make_key(&self) -> io::Result<()> {
        let folder = self.key_file.parent().unwrap_or(Path::new("."));
        files::private_dir(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&random::<32>()?)?;
        match draft.persist_noclobber(&self.key_file) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => Ok(()),
        }
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
