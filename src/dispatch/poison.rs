//! Finds the message that makes a broker drop the connection.
//!
//! A message that was unanswered at two drops is a suspect. A suspect is sent alone, on a connection
//! that has answered a ping. Three drops in that state convict it, or one for which the broker blames a message.
//! A message that the broker gets three times and never answers is convicted too.

use std::sync::Arc;
use std::time::Duration;

use super::Dispatch;
use super::outlet::{Cargo, Outlet};
use crate::mqtt::{Loss, PacketId, Refusal, Stage};
use crate::queue::{Age, after};

const SUSPECT_AT: u32 = 2;
const CONVICT_AT: u32 = 3;
/// How long a convicted EOIO message waits at least, and how long messages like it are refused untried.
const QUARANTINE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 256;

/// A notification that makes one such message usually makes many.
pub struct Poison {
    topic: Arc<str>,
    size: usize,
    refusal: Refusal,
    until: Age,
}

impl Cargo {
    pub fn suspect_at_once(&mut self) {
        (self.strikes, self.strikes_alone) = (SUSPECT_AT, CONVICT_AT - 1);
    }
}

impl Outlet {
    fn is_suspect(&self, id: PacketId) -> bool {
        self.exchange(id).is_some_and(|(_, cargo)| cargo.strikes >= SUSPECT_AT)
    }

    pub fn may_try(&self, id: PacketId) -> bool {
        let trial = self.on_trial.and_then(|id| self.exchange(id));
        let alone = self.session.unanswered() == 0 && self.session.connection().is_proven();
        trial.is_none_or(|(exchange, _)| exchange.stage() != Stage::Sent) && (alone || !self.is_suspect(id))
    }

    pub fn begin_trial(&mut self, id: PacketId) {
        self.on_trial = self.is_suspect(id).then_some(id);
    }

    pub fn known_poison(&self, topic: &str, size: usize, now: Age) -> Option<Refusal> {
        let alike = |it: &&Poison| it.until > now && *it.topic == *topic && size >= it.size;
        self.poisons.iter().find(alike).map(|poison| poison.refusal.clone())
    }

    /// Until then, non-EOIO messages to this topic, of this size or more, are refused untried.
    pub fn remember_poison(&mut self, topic: &Arc<str>, size: usize, refusal: Refusal, until: Age) {
        self.poisons.retain(|it| it.topic != *topic || it.size != size);
        self.poisons.push_front(Poison { topic: topic.clone(), size, refusal, until });
        self.poisons.truncate(MOST_REMEMBERED);
    }
}

impl Dispatch {
    pub(super) fn look_for_poison(&mut self, index: usize, loss: &Loss, unanswered: &[PacketId]) {
        let outlet = &mut self.outlets[index];
        let on_trial = outlet.on_trial.take();
        let (weight, stated) = match loss {
            Loss::Blameless | Loss::Dismissed => return,
            Loss::Ignored(ignored) => return ignored.iter().for_each(|&id| self.count_ignored(index, id)),
            Loss::Unexplained => (1, None),
            Loss::Stated(reason) => (1, Some(reason)),
            Loss::Provoked(reason) => (CONVICT_AT, Some(reason)),
        };
        let mut convicted = None;
        for &id in unanswered {
            let Some(cargo) = outlet.session.cargo_mut(id) else { continue };
            cargo.strikes = cargo.strikes.saturating_add(weight);
            cargo.strikes_alone += if on_trial == Some(id) { weight } else { 0 };
            if cargo.strikes_alone >= CONVICT_AT {
                cargo.suspect_at_once();
                convicted = Some((id, cargo.clone()));
            }
        }
        if let Some((id, cargo)) = convicted {
            self.convict(index, id, &cargo, &Refusal::dropping(stated, cargo.size));
        }
    }

    fn count_ignored(&mut self, index: usize, id: PacketId) {
        let Some(cargo) = self.outlets[index].session.cargo_mut(id) else { return };
        cargo.times_ignored += 1;
        if cargo.times_ignored >= CONVICT_AT {
            let cargo = cargo.clone();
            self.convict(index, id, &cargo, &Refusal::ignored(cargo.size));
        }
    }

    fn convict(&mut self, index: usize, id: PacketId, cargo: &Cargo, refusal: &Refusal) {
        let Some(entry) = self.backlog.entry(cargo.first()) else { return };
        let message = entry.record.message.clone();
        let outlet = &mut self.outlets[index];
        outlet.session.connection_mut().forgive(self.backlog.now().mono);
        if cargo.members.len() == 1 || !refusal.is_about_size() {
            let size = if refusal.is_about_size() { cargo.size } else { 0 };
            let until = after(self.backlog.age(), QUARANTINE);
            outlet.remember_poison(&message.route.topic, size, refusal.clone(), until);
        }
        self.handle_refusal(index, id, refusal);
        if let Some(entry) = self.backlog.entry_mut(cargo.first()).filter(|entry| entry.retry_at > 0) {
            entry.poison = true;
            self.wait(cargo.first(), self.settings.policy(&message.notification).retry_interval.max(QUARANTINE));
        }
    }
}
