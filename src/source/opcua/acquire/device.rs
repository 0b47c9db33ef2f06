//! An OPC UA session, as the polling engine sees it.
//!
//! `mode = "poll"` goes through here, and so do handshakes and heartbeats in either mode. They use direct Reads,
//! never the subscription.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::explain::explain_bad_tags;
use super::raw_values::{Affected, RawValues};
use super::write::{self, Builtin};
use super::{Layout, show_connected};
use crate::catalog::TagIndex;
use crate::source::opcua::error::status_name;
use crate::source::opcua::session::Session;
use crate::source::opcua::wire::Sample;
use crate::source::opcua::{Error, Node, Settings};
use crate::source::poll::{Contact, Decoded, Device, Status, Wanted, WriteError, Written};
use crate::source::tag;
use crate::value::{Quality, Reading};

const NO_CONNECTION: &str = "there is no connection";

/// The nodes of one list of tags, and what they last held.
pub struct Plan<'a> {
    layout: Layout<'a>,
    raw: RawValues,
    /// By the last read.
    affected: Affected,
    /// The tags to list among the problems.
    bad: BTreeMap<TagIndex, Quality>,
}

enum Role<'s> {
    /// Reads poll groups. How that goes shows whether the source is connected.
    Polls { status: &'s Status<'s>, failure: Option<Error> },
    /// Serves handshakes or the heartbeat. A failure here leaves the connection alone.
    Writes {
        /// What the last read showed. An echo follows a read of its tag, and so needs no request to learn its type.
        types: Vec<(TagIndex, Builtin)>,
    },
}

/// It lasts for one connection, or stands for the lack of one.
pub struct Client<'a, 's> {
    settings: &'a Settings,
    session: Option<&'s Session>,
    role: Role<'s>,
}

impl<'a, 's> Client<'a, 's> {
    pub fn for_polls(settings: &'a Settings, session: Option<&'s Session>, status: &'s Status<'s>) -> Self {
        Self { settings, session, role: Role::Polls { status, failure: None } }
    }

    pub fn for_writes(settings: &'a Settings, session: Option<&'s Session>) -> Self {
        Self { settings, session, role: Role::Writes { types: Vec::new() } }
    }

    /// Why a poll has failed, if one has. The connection is then to be given up.
    pub fn take_failure(&mut self) -> Option<Error> {
        match &mut self.role {
            Role::Polls { failure, .. } => failure.take(),
            Role::Writes { .. } => None,
        }
    }
}

impl<'a> Device for Client<'a, '_> {
    type Plan = Plan<'a>;

    const BOTTLENECK: &'static str = "the server";

    fn tag(&self, tag: TagIndex) -> &tag::Settings {
        &self.settings.tags[tag].common
    }

    fn plan(&self, tags: Arc<[TagIndex]>) -> Plan<'a> {
        let layout = Layout::new(self.settings, &tags);
        Plan { raw: RawValues::new(&layout), layout, affected: Affected::default(), bad: BTreeMap::new() }
    }

    /// All plans go into one Read, whose values are of one moment on most servers.
    async fn read(&mut self, contact: &mut Contact, plans: &mut [&mut Plan<'a>]) {
        let Some(session) = self.session else { return contact.disconnected(NO_CONNECTION.into()) };
        let mut nodes: Vec<&Node> = Vec::new();
        for plan in plans.iter() {
            nodes.extend(plan.layout.items.iter().map(|item| item.node));
        }
        let samples = match (session.read(&nodes).await, &mut self.role) {
            (Ok(samples), _) => samples,
            (Err(Error::Fault(status)), Role::Writes { .. }) => {
                nodes.iter().map(|_| Sample::bad(Quality::Bad(status_name(status)))).collect()
            }
            (Err(error), Role::Writes { .. }) => return contact.disconnected(error.to_string()),
            (Err(error), Role::Polls { status, failure }) => {
                status.disconnected(error.to_string());
                contact.disconnected(error.to_string());
                *failure = Some(error);
                return;
            }
        };
        contact.answered();
        match &mut self.role {
            Role::Polls { status, .. } => {
                show_connected(status, session);
                plans.iter_mut().for_each(|plan| plan.raw.note_server_start(session.server_started()));
            }
            Role::Writes { types } => {
                types.clear();
                if let [plan] = plans {
                    types.extend(plan.layout.tags.iter().map(|it| (it.tag, samples[it.item].builtin)));
                }
            }
        }
        let mut readings = samples.into_iter().map(|sample| sample.reading);
        for plan in plans {
            plan.affected = plan.raw.update(&plan.layout, readings.by_ref().take(plan.layout.items.len()).enumerate());
        }
    }

    fn decode(&self, plan: &mut Plan<'a>, wanted: Wanted, mut take: impl FnMut(usize, Reading)) -> Decoded {
        let Affected { mut tags, newest } = std::mem::take(&mut plan.affected);
        if wanted == Wanted::All {
            tags = (0..plan.layout.tags.len()).collect();
        }
        let had_bad_tags = !plan.bad.is_empty();
        for position in tags {
            let (tag, reading) = (&plan.layout.tags[position], plan.raw.convert(&plan.layout, position));
            // A record's outputs are not read again until the next record, and one of them may well be `invalid`.
            // So there, only a fault of the node itself is a problem of the source.
            let quality = match self.role {
                Role::Polls { .. } => reading.quality,
                Role::Writes { .. } => plan.raw.get(tag.item).quality,
            };
            match quality {
                Quality::Bad(_) => plan.bad.insert(tag.tag, quality),
                _ => plan.bad.remove(&tag.tag),
            };
            take(position, reading);
        }
        // The advice for a bad tag may change with the server's namespaces.
        Decoded { newest, problems_changed: had_bad_tags || !plan.bad.is_empty() }
    }

    async fn write(&mut self, contact: &mut Contact, tag: TagIndex, what: Written<'_>) -> Result<(), WriteError> {
        let Some(session) = self.session else {
            contact.disconnected(NO_CONNECTION.into());
            return Err(WriteError::NotSent(NO_CONNECTION.into()));
        };
        // It is the polls or the subscription that judge the connection. Until they do, a failed write is a problem.
        contact.answered();
        let seen = match &self.role {
            Role::Writes { types } => types.iter().find(|(read, _)| *read == tag).map(|(_, builtin)| *builtin),
            Role::Polls { .. } => None,
        };
        write::write(session, &self.settings.tags[tag], seen, what).await
    }

    fn problems(&self, _unit: usize, plans: &[&Plan<'a>]) -> Vec<String> {
        let bad = plans.iter().flat_map(|plan| &plan.bad).map(|(tag, quality)| (*tag, *quality));
        explain_bad_tags(bad, self.settings, &self.session.map(Session::namespaces).unwrap_or_default())
    }
}
