//! What a dispatcher and the front end that started it say to each other. When their link closes, attached turns stop.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::domain::TurnId;
use crate::worker::protocol::Unsaved;

/// The dispatcher's first message: the socket that takes the turns.
#[derive(Serialize, Deserialize)]
pub struct Listening(pub PathBuf);

/// The front end's only message.
#[derive(Serialize, Deserialize)]
pub struct AllSubmitted {}

#[derive(Serialize, Deserialize)]
pub enum News {
    /// The turn has a worker now.
    Left(TurnId),
    /// With the result, if that could not be stored.
    Ended(TurnId, Option<Box<Unsaved>>),
}
