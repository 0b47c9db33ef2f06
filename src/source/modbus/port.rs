//! The socket or serial port under the Modbus library.
//!
//! The library gives up at the first reply that is not its own, drops whatever else it has buffered, and numbers
//! the transactions of every connection from 0. So each call gets a [`Turn`], which hands over one frame at most,
//! and which puts the bus's own transaction number in place of that 0. It also keeps a TCP header as it came, which the
//! library does not hand out.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt as _, AsyncWrite, BufReader, ReadBuf};
use tokio_serial::{SerialPortBuilderExt as _, StopBits};

use super::{Line, Parity};
use crate::system::{lock, tcp};

/// A TCP frame starts with its transaction, its protocol and the length of the rest, two bytes each.
const HEADER: usize = 6;

/// The unit ids by which a Modbus TCP device means itself. Some put one in every reply.
const OWN_UNIT_IDS: [u8; 2] = [0, 255];

/// What a request bears, and its reply must too.
#[derive(Clone, Copy)]
pub struct Header {
    /// `None` on RTU.
    pub transaction: Option<u16>,
    pub unit: u8,
    /// No other unit is asked on this line, so a reply that names no unit in particular is this one's.
    pub is_only_unit: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Port(Arc<Mutex<Shared>>);

struct Shared {
    stream: BufReader<Box<dyn Stream>>,
    received: u64,
    /// The header and the unit id of the last TCP frame.
    last_header: [u8; HEADER + 1],
}

impl Port {
    pub async fn open(line: &Line, time_limit: Duration) -> io::Result<Self> {
        let stream: Box<dyn Stream> = match line {
            Line::Tcp(place) | Line::RtuOverTcp(place) => {
                Box::new(tcp::connect(&tcp::resolve(place).await?, time_limit).await?)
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
        let stream = BufReader::with_capacity(512, stream);
        Ok(Self(Arc::new(Mutex::new(Shared { stream, received: 0, last_header: Default::default() }))))
    }

    /// A turn that only listens sends nothing.
    pub fn turn(&self, header: Header, only_listens: bool) -> Turn {
        Turn { port: Self(self.0.clone()), header, only_listens, written: 0, read: 0, length: 0 }
    }

    /// The transaction id and the unit id of the last TCP frame.
    pub fn last_ids(&self) -> (u16, u8) {
        let [high, low, .., unit] = self.lock().last_header;
        (u16::from_be_bytes([high, low]), unit)
    }

    /// How many bytes have been read so far.
    pub fn received(&self) -> u64 {
        self.lock().received
    }

    /// Throws away what has arrived. The bound is for a line that never stops talking.
    pub fn discard(&self) -> io::Result<()> {
        let mut turn = self.turn(Header { transaction: None, unit: 0, is_only_unit: false }, true);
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
    header: Header,
    only_listens: bool,
    written: usize,
    read: usize,
    /// What a TCP header says follows it.
    length: usize,
}

impl Turn {
    /// Turns the library's transaction 0 into ours, and ours back into 0.
    fn renumber(&self, position: usize, byte: u8) -> u8 {
        byte ^ self.header.transaction.unwrap_or(0).to_be_bytes().get(position).unwrap_or(&0)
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
        let in_body = turn.header.transaction.is_some() && turn.read >= HEADER;
        let most = if in_body { (HEADER + turn.length).saturating_sub(turn.read).max(1) } else { 1 };
        let count = bytes.len().min(into.remaining()).min(most);
        let start = into.filled().len();
        into.put_slice(&bytes[..count]);
        if turn.header.transaction.is_some() && turn.read <= HEADER && count > 0 {
            shared.last_header[turn.read] = first;
            if !in_body {
                into.filled_mut()[start] = turn.renumber(turn.read, first);
                turn.length = (turn.length << 8 | usize::from(first)) & 0xFFFF;
            } else if turn.header.is_only_unit && OWN_UNIT_IDS.contains(&first) {
                into.filled_mut()[start] = turn.header.unit;
            }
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
