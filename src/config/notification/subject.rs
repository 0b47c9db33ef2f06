//! `documents` and `join`, which take the place of a trigger.

use std::time::Duration;

use super::Reader;
use crate::config::{Item, Section};
use crate::notification::settings::{Documents, Join, JoinKind, Trigger};

const ONLY_FOR_TAGS: &[&str] =
    &["trigger", "for", "reset", "watch", "every", "handshake", "require", "for_each", "for_each_unit"];
const KINDS: [(&str, JoinKind); 3] = [("all", JoinKind::All), ("any", JoinKind::Any), ("only_one", JoinKind::OnlyOne)];

impl<'a> Reader<'a> {
    /// `None` for a notification on tags.
    pub(super) fn subject(&mut self, section: Section<'a>) -> Option<Trigger> {
        if !section.has("join") {
            section.forbid(&["keep", "on_expire"], "needs `join`");
        }
        let (key, trigger) = match (section.get("join"), section.get("documents")) {
            (None, None) => return None,
            (None, Some(documents)) => ("documents", Trigger::Documents(self.documents(documents).into())),
            (Some(_), _) => {
                section.forbid(&["documents", "activation"], "cannot go with `join`: it belongs to the parts");
                ("join", Trigger::Join(self.join(section).into()))
            }
        };
        section.forbid(ONLY_FOR_TAGS, format_args!("is for tags, and cannot go with `{key}`"));
        Some(trigger)
    }

    fn documents(&self, item: Item<'a>) -> Documents {
        let mut documents = Documents::default();
        if item.list().next().is_none() {
            item.error("`documents` lists no source");
        }
        for (source, kind) in item.list().filter_map(|item| self.subscription(item)) {
            let kinds = documents.sources.entry(source).or_insert(Some(Vec::new()));
            *kinds = kinds.take().zip(kind).map(|(kinds, kind)| [kinds, vec![kind.to_owned()]].concat());
        }
        let offers = documents.sources.keys().filter_map(|source| self.context.documents[*source].as_ref());
        for root in offers.flat_map(|offer| offer.roots.clone()) {
            documents.roots.extend((!documents.roots.contains(&root)).then_some(root));
        }
        if documents.roots.is_empty() {
            documents.roots = crate::config::source::Offer::unknown().roots;
        }
        documents
    }

    /// `SOURCE`, or `SOURCE.TYPE`.
    fn subscription(&self, item: Item<'a>) -> Option<(usize, Option<&'a str>)> {
        let (text, sources) = (item.text()?, &self.context.catalog.sources);
        let splits = text.match_indices('.').map(|(at, _)| (&text[..at], Some(&text[at + 1..])));
        let mut readings = [(text, None)].into_iter().chain(splits);
        let found = readings.find_map(|(name, kind)| Some((sources.iter().position(|it| *it.name == *name)?, kind)));
        let Some((source, kind)) = found else {
            let name = text.split('.').next().unwrap_or(text);
            item.error(format_args!("there is no source `{name}`")).suggest(name, sources.iter().map(|it| &it.name));
            return None;
        };
        let name = &sources[source].name;
        let Some(offer) = &self.context.documents[source] else {
            item.error(format_args!("`{name}` has tags, and no documents"))
                .help("documents come from folders, from MQTT, and from the `events` of an OPC UA source");
            return None;
        };
        if let (Some(kind), Some(kinds)) = (kind, &offer.kinds)
            && !kinds.iter().any(|known| **known == *kind)
        {
            item.error(format_args!("`{name}` has no documents of the type `{kind}`"))
                .help(format_args!("its types are {}", kinds.join(", ")))
                .suggest(kind, kinds);
        }
        Some((source, kind))
    }

    fn join(&mut self, section: Section<'a>) -> Join {
        let table = section.section("join");
        let either = |key| {
            let inner = table.and_then(|table| table.get(key));
            inner.inspect(|_| section.forbid(&[key], "is set twice")).or(section.get(key))
        };
        let given: Vec<_> = KINDS.iter().filter_map(|(key, kind)| Some((table?.get(key)?, *kind))).collect();
        if let Some(table) = table.filter(|_| given.len() != 1) {
            table.error("a join has exactly one of `all`, `any` and `only_one`");
        }
        let kind = given.first().map_or(JoinKind::Any, |(_, kind)| *kind);
        for (item, _) in
            given.iter().filter(|(item, _)| item.list().count() < if kind == JoinKind::All { 2 } else { 1 })
        {
            item.error(format_args!("`{}` lists too few notifications", item.key));
        }
        let (keep, on_expire) = (either("keep"), either("on_expire"));
        for item in keep.into_iter().chain(on_expire).filter(|_| kind != JoinKind::All) {
            item.key_error(format_args!("`{}` is for `all`, as no other join has parts that wait", item.key));
        }
        let mut names =
            |item: Option<Item<'a>>| item.into_iter().flat_map(Item::list).filter_map(|it| self.item(it)).collect();
        Join {
            kind,
            parts: names(given.first().map(|(item, _)| *item)),
            keep: names(keep),
            expire_after: match table.and_then(|table| table.get("expire_after")) {
                Some(item) if item.as_text() == Some("never") => None,
                item => item.and_then(Item::interval).or(Some(Duration::from_secs(24 * 3600))),
            },
            sends_on_expiry: on_expire.and_then(|item| item.choice(&[("expire", false), ("send", true)])) == Some(true),
        }
    }
}

/// The notifications that joins name, and which need no `send` of their own.
pub(super) fn parts<'a>(sections: &[Section<'a>]) -> std::collections::BTreeSet<&'a str> {
    let joins = sections.iter().filter_map(|section| section.get("join"));
    let lists = joins.flat_map(|join| {
        KINDS.iter().filter_map(move |(key, _)| Some(Item { node: &join.node.get(key)?.node, ..join }))
    });
    lists.flat_map(Item::list).filter_map(Item::as_text).collect()
}
