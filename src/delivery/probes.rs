//! Which failed messages are worth sending again.
//!
//! Resending a message rewrites it twice if it fails again. So of the messages that failed alike, one goes first, as
//! a probe. The others follow once it is delivered.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::message::Route;
use crate::queue::{Age, Record};

/// For each notification. Messages of any further kind share one probe.
const MOST_KINDS: usize = 64;

/// A destination, a topic and the reason of the failure.
type Kind = (Arc<str>, Arc<str>, Option<Arc<str>>);

struct Probe {
    route: Route,
    state: State,
    /// Since the last sweep ended, it has been sent or has passed, or a message was held back for it.
    is_needed: bool,
}

enum State {
    Sent { next_probe: Age },
    Passed { at: Age },
}

/// By notification, and then by kind.
#[derive(Default)]
pub struct Probes(BTreeMap<Arc<str>, BTreeMap<Option<Kind>, Probe>>);

impl Probes {
    /// For a failed message that is due: when to ask again, or `None` to resend it now. If it goes as a probe, the
    /// next one goes at `next_probe`.
    pub fn hold(&mut self, record: &Record, now: Age, next_probe: Age) -> Option<Age> {
        let (probes, route) = (self.0.entry(record.message.notification.clone()).or_default(), &record.message.route);
        let kind = Some((route.destination.clone(), route.topic.clone(), record.last_error.clone()));
        let kind = if probes.len() < MOST_KINDS || probes.contains_key(&kind) { kind } else { None };
        match probes.get_mut(&kind) {
            Some(Probe { state: State::Passed { at }, .. }) if record.entered <= *at => None,
            Some(Probe { state: State::Sent { next_probe }, is_needed, .. }) if now < *next_probe => {
                *is_needed = true;
                Some(*next_probe)
            }
            _ => {
                probes.insert(kind, Probe { route: route.clone(), state: State::Sent { next_probe }, is_needed: true });
                None
            }
        }
    }

    /// A message that was resent has not failed again. Returns whether others may have waited for that.
    pub fn pass(&mut self, record: &Record, now: Age) -> bool {
        let mut has_passed = false;
        for probe in self.0.get_mut(&record.message.notification).into_iter().flat_map(BTreeMap::values_mut) {
            if matches!(probe.state, State::Sent { .. }) && probe.route == record.message.route {
                probe.state = State::Passed { at: now };
                probe.is_needed = true;
                has_passed = true;
            }
        }
        has_passed
    }

    /// A sweep has seen all of a notification's failed messages that are due.
    pub fn end_sweep(&mut self, notification: &str) {
        if let Some(probes) = self.0.get_mut(notification) {
            probes.retain(|_, probe| std::mem::take(&mut probe.is_needed));
        }
    }
}
