//! The agent's end of the control socket: one JSON request a line, one JSON reply a line.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::desk::Asker;
use super::tap::Sample;
use super::{Reply, Request, Tapped};
use crate::queue::Folder;

pub const SOCKET: &str = "control.sock";
const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: u64 = 96 << 20;

/// What reaches the commit loop from outside, apart from sources and brokers.
pub enum Input {
    Request(Request, Asker),
    Values(oneshot::Sender<Vec<Sample>>),
    /// Answered with the current values, and then what happens.
    Tap(oneshot::Sender<(Vec<Sample>, broadcast::Receiver<Arc<Sample>>)>),
    Monitor {
        destination: Arc<str>,
        available: bool,
    },
    Tick,
    Reload,
    Stop,
}

/// Call it only while holding the folder's lock.
pub fn listen(folder: &Folder) -> io::Result<UnixListener> {
    let path = folder.short_path(SOCKET);
    _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, inputs: mpsc::Sender<Input>) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                Ok((stream, _)) => drop(clients.spawn(converse(BufReader::new(stream), inputs.clone()))),
                // Most likely no descriptor is free.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(_) = clients.join_next() => {}
        }
    }
}

async fn converse(mut stream: BufReader<UnixStream>, inputs: mpsc::Sender<Input>) -> Option<()> {
    loop {
        let mut line = String::new();
        (&mut stream).take(LONGEST_REQUEST).read_line(&mut line).await.ok().filter(|&length| length > 0)?;
        let reply = match serde_json::from_str(&line) {
            Ok(Request::Tap) => return tap(stream, inputs).await,
            Ok(Request::Values) => {
                let values = ask(&inputs, Input::Values).await?;
                off_thread(move || encode(&[Reply::Values(values.iter().flat_map(Sample::lines).collect())])).await?
            }
            Ok(request) => encode(&[ask(&inputs, |asker| Input::Request(request, asker)).await?])?,
            Err(cause) => {
                let reason = format!("the agent does not know this request ({cause}); restart it after an upgrade");
                encode(&[Reply::Refused(reason)])?
            }
        };
        stream.write_all(&reply).await.ok()?;
    }
}

async fn tap(mut stream: BufReader<UnixStream>, inputs: mpsc::Sender<Input>) -> Option<()> {
    let (values, mut samples) = ask(&inputs, Input::Tap).await?;
    let mut lines = off_thread(move || encode(&Vec::from_iter(values.iter().flat_map(Sample::lines)))).await?;
    loop {
        stream.write_all(&lines).await.ok()?;
        let sample = tokio::select! {
            sample = samples.recv() => sample,
            _ = stream.read_u8() => return None,
        };
        lines = match sample {
            Ok(sample) => encode(&sample.lines())?,
            Err(RecvError::Lagged(count)) => encode(&[Tapped::Skipped { count }])?,
            Err(RecvError::Closed) => return None,
        };
        tokio::task::yield_now().await;
    }
}

/// `None` if the commit loop has gone, or drops the question.
pub async fn ask<T>(inputs: &mpsc::Sender<Input>, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
    let (asker, reply) = oneshot::channel();
    inputs.send(input(asker)).await.ok()?;
    reply.await.ok()
}

/// Putting every tag into words would hold up polling and delivery.
async fn off_thread(work: impl FnOnce() -> Option<Vec<u8>> + Send + 'static) -> Option<Vec<u8>> {
    tokio::task::spawn_blocking(work).await.ok()?
}

fn encode(values: &[impl Serialize]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for value in values {
        serde_json::to_writer(&mut bytes, value).ok()?;
        bytes.push(b'\n');
    }
    Some(bytes)
}
