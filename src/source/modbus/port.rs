//! The socket or serial port under the Modbus library, which has no way to wait past a reply that is not its own.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt as _;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt as _, AsyncWrite, BufReader, ReadBuf};
use tokio::net::TcpStream;
use tokio_serial::{SerialPortBuilderExt as _, StopBits};

use super::{Line, Parity};

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Clones are handles to one stream, which closes with the last of them.
#[derive(Clone)]
pub struct Port {
    shared: Arc<Mutex<Shared>>,
    /// The library empties its buffer at each call. Given a byte at a time, it never holds part of the next frame.
    bytewise: bool,
    muted: bool,
}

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
        let shared = Shared { stream: BufReader::with_capacity(512, stream), received: 0 };
        Ok(Self { shared: Arc::new(Mutex::new(shared)), bytewise: line.is_rtu(), muted: false })
    }

    /// A handle whose writes go nowhere, so that a call on it only listens.
    pub fn muted(&self) -> Self {
        Self { muted: true, ..self.clone() }
    }

    /// How many bytes have been read so far.
    pub fn received(&self) -> u64 {
        self.lock().received
    }

    /// Throws away what has arrived. The bound is for a line that never stops talking.
    pub fn discard(&mut self) -> io::Result<()> {
        for _ in 0..4096 {
            let Some(byte) = tokio::task::unconstrained(self.read_u8()).now_or_never() else { break };
            byte?;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Port {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        to.write_str("Port")
    }
}

impl AsyncRead for Port {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.lock();
        let bytes = ready!(Pin::new(&mut shared.stream).poll_fill_buf(context))?;
        if bytes.is_empty() {
            // Left to itself, the library reports the end of the stream as whatever error the thread had last.
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, "closed by the other end")));
        }
        let count = bytes.len().min(into.remaining()).min(if self.bytewise { 1 } else { usize::MAX });
        into.put_slice(&bytes[..count]);
        Pin::new(&mut shared.stream).consume(count);
        shared.received += count as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Port {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.muted {
            Poll::Ready(Ok(bytes.len()))
        } else {
            Pin::new(&mut self.lock().stream).poll_write(context, bytes)
        }
    }

    /// Nothing is buffered here, and flushing a serial port blocks the thread until the last bit has left.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
