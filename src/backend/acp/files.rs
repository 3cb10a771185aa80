//! The client's file methods, confined to the workspace.

use std::io::{self, ErrorKind};
use std::path::Path;

use agent_client_protocol_schema::v1::{
    Error, ReadTextFileRequest, ReadTextFileResponse, WriteTextFileRequest,
};
use serde_json::{Value, json};

use crate::backend::TurnHandle;
use crate::domain::text::decode;
use crate::domain::{Action, Event};
use crate::text_file::{TextFile, read_bytes};
use crate::user_file::{self, IfNew};

/// How to answer a read of a file that is not there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Error,
    /// gemini reads a file before it writes it, and gives up on any error, even "not found".
    Empty,
}

pub fn read(params: Value, missing: IfMissing, turn: &dyn TurnHandle) -> Result<Value, Value> {
    let request: ReadTextFileRequest = serde_json::from_value(params).map_err(invalid)?;
    let action = Action::Read { path: request.path.clone() };
    let readable = turn.rules().readable(&request.path);
    let readable = readable.and_then(|real| turn.rules().check_content_of(&real).map(|()| real));
    let path = readable.map_err(|why| {
        turn.emit(Event::Denied { action });
        invalid(why)
    })?;
    if missing == IfMissing::Empty && !path.exists() {
        return Ok(json!(ReadTextFileResponse::new("")));
    }
    let bytes = read_bytes(&path).map_err(failed)?;
    let text = decode(&bytes).ok_or_else(|| invalid("it is not UTF-8 or UTF-16 text"))?;
    let lines =
        text.split_inclusive('\n').skip(request.line.map_or(0, |line| line.saturating_sub(1) as usize));
    let content: String = lines.take(request.limit.map_or(usize::MAX, |limit| limit as usize)).collect();
    Ok(json!(ReadTextFileResponse::new(content)))
}

pub async fn write(params: Value, turn: &dyn TurnHandle) -> Result<Value, Value> {
    let request: WriteTextFileRequest = serde_json::from_value(params).map_err(invalid)?;
    let action = Action::Edit { path: request.path.clone() };
    let path = turn.rules().writable(&request.path).map_err(|why| {
        turn.emit(Event::Denied { action: action.clone() });
        invalid(why)
    })?;
    turn.check_content(&action, &request.content).map_err(invalid)?;
    turn.permit(&action).await.map_err(invalid)?;
    let id = "fs/write_text_file".to_owned();
    turn.emit(Event::Started { id: id.clone(), action });
    let written = write_text(&path, &request.content);
    turn.emit(Event::Finished { id, ok: written.is_ok() });
    written.map(|()| json!({})).map_err(failed)
}

/// A file that exists keeps its encoding, its byte order mark and its line endings.
fn write_text(path: &Path, text: &str) -> io::Result<()> {
    let old = match path.metadata() {
        Ok(found) if found.permissions().readonly() => return Err(io::Error::other("it is read-only")),
        Ok(_) => TextFile::read(path)?,
        Err(_) => TextFile::default(),
    };
    user_file::write(path, &old.encode(text.as_bytes())?, IfNew::Usual)
}

fn invalid(why: impl ToString) -> Value {
    json!(Error::new(i32::from(Error::invalid_params().code), why.to_string()))
}

fn failed(error: io::Error) -> Value {
    match error.kind() {
        ErrorKind::NotFound => json!(Error::resource_not_found(None)),
        _ => json!(Error::new(i32::from(Error::internal_error().code), error.to_string())),
    }
}
