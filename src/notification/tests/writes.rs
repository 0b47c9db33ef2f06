//! Tags with `each_write`.

use super::*;

impl Plant {
    fn write(&mut self, tag: &str, value: &str, second: u64) -> Vec<String> {
        self.bench.poll(&[stamped(tag, value, second)]);
        self.data()
    }
}

#[test]
fn the_same_value_with_a_new_timestamp_is_a_change_only_with_each_write() {
    for (trigger, condition) in [(Trigger::Always, ""), (Trigger::WhileTrue, "true"), (Trigger::WhileFalse, "false")] {
        let mut plant = Plant::new(notification(trigger, condition, &["result", "x"]));
        plant.bench.poll(&[stamped("result", "ok", 1), stamped("x", "1", 1)]);
        assert_eq!(plant.data().len(), 1);
        assert_eq!(plant.write("x", "1", 2), NONE);
        assert_eq!(plant.write("result", "ok", 3), ["{result:ok,x:1}"]);
        assert_eq!(plant.restart(""), NONE);
        plant.bench.restart(plant.rules.clone(), &[stamped("result", "ok", 2)]);
        assert_eq!(plant.data().len(), 1, "written while the agent was down, by a clock that was set back");
    }
}

#[test]
fn changed_previous_and_held_go_by_writes_and_none_counts_twice() {
    let outputs = ["is=result", "was=previous(result)", "for=held(result)"];
    let mut plant = Plant::new(notification(Trigger::OnTrue, "changed(result)", &outputs));
    plant.write("result", "bent", 0);
    plant.write("result", "ok", 0);
    assert_eq!(plant.write("result", "ok", 4), ["{is:ok,was:ok,for:4.0}"]);
    assert_eq!([plant.set("result=bad"), plant.write("result", "ok", 4), plant.restart("")].concat(), NONE);
    assert_eq!(plant.write("result", "ok", 5).len(), 1);
}
