//! What is asked of a unit, and the ways in which asking fails.

use std::fmt;
use std::sync::Arc;

use super::{Address, Table};
use crate::value::Quality;

/// Registers or bits that follow each other. It is never empty, and never runs past the end of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub table: Table,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Cut short at the end of the table.
    pub fn new(table: Table, start: u16, count: u16) -> Self {
        Self { table, start: start.into(), end: (u32::from(start) + u32::from(count)).min(1 << 16) }
    }

    pub fn count(self) -> u32 {
        self.end - self.start
    }

    pub fn first(self) -> Address {
        Address { table: self.table, offset: self.start as u16, bit: None }
    }

    /// The least span that holds both.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self { table: self.table, start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// This span's part of `values`, which were read from `whole`.
    pub fn within(self, whole: Self, values: &[u16]) -> &[u16] {
        &values[(self.start - whole.start) as usize..(self.end - whole.start) as usize]
    }
}

impl fmt::Display for Span {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "{}", self.first())?;
        if self.count() > 1 { write!(to, "-{}", self.end - 1) } else { Ok(()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Read(Span),
    WriteCoil(u16, bool),
    WriteRegister(u16, u16),
    WriteRegisters(u16, Vec<u16>),
    /// Sets or clears the bits of `mask`. The device itself keeps the others.
    WriteBits {
        offset: u16,
        mask: u16,
        set: bool,
    },
}

impl Request {
    pub fn function(&self) -> u8 {
        match self {
            Self::Read(Span { table: Table::Coil, .. }) => 1,
            Self::Read(Span { table: Table::Discrete, .. }) => 2,
            Self::Read(Span { table: Table::Holding, .. }) => 3,
            Self::Read(Span { table: Table::Input, .. }) => 4,
            Self::WriteCoil(..) => 5,
            Self::WriteRegister(..) => 6,
            Self::WriteRegisters(..) => 16,
            Self::WriteBits { .. } => 22,
        }
    }

    pub fn span(&self) -> Span {
        match self {
            Self::Read(span) => *span,
            Self::WriteCoil(offset, _) => Span::new(Table::Coil, *offset, 1),
            Self::WriteRegister(offset, _) | Self::WriteBits { offset, .. } => Span::new(Table::Holding, *offset, 1),
            Self::WriteRegisters(offset, values) => Span::new(Table::Holding, *offset, values.len() as u16),
        }
    }
}

/// One number for each register or bit that was read. Empty for a write.
pub type Reply = Result<Vec<u16>, Fault>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    NotConnected(Arc<str>),
    #[error("no reply within `timeout`")]
    Silent,
    #[error("{0}")]
    Garbled(Flaw),
    #[error("exception {0} ({name})", name = exception_name(*.0))]
    Exception(u8),
}

/// What is off in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Transaction(Stray),
    #[error("a reply that bears unit id {0}")]
    Unit(u8),
    /// On RTU the library does not tell which.
    #[error("a reply that bears another unit id")]
    SomeUnit,
    #[error("a reply with another function code")]
    Function,
    #[error("a reply whose byte count is {got} in place of {wanted}")]
    ByteCount { got: usize, wanted: usize },
    #[error("a reply that confirms a write to another address")]
    Address,
    #[error("a malformed reply")]
    Malformed,
    #[error("bytes that make no valid reply")]
    Noise,
}

/// The transaction id of a reply that is not the request's. It is left out of the text, as it may differ each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stray {
    /// It is that of a request shortly before.
    #[error("a reply that came after `timeout`")]
    Late(u16),
    #[error("a reply whose transaction id is not the request's")]
    Unknown(u16),
}

impl Stray {
    /// How many requests a reply may be behind and still be known as late.
    const MOST_BEHIND: u16 = 64;

    /// A line numbers its requests one by one.
    pub fn new(got: u16, sent: u16) -> Self {
        if sent.wrapping_sub(got) <= Self::MOST_BEHIND { Self::Late(got) } else { Self::Unknown(got) }
    }

    pub fn id(self) -> u16 {
        let (Self::Late(id) | Self::Unknown(id)) = self;
        id
    }
}

impl Fault {
    pub const ILLEGAL_FUNCTION: Self = Self::Exception(1);
    /// Some devices answer a hole with this.
    pub const DEVICE_FAILURE: Self = Self::Exception(4);

    /// The unit itself gave no usable answer. Exceptions 10 and 11 come from a gateway.
    pub fn is_unanswered(&self) -> bool {
        !matches!(self, Self::Exception(..=9 | 12..))
    }

    /// A smaller read may succeed. Devices answer a hole with exception 2, and too long a read with 2 or 3.
    pub fn is_about_addresses(&self) -> bool {
        matches!(self, Self::Exception(2 | 3))
    }

    pub fn quality(&self) -> Quality {
        match self {
            Self::NotConnected(_) => Quality::NOT_CONNECTED,
            Self::Silent | Self::Garbled(Flaw::Transaction(Stray::Late(_))) | Self::Exception(10 | 11) => {
                Quality::Bad("BadTimeout")
            }
            Self::Garbled(_) => Quality::Bad("BadCommunicationError"),
            Self::Exception(1) => Quality::Bad("BadNotSupported"),
            Self::Exception(2 | 3) => Quality::Bad("BadIllegalAddress"),
            Self::Exception(_) => Quality::Bad("BadDeviceFailure"),
        }
    }
}

/// MODBUS Application Protocol V1.1b3, section 7.
fn exception_name(code: u8) -> &'static str {
    match code {
        1 => "illegal function",
        2 => "illegal data address",
        3 => "illegal data value",
        4 => "device failure",
        5 => "still working",
        6 => "device busy",
        8 => "memory parity error",
        10 => "the gateway has no path to the unit",
        11 => "the unit did not answer the gateway",
        _ => "not a standard code",
    }
}
