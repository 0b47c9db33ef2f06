//! Connects to a host whose name may have several addresses, of which some are dead.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};

/// How long one address is tried before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// The addresses of a host, in the order in which the system prefers them.
pub async fn resolve(place: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host(place).await?.collect())
}

/// Connects to the first address that answers, with Nagle's delay off. The caller gives up after `patience`, so
/// every address is tried within half of that.
pub async fn connect(addresses: &[SocketAddr], patience: Duration) -> io::Result<TcpStream> {
    let head_start = HEAD_START.min(patience / 2 / addresses.len().max(1) as u32);
    let (mut untried, mut attempts) = (addresses.iter(), FuturesUnordered::new());
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    loop {
        attempts.extend(untried.next().map(|&address| TcpStream::connect(address)));
        tokio::select! {
            outcome = attempts.next() => match outcome {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(cause)) => failure = cause,
                None => return Err(failure),
            },
            () = tokio::time::sleep(head_start), if untried.len() > 0 => {}
        }
    }
}
