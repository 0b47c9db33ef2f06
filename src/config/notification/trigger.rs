//! `trigger`, and the keys that only some triggers take.

use std::time::Duration;

use super::Reader;
use crate::config::Section;
use crate::notification::settings::{Handshake, Trigger};

impl<'a> Reader<'a> {
    /// After an error it is a trigger that demands nothing, so that no other errors follow from that one.
    pub(super) fn trigger(&mut self, section: Section<'a>) -> Trigger {
        let trigger = self.named_trigger(section);
        trigger.inspect(|trigger| check_keys(section, trigger)).unwrap_or(Trigger::OnEdge)
    }

    fn named_trigger(&mut self, section: Section<'a>) -> Option<Trigger> {
        use Trigger::{Always, EachPoll, OnEdge, OnFalse, OnTrue, Periodic, WhileFalse, WhileTrue};
        let Some(item) = section.get("trigger") else { return (!section.misspells("trigger")).then_some(Always) };
        let all = [Always, OnTrue, OnFalse, WhileTrue, WhileFalse, OnEdge, EachPoll, Periodic(Duration::ZERO)];
        let options = all.into_iter().map(|trigger| (trigger.name(), Some(trigger))).chain([("handshake", None)]);
        match item.choice(&options.collect::<Vec<_>>())? {
            Some(Periodic(_)) => section.require("every")?.interval().map(Periodic),
            None => self.handshake(section).map(Box::new).map(Trigger::Handshake),
            trigger => trigger,
        }
    }

    fn handshake(&mut self, section: Section<'a>) -> Option<Handshake> {
        let table = section.require("handshake")?.section()?;
        if section.has("require") {
            table.forbid(&["require"], "is set twice");
        }
        let require = self.list(section, "require").or_else(|| self.list(table, "require"));
        let (request, acknowledge) = (self.text(table, "request"), self.text(table, "acknowledge"));
        Some(Handshake { request: request?, acknowledge: acknowledge?, require })
    }
}

fn check_keys(section: Section<'_>, trigger: &Trigger) {
    let is_handshake = matches!(trigger, Trigger::Handshake(_));
    let takes = [
        (
            "condition",
            *trigger != Trigger::Always,
            "\"on_true\" to fire once, or \"while_true\" to fire on each change",
        ),
        ("for", *trigger != Trigger::Always && !is_handshake, "\"on_true\", or another with a condition"),
        ("reset", trigger.is_edge(), "\"on_true\", \"on_false\" or \"on_edge\""),
        ("watch", trigger.follows_changes() || *trigger == Trigger::EachPoll, "\"always\" or \"while_true\""),
        ("every", matches!(trigger, Trigger::Periodic(_)), "\"periodic\""),
        ("handshake", is_handshake, "\"handshake\""),
        ("require", is_handshake, "\"handshake\""),
    ];
    for (key, _, others) in takes.iter().filter(|(_, taken, _)| !taken) {
        if let Some(item) = section.get(key) {
            item.key_error(format_args!("the trigger \"{}\" takes no `{key}`", trigger.name()))
                .help(format_args!("remove it, or set `trigger` to {others}"));
        }
    }
    let timed = matches!(trigger, Trigger::EachPoll | Trigger::Periodic(_));
    if (timed && section.has("for")) || !(timed || is_handshake || *trigger == Trigger::Always) {
        section.require("condition");
    }
}
