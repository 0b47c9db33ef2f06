//! The lines of a file that is not decoded yet, for a source that passes a log on in parts.

use std::borrow::Cow;

use super::decode::GZIP_MAGIC;
use super::json;
use super::split::line_ends;

/// The text of a CSV or JSON Lines file. Places and lengths are in the file's bytes.
pub struct Lines<'a> {
    /// One byte for each code unit. ASCII stands for itself.
    units: Cow<'a, [u8]>,
    /// The bytes in a code unit: 2 in UTF-16.
    width: usize,
    ends_within_unit: bool,
    is_json: bool,
}

fn is_line_end(unit: &u8) -> bool {
    matches!(unit, b'\n' | b'\r')
}

/// Whether there is only white space, and what some programs put at the end of a text.
pub fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.is_ascii_whitespace() || matches!(byte, b'\0' | b'\x1a'))
}

/// From the first ASCII character, which leaves out a byte-order mark.
fn as_text(units: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&units[units.iter().position(u8::is_ascii).unwrap_or(units.len())..])
}

fn last_line(units: &[u8]) -> &[u8] {
    units.rsplit(is_line_end).next().unwrap_or_default()
}

impl<'a> Lines<'a> {
    /// `None` for what can be read only as a whole: XML, JSON that spans lines, and compressed files.
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let narrow = |unit: fn([u8; 2]) -> u16| -> Vec<u8> {
            bytes.as_chunks().0.iter().map(|pair| u8::try_from(unit(*pair)).unwrap_or(u8::MAX)).collect()
        };
        let (units, width): (Cow<[u8]>, _) = match bytes {
            _ if bytes.starts_with(GZIP_MAGIC) => return None,
            [0xFF, 0xFE, ..] | [_, 0, ..] => (narrow(u16::from_le_bytes).into(), 2),
            [0xFE, 0xFF, ..] | [0, ..] => (narrow(u16::from_be_bytes).into(), 2),
            _ => (bytes.into(), 1),
        };
        let first = units.split(is_line_end).map(as_text).find(|line| !line.trim().is_empty()).unwrap_or_default();
        let first = first.trim();
        let is_json = first.starts_with('{') && json::is_whole(first);
        let is_one_whole = first.starts_with('<') || (json::begins_like_json(first) && !is_json);
        (!is_one_whole).then_some(Self { units, width, ends_within_unit: !bytes.len().is_multiple_of(width), is_json })
    }

    /// The length through the last line end.
    pub fn ended(&self) -> usize {
        (self.units.len() - last_line(&self.units).len()) * self.width
    }

    /// Whether the last row has nothing to show that it is whole.
    pub fn has_open_row(&self) -> bool {
        let row = last_line(&self.units);
        self.ends_within_unit || !(is_blank(row) || (self.is_json && json::is_whole(&as_text(row))))
    }

    /// Whether a row begins before `at`, and its line end is right there.
    pub fn row_ends_at(&self, at: usize) -> bool {
        let (before, after) = self.units.split_at(at / self.width);
        !is_blank(last_line(before)) && after.first().is_some_and(is_line_end)
    }

    /// Whether a row begins before `at`, and goes on after it.
    pub fn row_spans(&self, at: usize) -> bool {
        let (before, after) = self.units.split_at(at / self.width);
        !is_blank(last_line(before)) && !after.split(is_line_end).next().is_some_and(is_blank)
    }

    /// How many lines were whole when the file had this length.
    pub fn whole_within(&self, length: usize) -> u32 {
        let before = &self.units[..length / self.width];
        line_ends(before) + u32::from(!is_blank(last_line(before)) && !self.row_spans(length))
    }
}
