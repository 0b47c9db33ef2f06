//! `held` and `for` count only the time in which their tags were seen.

use super::*;
use crate::event::{Event, Sighting};
use crate::notification::Notifier;

const HOURS: u64 = 8 * 3600;
const IN_PART: &str = r#"{"for":"UncertainDataSubNormal"}"#;

impl Plant {
    /// Time passes in which no source is heard from.
    fn silence(&mut self, count: u64) -> Vec<String> {
        self.bench.now = self.bench.now.after(seconds(count));
        self.bench.notifier.handle_timeout(self.bench.now);
        self.data()
    }

    /// Unlike a stop, it saves nothing.
    fn kill(&mut self) {
        let saved = self.bench.disk.clone().into_iter().collect();
        self.bench.notifier = Notifier::new(self.rules.clone(), saved, 0, self.bench.now);
    }

    /// The `for` of the one message that this change makes, and its `quality`.
    #[track_caller]
    fn lasted(&mut self, changes: &[(TagId, Reading)]) -> (f64, String) {
        self.bench.poll(changes);
        self.reported()
    }

    #[track_caller]
    fn reported(&mut self) -> (f64, String) {
        let [message] = &self.bench.take_messages()[..] else { panic!("not one message") };
        let data: serde_json::Value = message.content.parse().unwrap();
        (data["for"].as_f64().unwrap(), message.fields.iter().map(|(_, json)| json.as_str()).collect())
    }

    #[track_caller]
    fn step(&mut self, changes: &str) -> (f64, String) {
        self.lasted(&readings(changes))
    }
}

fn whole(seconds: f64) -> (f64, String) {
    (seconds, String::new())
}

fn in_part(seconds: f64) -> (f64, String) {
    (seconds, IN_PART.into())
}

/// The machine was seen to start 60 seconds ago.
fn running() -> Plant {
    let mut plant = Plant::new(states());
    plant.set("x=idle");
    plant.set("x=run");
    plant.wait(60);
    plant
}

#[test]
fn held_leaves_out_the_time_in_which_the_tag_was_bad_and_the_wait_for_the_time_out() {
    let mut plant = running();
    plant.silence(20);
    plant.set("x=bad");
    plant.wait(HOURS);
    assert_eq!(plant.step("x=stop"), in_part(60.0));
    plant.wait(10);
    assert_eq!(plant.step("x=run"), in_part(10.0), "nobody saw it stop");
    plant.wait(5);
    assert_eq!(plant.step("x=stop"), whole(5.0));
}

#[test]
fn another_tag_that_is_bad_takes_nothing_from_held() {
    let mut plant = Plant::new(Settings { reset: Some("good(y) || true".into()), ..states() });
    for changes in ["x=idle y=1", "x=run", "y=bad", "y=1"] {
        plant.set(changes);
        plant.wait(10);
    }
    assert_eq!(plant.step("x=stop"), whole(30.0));
}

#[test]
fn held_leaves_out_the_time_in_which_the_queue_was_full() {
    let mut plant = running();
    plant.intake(Intake::Reserved);
    plant.wait(5);
    plant.intake(Intake::Nothing);
    plant.wait(HOURS);
    plant.intake(Intake::All);
    plant.set("x=run");
    plant.wait(1);
    assert_eq!(plant.step("x=stop"), in_part(66.0));
}

#[test]
fn held_leaves_out_the_time_in_which_the_agent_was_stopped() {
    let mut plant = running();
    plant.wait(7);
    plant.bench.now = plant.bench.now.after(seconds(HOURS));
    plant.restart("");
    plant.wait(3);
    assert_eq!(plant.step("x=stop"), in_part(70.0));
}

#[test]
fn a_kill_costs_held_less_than_a_minute_and_a_quiet_agent_commits_once_a_minute() {
    let (mut plant, mut commits) = (running(), 0);
    for _ in 0..630 {
        let before = plant.bench.disk.clone();
        plant.wait(1);
        commits += usize::from(plant.bench.disk != before);
    }
    assert_eq!(commits, 10);
    plant.kill();
    plant.silence(HOURS);
    plant.restart("");
    assert_eq!(plant.step("x=stop"), in_part(660.0));
}

#[test]
fn a_state_that_began_just_before_a_kill_is_timed_on_from_there() {
    let mut plant = running();
    plant.wait(30);
    plant.set("x=stop");
    plant.kill();
    plant.restart("");
    plant.wait(4);
    assert_eq!(plant.step("x=run"), in_part(4.0));
}

#[test]
fn an_agent_without_held_commits_nothing_while_it_is_quiet() {
    let mut plant = Plant::new(notification(Trigger::OnTrue, "changed(x)", &["was=previous(x)"]));
    plant.set("x=run");
    plant.bench.disk.clear();
    plant.wait(HOURS);
    plant.set("x=bad");
    assert!(plant.bench.disk.is_empty());
}

#[test]
fn held_leaves_out_the_time_in_which_its_notification_did_not_ask_for_it() {
    let other = Settings { name: "other".into(), ..notification(Trigger::OnTrue, "y", &["for=held(y)"]) };
    for meanwhile in [Settings { disabled: true, ..states() }, notification(Trigger::OnTrue, "changed(x)", &[])] {
        let mut plant = running();
        plant.reload(&[meanwhile, other.clone()]);
        plant.wait(HOURS);
        plant.reload(&[states(), other.clone()]);
        plant.wait(2);
        assert_eq!(plant.step("x=stop"), in_part(2.0));
    }
}

#[test]
fn a_devices_timestamps_time_only_what_was_seen_from_its_start_to_its_end() {
    let mut plant = Plant::new(states());
    plant.wait(HOURS);
    plant.bench.poll(&[stamped("x", "idle", 0)]);
    plant.wait(3);
    assert_eq!(plant.lasted(&[stamped("x", "run", HOURS + 2)]), in_part(3.0));
    assert_eq!(plant.lasted(&[stamped("x", "idle", HOURS + 3)]), whole(1.0));
    plant.wait(60);
    plant.set("x=bad");
    plant.wait(HOURS);
    assert_eq!(plant.lasted(&[stamped("x", "run", 2 * HOURS)]), in_part(60.0));
}

#[test]
fn held_in_a_handshake_leaves_out_an_outage() {
    let mut plant = Plant::new(notification(handshake(None), "", &["for=held(x)"]));
    plant.set("request=1 x=a");
    plant.set("request=2 x=b");
    plant.wait(60);
    assert_eq!(plant.step("request=3 x=c"), whole(60.0));
    plant.wait(5);
    plant.set("request=bad");
    plant.wait(HOURS);
    assert_eq!(plant.step("request=4 x=d"), in_part(5.0));
}

fn hot_for_five_seconds(condition: &str) -> Plant {
    let mut plant = Plant::new(Settings { hold: seconds(5), ..notification(Trigger::OnTrue, condition, &["x"]) });
    plant.set("x=90");
    plant
}

#[test]
fn for_ends_only_with_a_poll_that_still_shows_the_condition() {
    for (next, fired) in [("x=bad", &NONE[..]), ("x=90", &["{x:90}"]), ("x=70", &NONE)] {
        let mut plant = hot_for_five_seconds("x > 80");
        assert_eq!([plant.wait(1), plant.silence(20)].concat(), NONE);
        assert_eq!(plant.set(next), fired, "{next}");
    }
}

#[test]
fn for_can_time_an_outage_itself() {
    let mut plant = hot_for_five_seconds("not good(x)");
    plant.set("x=bad");
    assert_eq!(plant.silence(5), ["{x:null}"]);
}

#[test]
fn for_starts_again_after_the_queue_was_full() {
    let mut plant = hot_for_five_seconds("x > 80");
    plant.wait(4);
    plant.intake(Intake::Nothing);
    assert_eq!([plant.wait(HOURS), plant.intake(Intake::All), plant.wait(4)].concat(), NONE);
    assert_eq!(plant.wait(1), ["{x:90}"]);
}

#[test]
fn held_is_not_disturbed_when_the_servers_clock_is_set() {
    for (lasts, stamped_end) in [(60, 2 * 3600 + 60), (60, 60), (7200, 7200)] {
        let mut plant = Plant::new(states());
        plant.bench.poll(&[stamped("x", "idle", 3599)]);
        plant.data();
        plant.lasted(&[stamped("x", "run", 3600)]);
        plant.wait(lasts);
        assert_eq!(plant.lasted(&[stamped("x", "idle", stamped_end)]), whole(lasts as f64));
    }
}

#[test]
fn timestamps_make_held_more_exact_than_a_slow_poll() {
    let mut plant = Plant::new(states());
    plant.bench.poll(&[stamped("x", "idle", 0)]);
    plant.silence(60);
    plant.lasted(&[stamped("x", "run", 5)]);
    plant.silence(60);
    assert_eq!(plant.lasted(&[stamped("x", "idle", 115)]), whole(110.0));
}

#[test]
fn replayed_values_are_timed_by_their_stamps_and_are_uncertain_if_the_clock_was_set_meanwhile() {
    let mut plant = Plant::new(states());
    plant.bench.poll(&[stamped("x", "idle", 0)]);
    plant.data();
    plant.lasted(&[stamped("x", "run", 0)]);
    let broke = plant.bench.now.mono;
    plant.silence(100);
    let mut replay = |value: &str, sampled: u64, stamp: u64| {
        let (id, reading) = stamped("x", value, stamp);
        let event = Event::new(None, start().wall, false, vec![(id.tag, reading)]);
        let event = Event { sighting: Sighting::Earlier(broke + seconds(sampled)), ..event };
        plant.bench.notifier.handle_event(id.source, &event, plant.bench.now);
        plant.reported()
    };
    assert_eq!(replay("idle", 21, 20), whole(20.0));
    assert_eq!(replay("run", 50, 50), whole(30.0));
    assert_eq!(replay("idle", 90, 3690), in_part(40.0));
}
