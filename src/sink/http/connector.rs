//! Opens the connections of the pool: TCP, then a proxy's tunnel and TLS where the settings ask.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower_service::Service;

use super::{Problem, Proxy, Settings};
use crate::tls;

/// What the messages of TLS call the other end.
pub const PEER: &str = "server";
/// The TLS files are read again after this, so that a renewed certificate needs no restart. Reading them for each
/// connection would cost more than its handshake, and would forget the sessions that can be resumed.
const TLS_FILES_LAST: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Connector {
    settings: Arc<Settings>,
    tls: Arc<Mutex<Option<LoadedTls>>>,
}

struct LoadedTls {
    config: Arc<ClientConfig>,
    until: Instant,
}

impl Connector {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, tls: Arc::default() }
    }

    async fn open(&self, server: Uri) -> Result<Stream, Problem> {
        let is_secure = server.scheme_str() == Some("https");
        let tcp = match &self.settings.proxy {
            None => self.tcp().call(server.clone()).await.map_err(|cause| Problem::Unreachable(root_cause(&cause)))?,
            Some(proxy) if is_secure => self.tunnel(proxy, server.clone()).await?,
            Some(proxy) => {
                let opened = self.tcp().call(proxy.address.clone()).await;
                opened.map_err(|cause| Problem::ProxyUnreachable(root_cause(&cause)))?
            }
        };
        if !is_secure {
            return Ok(Stream { io: Box::new(tcp), is_to_proxy: self.settings.proxy.is_some() });
        }
        let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
        let secured = tls::connect(tcp.into_inner(), host, self.tls_config().await?, PEER).await;
        Ok(Stream { io: Box::new(TokioIo::new(secured.map_err(Problem::Tls)?)), is_to_proxy: false })
    }

    fn tcp(&self) -> HttpConnector {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // This time is shared among a host's addresses, so a dead one does not hide the others.
        tcp.set_connect_timeout(Some(self.settings.timeout));
        tcp
    }

    async fn tunnel(&self, proxy: &Proxy, server: Uri) -> Result<TokioIo<TcpStream>, Problem> {
        let mut tunnel = Tunnel::new(proxy.address.clone(), self.tcp());
        if let Some(login) = &proxy.login {
            tunnel = tunnel.with_auth(login.basic());
        }
        tunnel.call(server).await.map_err(|cause| match cause.source() {
            Some(source) => Problem::ProxyUnreachable(root_cause(source)),
            // hyper-util does not export the type of this error, so only its text tells a 407 apart.
            None if cause.to_string().contains("authorization required") => Problem::ProxyLogin,
            None => Problem::ProxyRefused,
        })
    }

    async fn tls_config(&self) -> Result<Arc<ClientConfig>, Problem> {
        let mut loaded = self.tls.lock().await;
        if let Some(loaded) = loaded.as_ref().filter(|loaded| Instant::now() < loaded.until) {
            return Ok(loaded.config.clone());
        }
        let files = self.settings.tls.clone();
        let read = tokio::task::spawn_blocking(move || files.load()).await;
        let config = Arc::new(read.map_err(|cause| Problem::Tls(cause.to_string()))?.map_err(Problem::Tls)?);
        *loaded = Some(LoadedTls { config: config.clone(), until: Instant::now() + TLS_FILES_LAST });
        Ok(config)
    }

    /// The next connection reads the TLS files again, which may have been mended.
    pub async fn forget_tls_files(&self) {
        *self.tls.lock().await = None;
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = Problem;
    type Future = BoxFuture<'static, Result<Stream, Problem>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Problem>> {
        Poll::Ready(Ok(()))
    }

    /// It has a time limit of its own, because the pool goes on connecting when a request no longer waits for it.
    fn call(&mut self, server: Uri) -> Self::Future {
        let (connector, limit) = (self.clone(), self.settings.timeout);
        Box::pin(async move {
            tokio::time::timeout(limit, connector.open(server)).await.unwrap_or(Err(Problem::ConnectTimeout(limit)))
        })
    }
}

/// An error, then its cause, and so on.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

trait Io: Read + Write + Send + Unpin {}
impl<T: Read + Write + Send + Unpin> Io for T {}

pub struct Stream {
    io: Box<dyn Io>,
    /// A proxy reads the requests, so each names its whole URL.
    is_to_proxy: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy)
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, into: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, into)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
