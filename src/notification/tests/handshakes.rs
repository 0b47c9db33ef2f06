use super::*;
use crate::catalog::HandshakeTags;

fn station() -> Settings {
    notification(handshake(None), "", &["request", "x"])
}

impl Plant {
    fn echo(&self) -> String {
        self.bench.handshake_tag(id("ack")).value.to_json()
    }
}

#[test]
fn a_record_that_is_pending_at_the_first_start_is_taken_and_a_counter_may_wrap() {
    let mut plant = Plant::new(station());
    assert_eq!(plant.set("request=65535 ack=65534 x=1"), ["{request:65535,x:1}"]);
    assert_eq!(plant.set("request=0 x=2"), ["{request:0,x:2}"]);
    assert_eq!(plant.echo(), "0");
}

#[test]
fn a_committed_request_is_only_acknowledged_even_if_the_notification_was_edited() {
    let mut plant = Plant::new(station());
    plant.set("request=1 x=1");
    assert_eq!([plant.set("ack=0"), plant.restart("ack=0 x=bad")].concat(), NONE);
    assert_eq!(plant.echo(), "1");
    plant.rules = rules(&[notification(handshake(None), "true", &["y"])]);
    assert_eq!(plant.restart("ack=0 y=1"), NONE);
}

#[test]
fn a_falling_boolean_is_committed_and_echoed_without_a_message() {
    let mut plant = Plant::new(station());
    assert_eq!(plant.set("request=true x=1").len(), 1);
    assert_eq!(plant.set("request=false x=bad"), NONE);
    assert_eq!(plant.echo(), "false");
    assert_eq!(plant.restart("request=true x=2"), ["{request:true,x:2}"]);
}

#[test]
fn after_a_download_zeroes_both_tags_the_same_request_is_a_new_record() {
    let mut plant = Plant::new(station());
    plant.set("request=1 x=1");
    assert_eq!(plant.set("request=0 ack=0"), NONE);
    assert_eq!(plant.restart("request=1 x=2"), ["{request:1,x:2}"]);
}

#[test]
fn a_bad_required_output_holds_the_record_and_says_so() {
    let mut plant = Plant::new(notification(handshake(Some(&["x"])), "", &["x", "y"]));
    assert_eq!(plant.set("request=1 x=bad y=bad"), NONE);
    assert_eq!(plant.echo(), "0");
    assert_eq!(plant.problems(), ["the handshake is held up: a required output is bad: plc.x is BadNotConnected"]);
    assert_eq!(plant.set("x=5"), ["{x:5,y:null}"]);
    assert_eq!((plant.echo(), plant.problems()), ("1".to_owned(), vec![]));
}

#[test]
fn an_output_that_can_never_be_computed_does_not_stop_the_line() {
    let mut plant = Plant::new(notification(handshake(None), "", &["a=1 / x", "b=y"]));
    assert_eq!(plant.set("request=1 x=0 y=NaN"), ["{a:null,b:null}"]);
}

#[test]
fn a_full_queue_withholds_the_echo_and_the_reserve_does_not() {
    let mut plant = Plant::new(station());
    plant.intake(Intake::Nothing);
    assert_eq!([plant.set("request=1 x=1"), plant.set("")].concat(), NONE);
    assert_eq!((plant.echo(), plant.bench.notifier.missed()), ("0".to_owned(), 1));
    plant.intake(Intake::Reserved);
    assert_eq!(plant.set(""), ["{request:1,x:1}"]);
}

#[test]
fn a_shared_handshake_is_echoed_once_every_notification_has_the_record() {
    let rejects = Settings { name: "rejects".into(), ..notification(handshake(None), "x < 0", &["y", "heat"]) };
    let mut plant = Plant::of(&[station(), rejects]);
    let tags = HandshakeTags { request: id("request").tag, acknowledge: id("ack").tag, outputs: vec![0, 1] };
    assert_eq!(plant.rules.demand()[0].handshakes, [tags]);
    assert_eq!(plant.set("request=1 x=5 y=1 heat=bad"), ["{request:1,x:5}"]);
    assert_eq!(plant.set("request=2 x=-5"), ["{request:2,x:-5}"]);
    assert_eq!(plant.echo(), "1");
    assert_eq!(plant.restart("heat=9"), ["{y:1,heat:9}"]);
    assert_eq!(plant.echo(), "2");
}

#[test]
fn each_unit_has_a_handshake_of_its_own() {
    let tags = Handshake { request: "amps".into(), acknowledge: "seen".into(), require: None };
    let each = notification(Trigger::Handshake(Box::new(tags)), "", &["unit", "volts"]);
    let mut plant = Plant::new(Settings { each: Each::Unit("meters".into()), ..each });
    assert_eq!(plant.set("m1.volts=1 m2.volts=2 m2.amps=1"), ["{unit:m2,volts:2}"]);
    assert_eq!(plant.bench.reading(id("m2.seen")).value, Value::Int(1));
}
