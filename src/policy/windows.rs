//! Paths and programs as Windows writes them, in the form that the rules know. This is the same on every system.

const PROGRAM_EXTENSIONS: [&str; 3] = ["exe", "cmd", "bat"];

/// The path with forward slashes. Where the system has no drives, one on a drive still leads out of the workspace.
pub fn path(text: &str) -> String {
    let path = text.replace('\\', "/");
    if starts_with_drive(&path) && !cfg!(windows) { format!("/{path}") } else { path }
}

pub fn starts_with_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// Whether an argument's backslashes separate folders, and are no part of a pattern or a script.
pub fn looks_like_path(text: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || r"\ _-.:~*?=@".contains(character);
    starts_with_drive(text) || text.starts_with(r"..\") || text.chars().all(is_plain)
}

/// One spelling for a program: `NPM.cmd` is `npm`, and `.\gradlew.bat` is `./gradlew`.
pub fn program(text: &str) -> String {
    let is_extension =
        |ending: &str| PROGRAM_EXTENSIONS.iter().any(|known| ending.eq_ignore_ascii_case(known));
    let bare =
        text.rsplit_once('.').filter(|(_, ending)| is_extension(ending)).map_or(text, |(stem, _)| stem);
    if bare.contains(['/', '\\']) { path(bare) } else { bare.to_lowercase() }
}

/// Whether there is a file that Windows would run for this path, which has no extension.
pub fn has_program(path: &std::path::Path) -> bool {
    PROGRAM_EXTENSIONS.iter().chain(&["ps1"]).any(|extension| path.with_added_extension(extension).is_file())
}
