//! The table of a source with `type = "modbus"`.

use super::source::Read;
use super::{Explanation, Key, Keys, Section, Shape};
use crate::catalog::{Demand, SourceInfo};
use crate::source::modbus::Settings;

pub const KEYS: Keys = &[&[Key::new("type", Shape::Choice(&["modbus"]), "The protocol.").required()]];

/// `source` was opened with [`KEYS`], and its name is the source's.
pub fn read(source: Section<'_>) -> Read<Settings> {
    source.error("Modbus sources are not built yet");
    Read::unknown(source.name())
}

/// What `check --explain` prints of this source.
pub fn explain(_settings: &Settings, _info: &SourceInfo, _demand: &Demand) -> Vec<Explanation> {
    Vec::new()
}
