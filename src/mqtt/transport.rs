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

use super::stream::{self, Opened, Stream, Traffic};
use super::{Connection, tls};

/// More than a stock Mosquitto's window. So narrow a window must be refilled at once, or it loses a third of its rate.
const MANY: usize = 24;
/// The bytes of the shortest answer to a PUBLISH.
const ANSWER: usize = 4;
/// How long a few answers may lie unread while more are awaited.
const LONGEST_NAP: Duration = Duration::from_millis(3);
/// The least time between two looks at the socket's traffic. The pings see to it that there are looks.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// More bytes than pings make, so that a proxy with nothing behind it shows no life.
const SUBSTANTIAL: u64 = 256;

#[derive(Default)]
pub struct Transport {
    attempt: Option<u64>,
    state: State,
    /// Begins with the first wait after a read.
    nap: Option<Pin<Box<Sleep>>>,
    last_look: Option<(Instant, Traffic)>,
    /// Attempts in a row that have failed.
    failures: usize,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Dialling(BoxFuture<'static, Result<Opened, String>>),
    Open(Opened),
}

impl Transport {
    /// Ready when the connection has been told something, or has room again.
    pub fn poll(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<()> {
        if self.attempt != connection.wanted() {
            self.attempt = connection.wanted();
            self.last_look = None;
            if self.attempt.is_some() {
                self.failures = if connection.unreachable().is_some() { self.failures + 1 } else { 0 };
            }
            let dial = |_| State::Dialling(Box::pin(stream::open(connection.settings().clone(), self.failures)));
            (self.state, self.nap) = (self.attempt.map(dial).unwrap_or_default(), None);
        }
        match &mut self.state {
            State::Closed => return Poll::Pending,
            State::Dialling(dial) => match ready!(dial.as_mut().poll(cx)) {
                Ok(opened) => {
                    self.state = State::Open(opened);
                    connection.handle_opened(Instant::now());
                }
                Err(cause) => {
                    self.state = State::Closed;
                    connection.handle_closed(cause, Instant::now());
                }
            },
            State::Open(opened) => {
                let exchanged = exchange(cx, &mut opened.stream, connection);
                look_for_life(opened, &mut self.last_look, connection);
                let outcome = match exchanged {
                    Poll::Pending => Err(ready!(nap(cx, opened, &mut self.nap, connection))),
                    Poll::Ready(outcome) => outcome,
                };
                self.nap = None;
                if let Err(error) = outcome {
                    self.state = State::Closed;
                    match tls::failure(&error) {
                        Some(_) => connection.handle_tls_failure(tls::describe(&error), Instant::now()),
                        None => connection.handle_closed(tls::describe(&error), Instant::now()),
                    }
                }
            }
        }
        Poll::Ready(())
    }

    /// Ready once the connection's output has been written, or cannot be.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<()> {
        match &mut self.state {
            State::Open(opened) => write(cx, &mut opened.stream, connection).map(drop),
            _ => Poll::Ready(()),
        }
    }
}

/// On a slow link a whole packet may take longer than the broker may be silent, so its parts count too.
fn look_for_life(opened: &Opened, last_look: &mut Option<(Instant, Traffic)>, connection: &mut Connection) {
    let now = Instant::now();
    if last_look.is_some_and(|(at, _)| now < at + LOOK_EVERY) {
        return;
    }
    let Ok(traffic) = opened.traffic() else { return };
    let Some((_, before)) = last_look.replace((now, traffic)) else { return };
    if traffic.received >= before.received + SUBSTANTIAL {
        connection.excuse_silence(now);
    }
    if before.waiting >= SUBSTANTIAL && traffic.acknowledged > before.acknowledged {
        connection.handle_upload(now);
    }
}

/// A broker answers one packet at a time, and being woken for each would take more CPU than all the rest.
/// So this sleeps until half of the answers are in. The other half keeps the broker busy meanwhile.
fn nap(
    cx: &mut Context<'_>,
    opened: &mut Opened,
    nap: &mut Option<Pin<Box<Sleep>>>,
    connection: &Connection,
) -> Poll<io::Error> {
    let naps = connection.unanswered >= MANY
        && nap.get_or_insert_with(|| Box::pin(tokio::time::sleep(LONGEST_NAP))).as_mut().poll(cx).is_pending();
    opened
        .set_low_water(if naps { connection.unanswered / 2 * ANSWER } else { 1 })
        .err()
        .map_or(Poll::Pending, Poll::Ready)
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
