//! `previous` under the triggers that fire by the clock or by record, and not by change.

use super::*;

const PARTS: [&str; 1] = ["n=(x - previous(x)) % 65536"];

fn each_minute() -> Plant {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(60)), "", &PARTS));
    plant.set("x=65534");
    plant
}

impl Plant {
    fn count(&mut self, values: &[u16]) {
        values.iter().for_each(|value| assert_eq!(self.set(&format!("x={value}")), NONE));
    }
}

#[test]
fn previous_is_the_value_at_the_end_of_the_last_period() {
    let mut plant = each_minute();
    plant.count(&[65535, 0, 1]);
    assert_eq!(plant.wait(120), ["{n:3}", "{n:0}"]);
    plant.count(&[2, 3]);
    assert_eq!([plant.restart("x=5"), plant.wait(60), plant.restart(""), plant.wait(60)].concat(), ["{n:4}", "{n:0}"]);
}

#[test]
fn a_period_that_could_not_be_reported_loses_no_parts() {
    let mut plant = each_minute();
    plant.count(&[65535, 0]);
    assert_eq!([plant.set("x=bad"), plant.wait(60)].concat(), ["{n:null}"]);
    plant.count(&[1, 2]);
    plant.intake(Intake::Reserved);
    assert_eq!([plant.wait(60), plant.intake(Intake::All)].concat(), NONE);
    plant.count(&[3]);
    assert_eq!(plant.wait(60), ["{n:5}"]);
}

#[test]
fn previous_is_the_value_at_the_last_poll() {
    let mut plant = Plant::new(notification(Trigger::EachPoll, "", &PARTS));
    assert_eq!(["x=4", "x=7", "x=7"].map(|poll| plant.set(poll)).concat(), ["{n:null}", "{n:3}", "{n:0}"]);
}

#[test]
fn previous_is_the_value_at_the_last_record() {
    let outputs = [PARTS[0], "was=previous(heat)", "moved=changed(heat)"];
    let mut plant = Plant::new(notification(handshake(None), "", &outputs));
    assert_eq!(plant.set("request=1 x=4 heat=20"), ["{n:null,was:null,moved:true}"]);
    assert_eq!([plant.set("heat=21"), plant.set("request=2 x=7 heat=20")].concat(), ["{n:3,was:20,moved:true}"]);
    assert_eq!(plant.restart("request=3"), ["{n:0,was:20,moved:false}"]);
}

#[test]
fn a_move_within_the_deadband_is_counted_once() {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(60)), "", &["n=level - previous(level)"]));
    plant.set("level=1.0");
    plant.set("level=1.25");
    assert_eq!([plant.wait(60), plant.restart(""), plant.wait(60)].concat(), ["{n:0.25}", "{n:0.0}"]);
    plant.set("level=2.0");
    assert_eq!(plant.wait(60), ["{n:0.75}"]);
}

#[test]
fn each_poll_counts_a_move_within_the_deadband_once_across_a_restart() {
    let mut plant = Plant::new(notification(Trigger::EachPoll, "", &["n=level - previous(level)"]));
    plant.set("level=1.0");
    assert_eq!([plant.set("level=1.25"), plant.restart("level=1.25")].concat(), ["{n:0.25}", "{n:0.0}"]);
}

#[test]
fn a_change_before_an_outage_is_still_a_change_after_it() {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(60)), "changed(x)", &PARTS));
    plant.count(&[1, 4]);
    assert_eq!([plant.set("x=bad"), plant.wait(120), plant.set("x=4"), plant.wait(120)].concat(), ["{n:3}"]);
}

#[test]
fn a_period_whose_condition_could_not_be_read_loses_no_parts() {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(60)), "heat > 0", &PARTS));
    plant.set("x=1 heat=20");
    assert_eq!(
        [plant.set("x=4 heat=bad"), plant.wait(60), plant.set("x=5 heat=20"), plant.wait(60)].concat(),
        ["{n:4}"]
    );
}

#[test]
fn a_condition_that_is_unknown_for_want_of_a_previous_value_gets_one() {
    let mut plant = Plant::new(notification(Trigger::EachPoll, "x > previous(x)", &PARTS));
    assert_eq!(["x=4", "x=7", "x=7"].map(|poll| plant.set(poll)).concat(), ["{n:3}"]);
}
