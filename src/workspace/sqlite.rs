//! An SQLite database is whole only together with its log, so neither may be put back alone.

use std::path::Path;

const LOG_ENDINGS: [&str; 2] = ["-wal", "-journal"];

/// Whether this file is a database's log, or the index to that.
pub fn is_log(file: &Path) -> bool {
    let mut endings = LOG_ENDINGS.iter().chain(&["-shm"]);
    let database = endings.find_map(|ending| file.to_str()?.strip_suffix(ending));
    database.is_some_and(|database| Path::new(database).exists())
}

/// Whether part of this database is in a log beside it, as while a program has it open.
pub fn has_log(file: &Path) -> bool {
    LOG_ENDINGS.iter().any(|ending| {
        let mut log = file.as_os_str().to_owned();
        log.push(ending);
        Path::new(&log).metadata().is_ok_and(|log| log.len() > 0)
    })
}
