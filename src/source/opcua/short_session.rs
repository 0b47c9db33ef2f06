//! Short sessions, for the commands that look at a server and leave.

use std::path::PathBuf;
use std::time::Duration;

use super::acquire::explain_quality;
use super::security::{Certificate, Route, Store};
use super::session::Session;
use super::{Error, Node, Server};
use crate::value::{Quality, Reading};

/// A command that is interrupted leaves its session for no longer than this.
const SESSION_TIMEOUT: Duration = Duration::from_secs(30);

async fn route(server: &Server, store: &Store) -> Result<std::sync::Arc<Route>, Error> {
    Route::find(&Server { session_timeout: SESSION_TIMEOUT, ..server.clone() }, store).await
}

/// Closes the session, whatever comes of `work`.
pub(super) async fn in_short_session<T>(
    server: &Server,
    store: &Store,
    work: impl AsyncFnOnce(&Session) -> Result<T, Error>,
) -> Result<T, Error> {
    let session = Session::create(&route(server, store).await?).await?;
    let outcome = work(&session).await;
    let _ = session.close().await;
    outcome
}

/// One node's reading, with advice if it is not good.
pub async fn read_once(server: &Server, store: &Store, node: &Node) -> Result<(Reading, Option<String>), Error> {
    let read = async |session: &Session| {
        let reading = session.read(&[node]).await?.remove(0).reading;
        let advice =
            (reading.quality != Quality::Good).then(|| explain_quality(reading.quality, node, &session.namespaces()));
        Ok((reading, advice))
    };
    in_short_session(server, store, read).await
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
