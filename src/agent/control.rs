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
    /// Answered with the current values, and then what happens.
    Tap(oneshot::Sender<(Vec<Tapped>, broadcast::Receiver<Arc<Sample>>)>),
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
            Ok(request) => {
                let (asker, reply) = oneshot::channel();
                inputs.send(Input::Request(request, asker)).await.ok()?;
                reply.await.ok()?
            }
            Err(cause) => {
                Reply::Refused(format!("the agent does not know this request ({cause}); restart it after an upgrade"))
            }
        };
        write_lines(&mut stream, &[reply]).await?;
    }
}

async fn tap(mut stream: BufReader<UnixStream>, inputs: mpsc::Sender<Input>) -> Option<()> {
    let (asker, reply) = oneshot::channel();
    inputs.send(Input::Tap(asker)).await.ok()?;
    let (mut lines, mut samples) = reply.await.ok()?;
    loop {
        write_lines(&mut stream, &lines).await?;
        let sample = tokio::select! {
            sample = samples.recv() => sample,
            _ = stream.read_u8() => return None,
        };
        lines = match sample {
            Ok(sample) => sample.lines(),
            Err(RecvError::Lagged(count)) => vec![Tapped::Skipped { count }],
            Err(RecvError::Closed) => return None,
        };
        tokio::task::yield_now().await;
    }
}

async fn write_lines(stream: &mut BufReader<UnixStream>, values: &[impl Serialize]) -> Option<()> {
    let mut bytes = Vec::new();
    for value in values {
        serde_json::to_writer(&mut bytes, value).ok()?;
        bytes.push(b'\n');
    }
    stream.write_all(&bytes).await.ok()
}
