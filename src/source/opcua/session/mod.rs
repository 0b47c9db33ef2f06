//! A session on a channel, and the services that need one.
//!
//! A session outlives its connection: its [`Ticket`] takes it up again on a new one.

mod attributes;
mod definitions;
mod learn;
mod view;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use opcua::core::RequestMessage;
use opcua::types::{
    ActivateSessionResponse, ByteString, CloseSessionRequest, DateTime, NodeId, RequestHeader, VariableId,
};
use serde::{Deserialize, Serialize};

pub use attributes::value_of;
use definitions::Definitions;
pub use learn::LearntTypes;

use super::Error;
use super::error::{off_thread, status_name};
use super::security::Route;
use super::wire::{self, Channel, Sample, Shaped};
use crate::system::lock;
use crate::value::Value;

pub type Namespaces = Arc<[Arc<str>]>;

/// What it takes to go on with a session, or to close it, on another connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ticket {
    /// A NodeId, encoded.
    token: Vec<u8>,
    nonce: Vec<u8>,
    /// When the server started, in milliseconds. A restarted one may give old ids to other clients.
    pub started: Option<i64>,
    /// A ticket from a file only closes its session, and has no use for this.
    #[serde(skip)]
    granted_timeout: Duration,
}

/// The most operations in one request: what the server states, lowered whenever it finds a request too large.
pub struct Limit(AtomicUsize);

impl Limit {
    pub fn most(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn lower_to(&self, most: usize) {
        self.0.fetch_min(most.max(1), Relaxed);
    }

    /// Calls `request` for as many parts of `items` as it takes, and joins one result for each item.
    pub async fn split<'a, I, O, F>(&self, mut items: &'a [I], request: impl Fn(&'a [I]) -> F) -> Result<Vec<O>, Error>
    where
        F: Future<Output = Result<Vec<O>, Error>>,
    {
        let mut results = Vec::with_capacity(items.len());
        while !items.is_empty() {
            let (part, rest) = items.split_at(items.len().min(self.most()));
            match request(part).await {
                Ok(found) if found.len() == part.len() => {
                    results.extend(found);
                    items = rest;
                }
                Ok(_) => return Err(Error::unreadable("an answer has the wrong number of results")),
                Err(Error::Fault(status)) if part.len() > 1 && TOO_MUCH.contains(&status_name(status)) => {
                    self.lower_to(part.len() / 2);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(results)
    }
}

const TOO_MUCH: [&str; 4] =
    ["BadTooManyOperations", "BadRequestTooLarge", "BadResponseTooLarge", "BadEncodingLimitsExceeded"];

pub struct Session {
    pub route: Arc<Route>,
    pub channel: Channel,
    pub ticket: Ticket,
    /// How long the server keeps the session without a request. It may be less than `session_timeout`.
    pub granted_timeout: Duration,
    pub monitor_limit: Limit,
    read_limit: Limit,
    browse_limit: Limit,
    token: NodeId,
    handles: AtomicUsize,
    namespaces: Mutex<Namespaces>,
    definitions: Mutex<Definitions>,
}

impl Session {
    fn on(channel: Channel, route: &Arc<Route>) -> Self {
        Self {
            route: route.clone(),
            channel,
            ticket: Ticket::default(),
            granted_timeout: Duration::ZERO,
            monitor_limit: Limit(1000.into()),
            // The values of one request are of one moment on most servers, so a poll takes as few as it can.
            read_limit: Limit(10_000.into()),
            browse_limit: Limit(100.into()),
            token: NodeId::null(),
            handles: AtomicUsize::new(1),
            namespaces: Mutex::default(),
            definitions: Mutex::default(),
        }
    }

    /// A new session that is ready for use.
    pub async fn create(route: &Arc<Route>) -> Result<Self, Error> {
        Self::create_noting(route, |_| {}).await
    }

    /// `note` gets the ticket as soon as it is of use, so that a break after that does not orphan the session.
    pub async fn create_noting(route: &Arc<Route>, mut note: impl FnMut(&Ticket)) -> Result<Self, Error> {
        let mut session = Self::on(route.open().await?, route);
        let (answer, client_nonce) = route.create_session(&session.channel).await?;
        session.token = answer.authentication_token.clone();
        session.granted_timeout =
            Duration::try_from_secs_f64(answer.revised_session_timeout / 1000.0).unwrap_or_default();
        session.ticket = Ticket {
            token: wire::encode(&session.token),
            nonce: answer.server_nonce.as_ref().into(),
            started: None,
            granted_timeout: session.granted_timeout,
        };
        let ready = async {
            route.verify(&answer, &client_nonce)?;
            session.activate().await?;
            note(&session.ticket);
            session.read_server_facts().await
        };
        if let Err(error) = ready.await {
            let _ = session.close().await;
            return Err(route.explain(error));
        }
        note(&session.ticket);
        Ok(session)
    }

    /// Takes the session up on this channel. `None` if the server has restarted since the ticket was made.
    ///
    /// Each activation gives the nonce for the next, so `note` gets the new ticket before anything else can fail.
    pub async fn resume(
        route: &Arc<Route>,
        channel: Channel,
        ticket: &Ticket,
        mut note: impl FnMut(&Ticket),
    ) -> Result<Option<Self>, Error> {
        let Ok(token) = wire::parse(&ticket.token) else { return Ok(None) };
        let granted_timeout = ticket.granted_timeout;
        let mut session = Self { token, ticket: ticket.clone(), granted_timeout, ..Self::on(channel, route) };
        let same_server = async {
            session.activate().await?;
            note(&session.ticket);
            session.read_server_facts().await?;
            Ok(ticket.started.is_none() || ticket.started == session.ticket.started)
        };
        match same_server.await {
            Ok(true) => {
                note(&session.ticket);
                Ok(Some(session))
            }
            outcome => {
                session.channel.close().await;
                outcome.map(|_| None)
            }
        }
    }

    async fn activate(&mut self) -> Result<(), Error> {
        let (route, nonce) = (self.route.clone(), ByteString::from(&self.ticket.nonce));
        let mut request = off_thread(move || route.activation(&nonce)).await?;
        request.request_header = self.header();
        let answer = self.channel.call_within(self.route.handshake_timeout(), request.into()).await?;
        self.ticket.nonce = wire::parse::<ActivateSessionResponse>(&answer)?.server_nonce.as_ref().into();
        Ok(())
    }

    async fn read_server_facts(&mut self) -> Result<(), Error> {
        let nodes = [
            VariableId::Server_ServerStatus_StartTime,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
        ];
        let samples = self.read_ids(&nodes.map(NodeId::from)).await?;
        let value = |sample: &Sample| sample.reading.value.clone();
        self.ticket.started =
            if let Value::Time(time) = value(&samples[0]) { Some(time.as_millisecond()) } else { None };
        for (limit, sample) in
            [&self.read_limit, &self.monitor_limit, &self.browse_limit].into_iter().zip(&samples[1..])
        {
            if let Value::Int(most @ 1..1_000_000) = value(sample) {
                limit.lower_to(most as usize);
            }
        }
        self.refresh_namespaces().await
    }

    /// Its subscriptions go with it.
    pub async fn close(&self) -> Result<(), Error> {
        let request = CloseSessionRequest { request_header: self.header(), delete_subscriptions: true };
        let closed = self.channel.call(request.into()).await;
        self.channel.close().await;
        closed.map(drop)
    }

    pub fn header(&self) -> RequestHeader {
        RequestHeader::new(&self.token, &DateTime::now(), self.handles.fetch_add(1, Relaxed) as u32)
    }

    pub async fn call<T: Shaped>(&self, request: impl Into<RequestMessage>) -> Result<T, Error> {
        wire::parse(&self.channel.call(request.into()).await?)
    }

    pub fn server_started(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.ticket.started?).ok()
    }

    pub fn namespaces(&self) -> Namespaces {
        lock(&self.namespaces).clone()
    }
}
