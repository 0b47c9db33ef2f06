//! Addresses, types and byte orders.

use serde_json::json;

use super::peer::Peer;
use super::rig::{Rig, source};

#[tokio::test]
async fn every_address_form_reaches_its_place_over_every_kind_of_line() {
    let forms = [
        ("holding:4", json!(11)),
        ("40005", json!(11)),
        ("400005", json!(11)),
        ("465536", json!(99)),
        ("input:4", json!(22)),
        ("30005", json!(22)),
        ("300005", json!(22)),
        ("coil:4", json!(true)),
        ("00005", json!(true)),
        ("00006", json!(false)),
        ("discrete:1999", json!(true)),
        ("12000", json!(true)),
        ("10005", json!(false)),
        ("40005.1", json!(true)),
        ("holding:4.2", json!(false)),
    ];
    let tags: String = forms.iter().map(|(form, _)| format!("'{form}' = {{ address = '{form}' }}\n")).collect();
    for scheme in ["tcp", "rtu+tcp", "rtu"] {
        let peer = Peer::speaking(scheme);
        peer.set(7, "holding", 4, &[11]);
        peer.set(7, "holding", 65535, &[99]);
        peer.set(7, "input", 4, &[22]);
        peer.set(7, "coil", 4, &[1]);
        peer.set(7, "discrete", 1999, &[1]);
        let mut rig = Rig::start(&source(&peer.url(), "unit = 7", &tags));
        rig.run_cycles(2).await;
        for (form, value) in &forms {
            assert_eq!(rig.history[*form], std::slice::from_ref(value), "{form} over {scheme}: {:?}", rig.health());
        }
        assert!(rig.health().connected && rig.health().bad_tags == 0 && rig.health().cycle_ms.is_some());
    }
}

#[tokio::test]
async fn every_type_is_read_in_every_order_and_each_tag_may_have_its_own() {
    let types = [
        ("u16'", "UINT16", json!(0xFEDC), None),
        ("i16'", "INT16", json!(-12_345), None),
        ("u32'", "UINT32", json!(0xFEDC_BA98_u32), None),
        ("i32'", "INT32", json!(-123_456_789), None),
        ("u64'", "UINT64", json!(0xFEDC_BA98_7654_3211_u64), None),
        ("i64'", "INT64", json!(-1_234_567_890_123_456_789_i64), None),
        ("f32'", "FLOAT32", json!(0.1), None),
        ("f64'", "FLOAT64", json!(-1234.5678), None),
        ("bcd16'", "UINT16", json!(0x1234), Some(json!(1234))),
        ("bcd32'", "UINT32", json!(0x1234_5678), Some(json!(12_345_678))),
        ("bool'", "UINT16", json!(256), Some(json!(true))),
        ("string', length = 7", "STRING", json!("PRESS-1x"), Some(json!("PRESS-1"))),
    ];
    let (peer, mut tags, mut expected) = (Peer::start(), String::new(), Vec::new());
    for order in ["ABCD", "CDAB", "BADC", "DCBA"] {
        for (kind, their_kind, value, shown) in &types {
            let (address, name) = (expected.len() * 5, format!("{order} {}", kind.split('\'').next().unwrap()));
            peer.ask::<()>(json!(["put", address, their_kind, order, value]));
            let own = if order == "CDAB" { String::new() } else { format!(", order = '{order}'") };
            tags += &format!("'{name}' = {{ address = 'holding:{address}', type = '{kind}{own} }}\n");
            expected.push((name, shown.clone().unwrap_or(value.clone())));
        }
    }
    let mut rig = Rig::start(&source(&peer.url(), "order = 'CDAB'", &tags));
    rig.run_cycles(1).await;
    for (name, value) in expected {
        assert_eq!(rig.value(&name), value, "{name}");
    }
}

#[tokio::test]
async fn nan_is_null_and_a_string_with_padding_or_stray_bytes_is_trimmed_text() {
    let peer = Peer::start();
    peer.set_registers(0, &[0x7FC0, 0, 0x4142, 0x2000, 0x5858, 0x41FF, 0x2201, 0]);
    let tags = "nan = { address = 'holding:0', type = 'f32' }
        padded = { address = 'holding:2', type = 'string', length = 6 }
        stray = { address = 'holding:5', type = 'string', length = 6 }";
    let mut rig = Rig::start(&source(&peer.url(), "", tags));
    rig.run_cycles(3).await;
    assert_eq!(rig.history["nan"], [json!(null)]);
    assert_eq!(rig.value("padded"), "AB");
    assert_eq!(rig.value("stray"), "A\u{FFFD}\"\u{1}");
}

#[tokio::test]
async fn a_value_and_its_scale_factor_come_from_one_request_and_not_implemented_is_bad() {
    let peer = Peer::start();
    let set = |power: u16, factor: i16| peer.set_registers(0, &[&[power][..], &[0; 39], &[factor as u16]].concat());
    set(2301, -1);
    let tags = "power = { address = 'holding:0', type = 'i16', exponent = 'factor', invalid = [0x8000] }
        factor = { address = 'holding:40', type = 'i16', invalid = 0x8000, poll = '1h' }";
    let mut rig = Rig::start(&source(&peer.url(), "max_gap = 0", tags));
    rig.wait_for("power", json!(230.1)).await;
    set(23_020, -2);
    rig.wait_for("power", json!(230.2)).await;
    set(23_020, -1);
    rig.wait_for("power", json!(2302.0)).await;
    set(23_020, i16::MIN);
    rig.wait_for("power", json!("BadExponent")).await;
    set(0x8000, 0);
    rig.wait_for("power", json!("BadNoValue")).await;
    assert_eq!(rig.history["power"].len(), 5);
    assert!(peer.take_requests().iter().all(|seen| (seen.address, seen.count) == (0, 41) || seen.address == 40));
}

#[tokio::test]
async fn a_tag_with_its_own_poll_is_read_at_its_own_rate() {
    let peer = Peer::start();
    let tags = "fast = { address = 'holding:0' }\nslow = { address = 'holding:1', poll = '1h' }";
    let mut rig = Rig::start(&source(&peer.url(), "poll = '1ms'", tags));
    rig.run_cycles(1).await;
    assert_eq!(rig.history.len(), 2, "the first event holds every tag");
    rig.run_cycles(50).await;
    assert_eq!(peer.take_requests().iter().filter(|seen| seen.address + seen.count > 1).count(), 1);
}

#[tokio::test]
async fn every_cycle_reads_once_and_reports_what_it_read() {
    let peer = Peer::start();
    peer.count_reads();
    let mut rig = Rig::start(&source(&peer.url(), "poll = '1ms'", "reads = { address = 'holding:0', type = 'u32' }"));
    rig.run_cycles(100).await;
    assert_eq!(rig.history["reads"], Vec::from_iter(1..=100));
}
