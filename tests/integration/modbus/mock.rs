//! A device that misbehaves as a test tells it to. It takes one connection at a time, and answers in order.
//!
//! Register N of unit U holds 1000 × U + N, so any value shows which request it was read for.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::free_port;

pub struct Mock {
    pub url: String,
    port: Option<u16>,
    ended: Arc<AtomicBool>,
    connections: Arc<AtomicUsize>,
}

/// One request, and the means to answer it.
pub struct Asked {
    /// Counts from 1.
    pub number: usize,
    pub unit: u8,
    pub function: u8,
    pub address: u16,
    /// For a write of one register, its value.
    pub count: u16,
    /// How long its connection has been open.
    pub age: Duration,
    /// `None` on RTU.
    transaction: Option<[u8; 2]>,
}

impl Asked {
    pub fn frame(&self, unit: u8, pdu: &[u8]) -> Vec<u8> {
        let body = [&[unit], pdu].concat();
        match self.transaction {
            Some(id) => [&id[..], &[0, 0], &(body.len() as u16).to_be_bytes(), &body].concat(),
            None => [&body[..], &crc(&body).to_le_bytes()].concat(),
        }
    }

    /// The reply of `unit` to a read of `count` registers here.
    pub fn registers(&self, unit: u8, count: u16) -> Vec<u8> {
        let values = (0..count).flat_map(|at| (1000 * u16::from(unit) + self.address + at).to_be_bytes());
        self.frame(unit, &[self.function, 2 * count as u8].into_iter().chain(values).collect::<Vec<_>>())
    }

    /// A reply to a read of bits that has `extra` more bytes than it should. Every byte is the low byte of the address.
    pub fn bits(&self, extra: usize) -> Vec<u8> {
        let bytes = vec![self.address as u8; usize::from(self.count).div_ceil(8) + extra];
        self.frame(self.unit, &[&[self.function, bytes.len() as u8][..], &bytes].concat())
    }

    pub fn covers(&self, address: u16) -> bool {
        (self.address..self.address + self.count).contains(&address)
    }

    pub fn exception(&self, code: u8) -> Vec<u8> {
        self.frame(self.unit, &[self.function | 0x80, code])
    }

    pub fn right(&self) -> Vec<u8> {
        match self.function {
            1 | 2 => self.bits(0),
            3 | 4 => self.registers(self.unit, self.count),
            _ => self.frame(
                self.unit,
                &[&[self.function][..], &self.address.to_be_bytes(), &self.count.to_be_bytes()].concat(),
            ),
        }
    }
}

fn crc(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| if crc & 1 == 1 { crc >> 1 ^ 0xA001 } else { crc >> 1 };
    bytes.iter().fold(0xFFFF, |crc, byte| (0..8).fold(crc ^ u16::from(*byte), shift))
}

fn receive(line: &mut impl Read, rtu: bool, number: usize, opened: Instant) -> Option<Asked> {
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        line.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let transaction = if rtu { None } else { Some(take(6).map(|header| [header[0], header[1]])?) };
    let [unit, function, a, b, c, d] = take(6)?[..] else { return None };
    let count = u16::from_be_bytes([c, d]);
    let more = match function {
        16 => 1 + 2 * usize::from(count),
        22 => 2,
        _ => 0,
    };
    take(more + if rtu { 2 } else { 0 })?;
    Some(Asked {
        number,
        unit,
        function,
        address: u16::from_be_bytes([a, b]),
        count,
        age: opened.elapsed(),
        transaction,
    })
}

impl Mock {
    /// `answer` gives the bytes to send after each request, or `None` to close the connection.
    pub fn start(scheme: &str, mut answer: impl FnMut(&Asked) -> Option<Vec<u8>> + Send + 'static) -> Self {
        let (ended, connections) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (rtu, mut number) = (scheme != "tcp", 0);
        let mut serve = move |from: &mut dyn Read, to: &mut dyn Write| {
            let opened = Instant::now();
            while let Some(asked) = receive(&mut &mut *from, rtu, number + 1, opened) {
                number += 1;
                if answer(&asked).is_none_or(|bytes| to.write_all(&bytes).is_err()) {
                    break;
                }
            }
        };
        if scheme == "rtu" {
            let line = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
            grantpt(&line).and_then(|()| unlockpt(&line)).unwrap();
            let url = format!("rtu://{}", ptsname(&line, []).unwrap().to_str().unwrap());
            std::thread::spawn(move || serve(&mut &line, &mut &line));
            return Self { url, port: None, ended, connections };
        }
        let (port, over, count) = (free_port(), ended.clone(), connections.clone());
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        std::thread::spawn(move || {
            for line in listener.incoming().flatten().take_while(|_| !over.load(SeqCst)) {
                count.fetch_add(1, SeqCst);
                serve(&mut &line, &mut &line);
            }
        });
        Self { url: format!("{scheme}://127.0.0.1:{port}"), port: Some(port), ended, connections }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.ended.store(true, SeqCst);
        let _ = self.port.map(|port| TcpStream::connect(("127.0.0.1", port)));
    }
}
