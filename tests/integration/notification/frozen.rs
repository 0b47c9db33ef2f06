//! An agent whose process or virtual machine is frozen, on a fake clock.

use std::time::Duration;

use plantpost::agent::Core;
use plantpost::clock::Now;
use plantpost::event::Event;
use plantpost::queue::{Change, Saved};
use plantpost::source::Report;
use plantpost::value::{Reading, Value};

use super::offline;

#[test]
fn no_duration_includes_the_time_in_which_the_agent_was_frozen() {
    let agent = offline(
        r#"[notifications.long]
        trigger = "on_true"
        condition = "parts == 1"
        for = "1m"
        send.mes.topic = "plant/long"
        [notifications.step]
        trigger = "on_true"
        condition = "parts == 2"
        outputs = { seconds = "held(parts)" }
        send.mes.topic = "plant/step""#,
    );
    let (settings, mut now) = (plantpost::config::load(&agent.file()).ok().unwrap().settings, Now::read());
    let mut core = Core::new(settings.into(), Saved::default(), 0, now).unwrap();
    for (seconds, parts) in [(0, 0), (1, 1), (3, 1), (8 * 3600, 1), (1, 2)] {
        now = now.after(Duration::from_secs(seconds));
        core.set_time(now);
        let changes = vec![(0, Reading::good(Value::Int(parts)))];
        core.handle_report(0, Report::Event(Event::new(None, now.wall, true, changes)));
        core.advance();
    }
    core.stop();
    let made = core.poll_job().unwrap().changes.into_iter().filter_map(|change| match change {
        Change::Record(_, Some(record)) => Some(record.message.content.clone()),
        _ => None,
    });
    assert_eq!(made.collect::<Vec<_>>(), [r#"{"seconds":4.0}"#]);
}
