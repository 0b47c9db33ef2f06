//! `[[tests]]`: the cases that `plantpost test` runs.

use super::notification::Context;
use super::{Keys, Section};
use crate::notification::Rules;

pub const KEYS: Keys = &[];

#[derive(Debug, Default)]
pub struct Tests {}

/// Each case was opened with [`KEYS`]. After an error, `rules` may lack some notifications.
pub fn read(_cases: &[Section<'_>], _context: &Context<'_>, _rules: &Rules) -> Tests {
    Tests::default()
}
