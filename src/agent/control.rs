//! The agent's end of the control socket: one JSON request a line, one JSON reply a line.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::jobs::Asker;
use super::tap::{Sample, Shared};
use super::{Reply, Request, Tapped};
use crate::queue::StateDir;

pub const SOCKET: &str = "control.sock";
const MOST_CLIENTS: usize = 64;
/// Taps stay for long, so they are counted apart.
const MOST_TAPS: usize = 64;
/// While there is no room for another client, one that keeps the agent waiting for this long is dropped.
const LONGEST_IDLE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 96 << 20;

/// What reaches the commit loop from outside, apart from sources and brokers.
pub enum Input {
    Request(Request, Asker),
    Values(oneshot::Sender<Vec<Sample>>),
    /// Answered with the current values, and then what happens.
    Tap(oneshot::Sender<(Vec<Sample>, broadcast::Receiver<Arc<Shared>>)>),
    Monitor {
        destination: Arc<str>,
        available: bool,
    },
    Tick,
    Reload,
    Stop,
}

/// Call it only while holding the folder's lock.
pub fn listen(folder: &StateDir) -> io::Result<UnixListener> {
    let path = folder.short_path(SOCKET);
    _ = std::fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, inputs: mpsc::Sender<Input>) {
    let (mut clients, mut taps, is_full) = (JoinSet::new(), JoinSet::new(), watch::Sender::new(false));
    loop {
        is_full.send_replace(clients.len() >= MOST_CLIENTS);
        tokio::select! {
            biased;
            Some(_) = taps.join_next() => {}
            Some(ended) = clients.join_next() => match ended {
                Ok(Some(stream)) if taps.len() < MOST_TAPS => drop(taps.spawn(tap(stream, inputs.clone()))),
                Ok(Some(stream)) => refuse_tap(stream.get_ref()),
                _ => {}
            },
            accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                Ok((stream, _)) => {
                    clients.spawn(converse(BufReader::new(stream), inputs.clone(), is_full.subscribe()));
                }
                // Most likely no descriptor is free.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

/// Waits for a client, unless it takes long and others need its place.
async fn wait_for<T>(client: impl Future<Output = io::Result<T>>, is_full: &mut watch::Receiver<bool>) -> Option<T> {
    let crowded_out = async {
        tokio::time::sleep(LONGEST_IDLE).await;
        _ = is_full.wait_for(|is_full| *is_full).await;
    };
    tokio::select! {
        biased;
        outcome = client => outcome.ok(),
        () = crowded_out => None,
    }
}

/// Returns the stream if the client asks for a tap.
async fn converse(
    mut stream: BufReader<UnixStream>,
    inputs: mpsc::Sender<Input>,
    mut is_full: watch::Receiver<bool>,
) -> Option<BufReader<UnixStream>> {
    loop {
        let mut line = String::new();
        let mut request = (&mut stream).take(LONGEST_REQUEST);
        wait_for(request.read_line(&mut line), &mut is_full).await.filter(|&length| length > 0)?;
        let reply = match serde_json::from_str(&line) {
            Ok(Request::Tap) => return Some(stream),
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
        wait_for(stream.write_all(&reply), &mut is_full).await?;
    }
}

fn refuse_tap(stream: &UnixStream) {
    let reason = format!("the agent has {MOST_TAPS} taps open already; end one of them");
    _ = encode(&[Tapped::Refused { reason }]).map(|line| stream.try_write(&line));
}

async fn tap(mut stream: BufReader<UnixStream>, inputs: mpsc::Sender<Input>) -> Option<()> {
    let (values, mut samples) = ask(&inputs, Input::Tap).await?;
    let first = off_thread(move || encode(&Vec::from_iter(values.iter().flat_map(Sample::lines)))).await?;
    stream.write_all(&first).await.ok()?;
    loop {
        let sample = tokio::select! {
            sample = samples.recv() => sample,
            _ = stream.read_u8() => return None,
        };
        let written = match sample {
            Ok(it) => stream.write_all(it.encoded.get_or_init(|| encode(&it.sample.lines())).as_ref()?).await,
            Err(RecvError::Lagged(count)) => stream.write_all(&encode(&[Tapped::Skipped { count }])?).await,
            Err(RecvError::Closed) => return None,
        };
        written.ok()?;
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
