//! An SQLite database is whole only together with its log, so the two are saved and put back together.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const LOG_ENDINGS: [&str; 2] = ["-wal", "-journal"];
pub const DATABASE_ENDINGS: [&str; 5] = ["db", "db3", "sqlite", "sqlite3", "duckdb"];
const HEADER: [u8; 16] = *b"SQLite format 3\0";

pub fn has_database_name(file: &Path) -> bool {
    file.extension().is_some_and(|ending| DATABASE_ENDINGS.iter().any(|known| ending == *known))
}

pub fn is_database(file: &Path) -> bool {
    let mut start = [0; HEADER.len()];
    file.is_file()
        && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == HEADER
}

/// The names that the logs of this database would have.
pub fn logs_of(database: &Path) -> [PathBuf; 2] {
    LOG_ENDINGS.map(|ending| {
        let mut log = database.as_os_str().to_owned();
        log.push(ending);
        log.into()
    })
}

/// The database that a file of this name would be a log of, or the index to one.
pub fn database_of(file: &Path) -> Option<&Path> {
    let mut endings = LOG_ENDINGS.iter().chain(&["-shm"]);
    endings.find_map(|ending| file.to_str()?.strip_suffix(ending)).map(Path::new)
}

/// The file that this one has to stay together with: its database if it is a log, and otherwise itself.
pub fn main_file_of(file: &Path) -> &Path {
    database_of(file).unwrap_or(file)
}

/// Whether another process holds a lock on the database. One does during a transaction, and in WAL mode for as long as
/// it has the database open.
#[cfg(unix)]
pub fn is_in_use(database: &Path) -> bool {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let whole_file = Flock::from(FlockType::WriteLock);
    is_database(database)
        && File::open(database)
            .is_ok_and(|file| fcntl_getlk(&file, &whole_file).is_ok_and(|lock| lock.is_some()))
}

/// Windows itself refuses to replace a file that is open.
#[cfg(not(unix))]
pub fn is_in_use(_: &Path) -> bool {
    false
}
