//! The `read_file` and `read_files` tools.

use std::path::PathBuf;

use super::output::ToolOutput;
use super::running::RunningTool;
use crate::blocking::blocking;
use crate::domain::Action;
use crate::text_file::TextFile;

const MAX_FILES_AT_ONCE: usize = 20;

pub async fn lines(call: &RunningTool<'_>, path: PathBuf, first: usize, last: usize) -> ToolOutput {
    let real = call.readable(&path)?;
    let max_bytes = call.max_bytes;
    let work = blocking(move || TextFile::read(&real).map(|file| file.excerpt(first, last, max_bytes)));
    let work = async { work.await.map_err(|error| format!("Cannot read {}: {error}.", path.display())) };
    call.run_if_permitted(vec![Action::Read { path: path.clone() }], work).await
}

pub async fn files(call: &RunningTool<'_>, paths: Vec<PathBuf>) -> ToolOutput {
    if !(1..=MAX_FILES_AT_ONCE).contains(&paths.len()) {
        return Err(format!("Name from 1 to {MAX_FILES_AT_ONCE} files."));
    }
    let mut output = String::new();
    for (at, path) in paths.iter().enumerate() {
        output += &format!("==> {} <==\n", path.display());
        // What a short file leaves of its share goes to those after it.
        let share = call.max_bytes.saturating_sub(output.len()) / (paths.len() - at);
        let text = lines(&RunningTool { max_bytes: share, ..*call }, path.clone(), 1, usize::MAX).await;
        output += &(text.unwrap_or_else(|why| format!("Error: {why}")) + "\n");
    }
    Ok(output)
}
