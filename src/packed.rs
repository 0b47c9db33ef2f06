//! A reading in under a third of the room, for the tables that have a row for each tag.

use jiff::Timestamp;

use crate::value::{Quality, Reading, Value};

#[derive(Clone, Debug, Default)]
pub struct Packed(Form);

#[derive(Clone, Debug, Default)]
enum Form {
    #[default]
    Empty,
    /// A good Boolean or number. The time is in its parts, because a whole one would bring its padding.
    Plain {
        kind: Plain,
        bits: u64,
        timed: bool,
        seconds: i64,
        nanoseconds: i32,
    },
    Bad(&'static str),
    Other(Box<Reading>),
}

#[derive(Clone, Copy, Debug)]
enum Plain {
    Bool,
    Int,
    F32,
    Float,
}

impl Packed {
    pub fn new(reading: &Reading) -> Self {
        let (kind, bits) = match (&reading.value, reading.quality) {
            (Value::Bool(value), Quality::Good) => (Plain::Bool, u64::from(*value)),
            (Value::Int(value), Quality::Good) if let Ok(value) = i64::try_from(*value) => (Plain::Int, value as u64),
            (Value::F32(value), Quality::Good) => (Plain::F32, value.to_bits().into()),
            (Value::Float(value), Quality::Good) => (Plain::Float, value.to_bits()),
            (_, Quality::Bad(reason)) if reading.time.is_none() => return Self(Form::Bad(reason)),
            _ => return Self(Form::Other(reading.clone().into())),
        };
        let (seconds, nanoseconds) = reading.time.map_or((0, 0), |time| (time.as_second(), time.subsec_nanosecond()));
        Self(Form::Plain { kind, bits, timed: reading.time.is_some(), seconds, nanoseconds })
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.0, Form::Empty)
    }

    /// One that is empty has not been read yet.
    pub fn reading(&self) -> Reading {
        match self.0 {
            Form::Empty => Reading::bad(Quality::NOT_READ_YET),
            Form::Bad(reason) => Reading::bad(Quality::Bad(reason)),
            Form::Other(ref reading) => (**reading).clone(),
            Form::Plain { kind, bits, timed, seconds, nanoseconds } => Reading {
                value: match kind {
                    Plain::Bool => Value::Bool(bits != 0),
                    Plain::Int => Value::Int((bits as i64).into()),
                    Plain::F32 => Value::F32(f32::from_bits(bits as u32)),
                    Plain::Float => Value::Float(f64::from_bits(bits)),
                },
                quality: Quality::Good,
                time: timed.then(|| Timestamp::new(seconds, nanoseconds).ok()).flatten(),
            },
        }
    }

    /// Whether `reading` is the first, or differs in value or quality. A new timestamp alone is no change.
    pub fn is_changed_by(&self, reading: &Reading) -> bool {
        let last = self.reading();
        self.is_empty() || last.quality != reading.quality || last.value != reading.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reading_comes_back_as_it_was_from_24_bytes() {
        let whole = [0, -1, i64::MIN.into(), i64::MAX.into(), u64::MAX.into(), i128::MIN].map(Value::Int);
        let others = [Value::Bool(true), Value::F32(0.1), Value::Float(f64::NAN), Value::Text("é".into()), Value::Null];
        let times = [None, Some(Timestamp::MIN), Some(Timestamp::MAX), Timestamp::from_nanosecond(-1).ok()];
        for (value, time) in whole.iter().chain(&others).flat_map(|value| times.map(|time| (value, time))) {
            let [good, uncertain] = [Quality::Good, Quality::Uncertain("Uncertain")].map(|quality| Reading {
                value: value.clone(),
                quality,
                time,
            });
            for reading in [good, uncertain, Reading { time, ..Reading::bad(Quality::STALE) }] {
                assert_eq!(Packed::new(&reading).reading(), reading);
            }
        }
        assert_eq!(size_of::<Packed>(), 24);
    }
}
