//! Short sessions, for the commands that look at a server and leave.

use std::path::PathBuf;
use std::time::Duration;

use super::acquire::{explain_quality, read_converted};
use super::security::{Certificate, Route, Store};
use super::session::Session;
use super::{Error, Node, Server, Settings};
use crate::catalog::TagIndex;
use crate::value::{Quality, Reading};

/// A command that is interrupted leaves its session for no longer than this.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30);

async fn route(server: &Server, store: &Store) -> Result<std::sync::Arc<Route>, Error> {
    Route::find(&Server { session_timeout: SESSION_TIMEOUT, ..server.clone() }, store).await
}

/// Closes the session, whatever comes of `work`.
pub(super) async fn visit<T>(
    server: &Server,
    store: &Store,
    work: impl AsyncFnOnce(&Session) -> Result<T, Error>,
) -> Result<T, Error> {
    let session = Session::create(&route(server, store).await?).await?;
    let outcome = work(&session).await;
    let _ = session.close().await;
    outcome
}

/// What a reading that is not good means, and what to do about it.
fn advice(session: &Session, reading: &Reading, node: &Node) -> Option<String> {
    (reading.quality != Quality::Good).then(|| explain_quality(reading.quality, node, &session.namespaces()))
}

/// One node's reading, with advice if it is not good.
pub async fn read_once(server: &Server, store: &Store, node: &Node) -> Result<(Reading, Option<String>), Error> {
    let read = async |session: &Session| {
        let reading = session.read(&[node]).await?.remove(0).reading;
        let advice = advice(session, &reading, node);
        Ok((reading, advice))
    };
    visit(server, store, read).await
}

/// Like [`read_once`], for every tag of a source, converted as the agent would.
pub async fn read_tags(settings: &Settings, store: &Store) -> Result<Vec<(Reading, Option<String>)>, Error> {
    let read = async |session: &Session| {
        let tags: Vec<TagIndex> = (0..settings.tags.len()).collect();
        let readings = read_converted(session, settings, &tags).await?.0.into_iter().zip(&settings.tags);
        Ok(readings.map(|(reading, tag)| (reading.clone(), advice(session, &reading, &tag.node))).collect())
    };
    visit(&settings.server, store, read).await
}

/// Whether a trusted server lets the agent in.
pub struct Admission {
    /// The client certificate and its file, where one is used.
    pub client: Option<(Certificate, PathBuf)>,
    /// The policy and the mode.
    pub outcome: Result<String, Error>,
}

pub async fn try_session(server: &Server, store: &Store) -> Admission {
    let route = match route(server, store).await {
        Ok(route) => route,
        Err(error) => return Admission { client: None, outcome: Err(error) },
    };
    let outcome = Session::create(&route).await;
    if let Ok(session) = &outcome {
        let _ = session.close().await;
    }
    let client = route.client().map(|client| (client.certificate.clone(), client.files.certificate.clone()));
    Admission { client, outcome: outcome.map(|_| route.security()) }
}
