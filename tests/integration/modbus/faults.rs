//! Dead units, holes, small devices and lost lines, with pymodbus as the device.

use serde_json::json;

use super::peer::Peer;
use super::rig::{Rig, source};

async fn a_dead_unit_is_backed_off(scheme: &'static str) {
    let peer = Peer::speaking(scheme);
    (1..=3).for_each(|unit| peer.set(unit, "holding", 0, &[unit.into()]));
    peer.set_dead(&[2]);
    let keys = "timeout = '200ms'\npoll = '5ms'\nunits = { m1 = 1, m2 = 2, m3 = 3 }";
    let mut rig =
        Rig::start(&source(&peer.url(), keys, "volts = { address = 'holding:0' }\nfar = { address = 'input:0' }"));
    rig.wait_for_problem("unit 2 (m2)").await;
    rig.until("live units' requests", |rig| rig.cycles.get(&(0, 2)) >= Some(&100)).await;
    let requests = peer.take_requests();
    let to = |unit| requests.iter().filter(|seen| seen.unit == unit).count();
    assert!(to(2) * 10 < to(3), "{} requests to the dead unit, {} to a live one", to(2), to(3));
    assert!(rig.value("m2.volts").is_string() && rig.history["m3.volts"].contains(&json!(3)));
    peer.set_dead(&[]);
    rig.wait_for("m2.volts", json!(2)).await;
    rig.until("health", |rig| rig.health().bad_tags == 0).await;
}

#[tokio::test]
async fn a_dead_unit_behind_a_gateway_is_backed_off_while_the_others_are_read() {
    a_dead_unit_is_backed_off("tcp").await;
}

#[tokio::test]
async fn a_dead_unit_on_a_serial_bus_is_backed_off_while_the_others_are_read() {
    a_dead_unit_is_backed_off("rtu").await;
}

#[tokio::test]
async fn a_read_across_a_hole_is_split_once_and_only_the_missing_tag_is_bad() {
    let peer = Peer::start();
    peer.set_registers(0, &[7; 30]);
    peer.set_holes(&[5, 21]);
    let tags: String = [0, 1, 10, 20, 21, 22].map(|at| format!("t{at} = {{ address = 'holding:{at}' }}\n")).concat();
    let mut rig = Rig::start(&source(&peer.url(), "", &tags));
    rig.run_cycles(1).await;
    for (tag, values) in &rig.history {
        assert_eq!(*values, [if tag == "t21" { json!("BadIllegalAddress") } else { json!(7) }]);
    }
    let problem = rig.wait_for_problem("tag `t21`").await;
    assert!(problem.contains("40022") && rig.health().bad_tags == 1, "{problem}");
    peer.take_requests();
    rig.run_cycles(5).await;
    let spans_the_hole = |seen: &super::peer::Seen| (seen.address..seen.address + seen.count).contains(&5);
    assert!(!peer.take_requests().iter().any(spans_the_hole));
}

#[tokio::test]
async fn a_device_that_allows_few_registers_never_has_a_value_split() {
    let peer = Peer::start();
    peer.ask::<()>(json!(["set_limit", 7]));
    peer.set_registers(0, &[0, 0, 0, 9].repeat(5));
    let tags: String = (0..5).map(|n| format!("t{n} = {{ address = 'holding:{}', type = 'u64' }}\n", 4 * n)).collect();
    for keys in ["max_registers = 7", ""] {
        let mut rig = Rig::start(&source(&peer.url(), keys, &tags));
        rig.run_cycles(2).await;
        assert!(rig.history.values().all(|values| *values == [9]), "{:?}", rig.history);
        let requests = peer.take_requests();
        assert!(requests.iter().all(|seen| seen.address % 4 == 0 && seen.count % 4 == 0));
        assert_eq!(requests.iter().all(|seen| seen.count <= 7), !keys.is_empty());
    }
}

async fn a_lost_line_is_reopened(scheme: &'static str, advice: &str) {
    let peer = Peer::speaking(scheme);
    peer.kill();
    let mut rig = Rig::start(&source(&peer.url(), "", "a = { address = 'holding:0' }"));
    for value in [1, 2] {
        rig.wait_for("a", json!("BadNotConnected")).await;
        rig.wait_for_problem(advice).await;
        assert!(!rig.health().connected);
        peer.restart();
        peer.set_registers(0, &[value]);
        rig.wait_for("a", json!(value)).await;
        assert!(rig.health().connected);
        peer.kill();
    }
}

#[tokio::test]
async fn a_device_that_is_down_at_first_or_restarts_is_reconnected() {
    a_lost_line_is_reopened("tcp", "check `url`").await;
}

#[tokio::test]
async fn a_serial_adapter_that_is_unplugged_and_comes_back_is_reopened() {
    a_lost_line_is_reopened("rtu", "check the adapter").await;
}
