//! Opens a byte stream to a broker: TCP, then TLS and WebSocket where the URL asks.

use std::io;
use std::os::fd::{AsRawFd as _, RawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::connection::CONNECT_TIMEOUT;
use super::{Settings, tls, websocket};
use crate::system::tcp;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub struct Opened {
    pub stream: Stream,
    /// Under `stream`, which keeps it open.
    socket: RawFd,
    low_water: usize,
    counts: Arc<Counts>,
}

/// Bytes that were read from the socket, and written to it.
#[derive(Default)]
struct Counts {
    read: AtomicU64,
    written: AtomicU64,
}

/// The socket's bytes so far, beneath TLS and WebSocket, which pass on only whole records and frames.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub received: u64,
    /// Of those written, the ones that the other end of the TCP connection has acknowledged, and the rest.
    pub acknowledged: u64,
    pub waiting: u64,
}

impl Opened {
    pub fn traffic(&self) -> io::Result<Traffic> {
        let mut waiting: libc::c_int = 0;
        // SAFETY: the socket is open, and this request writes one `c_int`.
        if unsafe { libc::ioctl(self.socket, libc::TIOCOUTQ, &raw mut waiting) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let (received, waiting) = (self.counts.read.load(Relaxed), waiting as u64);
        Ok(Traffic { received, acknowledged: self.counts.written.load(Relaxed).saturating_sub(waiting), waiting })
    }

    /// The kernel tells of input only once there are this many bytes. Lowering the mark tells of what is there.
    pub fn set_low_water(&mut self, bytes: usize) -> io::Result<()> {
        if std::mem::replace(&mut self.low_water, bytes) == bytes {
            return Ok(());
        }
        let (mark, size) = (bytes as libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
        // SAFETY: the socket is open, and the pointer is to `size` bytes that outlive the call.
        match unsafe {
            libc::setsockopt(self.socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const mark).cast(), size)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// An address may take the connection and have no broker behind it, so each of the `failures` before this attempt
/// puts another address first.
pub async fn open(settings: Settings, failures: usize) -> Result<Opened, String> {
    let endpoint = &settings.endpoint;
    let host = endpoint.host.trim_matches(['[', ']']);
    let unreachable = |cause| format!("cannot reach {endpoint}: {cause}");
    let mut addresses = tcp::resolve((host, endpoint.port)).await.map_err(unreachable)?;
    let first = failures.checked_rem(addresses.len()).unwrap_or(0);
    addresses.rotate_left(first);
    let tcp = tcp::connect(&addresses, CONNECT_TIMEOUT).await.map_err(unreachable)?;
    let counts = Arc::new(Counts::default());
    let socket = tcp.as_raw_fd();
    let mut stream: Stream = Box::new(QuickAck(tcp, counts.clone()));
    if endpoint.scheme.is_secure() {
        stream = tls::connect(stream, host, &settings.tls).await?;
    }
    if endpoint.scheme.is_websocket() {
        stream = websocket::connect(stream, endpoint).await?;
    }
    Ok(Opened { stream, socket, low_water: 1, counts })
}

/// Acknowledges each read at once. A stock Mosquitto holds a small packet back until its last was
/// acknowledged, and Linux would wait 40 ms to do that. The kernel clears the option as it likes.
/// It also counts the bytes.
struct QuickAck(TcpStream, Arc<Counts>);

impl AsyncRead for QuickAck {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.read.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(rustix::net::sockopt::set_tcp_quickack(&self.0, true)?))
    }
}

impl AsyncWrite for QuickAck {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.0).poll_write(cx, bytes))?;
        self.1.written.fetch_add(count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
