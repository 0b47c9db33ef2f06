use super::*;
use crate::event::Event;

#[test]
fn always_fires_on_a_change_of_value_or_quality_but_not_of_reason() {
    let mut plant = Plant::new(notification(Trigger::Always, "", &["x"]));
    assert_eq!(plant.set("x=1"), ["{x:1}"]);
    assert_eq!(plant.set("x=1 y=2"), NONE);
    assert_eq!(plant.set("x=bad"), ["{x:null}"]);
    assert_eq!(plant.set("x=stale"), NONE);
    assert_eq!(plant.set("x=1"), ["{x:1}"]);
}

#[test]
fn a_source_that_is_down_at_the_first_start_is_reported_once() {
    for (trigger, condition) in [(Trigger::Always, ""), (Trigger::WhileTrue, "heat > 0")] {
        let mut plant = Plant::new(notification(trigger, condition, &["x"]));
        assert_eq!(plant.set("x=bad heat=1"), ["{x:null}"]);
        assert_eq!([plant.set("x=stale"), plant.restart("x=bad")].concat(), NONE);
        assert_eq!(plant.set("x=1"), ["{x:1}"]);
    }
}

#[test]
fn a_deadband_counts_from_the_last_report_and_hides_nothing_from_outputs() {
    let mut plant = Plant::new(notification(Trigger::Always, "", &["level", "x"]));
    plant.set("level=0.6 x=0");
    assert_eq!(plant.set("level=0.9"), NONE);
    assert_eq!(plant.restart("level=1.1"), NONE, "exactly the deadband, though the floats differ by a hair more");
    assert_eq!(plant.set("level=1.2"), ["{level:1.2,x:0}"]);
    assert_eq!(plant.set("level=1.6 x=1"), ["{level:1.6,x:1}"]);
    assert_eq!(plant.set("level=2.0"), NONE);
}

#[test]
fn a_deadband_hides_nothing_from_a_condition() {
    let mut plant = Plant::new(notification(Trigger::OnTrue, "level > 80", &[]));
    plant.set("level=79.9");
    assert_eq!(plant.set("level=80.1"), ["{level:80.1}"]);
}

#[test]
fn an_unknown_condition_neither_fires_nor_arms_and_is_explained() {
    let mut plant = Plant::new(notification(Trigger::OnFalse, "x < 80", &[]));
    assert_eq!(plant.set("x=NaN"), NONE);
    assert_eq!(plant.set("x=90"), ["{x:90}"]);
    assert_eq!(plant.set("x=bad"), NONE);
    assert_eq!(plant.problems(), ["the condition is unknown: plc.x is BadNotConnected"]);
    assert_eq!(plant.set("x=91"), NONE);
    assert_eq!(plant.problems(), NONE);
    plant.set("x=70");
    assert_eq!(plant.set("x=92"), ["{x:92}"]);
}

#[test]
fn while_true_reports_changes_only_while_it_holds() {
    let mut plant = Plant::new(notification(Trigger::WhileTrue, "x > 80", &[]));
    assert_eq!(plant.set("x=85"), ["{x:85}"]);
    assert_eq!(plant.set("x=70"), NONE);
    assert_eq!(plant.restart("x=85"), ["{x:85}"]);
    assert_eq!(plant.set("x=bad"), NONE);
    assert_eq!(plant.set("x=85"), NONE);
    assert_eq!(plant.set("x=86"), ["{x:86}"]);
}

#[test]
fn watch_narrows_the_changes_that_count() {
    let watching = Settings { watch: Some(written(&["x"])), ..notification(Trigger::WhileFalse, "y", &["x", "heat"]) };
    let mut plant = Plant::new(watching);
    assert_eq!(plant.set("x=1 y=false heat=5").len(), 1);
    assert_eq!(plant.set("heat=6"), NONE);
    plant.set("y=true");
    assert_eq!(plant.set("x=2"), NONE);
    assert_eq!(plant.set("y=false"), NONE);
    assert_eq!(plant.restart(""), NONE);
    assert_eq!(plant.set("x=3"), ["{x:3,heat:6}"]);
}

#[test]
fn for_needs_the_condition_to_hold_without_a_break() {
    let mut plant = Plant::new(Settings { hold: seconds(5), ..notification(Trigger::OnTrue, "x > 80", &[]) });
    for interruption in ["x=70", "x=bad"] {
        plant.set("x=90");
        assert_eq!(plant.wait(4), NONE);
        plant.set(interruption);
        assert_eq!(plant.bench.notifier.deadline(), None);
    }
    plant.set("x=90");
    plant.wait(4);
    assert_eq!(plant.set("x=95"), NONE);
    assert_eq!(plant.wait(1), ["{x:95}"]);
    assert_eq!(plant.restart(""), NONE);
    assert_eq!(plant.wait(60), NONE);
}

#[test]
fn reset_gives_an_edge_hysteresis() {
    let mut plant =
        Plant::new(Settings { reset: Some("x < 75".into()), ..notification(Trigger::OnEdge, "x > 80", &[]) });
    assert_eq!(plant.set("x=70"), NONE);
    assert_eq!(plant.set("x=81"), ["{active:true,x:81}"]);
    assert_eq!(plant.set("x=78"), NONE);
    assert_eq!(plant.restart("x=82"), NONE);
    assert_eq!(plant.set("x=74"), ["{active:false,x:74}"]);
}

#[test]
fn each_poll_fires_for_polls_of_its_own_source_while_the_condition_holds() {
    let mut plant = Plant::new(notification(Trigger::EachPoll, "x > 0", &[]));
    assert_eq!([plant.set("x=1"), plant.set("x=1")].concat(), ["{x:1}", "{x:1}"]);
    assert_eq!([plant.set("heat=1"), plant.set("x=0")].concat(), NONE);
}

#[test]
fn a_period_goes_on_through_a_restart_and_lost_ones_are_not_made_up() {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(10)), "", &["x"]));
    assert_eq!(plant.set("x=1"), NONE);
    assert_eq!(plant.wait(27).len(), 2);
    assert_eq!([plant.restart(""), plant.wait(2)].concat(), NONE);
    assert_eq!(plant.wait(1).len(), 1);
    plant.bench.now = plant.bench.now.after(seconds(3600));
    assert_eq!(plant.wait(9).len(), 1);
}

#[test]
fn a_period_that_ended_while_the_agent_was_down_waits_for_the_first_reading() {
    let mut plant = Plant::new(notification(Trigger::Periodic(seconds(10)), "", &["x"]));
    plant.set("x=1");
    plant.bench.now = plant.bench.now.after(seconds(60));
    assert_eq!([plant.restart("x=2"), plant.wait(1)].concat(), ["{x:2}"]);
}

#[test]
fn a_notification_waits_for_each_source_to_answer_or_fail() {
    let mut plant = Plant::new(notification(Trigger::OnTrue, "x", &["heat"]));
    let mut report = |changes: &str| {
        let (id, reading) = readings(changes).remove(0);
        let event = Event::new(None, plant.bench.now.wall, true, vec![(id.tag, reading)]);
        plant.bench.notifier.handle_event(id.source, &event, plant.bench.now);
        plant.data()
    };
    assert_eq!(report("x=true"), NONE);
    assert_eq!(report("heat=bad"), ["{heat:null}"]);
}

#[test]
fn for_each_keeps_tags_apart_and_quiet_ones_cost_no_state() {
    let alarms = notification(Trigger::OnEdge, "value", &["tag", "active", "meta.text"]);
    let mut plant = Plant::new(Settings { each: Each::Tag(written(&["plc.alarm_*"])), ..alarms });
    assert_eq!(plant.set("alarm_1=false alarm_2=false"), NONE);
    assert!(plant.bench.disk.is_empty());
    assert_eq!(plant.set("alarm_1=true"), ["{tag:alarm_1,active:true,text:Door open}"]);
    assert_eq!(plant.restart("alarm_2=true"), ["{tag:alarm_2,active:true,text:null}"]);
    plant.set("alarm_1=bad alarm_2=bad");
    assert_eq!(
        plant.problems(),
        ["for plc.alarm_1, the condition is unknown: plc.alarm_1 is BadNotConnected (and 1 more)"]
    );
}

#[test]
fn each_unit_reads_its_own_tags_unless_another_is_named() {
    let meters = notification(Trigger::Always, "", &["u=unit", "w=volts * meters.amps", "first=m1.volts"]);
    let mut plant = Plant::new(Settings { each: Each::Unit("meters".into()), ..meters });
    assert_eq!(plant.set("m1.volts=2 m1.amps=3 m2.volts=5 m2.amps=7"), ["{u:m1,w:6,first:2}", "{u:m2,w:35,first:2}"]);
    assert_eq!(plant.set("m2.amps=1"), ["{u:m2,w:5,first:2}"]);
}

#[test]
fn states_come_once_each_with_their_durations_through_outages_and_restarts() {
    let mut plant = Plant::new(states());
    assert_eq!(plant.set("x=idle"), ["{is:idle,was:null,for:null}"]);
    plant.wait(30);
    assert_eq!(plant.set("x=run"), ["{is:run,was:idle,for:30.0}"]);
    assert_eq!(
        [plant.set("x=bad"), plant.wait(5), plant.set("x=run"), plant.restart(""), plant.wait(7)].concat(),
        NONE
    );
    assert_eq!(plant.restart("x=stop"), ["{is:stop,was:run,for:7.0}"]);
}

#[test]
fn setting_the_clock_disturbs_no_duration() {
    let held = Settings { name: "o".into(), hold: seconds(20), ..notification(Trigger::OnTrue, "y", &[]) };
    let mut plant = Plant::of(&[states(), held]);
    plant.bench.now.wall = jiff::Timestamp::UNIX_EPOCH;
    plant.set("x=idle y=true");
    plant.wait(10);
    plant.bench.now.wall = start().wall;
    assert_eq!([plant.set("y=true"), plant.wait(9)].concat(), NONE);
    assert_eq!(plant.wait(1), ["{y:true}"]);
    assert_eq!(plant.restart("x=run"), ["{is:run,was:idle,for:20.0}"]);
}

#[test]
fn what_still_stands_fires_when_the_queue_has_room_again() {
    let named = |name: &str, settings| Settings { name: name.into(), ..settings };
    let mut plant = Plant::of(&[
        named("a", notification(Trigger::OnTrue, "y", &[])),
        named("b", notification(Trigger::Always, "", &["heat"])),
        named("c", states()),
        named("d", Settings { priority: Some(9), ..notification(Trigger::OnTrue, "alarm_1", &[]) }),
        named("e", notification(Trigger::OnTrue, "alarm_2", &[])),
    ]);
    assert_eq!(plant.set("y=true heat=1 x=idle").len(), 3);
    plant.intake(Intake::Nothing);
    for changes in ["y=false heat=2 alarm_2=true", "y=true heat=3 x=run alarm_1=true", "alarm_2=false"] {
        assert_eq!(plant.set(changes), NONE);
    }
    assert_eq!(plant.intake(Intake::Reserved), ["{alarm_1:true}"]);
    assert_eq!(plant.bench.notifier.missed(), 6);
    assert_eq!(plant.intake(Intake::All), ["{y:true}", "{heat:3}", "{is:run,was:idle,for:0.0}"]);
    assert_eq!(plant.restart(""), NONE);
}

#[test]
fn a_withheld_firing_outlives_a_restart() {
    let mut plant = Plant::new(states());
    plant.set("x=idle");
    plant.intake(Intake::Nothing);
    plant.set("x=run");
    assert_eq!(plant.restart(""), ["{is:run,was:idle,for:0.0}"]);
}
