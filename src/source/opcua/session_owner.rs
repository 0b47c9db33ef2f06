//! Owns a source's one session between connections.
//!
//! A session's *ticket* holds what is needed to take it up or close it on another connection. It is also kept in a
//! locked file, so that the next start can close what a kill left open.
//! Where that file cannot be had or written, such a session only waits for its time-out.

use std::fs::File;
use std::io::Read as _;
use std::os::unix::fs::FileExt as _;
use std::sync::Arc;

use opcua::types::StatusCode;
use tracing::info;

use super::acquire::Subscription;
use super::error::off_thread;
use super::security::Route;
use super::session::{Session, Ticket};
use super::{Error, Server, Store};

/// Some servers hang up on a session that they no longer have. So after this many tries in a row that reached the
/// server and got no clear answer, a new session is tried as well.
const MOST_TRIES: u32 = 4;

/// What the next connection is to do with the ticket's session.
#[derive(Clone, Copy, PartialEq)]
enum Intent {
    Resume,
    /// It is from before the agent started, or holds things that the agent does not know of.
    Close,
}

pub struct Connected {
    pub session: Session,
    /// The subscription from before the break goes on in this session.
    pub has_subscription: bool,
}

pub struct SessionOwner<'a> {
    server: &'a Server,
    store: Store,
    file: Option<File>,
    ticket: Option<Ticket>,
    intent: Intent,
    /// Tries in a row that failed to take up the ticket's session.
    failed_tries: u32,
    /// The ticket of an earlier session that still holds the subscription, until a transfer has been answered.
    left_behind: Option<Ticket>,
}

impl<'a> SessionOwner<'a> {
    pub fn new(server: &'a Server, store: Store) -> Self {
        Self { server, store, file: None, ticket: None, intent: Intent::Close, failed_tries: 0, left_behind: None }
    }

    /// After an error, the next call goes on from where this one stopped.
    pub async fn connect(&mut self, subscription: Option<&Subscription>) -> Result<Connected, Error> {
        let route = Route::find(self.server, &self.store).await?;
        self.claim_file().await?;
        let (session, resumed) = match self.resume(&route).await? {
            Some(session) => (session, true),
            None => (self.create(&route).await?, false),
        };
        self.failed_tries = 0;
        let has_subscription = match (&self.left_behind, subscription) {
            (None, _) => resumed,
            // A resumed session may have the subscription from a transfer whose answer was lost. A server may refuse
            // to transfer it again, so that is left for the subscription's first request to find out.
            (Some(earlier), Some(subscription))
                if earlier.started.is_some() && earlier.started == session.ticket.started =>
            {
                subscription.transfer(&session).await? || resumed
            }
            _ => false,
        };
        self.left_behind = None;
        Ok(Connected { session, has_subscription })
    }

    /// `None` if there is no session to go on with.
    async fn resume(&mut self, route: &Arc<Route>) -> Result<Option<Session>, Error> {
        let Some(ticket) = self.ticket.clone() else { return Ok(None) };
        let channel = route.open().await?;
        let is_wanted = self.intent == Intent::Resume;
        match Session::resume(route, channel, &ticket, |ticket| self.save_ticket(Some(ticket.clone()))).await {
            Ok(Some(session)) if is_wanted => return Ok(Some(session)),
            Ok(Some(session)) => self.close(&session).await,
            Err(error) if is_wanted && is_temporary(&error) => {
                self.failed_tries = self.failed_tries.saturating_add(1);
                if self.failed_tries < MOST_TRIES {
                    return Err(error);
                }
            }
            Err(error) if is_wanted => info!("the session at {} cannot be taken up: {error}", self.server.url),
            Ok(None) | Err(_) => {}
        }
        Ok(None)
    }

    /// The old ticket stays until the server has let the agent into the new session.
    async fn create(&mut self, route: &Arc<Route>) -> Result<Session, Error> {
        let old = self.ticket.clone();
        Session::create_noting(route, |ticket| {
            self.left_behind = self.left_behind.take().or_else(|| old.clone());
            self.failed_tries = 0;
            self.save_ticket(Some(ticket.clone()));
        })
        .await
    }

    /// The connection has ended, and the next is to go on with its session.
    pub fn keep_for_next_connection(&mut self) {
        self.intent = Intent::Resume;
    }

    /// Closes the session now if that can be done, and otherwise on the next connection.
    pub async fn abandon(&mut self, session: &Session) {
        self.intent = Intent::Close;
        self.close(session).await;
    }

    pub async fn close(&mut self, session: &Session) {
        if session.close().await.is_ok() {
            self.save_ticket(None);
        }
    }

    async fn claim_file(&mut self) -> Result<(), Error> {
        if self.file.is_none() {
            let store = self.store.clone();
            self.file = off_thread(move || Ok(store.claim_session_file())).await?;
            self.ticket = self.ticket.take().or_else(|| ticket_in(self.file.as_ref()?));
        }
        Ok(())
    }

    /// Remembers the ticket, also in the file. That is one small write, which is never synced.
    fn save_ticket(&mut self, ticket: Option<Ticket>) {
        self.ticket = ticket;
        if let (Some(file), Ok(bytes)) = (&self.file, postcard::to_stdvec(&self.ticket)) {
            let _ = file.write_all_at(&bytes, 0);
        }
    }
}

/// Whether the failure says nothing against the session itself.
fn is_temporary(error: &Error) -> bool {
    const TEMPORARY: [StatusCode; 7] = [
        StatusCode::BadTimeout,
        StatusCode::BadTooManyOperations,
        StatusCode::BadResourceUnavailable,
        StatusCode::BadOutOfMemory,
        StatusCode::BadServerTooBusy,
        StatusCode::BadTcpServerTooBusy,
        StatusCode::BadTcpNotEnoughResources,
    ];
    matches!(error, Error::Lost(_)) || error.status().is_some_and(|status| TEMPORARY.contains(&status))
}

fn ticket_in(file: &File) -> Option<Ticket> {
    let mut bytes = Vec::new();
    file.take(1 << 16).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()?
}
