//! The least that an MQTT 5 publisher and subscriber can do: no disk, no runtime, nothing of the product's.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::Mosquitto;

pub const PAYLOAD: usize = 250;

struct Client {
    stream: TcpStream,
    input: Vec<u8>,
    output: Vec<u8>,
}

fn frame(first: u8, parts: &[&[u8]], out: &mut Vec<u8>) {
    out.push(first);
    let mut length: usize = parts.iter().map(|part| part.len()).sum();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// A variable-length number and that many bytes, and then the rest.
fn block(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().position(|byte| *byte < 0x80)? + 1);
    rest.split_at_checked(digits.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7F)))
}

impl Client {
    fn connect(broker: &Mosquitto) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", broker.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self { stream, input: Vec::new(), output: Vec::new() };
        // A clean start, no keep-alive, the widest window, and an id of the broker's choosing.
        frame(0x10, &[b"\0\x04MQTT\x05\x02\0\0\x03\x21\xFF\xFF\0\0"], &mut client.output);
        client.turn(&mut [0; 256], |_, _, _| ()).unwrap();
        client
    }

    /// Writes what is pending, reads once, and hands over each whole packet.
    fn turn(&mut self, space: &mut [u8], mut handle: impl FnMut(u8, &[u8], &mut Vec<u8>)) -> Option<()> {
        self.stream.write_all(&self.output).ok()?;
        self.output.clear();
        let count = self.stream.read(space).ok().filter(|count| *count > 0)?;
        rustix::net::sockopt::set_tcp_quickack(&self.stream, true).ok()?;
        self.input.extend_from_slice(&space[..count]);
        let mut rest = &self.input[..];
        while let Some((first, (body, after))) =
            rest.split_first().and_then(|(first, rest)| Some((*first, block(rest)?)))
        {
            handle(first, body, &mut self.output);
            rest = after;
        }
        self.input.drain(..self.input.len() - rest.len());
        Some(())
    }
}

/// Messages a second to a subscriber, with at most `unanswered` PUBLISH packets waiting for their answer.
pub fn rate(broker: &Mosquitto, qos: u8, unanswered: usize, count: usize) -> f64 {
    let (subscriber, mut client, mut space) = (Subscriber::start(broker), Client::connect(broker), vec![0; 65536]);
    let (mut sent, mut answered, mut complete) = (0, 0, 0);
    while complete < count {
        while sent < count && sent - answered < unanswered {
            let (id, payload) = ((sent % 65535 + 1) as u16, format!("{:PAYLOAD$}", format!(r#"{{"n":{sent}}}"#)));
            frame(
                0x30 | qos << 1,
                &[b"\0\x07plant/x", &id.to_be_bytes(), &[0], payload.as_bytes()],
                &mut client.output,
            );
            sent += 1;
        }
        let turned = client.turn(&mut space, |first, body, out| {
            answered += usize::from(first != 0x70);
            if first == 0x50 { frame(0x62, &[&body[..2]], out) } else { complete += 1 }
        });
        turned.unwrap();
    }
    subscriber.rate_of_each_once(count, true)
}

/// Notes the `"n"` of each message, and when it came. A payload with no `"n"` counts as one message.
pub struct Subscriber {
    stream: TcpStream,
    seen: Arc<Mutex<Vec<(u64, Instant)>>>,
}

impl Subscriber {
    pub fn start(broker: &Mosquitto) -> Self {
        let (mut client, mut space) = (Client::connect(broker), vec![0; 256 << 10]);
        frame(0x82, &[b"\0\x01\0\0\x07plant/#\x02"], &mut client.output);
        client.turn(&mut space, |_, _, _| ()).unwrap();
        let subscriber = Self { stream: client.stream.try_clone().unwrap(), seen: Arc::default() };
        let seen = subscriber.seen.clone();
        std::thread::spawn(move || {
            while client
                .turn(&mut space, |first, body, out| take(first, body, out, &mut seen.lock().unwrap()))
                .is_some()
            {}
        });
        subscriber
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn seen(&self) -> Vec<(u64, Instant)> {
        self.seen.lock().unwrap().clone()
    }

    /// Gives up only when nothing has come for a minute.
    pub fn wait_for(&self, count: usize) {
        let mut progress = (0, Instant::now());
        while self.count() < count {
            std::thread::sleep(Duration::from_millis(10));
            if self.count() > progress.0 {
                progress = (self.count(), Instant::now());
            }
            assert!(progress.1.elapsed().as_secs() < 60, "only {} of {count} messages came", progress.0);
        }
    }

    /// Waits for the messages 0 to `count`, checks them, and returns how many came a second.
    pub fn rate_of_each_once(&self, count: usize, in_order: bool) -> f64 {
        self.wait_for(count);
        let mut seen = self.seen();
        let seconds = (seen[seen.len() - 1].1 - seen[0].1).as_secs_f64();
        if !in_order {
            seen.sort_unstable();
        }
        assert!(seen.iter().map(|(n, _)| *n).eq(0..count as u64), "a message is lost, repeated or out of order");
        count as f64 / seconds
    }
}

fn take(first: u8, body: &[u8], out: &mut Vec<u8>, seen: &mut Vec<(u64, Instant)>) {
    if first == 0x62 {
        return frame(0x70, &[&body[..2]], out);
    }
    let (qos, after_topic) = (first >> 1 & 3, &body[2 + usize::from(u16::from_be_bytes([body[0], body[1]]))..]);
    let (id, rest) = after_topic.split_at(if qos > 0 { 2 } else { 0 });
    if qos > 0 {
        frame(if qos == 1 { 0x40 } else { 0x50 }, &[id], out);
    }
    let (payload, now, before) = (str::from_utf8(block(rest).unwrap().1).unwrap(), Instant::now(), seen.len());
    for (at, key) in payload.match_indices(r#""n":"#) {
        let digits = payload[at + key.len()..].bytes().take_while(u8::is_ascii_digit);
        seen.push((digits.fold(0, |n, digit| n * 10 + u64::from(digit - b'0')), now));
    }
    if seen.len() == before {
        seen.push((0, now));
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        _ = self.stream.shutdown(Shutdown::Both);
    }
}
