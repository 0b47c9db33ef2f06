use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use super::free_port;

/// A TCP relay to a loopback port that can be slow, narrow, cut or silent.
pub struct Link {
    pub port: u16,
    host: &'static str,
    state: Arc<State>,
}

/// What a link is like, in each direction.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The loopback address that it listens on.
    pub host: &'static str,
    pub delay: Duration,
    pub bytes_per_second: Option<u32>,
    /// Like a modem, it leaves what it cannot carry yet with the sender. Otherwise it takes everything at
    /// once, like a proxy, and the sender's kernel believes that all has arrived.
    pub holds_little: bool,
}

impl Default for Shape {
    fn default() -> Self {
        Self { host: "127.0.0.1", delay: Duration::ZERO, bytes_per_second: None, holds_little: false }
    }
}

/// A narrow link carries this many bytes at a time.
const SEGMENT: usize = 512;

#[derive(Default)]
struct State {
    refusing: AtomicBool,
    ended: AtomicBool,
    connections: AtomicUsize,
    open: Mutex<Vec<Connection>>,
}

struct Connection {
    ends: [TcpStream; 2],
    silent: Arc<AtomicBool>,
}

impl Link {
    pub fn to(target: u16) -> Self {
        Self::delayed(target, Duration::ZERO)
    }

    /// Each direction takes `delay`.
    pub fn delayed(target: u16, delay: Duration) -> Self {
        Self::shaped(target, Shape { delay, ..Shape::default() })
    }

    pub fn shaped(target: u16, shape: Shape) -> Self {
        let (port, state) = (free_port(), Arc::new(State::default()));
        let listener = TcpListener::bind((shape.host, port)).unwrap();
        if shape.holds_little {
            rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 2 * SEGMENT).unwrap();
        }
        let shared = state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.ended.load(SeqCst)) {
                let mut open = shared.open.lock().unwrap();
                if !shared.refusing.load(SeqCst)
                    && let Ok(far) = TcpStream::connect(("127.0.0.1", target))
                {
                    let silent = Arc::new(AtomicBool::new(false));
                    relay(&near, &far, shape, silent.clone());
                    relay(&far, &near, shape, silent.clone());
                    open.push(Connection { ends: [near, far], silent });
                    shared.connections.fetch_add(1, SeqCst);
                }
            }
        });
        Self { port, host: shape.host, state }
    }

    /// How many connections it has carried.
    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// Closes every connection, and refuses new ones until `mend`.
    pub fn cut(&self) {
        self.state.refusing.store(true, SeqCst);
        for end in self.state.open.lock().unwrap().drain(..).flat_map(|connection| connection.ends) {
            let _ = end.shutdown(Shutdown::Both);
        }
    }

    /// Today's connections stay open and swallow everything. New ones are refused until `mend`.
    pub fn silence(&self) {
        self.state.refusing.store(true, SeqCst);
        self.state.open.lock().unwrap().iter().for_each(|connection| connection.silent.store(true, SeqCst));
    }

    pub fn mend(&self) {
        self.state.refusing.store(false, SeqCst);
    }
}

fn relay(from: &TcpStream, to: &TcpStream, shape: Shape, silent: Arc<AtomicBool>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    let (sender, chunks) = mpsc::sync_channel::<(Instant, Vec<u8>)>(if shape.holds_little { 1 } else { 4096 });
    std::thread::spawn(move || {
        let mut buffer = vec![0; if shape.bytes_per_second.is_some() { SEGMENT } else { 65536 }];
        loop {
            let _ = rustix::net::sockopt::set_tcp_quickack(&from, true);
            let Ok(count @ 1..) = from.read(&mut buffer) else { break };
            if sender.send((Instant::now() + shape.delay, buffer[..count].to_vec())).is_err() {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        for (due, chunk) in chunks {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if let Some(rate) = shape.bytes_per_second {
                std::thread::sleep(Duration::from_secs(chunk.len() as u64) / rate);
            }
            if !silent.load(SeqCst) && to.write_all(&chunk).is_err() {
                break;
            }
        }
        if !silent.load(SeqCst) {
            let _ = to.shutdown(Shutdown::Both);
        }
    });
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.ended.store(true, SeqCst);
        self.cut();
        let _ = TcpStream::connect((self.host, self.port));
    }
}
