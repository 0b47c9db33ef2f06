//! Addresses as people write them, and as they go on the wire.

use std::fmt;
use std::str::FromStr;

/// In the order in which a cycle reads them: a flag is read before the data that it announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Coil,
    Discrete,
    Holding,
    Input,
}

impl Table {
    const ALL: [Self; 4] = [Self::Coil, Self::Discrete, Self::Holding, Self::Input];

    pub fn name(self) -> &'static str {
        ["coil", "discrete", "holding", "input"][self as usize]
    }

    /// The first digit of an address in a manual.
    fn digit(self) -> char {
        ['0', '1', '4', '3'][self as usize]
    }

    pub fn holds_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }

    pub fn is_writable(self) -> bool {
        matches!(self, Self::Coil | Self::Holding)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub table: Table,
    /// Counts from 0.
    pub offset: u16,
    pub bit: Option<u8>,
}

impl Address {
    /// The form that counts from 1: `40001`.
    pub fn as_in_manuals(self) -> String {
        let number = u32::from(self.offset) + 1;
        format!("{}{number:0width$}", self.table.digit(), width = if number > 9999 { 5 } else { 4 })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "{}:{}", self.table.name(), self.offset)?;
        self.bit.map_or(Ok(()), |bit| write!(to, ".{bit}"))
    }
}

/// Why a text is no address. Each names the text, or the part of it that is wrong.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error("`{0}` is no address; write it like `holding:0` or `40001`")]
    Malformed(String),
    #[error("`{0}` is no table; write holding, input, coil or discrete")]
    UnknownTable(String),
    #[error("`{0}` is no address; they run from 0 to 65535")]
    BadOffset(String),
    /// It may be a coil whose zeros a spreadsheet dropped, or a register's offset.
    #[error("`{text}` is ambiguous; write `coil:{}` or `holding:{number}`", number.saturating_sub(1))]
    Ambiguous { text: String, number: u16 },
    #[error(
        "`{text}` is out of range: this form runs from {digit}0001 (`{name}:0`) to {digit}65536",
        digit = table.digit(),
        name = table.name()
    )]
    OutOfRange { text: String, table: Table },
    #[error("`{0}` is one bit already; leave out the `.`")]
    BitOfBit(String),
    #[error("`{0}` names no bit of a register; they are .0 to .15")]
    BadBit(String),
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        // A spreadsheet with a decimal comma saves 40001.3 as 40001,3.
        let (place, bit) = text.split_once(['.', ',']).map_or((text, None), |(place, bit)| (place, Some(bit)));
        let (table, offset) = match place.split_once(':') {
            Some((table, offset)) => from_zero(table.trim(), offset.trim())?,
            None => from_one(place, text)?,
        };
        let bit = match bit.map(|bit| bit.parse().ok().filter(|number| *number < 16 && bit.len() <= 2)) {
            Some(_) if table.holds_bits() => return Err(AddressError::BitOfBit(text.into())),
            Some(None) => return Err(AddressError::BadBit(text.into())),
            bit => bit.flatten(),
        };
        Ok(Self { table, offset, bit })
    }
}

/// The form `holding:0`, which counts from 0.
fn from_zero(name: &str, offset: &str) -> Result<(Table, u16), AddressError> {
    let table = Table::ALL.into_iter().find(|table| table.name().eq_ignore_ascii_case(name));
    let table = table.ok_or_else(|| AddressError::UnknownTable(name.into()))?;
    let number = match offset.to_ascii_lowercase().strip_prefix("0x") {
        Some(hex) => u16::from_str_radix(hex, 16),
        None => offset.parse(),
    };
    Ok((table, number.map_err(|_| AddressError::BadOffset(offset.into()))?))
}

/// The form `40001`, which counts from 1. `text` is the whole address.
fn from_one(digits: &str, text: &str) -> Result<(Table, u16), AddressError> {
    let number = digits.parse::<u32>().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()));
    let number = number.ok_or_else(|| AddressError::Malformed(text.into()))?;
    let table = Table::ALL.into_iter().find(|table| digits.starts_with(table.digit()));
    let Some(table) = table.filter(|_| matches!(digits.len(), 5 | 6)) else {
        return Err(match u16::try_from(number) {
            Ok(number) => AddressError::Ambiguous { text: text.into(), number },
            Err(_) => AddressError::Malformed(text.into()),
        });
    };
    let offset = digits[1..].parse::<u32>().ok().and_then(|number| u16::try_from(number.checked_sub(1)?).ok());
    Ok((table, offset.ok_or_else(|| AddressError::OutOfRange { text: text.into(), table })?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_its_wire_address() {
        for (text, wire) in [
            ("holding:0", "holding:0"),
            ("Input: 0x10", "input:16"),
            ("40001", "holding:0"),
            ("400001", "holding:0"),
            ("465536", "holding:65535"),
            ("30010.15", "input:9.15"),
            ("10001", "discrete:0"),
            ("00001", "coil:0"),
            ("000100", "coil:99"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.to_string(), wire);
            assert_eq!(address.as_in_manuals().parse(), Ok(Address { bit: None, ..address }));
        }
    }

    #[test]
    fn a_doubtful_address_is_refused_with_the_fix() {
        for (text, fix) in [
            ("1", "write `coil:0` or `holding:1`"),
            ("4001", "ambiguous"),
            ("50001", "ambiguous"),
            ("40000", "from 40001"),
            ("465537", "out of range"),
            ("holding:65536", "0 to 65535"),
            ("holdng:1", "write holding"),
            ("40001.16", ".0 to .15"),
            ("40,001", "ambiguous"),
            ("coil:1.2", "one bit already"),
            ("é0001", "no address"),
            ("", "no address"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }
}
