//! The socket or serial port under the Modbus library.
//!
//! The library gives up at the first reply that is not its own, drops whatever else it has buffered, and numbers
//! the transactions of every connection from 0. So each call gets a [`Turn`], which hands over one frame at most,
//! and which puts the bus's own transaction number in place of that 0.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt as _;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt as _, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_serial::{SerialPortBuilderExt as _, StopBits};

use super::{Line, Parity};
use crate::system::lock;

/// A TCP frame starts with its transaction, its protocol and the length of the rest, two bytes each.
const HEADER: usize = 6;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Port(Arc<Mutex<Shared>>);

struct Shared {
    stream: BufReader<Box<dyn Stream>>,
    received: u64,
}

impl Port {
    pub async fn open(line: &Line) -> io::Result<Self> {
        let stream: Box<dyn Stream> = match line {
            Line::Tcp(place) | Line::RtuOverTcp(place) => {
                let stream = TcpStream::connect(place).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Line::Serial(path, serial) => {
                let parity = match serial.parity {
                    Parity::None => tokio_serial::Parity::None,
                    Parity::Even => tokio_serial::Parity::Even,
                    Parity::Odd => tokio_serial::Parity::Odd,
                };
                let stop_bits = if serial.stop_bits == 2 { StopBits::Two } else { StopBits::One };
                Box::new(tokio_serial::new(path, serial.baud).parity(parity).stop_bits(stop_bits).open_native_async()?)
            }
        };
        Ok(Self(Arc::new(Mutex::new(Shared { stream: BufReader::with_capacity(512, stream), received: 0 }))))
    }

    /// `transaction` is `None` on RTU. A turn that only listens sends nothing.
    pub fn turn(&self, transaction: Option<u16>, only_listens: bool) -> Turn {
        Turn { port: Self(self.0.clone()), transaction, only_listens, written: 0, read: 0, length: 0 }
    }

    /// How many bytes have been read so far.
    pub fn received(&self) -> u64 {
        self.lock().received
    }

    /// Throws away what has arrived. The bound is for a line that never stops talking.
    pub fn discard(&self) -> io::Result<()> {
        let mut turn = self.turn(None, true);
        let bytes = std::iter::from_fn(|| tokio::task::unconstrained(turn.read_u8()).now_or_never());
        bytes.take(4096).try_for_each(|byte| byte.map(drop))
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        lock(&self.0)
    }
}

/// The port, for one call of the library.
pub struct Turn {
    port: Port,
    transaction: Option<u16>,
    only_listens: bool,
    written: usize,
    read: usize,
    /// What a TCP header says follows it.
    length: usize,
}

impl Turn {
    /// Turns the library's transaction 0 into ours, and ours back into 0.
    fn renumber(&self, position: usize, byte: u8) -> u8 {
        byte ^ self.transaction.unwrap_or(0).to_be_bytes().get(position).unwrap_or(&0)
    }
}

impl std::fmt::Debug for Turn {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        to.write_str("Turn")
    }
}

impl AsyncRead for Turn {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let turn = self.get_mut();
        let mut shared = turn.port.lock();
        let bytes = ready!(Pin::new(&mut shared.stream).poll_fill_buf(context))?;
        let Some(first) = bytes.first().copied() else {
            // Left to itself, the library reports the end of the stream as whatever error the thread had last.
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, "closed by the other end")));
        };
        // Only a TCP frame past its header is known to go on beyond the next byte.
        let in_body = turn.transaction.is_some() && turn.read >= HEADER;
        let most = if in_body { (HEADER + turn.length).saturating_sub(turn.read).max(1) } else { 1 };
        let count = bytes.len().min(into.remaining()).min(most);
        into.put_slice(&bytes[..count]);
        if !in_body && count == 1 {
            let last = into.filled().len() - 1;
            into.filled_mut()[last] = turn.renumber(turn.read, first);
            turn.length = (turn.length << 8 | usize::from(first)) & 0xFFFF;
        }
        Pin::new(&mut shared.stream).consume(count);
        shared.received += count as u64;
        turn.read += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Turn {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.only_listens {
            return Poll::Ready(Ok(bytes.len()));
        }
        let bytes: Vec<u8> =
            (self.written..).zip(bytes).map(|(position, byte)| self.renumber(position, *byte)).collect();
        let count = ready!(Pin::new(&mut self.port.lock().stream).poll_write(context, &bytes))?;
        self.written += count;
        Poll::Ready(Ok(count))
    }

    /// Nothing is buffered here, and flushing a serial port blocks the thread until the last bit has left.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
