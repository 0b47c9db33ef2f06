//! The pollers of an OPC UA source.
//!
//! Requests may overlap in OPC UA. So the poll groups, the handshakes and the heartbeat each have a poller of their
//! own, and a long Read delays no echo. The pollers outlive each connection.

use std::convert::Infallible;
use std::time::Instant;

use tokio::sync::mpsc;

use super::device::{Client, Plan};
use super::{LONGEST_SILENCE, Layout};
use crate::catalog::{Demand, TagIndex};
use crate::clock::sleep_until;
use crate::event::Acknowledge;
use crate::source::Link;
use crate::source::opcua::session::Session;
use crate::source::opcua::{Error, Settings};
use crate::source::poll::{Poller, Scope, Status, Topic, Unit, Work, by_interval};

/// The work of the poll groups, of the handshakes and of the heartbeat.
fn work(settings: &Settings, demand: Demand) -> [Work; 3] {
    let units = vec![Unit { index: None, label: "the server".into(), tags: 0..settings.tags.len() }];
    Work::new(&Client::for_writes(settings, None), units, demand, &settings.shared, settings.server.timeout).split()
}

/// `mode = "poll"`.
pub struct Polls<'a> {
    settings: &'a Settings,
    status: &'a Status<'a>,
    poller: Poller<'a, Plan<'a>>,
}

impl<'a> Polls<'a> {
    pub fn new(settings: &'a Settings, tags: &[TagIndex], link: &'a Link, status: &'a Status<'a>) -> Self {
        // Tags that share a node or an exponent have one interval, so that no node is in two groups.
        let layout = Layout::new(settings, tags);
        let mut groups = by_interval(layout.tags.iter().map(|it| (it.tag, layout.items[it.item].poll)));
        // A source that has only handshakes gets an empty group, which gives it its events.
        groups.entry(layout.fastest()).or_default();
        drop(layout);
        let [work, ..] = work(settings, Demand::default());
        let (work, client) = (Work { groups: vec![groups], ..work }, Client::for_polls(settings, None, status));
        Self { settings, status, poller: Poller::new(work, &client, Scope::Part(Topic::Tags), link, status) }
    }

    /// Polls until the connection fails. Between slow polls it reads the namespaces, which shows a dead link.
    pub async fn run(&mut self, session: &Session) -> Result<Infallible, Error> {
        let mut client = Client::for_polls(self.settings, Some(session), self.status);
        let mut check_at = Instant::now() + LONGEST_SILENCE;
        self.poller.make_all_due();
        loop {
            self.poller.work(&mut client).await;
            if let Some(error) = client.take_failure() {
                return Err(error);
            }
            if Instant::now() >= check_at {
                session.refresh_namespaces().await?;
                check_at = Instant::now() + LONGEST_SILENCE;
            }
            tokio::select! {
                error = session.channel.ended() => return Err(error),
                () = self.poller.wait() => {}
                () = sleep_until(Some(check_at)) => {}
            }
        }
    }

    /// There is no connection. Returns when to call [`Self::report_outage`]: at once, if the tags are not bad yet.
    pub fn note_outage(&mut self) -> Option<Instant> {
        if !self.poller.is_disconnected() {
            self.poller.make_all_due();
        }
        self.poller.deadline()
    }

    /// Reports a poll that failed, and returns when the next is due.
    pub async fn report_outage(&mut self) -> Option<Instant> {
        self.poller.work(&mut Client::for_polls(self.settings, None, self.status)).await;
        self.poller.deadline()
    }
}

/// The handshakes and the heartbeat, which make the agent's only writes.
pub struct Writers<'a> {
    settings: &'a Settings,
    handshakes: Poller<'a, Plan<'a>>,
    heartbeat: Poller<'a, Plan<'a>>,
}

impl<'a> Writers<'a> {
    pub fn new(
        settings: &'a Settings,
        demand: &Demand,
        link: &'a Link,
        status: &'a Status<'a>,
        acknowledgements: mpsc::Receiver<Acknowledge>,
    ) -> Self {
        let [_, handshakes, heartbeat] =
            work(settings, Demand { tags: Vec::new(), handshakes: demand.handshakes.clone() });
        let client = Client::for_writes(settings, None);
        let poller = |work, topic| Poller::new(work, &client, Scope::Part(topic), link, status);
        Self {
            settings,
            handshakes: poller(handshakes, Topic::Handshakes).echoing(acknowledgements),
            heartbeat: poller(heartbeat, Topic::Heartbeat),
        }
    }

    /// After it is cancelled, call [`Self::fail`].
    pub async fn run(&mut self, session: &Session) -> Infallible {
        let [mut first, mut second] = [(); 2].map(|()| Client::for_writes(self.settings, Some(session)));
        self.handshakes.make_all_due();
        self.heartbeat.make_all_due();
        tokio::select! {
            never = self.handshakes.run(&mut first) => never,
            never = self.heartbeat.run(&mut second) => never,
        }
    }

    /// Fails whatever was under way, and tells the agent that the handshakes have no connection.
    pub async fn fail(&mut self) {
        for poller in [&mut self.handshakes, &mut self.heartbeat] {
            poller.make_all_due();
            poller.work(&mut Client::for_writes(self.settings, None)).await;
        }
    }
}
