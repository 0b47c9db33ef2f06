//! One TCP connection and its secure channel, carried by a task of their own.
//!
//! Requests may overlap. When the connection ends, each of them fails with the cause.
//!
//! A small PLC does nothing else while it renews the channel's keys. That time does not count against a request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use opcua::core::RequestMessage;
use opcua::core::comms::tcp_types::{AcknowledgeMessage, HelloMessage};
use opcua::types::{CloseSecureChannelRequest, SimpleBinaryEncodable};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::framer::{Answer, CHUNK, Framer, Protection, split_chunk};
use super::{LARGEST_MESSAGE, RSA_TIMEOUT, parse};
use crate::clock::sleep_until;
use crate::source::opcua::error::off_thread;
use crate::source::opcua::{Error, Url};
use crate::system::{lock, tcp};

type Reply = oneshot::Sender<Answer>;

/// Why a channel did not open.
pub enum OpenError {
    /// The server hung up on the request for it, which shows the client's certificate.
    Rejected(Error),
    Failed(Error),
}

impl OpenError {
    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Rejected(_))
    }
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<OpenError> for Error {
    fn from((OpenError::Rejected(error) | OpenError::Failed(error)): OpenError) -> Self {
        error
    }
}

/// The state of the channel's keys.
#[derive(Clone, Copy)]
enum Keys {
    Asked { at: Instant },
    Given { at: Instant, renew_at: Instant },
}

/// Dropping it drops the connection.
pub struct Channel {
    requests: mpsc::Sender<(RequestMessage, Reply)>,
    end: watch::Sender<Option<Error>>,
    keys: watch::Receiver<Keys>,
    timeout: Duration,
    _task: JoinSet<()>,
}

impl Channel {
    pub async fn open(url: &Url, protection: Option<Protection>, timeout: Duration) -> Result<Self, OpenError> {
        let silent = |timeout| {
            Error::Lost(format!("no answer from {} in {}", url.address(), humantime::Duration::from(timeout)))
        };
        let token_timeout = if protection.is_some() { timeout.max(RSA_TIMEOUT) } else { timeout };
        let greeted = tokio::time::timeout(timeout, Connection::greet(url, protection, timeout, token_timeout));
        let mut connection = greeted.await.map_err(|_| silent(timeout))??;
        connection.ask_for_token().await?;
        let answer = tokio::time::timeout(token_timeout, connection.socket.next_chunk());
        let chunk = answer.await.map_err(|_| silent(token_timeout))?.map_err(OpenError::Rejected)?;
        connection.take_token(chunk).await?;
        let (requests, queued) = mpsc::channel(16);
        let (end, keys) = (watch::Sender::new(None), connection.keys.subscribe());
        let mut task = JoinSet::new();
        task.spawn(connection.carry(queued, end.clone()));
        Ok(Self { requests, end, keys, timeout, _task: task })
    }

    /// The answer from its header on. A request that is not answered in time ends the connection.
    pub async fn call(&self, request: RequestMessage) -> Result<Bytes, Error> {
        self.call_within(self.timeout, request).await
    }

    pub async fn call_within(&self, timeout: Duration, request: RequestMessage) -> Result<Bytes, Error> {
        let service = request.type_name();
        tokio::select! {
            biased;
            answer = self.call_without_timeout(request) => return answer,
            () = self.time_out(Instant::now(), timeout) => {}
        }
        let timeout = humantime::Duration::from(timeout);
        let error = Error::Lost(format!("no answer to {service} in {timeout}; if the server is slow, raise `timeout`"));
        end_with(&self.end, error.clone());
        Err(error)
    }

    /// Resolves when the server has had `timeout` since `start`. A renewal of the keys restarts that time, once.
    pub async fn time_out(&self, start: Instant, timeout: Duration) {
        sleep_until(Some(start + timeout)).await;
        let keys = self.keys.clone().wait_for(|keys| matches!(keys, Keys::Given { .. })).await.map(|keys| *keys);
        if let Ok(Keys::Given { at, .. }) = keys {
            sleep_until(Some(at + timeout)).await;
        }
    }

    /// For Publish, which the server holds until it has something to say.
    pub async fn call_without_timeout(&self, request: RequestMessage) -> Result<Bytes, Error> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send((request, reply)).await;
        answer.await.unwrap_or_else(|_| Err(self.cause()))
    }

    /// Resolves when the connection has ended.
    pub async fn ended(&self) -> Error {
        self.requests.closed().await;
        self.cause()
    }

    fn cause(&self) -> Error {
        self.end.borrow().clone().unwrap_or_else(|| Error::unreadable("it could not be processed"))
    }

    pub async fn close(&self) {
        let _ = self.call(CloseSecureChannelRequest::default().into()).await;
    }
}

/// The first cause stands.
fn end_with(end: &watch::Sender<Option<Error>>, error: Error) {
    end.send_modify(|cause| _ = cause.get_or_insert(error));
}

fn broken(cause: std::io::Error) -> Error {
    Error::Lost(format!("the connection broke: {cause}"))
}

struct Socket {
    stream: TcpStream,
    inbox: BytesMut,
    outbox: BytesMut,
}

impl Socket {
    /// Sends what waits in the outbox until a whole chunk has come. Safe to cancel.
    async fn next_chunk(&mut self) -> Result<Bytes, Error> {
        loop {
            if let Some(chunk) = split_chunk(&mut self.inbox)? {
                return Ok(chunk);
            }
            self.inbox.reserve(4096);
            let (mut reader, mut writer) = self.stream.split();
            tokio::select! {
                biased;
                read = reader.read_buf(&mut self.inbox) => if read.map_err(broken)? == 0 {
                    return Err(Error::Lost("the server closed the connection".into()));
                },
                written = writer.write_buf(&mut self.outbox), if !self.outbox.is_empty() => { written.map_err(broken)?; }
            }
        }
    }
}

struct Connection {
    socket: Socket,
    /// Shared only so that its RSA work can go to another thread.
    framer: Arc<Mutex<Framer>>,
    waiting: HashMap<u32, Reply>,
    keys: watch::Sender<Keys>,
    /// For the answer to a request for keys.
    token_timeout: Duration,
}

impl Connection {
    /// Connects, and agrees on the sizes of chunks.
    async fn greet(
        url: &Url,
        protection: Option<Protection>,
        timeout: Duration,
        token_timeout: Duration,
    ) -> Result<Self, Error> {
        let unreachable = |cause| Error::Lost(format!("cannot connect to {}: {cause}", url.address()));
        let addresses = tcp::resolve(url.address()).await.map_err(unreachable)?;
        let stream = tcp::connect(&addresses, timeout).await.map_err(unreachable)?;
        let hello = HelloMessage::new(&url.to_string(), CHUNK, CHUNK, LARGEST_MESSAGE, 0).encode_to_vec();
        let mut socket = Socket { stream, inbox: BytesMut::new(), outbox: hello[..].into() };
        let limits: AcknowledgeMessage = parse(&socket.next_chunk().await?)?;
        let framer = Arc::new(Mutex::new(Framer::new(protection, &limits)));
        let keys = watch::Sender::new(Keys::Asked { at: Instant::now() });
        Ok(Self { socket, framer, waiting: HashMap::new(), keys, token_timeout })
    }

    async fn carry(mut self, mut requests: mpsc::Receiver<(RequestMessage, Reply)>, end: watch::Sender<Option<Error>>) {
        let mut ended = end.subscribe();
        loop {
            let keys = *self.keys.borrow();
            let keys_due = match keys {
                Keys::Asked { at } => at + self.token_timeout,
                Keys::Given { renew_at, .. } => renew_at,
            };
            let step = tokio::select! {
                chunk = self.socket.next_chunk() => self.take(chunk).await,
                Some((request, reply)) = requests.recv() => self.send(&request, reply).await,
                () = sleep_until(Some(keys_due)) => match keys {
                    Keys::Asked { .. } => Err(Error::Lost("the server did not renew the connection's keys".into())),
                    Keys::Given { .. } => self.ask_for_token().await,
                },
                _ = ended.changed() => return,
            };
            if let Err(error) = step {
                return end_with(&end, error);
            }
        }
    }

    async fn send(&mut self, request: &RequestMessage, reply: Reply) -> Result<(), Error> {
        let encoded = lock(&self.framer).encode(request);
        match encoded {
            Ok((id, bytes)) => {
                self.socket.outbox.extend_from_slice(&bytes);
                self.waiting.insert(id, reply);
            }
            Err(error) => _ = reply.send(Err(error)),
        }
        if matches!(request, RequestMessage::CloseSecureChannel(_)) {
            self.socket.stream.write_all(&self.socket.outbox).await.map_err(broken)?;
            return Err(Error::Lost("the connection was closed".into()));
        }
        Ok(())
    }

    async fn take(&mut self, chunk: Result<Bytes, Error>) -> Result<(), Error> {
        let chunk = chunk?;
        if chunk.starts_with(b"OPN") {
            return self.take_token(chunk).await;
        }
        if let Some((id, answer)) = lock(&self.framer).take_message(chunk)?
            && let Some(reply) = self.waiting.remove(&id)
        {
            let _ = reply.send(answer);
        }
        Ok(())
    }

    async fn ask_for_token(&mut self) -> Result<(), Error> {
        let framer = self.framer.clone();
        self.socket.outbox.extend_from_slice(&off_thread(move || lock(&framer).ask_for_token()).await?);
        self.keys.send_replace(Keys::Asked { at: Instant::now() });
        Ok(())
    }

    async fn take_token(&mut self, chunk: Bytes) -> Result<(), Error> {
        let framer = self.framer.clone();
        let lifetime = off_thread(move || lock(&framer).take_token(&chunk)).await?;
        let (Keys::Asked { at: asked } | Keys::Given { at: asked, .. }) = *self.keys.borrow();
        let at = Instant::now();
        self.keys.send_replace(Keys::Given { at, renew_at: at + renew_after(lifetime, at - asked) });
        Ok(())
    }
}

/// New keys are due when three quarters of the old ones' life have passed (OPC 10000-4, 5.6.2). They are asked for
/// sooner by the time that the server `took` for the last ones.
fn renew_after(lifetime: Duration, took: Duration) -> Duration {
    let lifetime = lifetime.max(Duration::from_secs(1));
    (lifetime * 3 / 4).saturating_sub(took).max(lifetime / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_server_is_asked_for_keys_sooner_and_none_is_asked_all_the_time() {
        let after = |lifetime, took| renew_after(Duration::from_secs(lifetime), Duration::from_secs(took)).as_millis();
        assert_eq!([after(3600, 0), after(40, 12), after(40, 29), after(0, 0)], [2_700_000, 18_000, 10_000, 750]);
    }
}
