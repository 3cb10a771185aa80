//! The server's life on stdio.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rmcp::ServiceExt;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncRead, ReadBuf, Stdin};
use tokio_util::sync::CancellationToken;

use super::server::Server;
use crate::config::Env;
use crate::process;
use crate::session::{Front, Sessions};

/// Far past our own limits, because rmcp may leave a longer request without any reply.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// After the host's input ends, quick calls are still answered. Turns are not waited for.
const LAST_ANSWERS: Duration = Duration::from_millis(1000);

/// Serves until the host goes. Attached turns then stop, as their links to us close.
pub async fn serve(env: Env) {
    let sessions = Sessions::new(env, Front::Server);
    let server = Server::new(sessions.clone());
    let ended = CancellationToken::new();
    let input = WatchedStdin { stdin: tokio::io::stdin(), ended: ended.clone() };
    let transport =
        AsyncRwTransport::new_server(input, tokio::io::stdout()).with_max_line_length(MAX_REQUEST_BYTES);
    let serving = async {
        match server.serve(transport).await {
            Ok(running) => drop(running.waiting().await),
            Err(error) => tracing::debug!(%error, "the host left before a handshake"),
        }
    };
    // Dropping the service would cancel the calls in flight, and so stop detached turns too.
    let mut serving = Box::pin(serving);
    tokio::select! {
        () = &mut serving => {}
        () = process::terminated() => {}
        () = async { ended.cancelled().await; tokio::time::sleep(LAST_ANSWERS).await } => {}
    }
    std::mem::forget(serving);
    sessions.close().await;
}

/// stdin, with a signal for its end.
struct WatchedStdin {
    stdin: Stdin,
    ended: CancellationToken,
}

impl AsyncRead for WatchedStdin {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.stdin).poll_read(context, buffer));
        if buffer.filled().len() == before && buffer.remaining() > 0 {
            self.ended.cancel();
        }
        Poll::Ready(result)
    }
}
