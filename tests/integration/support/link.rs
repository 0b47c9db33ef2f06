use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use super::free_port;

/// A TCP relay to a loopback port that can be slow, cut or silent.
pub struct Link {
    pub port: u16,
    state: Arc<State>,
}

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
        let (port, state) = (free_port(), Arc::new(State::default()));
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let shared = state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.ended.load(SeqCst)) {
                let mut open = shared.open.lock().unwrap();
                if !shared.refusing.load(SeqCst)
                    && let Ok(far) = TcpStream::connect(("127.0.0.1", target))
                {
                    let silent = Arc::new(AtomicBool::new(false));
                    relay(&near, &far, delay, silent.clone());
                    relay(&far, &near, delay, silent.clone());
                    open.push(Connection { ends: [near, far], silent });
                    shared.connections.fetch_add(1, SeqCst);
                }
            }
        });
        Self { port, state }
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

fn relay(from: &TcpStream, to: &TcpStream, delay: Duration, silent: Arc<AtomicBool>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    let (sender, chunks) = mpsc::sync_channel::<(Instant, Vec<u8>)>(4096);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 65536];
        loop {
            let _ = rustix::net::sockopt::set_tcp_quickack(&from, true);
            let Ok(count @ 1..) = from.read(&mut buffer) else { break };
            if sender.send((Instant::now() + delay, buffer[..count].to_vec())).is_err() {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        for (due, chunk) in chunks {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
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
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
