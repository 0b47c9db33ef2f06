//! Finds the message that makes a broker drop the connection.
//!
//! A message that was unanswered at two drops is a suspect. A suspect is sent alone, on a connection
//! that has answered a ping. Three drops in that state convict it, or one for which the broker blames a message.
//! A message that the broker gets three times and never answers is convicted too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::InFlight;
use crate::mqtt::{Loss, PacketId, Refusal, Session, Stage};
use crate::queue::{Age, after};

const SUSPECT_AT: u32 = 2;
const CONVICT_AT: u32 = 3;
/// How long a convicted EOIO message waits at least, and how long messages like it are refused untried.
pub const QUARANTINE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 256;

/// What speaks against one exchange.
#[derive(Clone, Copy, Debug, Default)]
pub struct Suspicion {
    /// Connections that closed while it was unanswered, and how many of those it had to itself.
    strikes: u32,
    strikes_alone: u32,
    /// Connections on which the broker got it, and gave no answer.
    times_ignored: u32,
}

impl Suspicion {
    /// For a message that was convicted before. One more drop convicts it again.
    pub const STRONG: Self = Self { strikes: SUSPECT_AT, strikes_alone: CONVICT_AT - 1, times_ignored: 0 };

    fn is_suspect(self) -> bool {
        self.strikes >= SUSPECT_AT
    }
}

/// A notification that makes one such message usually makes many.
struct Poison {
    topic: Arc<str>,
    size: usize,
    refusal: Refusal,
    until: Age,
}

#[derive(Default)]
pub struct Poisons {
    /// While a suspect is being tried, only one PUBLISH is unanswered at a time.
    on_trial: Option<PacketId>,
    known: VecDeque<Poison>,
}

impl Poisons {
    pub fn may_try(&self, id: PacketId, session: &Session<InFlight>) -> bool {
        let trial = self.on_trial.and_then(|id| session.exchange(id));
        let is_alone = session.unanswered() == 0 && session.connection().is_proven();
        let is_suspect = || session.exchange(id).is_some_and(|(_, in_flight)| in_flight.suspicion.is_suspect());
        trial.is_none_or(|(exchange, _)| exchange.stage() != Stage::Sent) && (is_alone || !is_suspect())
    }

    pub fn note_sent(&mut self, id: PacketId, in_flight: &InFlight) {
        self.on_trial = in_flight.suspicion.is_suspect().then_some(id);
    }

    pub fn end_trial(&mut self) {
        self.on_trial = None;
    }

    /// Why a non-EOIO message to this topic, of this size, is refused untried.
    pub fn known(&self, topic: &str, size: usize, now: Age) -> Option<&Refusal> {
        let is_alike = |it: &&Poison| it.until > now && *it.topic == *topic && size >= it.size;
        self.known.iter().find(is_alike).map(|poison| &poison.refusal)
    }

    pub fn remember(&mut self, topic: &Arc<str>, size: usize, refusal: Refusal, until: Age) {
        self.known.retain(|it| it.topic != *topic || it.size != size);
        self.known.push_front(Poison { topic: topic.clone(), size, refusal, until });
        self.known.truncate(MOST_REMEMBERED);
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Weighs the end of a connection, and returns the exchanges that it convicts.
    pub fn convict(
        &mut self,
        loss: &Loss,
        unanswered: &[PacketId],
        session: &mut Session<InFlight>,
        now: Age,
    ) -> Vec<(PacketId, Refusal)> {
        let on_trial = self.on_trial.take();
        let (accused, weight, stated) = match loss {
            Loss::Blameless | Loss::Dismissed => return Vec::new(),
            Loss::Ignored(ignored) => (&ignored[..], 1, None),
            Loss::Unexplained => (unanswered, 1, None),
            Loss::Stated(reason) => (unanswered, 1, Some(reason)),
            Loss::Provoked(reason) => (unanswered, CONVICT_AT, Some(reason)),
        };
        let mut convicted = Vec::new();
        for &id in accused {
            let Some(InFlight { batch, size, suspicion, .. }) = session.content_mut(id) else { continue };
            let refusal = if matches!(loss, Loss::Ignored(_)) {
                suspicion.times_ignored += weight;
                (suspicion.times_ignored >= CONVICT_AT).then(|| Refusal::ignored(*size))
            } else {
                suspicion.strikes = suspicion.strikes.saturating_add(weight);
                suspicion.strikes_alone += if on_trial == Some(id) { weight } else { 0 };
                (suspicion.strikes_alone >= CONVICT_AT).then(|| {
                    *suspicion = Suspicion { times_ignored: suspicion.times_ignored, ..Suspicion::STRONG };
                    Refusal::dropping(stated, *size)
                })
            };
            let Some(refusal) = refusal else { continue };
            // A bundle that is too large says nothing against its members.
            if batch.members.len() == 1 || !refusal.is_about_size() {
                let size = if refusal.is_about_size() { *size } else { 0 };
                self.remember(&batch.message.route.topic, size, refusal.clone(), after(now, QUARANTINE));
            }
            convicted.push((id, refusal));
        }
        convicted
    }
}
