//! Which CSV cells are rewritten as numbers with a decimal point.

use std::net::Ipv4Addr;

use crate::table::{Mark, Number, may_be_grouped};

/// What a schema makes of a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Text,
    Number,
    Unknown,
}

/// What is known of one column's decimal mark.
#[derive(Clone, Copy)]
pub struct Decimals {
    /// The key `decimal`.
    pub stated_comma: Option<bool>,
    pub shown: Mark,
}

/// What becomes of a cell.
pub enum Cell {
    AsWritten,
    Rewritten(String),
    /// It depends on whether a number is wanted, so it waits for the document's schema and [`Decimals::settle`].
    Doubtful,
}

/// The cell may be a thousand times what it seems.
pub struct Ambiguous;

impl Decimals {
    fn has_commas(self) -> bool {
        self.stated_comma.unwrap_or(self.shown == Mark::Comma)
    }

    pub fn read(self, cell: &str) -> Cell {
        let has_comma = cell.contains(',');
        if !has_comma && !self.has_commas() && self.shown != Mark::Unclear {
            return Cell::AsWritten;
        }
        match Number::parse(cell, ',') {
            Some(number) if has_comma && self.has_commas() => Cell::Rewritten(number.plain()),
            Some(number) if has_comma || number.is_grouped() => Cell::Doubtful,
            None if has_comma && Number::parse(cell, '.').is_some() => Cell::Doubtful,
            _ => Cell::AsWritten,
        }
    }

    /// `None` leaves the cell as it is.
    pub fn settle(self, cell: &str, wanted: Wanted) -> Result<Option<String>, Ambiguous> {
        let plain = |decimal| Ok(Number::parse(cell, decimal).map(|number| number.plain()));
        let is_number = wanted == Wanted::Number;
        if wanted == Wanted::Text || (cell.contains(',') && !is_number) {
            return Ok(None);
        }
        match self.stated_comma {
            Some(false) => plain('.'),
            // A file with decimal points, and no decimal comma, contradicts the key.
            Some(true) if may_be_grouped(cell, '.') && self.shown == Mark::Point => Err(Ambiguous),
            Some(true) if is_number || (cell.contains('.') && cell.parse::<Ipv4Addr>().is_err()) => plain(','),
            Some(true) => Ok(None),
            None if may_be_grouped(cell, ',') && self.shown == Mark::Point => plain('.'),
            None if may_be_grouped(cell, ',') => Err(Ambiguous),
            None if may_be_grouped(cell, '.') && (is_number || self.has_commas()) => Err(Ambiguous),
            None if is_number => plain(if Number::parse(cell, ',').is_some() { ',' } else { '.' }),
            None => Ok(None),
        }
    }
}
