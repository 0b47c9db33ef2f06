//! TLS to a broker.

use std::io;
use std::sync::Arc;

use super::stream::Stream;
pub use crate::tls::failure;
use crate::tls::{self, Tls};

const PEER: &str = "broker";

/// Reads the files at each connection, so that a renewed certificate needs no restart.
pub async fn connect(stream: Stream, host: &str, files: &Tls) -> Result<Stream, String> {
    Ok(Box::new(tls::connect(stream, host, Arc::new(files.load()?), PEER).await?))
}

pub fn describe(error: &io::Error) -> String {
    tls::describe(error, PEER)
}
