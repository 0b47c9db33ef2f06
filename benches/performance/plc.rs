//! A Modbus TCP server that costs next to nothing.
//!
//! Holding registers 0 and 1 of unit 1 count the reads of them. Every hundredth register of any unit takes
//! that count too, so a poll of everything finds 1% changed.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::support::free_port;

pub struct Plc {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// When each count was read. The first is 1.
    reads: Mutex<Vec<Instant>>,
    standing_still: AtomicBool,
}

impl Plc {
    pub fn start() -> Self {
        let (port, state) = (free_port(), Arc::new(State::default()));
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                std::thread::spawn(move || serve(stream, &state));
            }
        });
        Self { port, state }
    }

    /// The start of a source's table.
    pub fn source(&self, poll: &str) -> String {
        format!(
            "[sources.plc]\ntype = 'modbus'\nurl = 'tcp://127.0.0.1:{}'\npoll = '{poll}'\ntimeout = '10s'\n",
            self.port
        )
    }

    pub fn read_at(&self, count: u64) -> Instant {
        self.state.reads.lock().unwrap()[count as usize - 1]
    }

    pub fn stand_still(&self) {
        self.state.standing_still.store(true, Relaxed);
    }
}

fn serve(mut stream: TcpStream, state: &State) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = [0; 12];
    loop {
        stream.read_exact(&mut request)?;
        let [start, count] = [8, 10].map(|at| u32::from(u16::from_be_bytes([request[at], request[at + 1]])));
        let mut reads = state.reads.lock().unwrap();
        if (request[6], start) == (1, 0) && !state.standing_still.load(Relaxed) {
            reads.push(Instant::now());
        }
        let register = |address: u32| match address {
            0 => reads.len() >> 16,
            _ if address % 100 == 1 => reads.len(),
            _ => address as usize,
        };
        let mut reply =
            [&request[..4], &(3 + 2 * count as u16).to_be_bytes(), &request[6..8], &[2 * count as u8]].concat();
        reply.extend((start..start + count).flat_map(|address| (register(address) as u16).to_be_bytes()));
        drop(reads);
        stream.write_all(&reply)?;
    }
}
