//! The only writes that the agent makes: the echoes of handshakes, and the heartbeat.
//!
//! Both use direct Reads, never the subscription, and write in the type that the node was just seen to have.

use std::convert::Infallible;

use jiff::Timestamp;
use opcua::types::Variant;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::{Layout, Status, Topic, explain_quality};
use crate::catalog::{Demand, TagIndex};
use crate::event::Acknowledge;
use crate::source::handshake::{Handshake, Step};
use crate::source::opcua::error::status_name;
use crate::source::opcua::session::Session;
use crate::source::opcua::{Error, Settings, Tag};
use crate::source::tag::{Pulse, Timestamps};
use crate::source::{Link, Report};
use crate::value::{Kind, Quality, Reading, Value};

const BOOLEAN: u8 = 1;

/// A reading for each tag, and the built-in type of its node.
async fn read_converted(
    session: &Session,
    settings: &Settings,
    tags: &[TagIndex],
) -> Result<(Vec<Reading>, Vec<u8>), Error> {
    let layout = Layout::new(settings, tags);
    let samples = session.read(&layout.nodes(0..layout.items.len())).await?;
    let builtins = layout.tags.iter().map(|derived| samples[derived.item].builtin).collect();
    let mut raw: Vec<Reading> = samples.into_iter().map(|sample| sample.reading).collect();
    if settings.shared.timestamps == Timestamps::Agent {
        raw.iter_mut().for_each(|reading| reading.time = None);
    }
    Ok((layout.tags.iter().map(|derived| layout.convert(derived, |item| raw[item].clone())).collect(), builtins))
}

/// `None` if that type cannot hold the value exactly.
fn variant(builtin: u8, value: &Value) -> Option<Variant> {
    Some(match (builtin, value) {
        (BOOLEAN, Value::Bool(value)) => (*value).into(),
        (2, Value::Int(value)) => i8::try_from(*value).ok()?.into(),
        (3, Value::Int(value)) => u8::try_from(*value).ok()?.into(),
        (4, Value::Int(value)) => i16::try_from(*value).ok()?.into(),
        (5, Value::Int(value)) => u16::try_from(*value).ok()?.into(),
        (6, Value::Int(value)) => i32::try_from(*value).ok()?.into(),
        (7, Value::Int(value)) => u32::try_from(*value).ok()?.into(),
        (8, Value::Int(value)) => i64::try_from(*value).ok()?.into(),
        (9, Value::Int(value)) => u64::try_from(*value).ok()?.into(),
        (10, Value::Int(value)) => f32::from(i16::try_from(*value).ok()?).into(),
        (10, Value::F32(value)) => (*value).into(),
        (11, Value::Int(value)) => f64::from(i32::try_from(*value).ok()?).into(),
        (11, Value::Float(value)) => (*value).into(),
        (12, Value::Text(value)) => (&**value).into(),
        _ => return None,
    })
}

async fn write(
    session: &Session,
    settings: &Settings,
    tag: TagIndex,
    builtin: u8,
    value: &Value,
) -> Result<(), String> {
    let Tag { node, common } = &settings.tags[tag];
    Tag::unwritable(common).map_or(Ok(()), Err)?;
    let shown = value.to_json();
    let value = variant(builtin, value).ok_or_else(|| format!("the data type of {node} cannot hold {shown}"))?;
    let id = node.resolve(&session.namespaces()).ok_or_else(|| format!("the namespace of {node} is gone"))?;
    session.write(id, value).await.map_err(|error| match error {
        Error::Fault(_) => format!("{error}; check that this user may write {node}"),
        _ => error.to_string(),
    })
}

pub struct Handshakes<'a> {
    settings: &'a Settings,
    link: &'a Link,
    acknowledgements: mpsc::Receiver<Acknowledge>,
    machines: Vec<Handshake>,
}

impl<'a> Handshakes<'a> {
    pub fn new(
        settings: &'a Settings,
        demand: &Demand,
        link: &'a Link,
        acknowledgements: mpsc::Receiver<Acknowledge>,
    ) -> Self {
        let machines = demand.handshakes.iter().cloned().enumerate().map(|(index, tags)| Handshake::new(index, tags));
        Self { settings, link, acknowledgements, machines: machines.collect() }
    }

    /// After it is cancelled, call [`Self::fail`].
    pub async fn run(&mut self, session: &Session) -> Infallible {
        let polls = self.machines.iter().map(|machine| self.settings.poll_of(machine.tags().request));
        let Some(every) = polls.min() else { return std::future::pending().await };
        let mut ticks = interval(every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                biased;
                Some(Acknowledge { handshake, request }) = self.acknowledgements.recv() => {
                    self.machines.get_mut(handshake).into_iter().for_each(|machine| machine.acknowledge(request.clone()));
                }
                _ = ticks.tick() => self.machines.iter_mut().for_each(Handshake::poll),
            }
            self.carry_out(Some(session)).await;
        }
    }

    /// Fails whatever was under way, and tells the agent that there is no connection.
    pub async fn fail(&mut self) {
        self.machines.iter_mut().for_each(Handshake::poll);
        self.carry_out(None).await;
    }

    async fn carry_out(&mut self, session: Option<&Session>) {
        for machine in &mut self.machines {
            let mut acknowledge_type = 0;
            while let Some(step) = machine.step() {
                let offer = match (step, session) {
                    (Step::Read(tags), _) => {
                        let (readings, builtins) = read_or_bad(session, self.settings, &tags).await;
                        let position = tags.iter().position(|tag| *tag == machine.tags().acknowledge);
                        acknowledge_type = position.and_then(|position| builtins.get(position)).copied().unwrap_or(0);
                        machine.handle_read(readings, Timestamp::now())
                    }
                    (Step::Write(tag, value), Some(session)) => {
                        let outcome = write(session, self.settings, tag, acknowledge_type, &value).await;
                        machine.handle_write(outcome, Timestamp::now())
                    }
                    (Step::Write(..), None) => {
                        machine.handle_write(Err("there is no connection".into()), Timestamp::now())
                    }
                };
                if let Some(offer) = offer {
                    self.link.report(Report::Offer(offer)).await;
                }
            }
        }
    }
}

async fn read_or_bad(session: Option<&Session>, settings: &Settings, tags: &[TagIndex]) -> (Vec<Reading>, Vec<u8>) {
    let all = |quality| (vec![Reading::bad(quality); tags.len()], Vec::new());
    let Some(session) = session else { return all(Quality::NOT_CONNECTED) };
    read_converted(session, settings, tags).await.unwrap_or_else(|error| match error {
        Error::Fault(status) => all(Quality::Bad(status_name(status))),
        _ => all(Quality::NOT_CONNECTED),
    })
}

/// `pulse` outlives the connection, so that the count goes on.
pub async fn heartbeat(
    session: &Session,
    settings: &Settings,
    link: &Link,
    status: &Status<'_>,
    pulse: &mut Pulse,
) -> Infallible {
    let Some(heartbeat) = settings.shared.heartbeat else { return std::future::pending().await };
    let mut ticks = interval(heartbeat.every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        if *link.accepting.borrow() {
            let failure = beat(session, settings, heartbeat.tag, pulse).await.err();
            let problem = failure.map(|why| format!("the heartbeat cannot be written: {why}"));
            status.set(Topic::Heartbeat, Vec::from_iter(problem));
        }
    }
}

async fn beat(session: &Session, settings: &Settings, tag: TagIndex, pulse: &mut Pulse) -> Result<(), String> {
    let node = &settings.tags[tag].node;
    let sample = session.read(&[node]).await.map_err(|error| error.to_string())?.remove(0);
    let namespaces = session.namespaces();
    // A node that was never written has no value to show its type.
    let declared = match node.resolve(&namespaces) {
        Some(id) if sample.builtin == 0 => session.declared_builtin(&id).await.map_err(|error| error.to_string())?,
        Some(_) => Some(sample.builtin),
        None => None,
    };
    let builtin = declared.ok_or_else(|| explain_quality(sample.reading.quality, node, &namespaces))?;
    let value = match (builtin, pulse.beat(if builtin == BOOLEAN { Kind::Bool } else { Kind::Number })) {
        (2 | 3, Value::Int(count)) => Value::Int(count % 100),
        (_, value) => value,
    };
    write(session, settings, tag, builtin, &value).await
}
