//! The driver of a [`Connection`]: it dials, and moves bytes both ways.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::stream::{self, Stream};
use super::{Connection, tls};

/// A broker that is behind answers one packet at a time. Reading its answers in groups saves most of our CPU.
const NAP: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Transport {
    attempt: Option<u64>,
    state: State,
    nap: Option<Pin<Box<Sleep>>>,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Dialling(BoxFuture<'static, Result<Stream, String>>),
    Open(Stream),
}

impl Transport {
    /// Ready when the connection has been told something, or has room again.
    pub fn poll(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<()> {
        if self.attempt != connection.wanted() {
            self.attempt = connection.wanted();
            let dial = |_| State::Dialling(Box::pin(stream::open(connection.settings().clone())));
            self.state = self.attempt.map(dial).unwrap_or_default();
        }
        let outcome = match &mut self.state {
            State::Closed => return Poll::Pending,
            State::Dialling(dial) => ready!(dial.as_mut().poll(cx)).map(|stream| {
                self.state = State::Open(stream);
                connection.handle_opened(Instant::now());
            }),
            State::Open(stream) => {
                if let Some(nap) = self.nap.as_mut().filter(|_| connection.is_behind() && !connection.is_congested()) {
                    // A failed write fails again below.
                    _ = write(cx, stream, connection);
                    ready!(nap.as_mut().poll(cx));
                }
                let outcome = ready!(exchange(cx, stream, connection));
                self.nap = connection.is_behind().then(|| Box::pin(tokio::time::sleep(NAP)));
                outcome.map_err(|cause| tls::describe(&cause))
            }
        };
        if let Err(cause) = outcome {
            self.state = State::Closed;
            connection.handle_closed(cause, Instant::now());
        }
        Poll::Ready(())
    }

    /// Ready once the connection's output has been written, or cannot be.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<()> {
        match &mut self.state {
            State::Open(stream) => write(cx, stream, connection).map(drop),
            _ => Poll::Ready(()),
        }
    }
}

fn exchange(cx: &mut Context<'_>, stream: &mut Stream, connection: &mut Connection) -> Poll<io::Result<()>> {
    let was_congested = connection.is_congested();
    let written = write(cx, stream, connection);
    // Read even after a failed write: the broker's reason for closing may be waiting.
    let mut space = [MaybeUninit::uninit(); 32 << 10];
    let mut buffer = ReadBuf::uninit(&mut space);
    match (Pin::new(stream).poll_read(cx, &mut buffer)?, written) {
        (Poll::Ready(()), _) if buffer.filled().is_empty() => {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        (Poll::Ready(()), _) => connection.handle_bytes(buffer.filled(), Instant::now()),
        (Poll::Pending, Poll::Ready(Err(cause))) => return Poll::Ready(Err(cause)),
        (Poll::Pending, _) if was_congested && !connection.is_congested() => {}
        (Poll::Pending, _) => return Poll::Pending,
    }
    Poll::Ready(Ok(()))
}

fn write(cx: &mut Context<'_>, stream: &mut Stream, connection: &mut Connection) -> Poll<io::Result<()>> {
    let output = connection.output();
    while !output.is_empty() {
        match ready!(Pin::new(&mut *stream).poll_write(cx, output))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            count => output.advance(count),
        }
    }
    Pin::new(stream).poll_flush(cx)
}
