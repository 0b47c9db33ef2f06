//! The time that a document tells.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime;

use super::Time;
use crate::value::Value;

/// As seconds this is in the year 5138, and as milliseconds in 1973.
const MILLISECONDS_FROM: f64 = 1e11;

impl Time {
    /// A local time that a change of the clocks repeats is taken as the earlier one.
    pub(super) fn read(&self, value: &Value) -> Result<Timestamp, String> {
        let text = value.to_text();
        let local = |time: DateTime| self.zone.to_timestamp(time);
        match (value, &self.format) {
            (Value::Time(time), _) => Ok(*time),
            (_, Some(format)) => strtime::parse(format, text.trim())
                .and_then(|parts| parts.to_timestamp().or_else(|_| local(parts.to_datetime()?)))
                .map_err(|cause| format!("`{text}` is no time of the form `{format}`: {cause}")),
            (_, None) => value
                .as_f64()
                .map_or_else(|| text.trim().parse().or_else(|_| local(text.trim().parse()?)), since_1970)
                .map_err(|_| format!("`{text}` is not a time like 2027-01-02T09:00:00; give `time` a `format`")),
        }
    }
}

fn since_1970(number: f64) -> Result<Timestamp, jiff::Error> {
    let per_unit = if number.abs() < MILLISECONDS_FROM { 1e6 } else { 1e3 };
    Timestamp::from_microsecond((number * per_unit).round() as i64)
}
