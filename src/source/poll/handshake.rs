//! The reads and writes of a handshake, for any protocol.
//!
//! The PLC offers a record by making its request tag differ from its acknowledge tag. A *look* reads the two. Once
//! the record is committed, the *echo* copies the request to the acknowledge tag.
//!
//! The poller calls [`Handshake::poll`] at each poll and [`Handshake::acknowledge`] for each
//! [`crate::event::Acknowledge`]. While [`Handshake::step`] gives a step, it carries that step out on the device,
//! never from a cache, hands back the answer, and reports any [`Offer`] that results.
//!
//! - A record is offered only if the request was the same before and after its outputs were read.
//! - A value is written only straight after the PLC was seen to show it as its request.

use jiff::Timestamp;

use super::WriteError;
use crate::catalog::{HandshakeTags, TagIndex};
use crate::event::{Offer, OfferState};
use crate::value::{Quality, Reading, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Answer with [`Handshake::handle_read`]: one reading for each tag, in this order, bad where the read failed.
    Read(Vec<TagIndex>),
    /// Answer with [`Handshake::handle_write`].
    Write(TagIndex, Value),
}

/// Each value is the request that is being dealt with.
#[derive(Clone, Debug, Default)]
enum Phase {
    #[default]
    Idle,
    Looking,
    ReadingOutputs(Value),
    /// Reading the request again, to see that it stood while these outputs were read.
    Confirming(Value, Vec<Reading>),
    CheckingBeforeEcho(Value),
    Echoing(Value),
}

/// Why the request and the acknowledge tag cannot be compared. A role is `request` or `acknowledge`.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Incomparable {
    #[error("the {role} tag is {quality}")]
    NotGood { role: &'static str, quality: &'static str },
    #[error("the {role} tag has no value")]
    NoValue { role: &'static str },
    #[error("the request and the acknowledge tag are of different types, so they can never be equal")]
    DifferentTypes,
}

#[derive(Clone, Debug)]
pub struct Handshake {
    index: usize,
    tags: HandshakeTags,
    phase: Phase,
    look_due: bool,
    /// Acknowledgements come in the order of the offers, so only the newest can still stand.
    echo_due: Option<Value>,
    /// An offer that equals this is not repeated. `None` after a pending record, which is offered at every look.
    last_offer: Option<OfferState>,
}

impl Handshake {
    /// `index` is the position of `tags` in the source's demand.
    pub fn new(index: usize, tags: HandshakeTags) -> Self {
        Self { index, tags, phase: Phase::Idle, look_due: false, echo_due: None, last_offer: None }
    }

    pub fn tags(&self) -> &HandshakeTags {
        &self.tags
    }

    /// Asks for a look.
    pub fn poll(&mut self) {
        self.look_due = true;
    }

    /// Asks for `request`, which is committed, to be echoed.
    pub fn acknowledge(&mut self, request: Value) {
        // A record that was offered twice is acknowledged twice.
        if !matches!(self.last_offer, Some(OfferState::Settled(_))) {
            self.echo_due = Some(request);
        }
    }

    /// What to do next. It stays the same until it is answered.
    pub fn step(&mut self) -> Option<Step> {
        if matches!(self.phase, Phase::Idle) {
            self.phase = match self.echo_due.take() {
                Some(request) => Phase::CheckingBeforeEcho(request),
                None if std::mem::take(&mut self.look_due) => Phase::Looking,
                None => return None,
            };
        }
        Some(match &self.phase {
            Phase::ReadingOutputs(_) => Step::Read(self.tags.outputs.clone()),
            Phase::Echoing(request) => Step::Write(self.tags.acknowledge, request.clone()),
            _ => Step::Read(vec![self.tags.request, self.tags.acknowledge]),
        })
    }

    pub fn handle_read(&mut self, readings: Vec<Reading>, time: Timestamp) -> Option<Offer> {
        let state = match std::mem::take(&mut self.phase) {
            Phase::ReadingOutputs(request) => {
                self.phase = Phase::Confirming(request, readings);
                return None;
            }
            phase => match pair(&readings) {
                Err(reason) => OfferState::Unusable(reason.to_string()),
                Ok((request, acknowledge)) if request == acknowledge => OfferState::Settled(request.clone()),
                Ok((request, _)) => self.handle_pending(phase, request.clone())?,
            },
        };
        // A record is as old as its request, which may have stood while the agent was down.
        let requested = readings.first().and_then(|request| request.time);
        let is_record = matches!(state, OfferState::Pending { .. });
        self.offer(state, requested.filter(|_| is_record).unwrap_or(time))
    }

    /// After a failure the record is offered again at the next poll, and so acknowledged again.
    pub fn handle_write(&mut self, outcome: Result<(), WriteError>, time: Timestamp) -> Option<Offer> {
        self.phase = Phase::Idle;
        self.look_due |= outcome.is_ok();
        let reason = outcome.err()?;
        self.offer(OfferState::Unusable(format!("the acknowledge tag could not be written: {reason}")), time)
    }

    /// The two tags differ, and the PLC shows `shown`.
    fn handle_pending(&mut self, phase: Phase, shown: Value) -> Option<OfferState> {
        match phase {
            Phase::Confirming(request, outputs) if request == shown => {
                let outputs = self.tags.outputs.iter().copied().zip(outputs).collect();
                return Some(OfferState::Pending { request, outputs });
            }
            Phase::Confirming(..) => {
                let reason =
                    "the request moved while its record was read: the PLC must hold it until it is acknowledged";
                return Some(OfferState::Unusable(reason.into()));
            }
            Phase::CheckingBeforeEcho(request) if request == shown => self.phase = Phase::Echoing(request),
            _ if self.tags.outputs.is_empty() => self.phase = Phase::Confirming(shown, Vec::new()),
            _ => self.phase = Phase::ReadingOutputs(shown),
        }
        None
    }

    fn offer(&mut self, state: OfferState, time: Timestamp) -> Option<Offer> {
        if self.last_offer.as_ref() == Some(&state) {
            return None;
        }
        if matches!(state, OfferState::Settled(_)) {
            self.echo_due = None;
        }
        self.last_offer = (!matches!(state, OfferState::Pending { .. })).then(|| state.clone());
        Some(Offer { handshake: self.index, time, state })
    }
}

/// The values of the request and the acknowledge tag, if they can be compared.
fn pair(readings: &[Reading]) -> Result<(&Value, &Value), Incomparable> {
    let good = |position: usize, role: &'static str| match readings.get(position) {
        Some(Reading { quality: Quality::Bad(why) | Quality::Uncertain(why), .. }) => {
            Err(Incomparable::NotGood { role, quality: why })
        }
        Some(Reading { value, .. }) if *value != Value::Null => Ok(value),
        _ => Err(Incomparable::NoValue { role }),
    };
    let (request, acknowledge) = (good(0, "request")?, good(1, "acknowledge")?);
    if std::mem::discriminant(request) != std::mem::discriminant(acknowledge) {
        return Err(Incomparable::DifferentTypes);
    }
    Ok((request, acknowledge))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: Timestamp = Timestamp::UNIX_EPOCH;

    /// A PLC whose tags are the request, the acknowledge tag and one output.
    struct Rig {
        handshake: Handshake,
        plc: [i128; 3],
    }

    impl Rig {
        fn new(plc: [i128; 3]) -> Self {
            Self { handshake: Handshake::new(0, HandshakeTags { request: 0, acknowledge: 1, outputs: vec![2] }), plc }
        }

        fn step(&mut self) -> Option<Option<OfferState>> {
            let offer = match self.handshake.step()? {
                Step::Read(tags) => {
                    let readings = tags.iter().map(|tag| Reading::good(Value::Int(self.plc[*tag]))).collect();
                    self.handshake.handle_read(readings, TIME)
                }
                Step::Write(tag, value) => {
                    let Value::Int(value) = value else { panic!("wrote {value:?}") };
                    self.plc[tag] = value;
                    self.handshake.handle_write(Ok(()), TIME)
                }
            };
            Some(offer.map(|offer| offer.state))
        }

        fn run(&mut self) -> Vec<OfferState> {
            std::iter::from_fn(|| self.step()).flatten().collect()
        }

        fn poll(&mut self) -> Vec<OfferState> {
            self.handshake.poll();
            self.run()
        }
    }

    fn pending(request: i128, output: i128) -> OfferState {
        OfferState::Pending { request: Value::Int(request), outputs: vec![(2, Reading::good(Value::Int(output)))] }
    }

    #[test]
    fn a_record_is_offered_at_each_poll_until_echoed_and_settling_is_told_once() {
        let mut rig = Rig::new([0, 65535, 70]);
        assert_eq!(rig.poll(), [pending(0, 70)]);
        assert_eq!(rig.poll(), [pending(0, 70)]);
        assert_eq!(rig.plc[1], 65535);
        rig.handshake.acknowledge(Value::Int(0));
        assert_eq!(rig.run(), [OfferState::Settled(Value::Int(0))]);
        assert_eq!(rig.poll(), []);
    }

    #[test]
    fn a_request_that_moves_during_the_read_offers_no_record() {
        let mut rig = Rig::new([1, 0, 70]);
        rig.handshake.poll();
        rig.step();
        rig.plc = [2, 0, 71];
        assert!(matches!(rig.run()[..], [OfferState::Unusable(_)]));
    }

    #[test]
    fn a_download_between_the_reads_of_the_two_tags_is_no_record() {
        let mut rig = Rig::new([0, 5, 0]);
        rig.handshake.poll();
        rig.step();
        rig.plc[1] = 0;
        assert_eq!(rig.run(), [OfferState::Settled(Value::Int(0))]);
    }

    #[test]
    fn an_echo_is_written_only_while_the_plc_shows_its_request() {
        let mut rig = Rig::new([1, 0, 70]);
        rig.poll();
        rig.plc = [2, 0, 71];
        rig.handshake.acknowledge(Value::Int(1));
        assert_eq!(rig.run(), [pending(2, 71)]);
        assert_eq!(rig.plc[1], 0);
    }

    #[test]
    fn the_next_record_is_looked_for_straight_after_an_echo() {
        let mut rig = Rig::new([1, 0, 70]);
        rig.poll();
        rig.handshake.acknowledge(Value::Int(1));
        while rig.plc[1] == 0 {
            rig.step().unwrap();
        }
        rig.plc = [2, 1, 71];
        assert_eq!(rig.run(), [pending(2, 71)]);
    }

    #[test]
    fn a_failed_write_is_told_and_waits_for_the_next_poll() {
        let mut rig = Rig::new([1, 0, 70]);
        rig.poll();
        rig.handshake.acknowledge(Value::Int(1));
        rig.step();
        let offer = rig.handshake.handle_write(Err(WriteError::Refused("read-only".into())), TIME).unwrap();
        assert!(matches!(offer.state, OfferState::Unusable(reason) if reason.contains("read-only")));
        assert_eq!(rig.run(), []);
        assert_eq!(rig.poll(), [pending(1, 70)]);
    }

    #[test]
    fn bad_or_mismatched_tags_give_nothing_to_go_on() {
        let (one, bad) = (Reading::good(Value::Int(1)), Reading::bad(Quality::NOT_CONNECTED));
        assert_eq!(pair(&[bad.clone(), bad]).unwrap_err().to_string(), "the request tag is BadNotConnected");
        assert!(pair(&[one, Reading::good(Value::Bool(true))]).unwrap_err().to_string().contains("different types"));
    }
}
