//! One TCP connection and its secure channel, carried by a task of their own.
//!
//! Requests may overlap. When the connection ends, each of them fails with the cause.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use opcua::core::RequestMessage;
use opcua::core::comms::tcp_types::{AcknowledgeMessage, ErrorMessage, HelloMessage};
use opcua::types::{CloseSecureChannelRequest, SimpleBinaryEncodable};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::framer::{Answer, CHUNK, Framer, Protection};
use super::{LARGEST_MESSAGE, parse};
use crate::clock::sleep_until;
use crate::source::opcua::error::off_thread;
use crate::source::opcua::{Error, Url};
use crate::system::lock;

type Reply = oneshot::Sender<Answer>;

/// Dropping it drops the connection.
pub struct Channel {
    requests: mpsc::Sender<(RequestMessage, Reply)>,
    end: watch::Sender<Option<Error>>,
    timeout: Duration,
    _task: JoinSet<()>,
}

impl Channel {
    pub async fn open(url: &Url, protection: Option<Protection>, timeout: Duration) -> Result<Self, Error> {
        let silent =
            |_| Error::Lost(format!("no answer from {} in {}", url.address(), humantime::Duration::from(timeout)));
        let connection = tokio::time::timeout(timeout, Connection::open(url, protection)).await.map_err(silent)??;
        let (requests, queued) = mpsc::channel(16);
        let end = watch::Sender::new(None);
        let mut task = JoinSet::new();
        task.spawn(connection.carry(queued, end.clone()));
        Ok(Self { requests, end, timeout, _task: task })
    }

    /// The answer from its header on. A request that is not answered in time ends the connection.
    pub async fn call(&self, request: RequestMessage) -> Result<Bytes, Error> {
        self.call_within(self.timeout, request).await
    }

    pub async fn call_within(&self, timeout: Duration, request: RequestMessage) -> Result<Bytes, Error> {
        let service = request.type_name();
        tokio::time::timeout(timeout, self.call_patiently(request)).await.unwrap_or_else(|_| {
            let timeout = humantime::Duration::from(timeout);
            let error =
                Error::Lost(format!("no answer to {service} in {timeout}; if the server is slow, raise `timeout`"));
            end_with(&self.end, error.clone());
            Err(error)
        })
    }

    /// For Publish, which the server holds until it has something to say.
    pub async fn call_patiently(&self, request: RequestMessage) -> Result<Bytes, Error> {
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
            if let Some(chunk) = self.split_chunk()? {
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

    fn split_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(&[a, b, c, _, size @ ..]) = self.inbox.first_chunk::<8>() else { return Ok(None) };
        let size = u32::from_le_bytes(size) as usize;
        if !matches!(&[a, b, c], b"ACK" | b"ERR" | b"OPN" | b"MSG") || !(8..=LARGEST_MESSAGE).contains(&size) {
            return Err(Error::Lost("what answers on this port does not speak OPC UA; check `url`".into()));
        }
        if self.inbox.len() < size {
            self.inbox.reserve(size - self.inbox.len());
            return Ok(None);
        }
        let chunk = self.inbox.split_to(size).freeze();
        if chunk.starts_with(b"ERR") {
            let message: ErrorMessage = parse(&chunk)?;
            return Err(Error::Dismissed(message.error, message.reason.as_ref().into()));
        }
        Ok(Some(chunk))
    }
}

struct Connection {
    socket: Socket,
    /// Shared only so that its RSA work can go to another thread.
    framer: Arc<Mutex<Framer>>,
    waiting: HashMap<u32, Reply>,
    renew_at: Option<Instant>,
}

impl Connection {
    async fn open(url: &Url, protection: Option<Protection>) -> Result<Self, Error> {
        let unreachable = |cause| Error::Lost(format!("cannot connect to {}: {cause}", url.address()));
        let stream = TcpStream::connect(url.address()).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(broken)?;
        let hello = HelloMessage::new(&url.to_string(), CHUNK, CHUNK, LARGEST_MESSAGE, 0).encode_to_vec();
        let mut socket = Socket { stream, inbox: BytesMut::new(), outbox: hello[..].into() };
        let limits: AcknowledgeMessage = parse(&socket.next_chunk().await?)?;
        let framer = Arc::new(Mutex::new(Framer::new(protection, &limits)));
        let mut connection = Self { socket, framer, waiting: HashMap::new(), renew_at: None };
        connection.ask_for_token().await?;
        let chunk = connection.socket.next_chunk().await?;
        connection.take_token(chunk).await?;
        Ok(connection)
    }

    async fn carry(mut self, mut requests: mpsc::Receiver<(RequestMessage, Reply)>, end: watch::Sender<Option<Error>>) {
        let mut ended = end.subscribe();
        loop {
            let step = tokio::select! {
                chunk = self.socket.next_chunk() => self.take(chunk).await,
                Some((request, reply)) = requests.recv() => self.send(&request, reply).await,
                () = sleep_until(self.renew_at) => self.ask_for_token().await,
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
        self.renew_at = None;
        Ok(())
    }

    /// Keys are renewed when three quarters of their life have passed (OPC 10000-4, 5.6.2).
    async fn take_token(&mut self, chunk: Bytes) -> Result<(), Error> {
        let framer = self.framer.clone();
        let lifetime = off_thread(move || lock(&framer).take_token(&chunk)).await?;
        self.renew_at = Some(Instant::now() + lifetime.max(Duration::from_secs(1)) * 3 / 4);
        Ok(())
    }
}
