//! Owns a source's one session between connections.
//!
//! The session's ticket is also kept in a locked file, so that the next start can close what a kill left
//! open. Where that file cannot be had or written, such a session only waits for its time-out.

use std::fs::File;
use std::io::Read as _;
use std::os::unix::fs::FileExt as _;

use super::acquire::Subscription;
use super::error::off_thread;
use super::security::Route;
use super::session::{Session, Ticket};
use super::{Error, Server, Store};

pub struct Keeper<'a> {
    server: &'a Server,
    store: Store,
    file: Option<File>,
    ticket: Option<Ticket>,
    /// Otherwise the ticket is only good for closing its session.
    pub resumable: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(server: &'a Server, store: Store) -> Self {
        Self { server, store, file: None, ticket: None, resumable: false }
    }

    /// Also says whether `subscription` goes on in that session.
    pub async fn connect(&mut self, subscription: Option<&Subscription>) -> Result<(Session, bool), Error> {
        let route = Route::find(self.server, &self.store).await?;
        self.claim_file().await?;
        if let Some(ticket) = &self.ticket
            && let Some(session) = Session::resume(&route, ticket).await?
        {
            if self.resumable {
                self.keep(Some(session.ticket.clone()));
                return Ok((session, true));
            }
            self.close(&session).await;
        }
        let session = Session::create(&route).await?;
        let started = self.ticket.take().and_then(|ticket| ticket.started);
        self.keep(Some(session.ticket.clone()));
        let transferred = match subscription.filter(|_| started.is_some() && started == session.ticket.started) {
            Some(subscription) => subscription.transfer(&session).await?,
            None => false,
        };
        Ok((session, transferred))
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

fn left_in(file: &File) -> Option<Ticket> {
    let mut bytes = Vec::new();
    file.take(1 << 16).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()?
}
