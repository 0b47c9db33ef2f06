//! Owns a source's one session between connections.
//!
//! The session's ticket is also kept in a locked file, so that the next start can close what a kill left
//! open. Where that file cannot be had or written, such a session only waits for its time-out.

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

pub struct Keeper<'a> {
    server: &'a Server,
    store: Store,
    file: Option<File>,
    ticket: Option<Ticket>,
    /// Otherwise the ticket is only good for closing its session.
    pub resumable: bool,
    /// Tries in a row that failed to take up the ticket's session.
    failed_tries: u32,
    /// The ticket of an earlier session that still holds the subscription, until a transfer has been answered.
    left_behind: Option<Ticket>,
}

impl<'a> Keeper<'a> {
    pub fn new(server: &'a Server, store: Store) -> Self {
        Self { server, store, file: None, ticket: None, resumable: false, failed_tries: 0, left_behind: None }
    }

    /// Also says whether `subscription` goes on in that session. After an error, the next call goes on from where
    /// this one stopped.
    pub async fn connect(&mut self, subscription: Option<&Subscription>) -> Result<(Session, bool), Error> {
        let route = Route::find(self.server, &self.store).await?;
        self.claim_file().await?;
        let (session, resumed) = match self.resume(&route).await? {
            Some(session) => (session, true),
            None => (self.create(&route).await?, false),
        };
        self.failed_tries = 0;
        let goes_on = match (&self.left_behind, subscription) {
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
        Ok((session, goes_on))
    }

    /// `None` if there is no session to go on with.
    async fn resume(&mut self, route: &Arc<Route>) -> Result<Option<Session>, Error> {
        let Some(ticket) = self.ticket.clone() else { return Ok(None) };
        let channel = route.open().await?;
        match Session::resume(route, channel, &ticket, |ticket| self.keep(Some(ticket.clone()))).await {
            Ok(Some(session)) if self.resumable => return Ok(Some(session)),
            Ok(Some(session)) => self.close(&session).await,
            Err(error) if self.resumable && may_pass(&error) => {
                self.failed_tries = self.failed_tries.saturating_add(1);
                if self.failed_tries < MOST_TRIES {
                    return Err(error);
                }
            }
            Err(error) if self.resumable => info!("the session at {} cannot be taken up: {error}", self.server.url),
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
            self.keep(Some(ticket.clone()));
        })
        .await
    }

    pub async fn close(&mut self, session: &Session) {
        if session.close().await.is_ok() {
            self.keep(None);
        }
    }

    async fn claim_file(&mut self) -> Result<(), Error> {
        if self.file.is_none() {
            let store = self.store.clone();
            self.file = off_thread(move || Ok(store.claim_session_file())).await?;
            self.ticket = self.ticket.take().or_else(|| left_in(self.file.as_ref()?));
        }
        Ok(())
    }

    /// One small write that is never synced.
    fn keep(&mut self, ticket: Option<Ticket>) {
        self.ticket = ticket;
        if let (Some(file), Ok(bytes)) = (&self.file, postcard::to_stdvec(&self.ticket)) {
            let _ = file.write_all_at(&bytes, 0);
        }
    }
}

/// Whether the failure says nothing against the session itself.
fn may_pass(error: &Error) -> bool {
    const PASSING: [StatusCode; 7] = [
        StatusCode::BadTimeout,
        StatusCode::BadTooManyOperations,
        StatusCode::BadResourceUnavailable,
        StatusCode::BadOutOfMemory,
        StatusCode::BadServerTooBusy,
        StatusCode::BadTcpServerTooBusy,
        StatusCode::BadTcpNotEnoughResources,
    ];
    matches!(error, Error::Lost(_)) || error.status().is_some_and(|status| PASSING.contains(&status))
}

fn left_in(file: &File) -> Option<Ticket> {
    let mut bytes = Vec::new();
    file.take(1 << 16).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()?
}
