//! MQTT over WebSocket: binary frames, seen as one stream of bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};

use super::stream::Stream;
use super::{Endpoint, tls};

pub async fn connect(stream: Stream, endpoint: &Endpoint) -> Result<Stream, String> {
    let uri = format!("{endpoint}{}", endpoint.resource.expose()).parse();
    let request =
        ClientRequestBuilder::new(uri.map_err(|_| "the path in `url` is not valid")?).with_sub_protocol("mqtt");
    let (socket, _) = tokio_tungstenite::client_async(request, stream).await.map_err(|cause| {
        let cause = match cause {
            tungstenite::Error::Io(cause) => tls::describe(&cause),
            other => other.to_string(),
        };
        format!("{endpoint} did not open a WebSocket ({cause}); check the port and the path in `url`")
    })?;
    Ok(Box::new(Frames { socket, unread: Bytes::new() }))
}

struct Frames {
    socket: WebSocketStream<Stream>,
    unread: Bytes,
}

impl AsyncRead for Frames {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.socket.poll_next_unpin(cx)).transpose().map_err(io::Error::other)? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Close(_)) | None => break,
                Some(_) => {}
            }
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Frames {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(io::Error::other)?;
        self.socket.start_send_unpin(Message::Binary(Bytes::copy_from_slice(bytes))).map_err(io::Error::other)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_flush_unpin(cx).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}
