//! A notification's delivery keys, and the combinations that would break EOIO.

use std::time::Duration;

use super::{Item, Key, Place, Section, Shape, destination};
use crate::backlog::{Bundle, OnRetryFailure, Policy};
use crate::message::Qos;

/// A group for the notification's table.
pub const KEYS: &[Key] = &[
    Key::new("max_retries", Shape::Integer(0, u32::MAX as i64), "Retries after the first attempt. Unlimited if unset."),
    Key::new("retry_interval", Shape::Duration, "The wait between two attempts.").default("10s"),
    Key::new(
        "on_retry_failure",
        Shape::Choice(&["stop", "suspend", "fail"]),
        "What follows the last retry. By default an EOIO message stops the agent, and any other fails.",
    ),
    Key::new("suspend_on_error", Shape::Bool, "Suspend delivery when a broker refuses for good.").default("false"),
    Key::new("resend_failed", Shape::Either(&[Shape::Duration, Shape::Bool]), "How often failed messages are retried.")
        .default("5m"),
    Key::new("lifetime", Shape::Duration, "An undelivered message expires at this age."),
    Key::new("keep_failed", Shape::Duration, "How long a failed message is kept. Unlimited if unset."),
    Key::new("keep_expired", Shape::Duration, "How long an expired message is kept. Unlimited if unset."),
    Key::new("errors_to", Shape::Text, "A topic that hears of each failed, expired or suspended message."),
    Key::new("bundle", Shape::Either(&[Shape::Table(&[BUNDLE]), Shape::Bool]), "Send envelopes together, as an array."),
];

const BUNDLE: &[Key] = &[
    Key::new("max_messages", Shape::Integer(1, 10_000), "The most envelopes in one bundle.").default("100"),
    Key::new("max_wait", Shape::Duration, "How long a message waits for others to join it.").default("0s"),
];

/// What the delivery keys must agree with in one `send.NAME`.
pub struct Assignment<'a> {
    pub place: &'a Place,
    /// Its own, or else its destination's.
    pub qos: Qos,
    /// The payload is the envelope.
    pub envelope: bool,
}

/// `eoio` is true if the notification or the agent says so.
pub fn policy(notification: Section<'_>, eoio: bool, assignments: &[Assignment<'_>]) -> Policy {
    use OnRetryFailure::{Fail, Stop, Suspend};
    let default = Policy::DEFAULT;
    let policy = Policy {
        max_retries: notification.integer("max_retries"),
        retry_interval: notification.interval("retry_interval").unwrap_or(default.retry_interval),
        on_retry_failure: notification
            .choice("on_retry_failure", &[("stop", Stop), ("suspend", Suspend), ("fail", Fail)]),
        suspend_on_error: notification.bool("suspend_on_error").unwrap_or(default.suspend_on_error),
        resend_failed: match notification.get("resend_failed") {
            Some(item) if item.is_false() => None,
            Some(item) => item.interval(),
            None => default.resend_failed,
        },
        lifetime: notification.interval("lifetime"),
        keep_failed: notification.duration("keep_failed"),
        keep_expired: notification.duration("keep_expired"),
        errors_to: notification.get("errors_to").and_then(destination::topic),
        bundle: notification.get("bundle").and_then(bundle),
    };
    if eoio {
        keep_order(notification, &policy, assignments);
    }
    for assignment in assignments.iter().filter(|assignment| policy.bundle.is_some() && !assignment.envelope) {
        let problem = notification.problems().error(assignment.place, "only envelopes can go in a `bundle`");
        problem.help("remove `payload` here, or `bundle` from the notification");
    }
    policy
}

fn bundle(item: Item<'_>) -> Option<Bundle> {
    let default = Bundle { max_messages: 100, max_wait: Duration::ZERO };
    if let super::Data::Bool(on) = item.node.data {
        return on.then_some(default);
    }
    let bundle = item.section()?;
    Some(Bundle {
        max_messages: bundle.integer("max_messages").unwrap_or(default.max_messages),
        max_wait: bundle.duration("max_wait").unwrap_or(default.max_wait),
    })
}

fn keep_order(notification: Section<'_>, policy: &Policy, assignments: &[Assignment<'_>]) {
    if let (Some(OnRetryFailure::Fail), Some(item)) = (policy.on_retry_failure, notification.get("on_retry_failure")) {
        item.error("an EOIO message cannot \"fail\": later messages would pass it").help("use \"stop\" or \"suspend\"");
    }
    if let Some(item) = notification.get("lifetime") {
        item.key_error("an EOIO message cannot have a `lifetime`: its expiry would leave a gap")
            .help("remove `lifetime`, or do without `eoio`");
    }
    for assignment in assignments.iter().filter(|assignment| assignment.qos == Qos::AtMostOnce) {
        let problem = notification.problems().error(assignment.place, "an EOIO message cannot go at `qos = 0`");
        problem.help("nothing confirms such a message; set `qos = 2` here or on the destination");
    }
}
