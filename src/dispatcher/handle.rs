//! The front end's side of a dispatcher.

use std::io;
use std::path::PathBuf;

use super::messages::{AllSubmitted, Listening};
use crate::process::{self, Link, Receiver, Sender};

pub struct Dispatcher {
    address: PathBuf,
    sender: Sender,
}

impl Dispatcher {
    /// `link` is that of the new process. Its [`super::News`] come through the receiver.
    pub async fn on(link: Link) -> Option<(Self, Receiver)> {
        let Link { mut receiver, sender } = link;
        let Listening(address) = receiver.next().await?;
        Some((Self { address, sender }, receiver))
    }

    /// A link that takes one turn, as a worker's would.
    pub async fn connect(&self) -> io::Result<Link> {
        process::connect(&self.address).await
    }

    /// Lets it leave once its turns have ended. Those that are attached stop when the result is dropped.
    pub async fn finish_submitting(mut self) -> Sender {
        self.sender.send(&AllSubmitted {}).await.ok();
        self.sender
    }
}
