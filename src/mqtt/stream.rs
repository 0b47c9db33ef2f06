//! Opens a byte stream to a broker: TCP, then TLS and WebSocket where the URL asks.

use std::io;
use std::os::fd::{AsRawFd as _, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{Settings, tls, websocket};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub struct Opened {
    pub stream: Stream,
    /// Under `stream`, which keeps it open.
    socket: RawFd,
    low_water: usize,
}

impl Opened {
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

pub async fn open(settings: Settings) -> Result<Opened, String> {
    let endpoint = &settings.endpoint;
    let host = endpoint.host.trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, endpoint.port)).await;
    let tcp = tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp));
    let tcp = tcp.map_err(|cause| format!("cannot reach {endpoint}: {cause}"))?;
    let socket = tcp.as_raw_fd();
    let mut stream: Stream = Box::new(QuickAck(tcp));
    if endpoint.scheme.is_secure() {
        stream = tls::connect(stream, host, &settings.tls).await?;
    }
    if endpoint.scheme.is_websocket() {
        stream = websocket::connect(stream, endpoint).await?;
    }
    Ok(Opened { stream, socket, low_water: 1 })
}

/// Acknowledges each read at once. A stock Mosquitto holds a small packet back until its last was
/// acknowledged, and Linux would wait 40 ms to do that. The kernel clears the option as it likes.
struct QuickAck(TcpStream);

impl AsyncRead for QuickAck {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        Poll::Ready(Ok(rustix::net::sockopt::set_tcp_quickack(&self.0, true)?))
    }
}

impl AsyncWrite for QuickAck {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
