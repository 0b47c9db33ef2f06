//! The only writes: a handshake's echo, and the heartbeat.

use plantpost::value::Value;
use serde_json::json;

use super::peer::Peer;
use super::rig::{Rig, source};

#[tokio::test]
async fn an_echo_is_written_in_the_byte_order_of_its_tag() {
    let peer = Peer::speaking("rtu");
    peer.set_registers(0, &[0x0102, 0x0304]);
    let tags = "request = { address = 'holding:0', type = 'u32' }
        acknowledge = { address = 'holding:2', type = 'u32', order = 'DCBA' }";
    let mut rig = Rig::start(&source(&peer.url(), "", tags));
    rig.run_cycles(3).await;
    assert!(peer.take_requests().iter().all(|seen| seen.function == 3), "nothing is written unasked");
    let request = rig.take_record().await;
    rig.wait_until_settled(request).await;
    assert_eq!(peer.get(1, "holding", 2, 2), [0x0403, 0x0201]);
}

#[tokio::test]
async fn an_echo_in_one_bit_of_a_register_leaves_the_other_bits_alone() {
    let peer = Peer::start();
    let tags = "request = { address = 'coil:0' }\nacknowledge = { address = 'holding:5.3' }";
    peer.set_registers(5, &[0xA5A5]);
    let mut rig = Rig::start(&source(&peer.url(), "", tags));
    for (request, register) in [(true, 0xA5AD), (false, 0xA5A5)] {
        peer.set_coil(0, request);
        assert_eq!(rig.take_record().await, Value::Bool(request));
        rig.wait_until_settled(Value::Bool(request)).await;
        assert_eq!(peer.register(5), register);
    }
    assert!(peer.take_requests().iter().all(|seen| matches!(seen.function, 1 | 3 | 22)));
}

#[tokio::test]
async fn an_echo_that_does_not_fit_its_tag_is_not_written_and_the_cause_is_shown() {
    let peer = Peer::start();
    peer.set_registers(0, &[1, 5]);
    let tags = "request = { address = 'holding:0', type = 'u32' }\nacknowledge = { address = 'holding:2' }";
    let mut rig = Rig::start(&source(&peer.url(), "", tags));
    rig.take_record().await;
    rig.wait_for_problem("give both one type").await;
    assert_eq!(peer.register(2), 0);
}

#[tokio::test]
async fn the_heartbeat_counts_only_while_the_agent_can_take_events() {
    let peer = Peer::start();
    let keys = "heartbeat = { tag = 'alive', every = '5ms' }";
    let mut rig = Rig::start(&source(&peer.url(), keys, "alive = { address = 'holding:9' }"));
    rig.until("beats", |rig| rig.value("alive").as_u64() > Some(3)).await;
    rig.controls[0].accepting.send(false).unwrap();
    // The channel holds 16 reports from before.
    rig.run_cycles(20).await;
    let stopped = peer.register(9);
    rig.run_cycles(20).await;
    assert_eq!(rig.value("alive"), json!(stopped));
    rig.controls[0].accepting.send(true).unwrap();
    rig.until("beats", |rig| rig.value("alive").as_u64() > Some(stopped.into())).await;
}
