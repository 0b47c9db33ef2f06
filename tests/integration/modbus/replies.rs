//! Replies that are late, short, another unit's, or lost in noise.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::mock::{Asked, Mock};
use super::rig::{Rig, source};

pub const SCHEMES: [&str; 3] = ["tcp", "rtu+tcp", "rtu"];
/// Three requests whose replies look alike.
pub const TAGS: &str =
    "a = { address = 'holding:0' }\nb = { address = 'holding:100' }\nc = { address = 'holding:200' }";

/// Runs until the device has got past request `last` and every tag is right. No tag may ever have been wrong.
pub async fn never_wrong(scheme: &str, last: usize, mut answer: impl FnMut(&Asked) -> Vec<u8> + Send + 'static) -> Rig {
    let past = Arc::new(AtomicBool::new(false));
    let passed = past.clone();
    let mock = Mock::start(scheme, move |asked| {
        passed.store(asked.number > last + 12, SeqCst);
        Some(answer(asked))
    });
    let mut rig = Rig::start(&source(&mock.url, "timeout = '150ms'", TAGS));
    let right = [("a", 1000), ("b", 1100), ("c", 1200)];
    rig.until("recovery", |rig| past.load(SeqCst) && right.iter().all(|(tag, value)| rig.value(tag) == *value)).await;
    for (tag, value) in right {
        assert!(rig.history[tag].iter().all(|seen| *seen == value || seen.is_string()), "{scheme}: {:?}", rig.history);
    }
    rig
}

#[tokio::test]
async fn a_reply_after_its_time_out_is_never_taken_for_the_next_request() {
    // From the fifth request on, each reply leaves only when `behind` more requests have come.
    let late = |scheme, behind: usize| {
        let mut held = std::collections::VecDeque::new();
        never_wrong(scheme, 10, move |asked| {
            held.push_back(asked.right());
            let keep = if (5..=7).contains(&asked.number) { behind } else { 0 };
            held.drain(..held.len().saturating_sub(keep)).flatten().collect()
        })
    };
    for rig in join_all(SCHEMES.into_iter().flat_map(|scheme| [late(scheme, 1), late(scheme, 2)])).await {
        assert!(rig.history.values().flatten().any(|seen| seen == "BadTimeout"), "{:?}", rig.history);
    }
}

#[tokio::test]
async fn a_reply_that_is_short_long_or_from_the_wrong_unit_is_never_a_value() {
    let wrongs: [fn(&Asked) -> Vec<u8>; 6] = [
        |asked| asked.registers(1, 0),
        |asked| asked.registers(1, 2),
        |asked| asked.registers(2, 1),
        |asked| asked.frame(1, &[3, 2, 7]),
        |asked| asked.frame(1, &[4, 2, 7, 7]),
        |asked| asked.right()[..5].to_vec(),
    ];
    let run = |scheme, wrong: fn(&Asked) -> Vec<u8>| {
        never_wrong(scheme, 5, move |asked| if asked.number == 5 { wrong(asked) } else { asked.right() })
    };
    for rig in join_all(SCHEMES.into_iter().flat_map(|scheme| wrongs.map(|wrong| run(scheme, wrong)))).await {
        assert!(rig.history.values().flatten().any(|seen| seen.is_string()), "{:?}", rig.history);
    }
}

#[tokio::test]
async fn line_noise_gives_bad_quality_or_recovery_and_never_a_wrong_value() {
    let noisy = |scheme, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        never_wrong(scheme, 30, move |asked| {
            let mut bytes = asked.right();
            if asked.number <= 30 && asked.number % 5 == 0 {
                // TCP has a checksum of its own, so only a serial line flips bits.
                let flipped = random.usize(..bytes.len());
                bytes[flipped] ^= u8::from(scheme != "tcp" && random.bool()) << random.u8(..8);
                bytes.splice(..0, (0..random.usize(1..40)).map(|_| random.u8(..)).collect::<Vec<_>>());
            }
            bytes
        })
    };
    join_all(SCHEMES.into_iter().flat_map(|scheme| (0..4).map(move |seed| noisy(scheme, seed)))).await;
}

#[tokio::test]
async fn a_stray_byte_or_frame_before_each_reply_costs_nothing() {
    let mock = Mock::start("rtu", |asked| Some([asked.registers(9, 1), vec![0], asked.right()].concat()));
    let mut rig = Rig::start(&source(&mock.url, "", TAGS));
    rig.run_cycles(3).await;
    assert_eq!(rig.history["b"], [1100]);
}

#[tokio::test]
async fn a_device_that_closes_idle_connections_gives_no_bad_values() {
    let mock = Mock::start("tcp", |asked| (asked.number % 4 != 0).then(|| asked.right()));
    let mut rig = Rig::start(&source(&mock.url, "", TAGS));
    rig.run_cycles(5).await;
    assert!(mock.connections() >= 4 && rig.history.values().all(|values| values.len() == 1), "{:?}", rig.history);
}

#[tokio::test]
async fn sources_with_one_url_share_the_one_connection_that_a_device_accepts() {
    let mock = Mock::start("tcp", |asked| Some(asked.right()));
    let second = source(&mock.url, "unit = 2", "d = { address = 'holding:5' }").replace("sources.plc", "sources.other");
    let mut rig = Rig::start(&(source(&mock.url, "", TAGS) + &second));
    rig.wait_for("d", json!(2005)).await;
    rig.wait_for("a", json!(1000)).await;
    assert_eq!(mock.connections(), 1);
}

#[tokio::test]
async fn request_delay_keeps_the_line_quiet_after_each_reply() {
    let mut replied: Option<std::time::Instant> = None;
    let mock = Mock::start("tcp", move |asked| {
        let rested = replied.replace(std::time::Instant::now()).is_none_or(|at| at.elapsed().as_millis() >= 30);
        Some(if rested { asked.right() } else { asked.exception(6) })
    });
    let mut rig = Rig::start(&source(&mock.url, "request_delay = '30ms'", TAGS));
    rig.run_cycles(3).await;
    assert_eq!(rig.history["b"], [1100]);
}

#[tokio::test]
async fn on_a_bus_that_is_too_slow_overruns_are_shown_and_old_values_go_stale() {
    let mock = Mock::start("rtu", |asked| {
        std::thread::sleep(Duration::from_millis(10));
        Some(asked.right())
    });
    let units: Vec<String> = (1..=20).map(|unit| format!("m{unit} = {unit}")).collect();
    let keys = format!("timeout = '200ms'\nunits = {{ {} }}", units.join(", "));
    let mut rig = Rig::start(&source(&mock.url, &keys, TAGS));
    rig.wait_for("m1.a", json!("BadStale")).await;
    rig.wait_for("m1.a", json!(1000)).await;
    rig.wait_for_problem("too slow for a poll every 20ms").await;
    assert!(rig.health().overruns > 0);
}

#[tokio::test]
async fn a_device_with_only_function_16_is_written_and_one_without_22_keeps_its_bits() {
    let (sender, functions) = std::sync::mpsc::channel();
    let mock = Mock::start("tcp", move |asked| {
        let _ = sender.send((asked.function, asked.address));
        Some(if matches!(asked.function, 6 | 22) { asked.exception(1) } else { asked.right() })
    });
    let beating =
        |address| source(&mock.url, "heartbeat = { tag = 'alive' }", &format!("alive = {{ address = '{address}' }}"));
    let mut rig = Rig::start(&(beating("holding:1.0") + &beating("holding:2").replace("sources.plc", "sources.other")));
    rig.wait_for_problem("give the tag a coil").await;
    rig.run_cycles(20).await;
    let written: Vec<u16> = functions.try_iter().filter(|(function, _)| *function == 16).map(|(_, at)| at).collect();
    assert!(written.contains(&2) && !written.contains(&1), "{written:?}");
}

#[tokio::test]
async fn a_device_that_is_slower_than_the_time_out_is_called_slow() {
    // Each reply leaves only when the next request has come.
    let mut held = Vec::new();
    let mock = Mock::start("tcp", move |asked| Some(std::mem::replace(&mut held, asked.right())));
    let mut rig = Rig::start(&source(&mock.url, "timeout = '150ms'", TAGS));
    rig.until("a problem", |rig| !rig.health().problems.is_empty()).await;
    let problem = rig.health().problems.concat();
    assert!(problem.contains("came after `timeout`") && !problem.contains("transaction"), "{problem}");
    rig.wait_for("a", json!("BadTimeout")).await;
}
