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
    assert_eq!(hex, "02319d34bd2b3f80530101882580214e533b100302b401000000");
}

#[test]
fn the_state_of_the_first_release_is_taken_over() {
    let parts =
        Settings { name: "p".into(), ..notification(Trigger::Periodic(seconds(60)), "", &["n=y - previous(y)"]) };
    let mut plant = Plant::of(&[states(), parts]);
    plant.bench.now = plant.bench.now.after(seconds(60));
    // After 30 seconds `x` went from idle to run and `y` from 1 to 4. A period ended 30 seconds later.
    for (key, hex) in [
        (
            "n",
            "0113890aee00731973000001882580214e533b1001050372756e80b0eaf88b8ef4f631050469646c65010000000000003e40000000",
        ),
        (
            "p",
            "01f486b439668dfeda0000013b2780214e543b1001020880b0eaf88b8ef4f6310202010000000000003e4000000180e087bbeb8ff4f631",
        ),
    ] {
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        plant.bench.disk.insert(key.to_owned(), bytes.collect());
    }
    assert_eq!([plant.restart("x=run y=6"), plant.wait(60)].concat(), ["{n:2}"]);
    assert_eq!(plant.set("x=stop"), ["{is:stop,was:run,for:60.0}"]);
}

#[test]
fn unreadable_state_is_reset() {
    for bytes in [vec![], vec![1, 2, 3], vec![99; 40]] {
        let mut plant = fired();
        plant.bench.disk.insert("n".to_owned(), bytes);
        assert_eq!(plant.restart(""), ["{y:1}"]);
    }
}
