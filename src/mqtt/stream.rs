//! Opens a byte stream to a broker: TCP, then TLS and WebSocket where the URL asks.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{Settings, tls, websocket};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub async fn open(settings: Settings) -> Result<Stream, String> {
    let endpoint = &settings.endpoint;
    let host = endpoint.host.trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, endpoint.port)).await;
    let tcp = tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp));
    let mut stream: Stream = Box::new(QuickAck(tcp.map_err(|cause| format!("cannot reach {endpoint}: {cause}"))?));
    if endpoint.scheme.is_secure() {
        stream = tls::connect(stream, host, &settings.tls).await?;
    }
    if endpoint.scheme.is_websocket() {
        stream = websocket::connect(stream, endpoint).await?;
    }
    Ok(stream)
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
