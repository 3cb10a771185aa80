//! `<<EOF`, whose text starts after the next line break.

use crate::policy::shell::cursor::TextCursor;
use crate::policy::shell::part::PossibleFolders;

/// One that has been announced, and whose text has not been read yet.
pub struct HereDocument<'a> {
    end_marker: &'a str,
    /// With `<<-`, tabs at the start of a line are dropped.
    is_indented: bool,
    /// With a quoted marker, nothing in the text is expanded.
    pub is_quoted: bool,
    /// Where the commands in its text run.
    pub folders: PossibleFolders,
    /// The position of the part that reads it.
    pub reader: Option<usize>,
}

impl<'a> HereDocument<'a> {
    /// `written` is the word after the operator, and `unquoted` what the shell makes of it. `None` unless that is a
    /// plain name.
    pub fn new(operator: &str, written: &'a str, unquoted: &str, folders: PossibleFolders) -> Option<Self> {
        let end_marker = written.trim_matches(['\'', '"', '\\']);
        let is_name = !end_marker.is_empty() && end_marker.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !is_name || end_marker != unquoted {
            return None;
        }
        Some(Self {
            end_marker,
            is_indented: operator == "<<-",
            is_quoted: end_marker != written,
            folders,
            reader: None,
        })
    }

    /// Takes its text and its end marker. `None` if it has no end, or shells would find different ones.
    pub fn take_text(&self, cursor: &mut TextCursor<'a>) -> Option<&'a str> {
        let start = cursor.rest;
        loop {
            let text = cursor.since(start);
            let line = cursor.rest.split_inclusive('\n').next()?;
            cursor.eat(line);
            let line = if self.is_indented { line.trim_start_matches('\t') } else { line };
            match line.strip_prefix(self.end_marker) {
                Some("" | "\n") => return Some(text),
                // bash also ends it at `EOF)`, or at an end marker that is continued over two lines.
                Some(after) if after.contains(')') => return None,
                _ if !self.is_quoted && line.ends_with("\\\n") => return None,
                _ => {}
            }
        }
    }
}
