//! The Prometheus endpoint. A scrape is one `Status` request, so the commit loop counts nothing extra and
//! never waits for a scraper.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::State as Extract;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::{error, info};

use super::control::{self, Input};
use super::{CommitTimes, Reply, Request, State, Status};
use crate::http;
use crate::queue::SpaceLevel;
use crate::sink::DestinationStatus;
use crate::source::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Metrics {
    inputs: mpsc::Sender<Input>,
    address: Option<SocketAddr>,
    server: Option<Server>,
    has_complained: bool,
}

struct Server {
    task: JoinHandle<()>,
    /// Connections outlive the task, and are answered only while this does.
    _open: Arc<mpsc::Sender<Input>>,
}

type Inputs = Weak<mpsc::Sender<Input>>;

impl Metrics {
    pub fn new(inputs: mpsc::Sender<Input>) -> Self {
        Self { inputs, address: None, server: None, has_complained: false }
    }

    /// Listens on `address` and nowhere else. Call it now and then: an address that is taken is tried again.
    pub fn follow(&mut self, address: Option<SocketAddr>) {
        if std::mem::replace(&mut self.address, address) != address {
            self.has_complained = false;
            if let Some(server) = self.server.take() {
                // The old listener, which may overlap the new one, is closed by the next call.
                return server.task.abort();
            }
        }
        let (Some(address), None) = (address, &self.server) else { return };
        match http::listen(address) {
            Ok(listener) => {
                info!("metrics are at http://{address}/metrics");
                let open = Arc::new(self.inputs.clone());
                let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape));
                let task = tokio::spawn(http::serve(listener, routes.with_state(Arc::downgrade(&open))));
                self.server = Some(Server { task, _open: open });
            }
            Err(_) if self.has_complained => {}
            Err(cause) => {
                self.has_complained = true;
                error!(
                    "metrics cannot be served on {address}: {cause}. Recording goes on, and the address is tried \
                     again; each agent needs a `metrics` port of its own"
                );
            }
        }
    }
}

async fn scrape(Extract(inputs): Extract<Inputs>) -> Response {
    let status = tokio::time::timeout(PATIENCE, status(inputs)).await.ok().flatten();
    match status.and_then(|status| render(status).ok()) {
        Some(text) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        None => (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")]).into_response(),
    }
}

async fn status(inputs: Inputs) -> Option<Status> {
    let inputs = mpsc::Sender::clone(&*inputs.upgrade()?);
    let reply = control::ask(&inputs, |asker| Input::Request(Request::Status, asker)).await?;
    if let Reply::Status(status) = reply { Some(*status) } else { None }
}

fn render(status: Status) -> Result<String, fmt::Error> {
    let agent = ("agent".into(), status.agent.to_string().into());
    let mut registry = Registry::with_prefix_and_labels("plantpost", [agent].into_iter());
    registry.register_collector(Box::new(status));
    let mut out = String::new();
    text::encode(&mut out, &registry).map(|()| out)
}

impl Collector for Status {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page { encoder, status: self };
        page.agent()?;
        page.queue()?;
        page.destinations()?;
        page.sources()?;
        page.commits()
    }
}

struct Page<'a, 'b> {
    encoder: DescriptorEncoder<'b>,
    status: &'a Status,
}

/// One value, which is a gauge unless it is a [`Count`].
trait Sample {
    const TYPE: MetricType;
    fn write(&self, encoder: &mut MetricEncoder<'_>) -> fmt::Result;
}

struct Count(u64);
struct Level<T>(T);

impl Sample for Count {
    const TYPE: MetricType = MetricType::Counter;
    fn write(&self, encoder: &mut MetricEncoder<'_>) -> fmt::Result {
        encoder.encode_counter::<NoLabelSet, u64, u64>(&self.0, None)
    }
}

impl<T: EncodeGaugeValue> Sample for Level<T> {
    const TYPE: MetricType = MetricType::Gauge;
    fn write(&self, encoder: &mut MetricEncoder<'_>) -> fmt::Result {
        encoder.encode_gauge(&self.0)
    }
}

fn flag(holds: bool) -> Level<u64> {
    Level(holds.into())
}

impl Page<'_, '_> {
    fn agent(&mut self) -> fmt::Result {
        let status = self.status;
        self.each("build_info", "The running version.", "version", [(env!("CARGO_PKG_VERSION"), flag(true))])?;
        let states = [State::Running, State::Paused, State::Faulty].map(|it| (it, flag(it == status.state)));
        self.each("state", "1 for the agent's state.", "state", states)?;
        self.one("reload_refused", "1 if the last reload was refused.", flag(status.refused_reload.is_some()))?;
        let (held, troubled) = (status.delivery.held.len() as u64, status.notifications.len() as u64);
        self.one("held_notifications", "Notifications whose delivery is paused or suspended.", Level(held))?;
        self.one("troubled_notifications", "Notifications that cannot fire or acknowledge.", Level(troubled))?;
        self.one("missed_firings", "Firings that were withheld for want of room.", Count(status.missed))
    }

    fn queue(&mut self) -> fmt::Result {
        let (delivery, room) = (&self.status.delivery, self.status.room);
        let depths = delivery.queues.iter().map(|(name, count)| (name, Level(*count)));
        self.each("queue_messages", "Messages in each queue.", "queue", depths)?;
        self.one("queue_bytes", "What counts towards max_queue_size.", Level(delivery.queue_bytes))?;
        self.one("queue_limit_bytes", "max_queue_size.", Level(delivery.max_queue_size))?;
        self.one("queue_short_of_room", "1 while some or all events are not taken.", flag(room != SpaceLevel::Enough))?;
        self.one("queue_full", "1 while no events are taken.", flag(room == SpaceLevel::Full))?;
        let oldest = Level(delivery.oldest_seconds.unwrap_or(0));
        self.one("oldest_message_age_seconds", "How long the oldest message has been in the main queue.", oldest)
    }

    fn destinations(&mut self) -> fmt::Result {
        let blocked = &self.status.delivery.blocked;
        self.by_destination("blocked", "1 while a message holds up those behind it.", |it| {
            flag(blocked.iter().any(|blocked| blocked.destination == it.name))
        })?;
        self.by_destination("destination_connected", "1 while connected.", |it| flag(it.connected))?;
        self.by_destination("destination_queued_messages", "Messages in the main queue.", |it| Level(it.queued))?;
        self.by_destination("delivered_messages", "Messages delivered.", |it| Count(it.delivered))?;
        self.by_destination("failed_attempts", "Attempts to deliver that failed.", |it| Count(it.failed_attempts))?;
        let unheard = "Messages for which the broker had no subscriber.";
        self.by_destination("no_subscriber_messages", unheard, |it| Count(it.no_subscribers))?;
        self.by_destination("dropped_messages", "Messages lost to its own max_queue_size.", |it| Count(it.dropped))
    }

    fn sources(&mut self) -> fmt::Result {
        self.by_source("source_connected", "1 while connected.", |it| Some(flag(it.connected)))?;
        self.by_source("source_problems", "Problems that status lists.", |it| Some(Level(it.problems.len() as u64)))?;
        self.by_source("source_bad_tags", "Tags without a good value.", |it| Some(Level(it.bad_tags as u64)))?;
        self.by_source("source_poll_seconds", "How long the last poll took.", |it| Some(Level(it.cycle_ms? / 1e3)))?;
        self.by_source("source_overruns", "Polls that were skipped for lack of time.", |it| Some(Count(it.overruns)))?;
        self.by_source("source_gaps", "Times that changes may have been missed.", |it| Some(Count(it.gaps)))
    }

    fn commits(&mut self) -> fmt::Result {
        let CommitTimes { count, seconds, buckets } = self.status.commits;
        let beyond = (f64::INFINITY, count - buckets.iter().sum::<u64>());
        let buckets: Vec<_> = CommitTimes::BOUNDS.into_iter().zip(buckets).chain([beyond]).collect();
        let help = "How long commits take, with their sync to disk.";
        let mut metric = self.encoder.encode_descriptor("commit_seconds", help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)
    }

    fn by_destination<S: Sample>(
        &mut self,
        name: &str,
        help: &str,
        of: impl Fn(&DestinationStatus) -> S,
    ) -> fmt::Result {
        self.each(name, help, "destination", self.status.delivery.destinations.iter().map(|it| (&it.name, of(it))))
    }

    fn by_source<S: Sample>(&mut self, name: &str, help: &str, of: impl Fn(&Health) -> Option<S>) -> fmt::Result {
        self.each(name, help, "source", self.status.sources.iter().filter_map(|it| Some((&it.name, of(&it.health)?))))
    }

    fn one<S: Sample>(&mut self, name: &str, help: &str, sample: S) -> fmt::Result {
        sample.write(&mut self.encoder.encode_descriptor(name, help, None, S::TYPE)?)
    }

    fn each<S: Sample>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl ToString, S)>,
    ) -> fmt::Result {
        let mut family = self.encoder.encode_descriptor(name, help, None, S::TYPE)?;
        let mut samples = samples.into_iter();
        samples.try_for_each(|(key, sample)| sample.write(&mut family.encode_family(&[(label, key.to_string())])?))
    }
}
