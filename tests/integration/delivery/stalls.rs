//! Delivery over narrow links, and to brokers that leave something unanswered.

use std::io::{BufReader, Read, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use super::{IN_ORDER, Line, PARALLEL, numbers, text, with_destination_keys};
use crate::support::link::Shape;
use crate::support::{Link, Mosquitto, free_port, wait_until};

const QUICK: &str = "keep_alive = '2s'";
const PUBLISH: u8 = 3;
const PUBREL: u8 = 6;

fn local(port: u16) -> String {
    format!("mqtt://127.0.0.1:{port}")
}

fn narrow(broker: u16, bytes_per_second: u32, holds_little: bool) -> Link {
    Link::shaped(broker, Shape { bytes_per_second: Some(bytes_per_second), holds_little, ..Shape::default() })
}

/// Each change of `n` makes `count` messages of about `size` bytes.
pub fn bulk(count: usize, size: usize, send_keys: &str) -> String {
    let send = |index| format!("send.s{index} = {{ to = 'mes', topic = 'plant/bulk'{send_keys} }}\n");
    let sends: String = (0..count).map(send).collect();
    format!("[notifications.bulk]\noutputs = {{ n = 'n', fill = \"'{}'\" }}\n{sends}", "x".repeat(size))
}

/// Sends one PUBLISH that takes twice as long as the agent lets a broker be silent.
fn upload_slowly(holds_little: bool, notification: &str) {
    let broker = Mosquitto::start();
    let (link, subscriber) = (narrow(broker.port, 8000, holds_little), broker.subscribe("plant/bulk"));
    let line = Line::new(&local(link.port), &format!("[destinations.mes]\nurl = 'URL'\n{QUICK}\n{notification}"));
    let _agent = line.start();
    assert!(subscriber.wait_for_received(1)[0].payload.len() > 48_000);
    line.agent.wait_until_drained();
    assert_eq!((link.connections(), subscriber.received().len()), (1, 1));
}

#[test]
fn a_large_bundle_crosses_a_narrow_link() {
    upload_slowly(true, &format!("{}eoio = true\nbundle = {{ max_messages = 50 }}", bulk(50, 900, "")));
}

#[test]
fn a_large_bundle_crosses_a_narrow_link_behind_a_proxy() {
    upload_slowly(false, &format!("{}bundle = {{ max_messages = 50 }}", bulk(50, 900, "")));
}

#[test]
fn an_upload_that_is_cut_off_each_time_shows_as_blocked() {
    let broker = Mosquitto::start();
    let link = narrow(broker.port, 8000, true);
    let notification = format!("{}eoio = true\nbundle = {{ max_messages = 50 }}", bulk(50, 900, ""));
    let line = Line::new(&local(link.port), &format!("[destinations.mes]\nurl = 'URL'\n{QUICK}\n{notification}"));
    let _agent = line.start();
    for connections in 1..=2 {
        wait_until("a connection", || link.connections() >= connections);
        std::thread::sleep(Duration::from_secs(2));
        link.cut();
        link.mend();
    }
    line.wait_for_block("the connection keeps ending");
    line.agent.wait_until_drained();
}

#[test]
fn a_large_download_in_one_websocket_frame_counts_as_life() {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    // Mosquitto cuts its frames short, so the test plays a broker that does not.
    std::thread::spawn(move || {
        use tokio_tungstenite::tungstenite::handshake::server::{Request, Response};
        let agree = |_: &Request, mut response: Response| {
            response.headers_mut().insert("Sec-WebSocket-Protocol", "mqtt".parse().unwrap());
            Ok(response)
        };
        let mut socket = tokio_tungstenite::tungstenite::accept_hdr(listener.accept().unwrap().0, agree).unwrap();
        socket.read().unwrap();
        socket.send(vec![0x20, 3, 0, 0, 0].into()).unwrap();
        // A PUBLISH of 3 × 16,384 bytes, and then a DISCONNECT that shows that it was read.
        let publish = [&[0x30, 0x80, 0x80, 3, 0, 1, b't', 0][..], &[b'x'; 3 * 16_384 - 4]].concat();
        socket.send([&publish[..], &[0xE0, 1, 0x98]].concat().into()).unwrap();
        while socket.read().is_ok() {}
    });
    let link = narrow(port, 8000, false);
    let line = Line::new(&format!("ws://127.0.0.1:{}", link.port), &with_destination_keys(IN_ORDER, QUICK));
    let agent = line.start();
    wait_until("the connection to end", || ["administrative", "gone silent"].iter().any(|it| agent.log().contains(it)));
    assert!(!agent.log().contains("gone silent"), "{}", agent.log());
}

#[test]
fn at_qos_0_nothing_is_lost_in_a_narrow_link_or_a_silent_one() {
    let broker = Mosquitto::start();
    let (link, subscriber) = (narrow(broker.port, 8000, false), broker.subscribe("plant/bulk"));
    let file = format!("[destinations.mes]\nurl = 'URL'\n{QUICK}\n{}", bulk(50, 900, ", qos = 0"));
    let line = Line::new(&local(link.port), &file);
    let agent = line.start();
    line.agent.wait_for_status("50 deliveries", |status| status["destinations"][0]["delivered"] == 50);
    link.cut();
    assert_eq!((subscriber.catch_up(&broker, "plant/bulk").len(), link.connections()), (50, 1));
    drop((agent, subscriber));

    let (link, subscriber) = (Link::to(broker.port), broker.subscribe("plant/level"));
    let file = format!("[destinations.mes]\nurl = 'URL'\nqos = 0\n{QUICK}\n{PARALLEL}");
    let line = Line::new(&local(link.port), &file);
    let agent = line.start();
    line.agent.wait_for_status("a delivery", |status| status["destinations"][0]["delivered"] == 1);
    link.silence();
    line.count(2);
    agent.wait_for_log("gone silent");
    link.mend();
    let arrived = subscriber.wait_for(3);
    assert_eq!(numbers(&arrived, "/data/n"), [0, 1, 2]);
    assert_eq!(arrived[1]["redelivery_count"], 1);
}

/// One whole MQTT packet.
pub fn read_packet(from: &mut impl Read) -> Option<Vec<u8>> {
    let (mut packet, mut length) = (vec![0], 0);
    from.read_exact(&mut packet).ok()?;
    for shift in [0, 7, 14, 21] {
        let mut digit = [0];
        from.read_exact(&mut digit).ok()?;
        packet.extend(digit);
        length |= u64::from(digit[0] & 0x7F) << shift;
        if digit[0] < 0x80 {
            break;
        }
    }
    from.take(length).read_to_end(&mut packet).ok()?;
    Some(packet)
}

/// The port of a relay to the broker that swallows those of the agent's packets that `swallows` picks.
fn sieve(broker: u16, swallows: impl Fn(&[u8]) -> bool + Send + 'static) -> u16 {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(mut far) = TcpStream::connect(("127.0.0.1", broker)) else { return };
            let (mut answers, mut back) = (far.try_clone().unwrap(), near.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
            let mut near = BufReader::new(near);
            for packet in std::iter::from_fn(|| read_packet(&mut near)).filter(|packet| !swallows(packet)) {
                _ = far.write_all(&packet);
            }
            _ = far.shutdown(Shutdown::Both);
        }
    });
    port
}

fn swallow_one(kind: u8) {
    let broker = Mosquitto::start();
    let swallowed = AtomicBool::new(false);
    let port = sieve(broker.port, move |packet| packet[0] >> 4 == kind && !swallowed.swap(true, SeqCst));
    let subscriber = broker.subscribe("plant/#");
    let line = Line::new(&local(port), &with_destination_keys(IN_ORDER, QUICK));
    let agent = line.start();
    agent.wait_for_log("answers pings, but");
    line.count(2);
    line.wait_for_queues(&[("main", 0)]);
    assert_eq!(numbers(&subscriber.catch_up(&broker, "plant/end"), "/seq"), [1, 2, 3]);
}

#[test]
fn a_publish_that_gets_no_answer_is_sent_again() {
    swallow_one(PUBLISH);
}

#[test]
fn a_pubrel_that_gets_no_answer_is_sent_again() {
    swallow_one(PUBREL);
}

#[test]
fn a_message_that_never_gets_an_answer_shows_as_blocked_and_is_set_aside_if_it_may_be() {
    let broker = Mosquitto::start();
    let ignoring = Arc::new(AtomicBool::new(true));
    let ignores = ignoring.clone();
    let port = sieve(broker.port, move |packet| packet[0] >> 4 == PUBLISH && ignores.load(SeqCst));
    let file = with_destination_keys(&format!("{IN_ORDER}{PARALLEL}"), "keep_alive = '1s'");
    let line = Line::new(&local(port), &file);
    let _agent = line.start();
    line.wait_for_block("has not moved");
    line.wait_for_queues(&[("main", 1), ("failed", 1)]);
    assert!(text(&line.agent.list("failed")[0]["last_error"]).contains("does not answer"));
    line.wait_for_block("does not answer");
    ignoring.store(false, SeqCst);
    line.agent.ask("queue retry").ok();
    line.agent.wait_until_drained();
}

#[test]
fn other_messages_than_eoio_show_as_blocked_when_they_stand_still() {
    let line = Line::new(&local(free_port()), &format!("[destinations.mes]\nurl = 'URL'\nkeep_alive = '1s'{PARALLEL}"));
    let _agent = line.start();
    assert_eq!(line.wait_for_block("cannot reach")["eoio"], false);
}
