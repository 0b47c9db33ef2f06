use super::*;

fn edge(condition: &str) -> Settings {
    notification(Trigger::OnTrue, condition, &["y"])
}

fn fired() -> Plant {
    let mut plant = Plant::new(edge("x > 80"));
    assert_eq!(plant.set("x=90 y=1").len(), 1);
    plant
}

#[test]
fn a_restart_between_arming_and_the_next_edge_does_not_miss_it() {
    let mut plant = fired();
    assert_eq!(plant.restart(""), NONE);
    plant.set("x=70");
    assert_eq!(plant.restart("x=90"), ["{y:1}"]);
}

#[test]
fn a_value_that_changes_no_trigger_leaves_nothing_to_commit() {
    let idle = Settings { name: "o".into(), ..notification(Trigger::WhileTrue, "x < 0", &["y"]) };
    let mut plant = Plant::of(&[edge("x > 80"), idle]);
    plant.set("x=90 y=1");
    plant.bench.disk.clear();
    plant.set("x=91 y=2");
    plant.set("x=bad");
    plant.set("x=92");
    assert!(plant.bench.disk.is_empty());
}

#[test]
fn only_a_change_of_meaning_resets_the_state() {
    let mut plant = fired();
    let respelt = Settings { outputs: Outputs::Tags(written(&["heat", "x"])), ..edge("(plc.x>80)") };
    assert_eq!(plant.reload(&[respelt]), NONE);
    assert_eq!(plant.reload(&[edge("x > 95")]), NONE);
    assert_eq!(plant.reload(&[edge("x > 80")]), ["{y:1}"], "the old state is gone for good");
}

#[test]
fn last_reported_values_follow_their_tags_when_outputs_are_edited() {
    let mut plant = Plant::new(notification(Trigger::Always, "", &["x", "y", "heat"]));
    plant.set("x=1 y=2 heat=3 level=4");
    assert_eq!(plant.reload(&[notification(Trigger::Always, "", &["heat", "x"])]), NONE);
    assert_eq!(plant.reload(&[notification(Trigger::Always, "", &["level", "x"])]), ["{level:4,x:1}"]);
}

#[test]
fn a_renamed_notification_takes_its_state_along() {
    let mut plant = fired();
    let renamed = Settings { name: "new".into(), renamed_from: Some("n".into()), ..edge("x > 80") };
    assert_eq!(plant.reload(&[Settings { disabled: true, ..renamed.clone() }]), NONE);
    assert_eq!(plant.reload(&[renamed]), NONE);
    assert_eq!(Vec::from_iter(plant.bench.disk.keys()), ["new"]);
    assert_eq!(plant.reload(&[Settings { name: "new".into(), ..edge("x > 80") }]), NONE);
}

#[test]
fn state_outlives_being_disabled_but_not_being_removed() {
    let mut plant = fired();
    plant.reload(&[Settings { disabled: true, ..edge("x > 80") }]);
    assert!(plant.rules.demand().iter().all(|demand| demand.tags.is_empty()));
    assert_eq!(plant.reload(&[edge("x > 80")]), NONE);
    plant.reload(&[]);
    assert!(plant.bench.disk.is_empty());
}

#[test]
fn values_of_every_type_are_the_same_after_a_restart() {
    let scalars = [
        Value::Null,
        Value::Bool(true),
        Value::Int(u64::MAX.into()),
        Value::F32(f32::NAN),
        Value::Float(-0.1),
        Value::Text("ä".into()),
        Value::Bytes([0, 255].into()),
        Value::Time(start().wall),
    ];
    let value = Value::Struct([("all".into(), Value::Array(scalars.into()))].into());
    let mut plant = Plant::new(notification(Trigger::Always, "", &["x"]));
    plant.bench.poll(&[(id("x"), Reading::good(value))]);
    assert_eq!(plant.data(), ["{x:{all:[null,true,18446744073709551615,null,-0.1,ä,AP8=,2027-01-02T09:00:00Z]}}"]);
    assert_eq!(plant.restart(""), NONE);
}

#[test]
fn the_saved_bytes_never_change() {
    let mut plant = Plant::new(notification(Trigger::WhileTrue, "x > 80", &[]));
    plant.set("x=90");
    let hex: String = plant.bench.disk["n"].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "01319d34bd2b3f80530101882580214e533b100302b401000000");
}

#[test]
fn unreadable_state_is_reset() {
    for bytes in [vec![], vec![1, 2, 3], vec![99; 40]] {
        let mut plant = fired();
        plant.bench.disk.insert("n".to_owned(), bytes);
        assert_eq!(plant.restart(""), ["{y:1}"]);
    }
}
