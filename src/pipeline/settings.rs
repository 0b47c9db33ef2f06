//! The pipeline keys of one source, checked and compiled.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::Schema;
use crate::expr::fields::{FieldExpr, Root};

#[derive(Debug, Default)]
pub struct Pipeline {
    /// How many layers of gzip there are.
    pub gzip: usize,
    pub encoding: Option<&'static Encoding>,
    /// Empty means each format, with no options.
    pub disassemblers: Vec<Disassembler>,
    pub document_type: Option<FieldExpr>,
    pub schemas: Vec<(Arc<str>, Schema)>,
    pub validate: Vec<FieldExpr>,
    pub party: Option<Party>,
    pub map: Vec<(Arc<str>, FieldExpr)>,
    pub time: Option<Time>,
    pub exactly_once: Option<ExactlyOnce>,
    pub recoverable: bool,
    pub first_match: bool,
    pub errors_to: Option<ErrorsTo>,
}

#[derive(Clone, Debug)]
pub enum Disassembler {
    Json { envelope: Option<String> },
    JsonLines,
    Xml { envelope: Option<String> },
    Csv(Csv),
}

/// What is `None` is told from the text.
#[derive(Clone, Debug, Default)]
pub struct Csv {
    pub delimiter: Option<u8>,
    pub decimal_comma: Option<bool>,
    pub skip_lines: Option<usize>,
    /// The names of the columns, for text that has no heading.
    pub columns: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct Party {
    pub key: FieldExpr,
    /// Without a table, the key is the party.
    pub table: Option<std::collections::HashMap<String, Arc<str>>>,
}

#[derive(Debug)]
pub struct Time {
    pub from: FieldExpr,
    pub format: Option<String>,
    pub zone: TimeZone,
    /// Without it, a local time that a change of the clocks repeats or skips is a bad time.
    pub clock_change: Option<ClockChange>,
}

/// Which offset a local time has if a change of the clocks repeats or skips it.
#[derive(Clone, Copy, Debug)]
pub enum ClockChange {
    Before,
    After,
}

#[derive(Debug)]
pub struct ExactlyOnce {
    /// `None` is the `uuid` of the document's envelope.
    pub id: Option<FieldExpr>,
    pub history: Option<Duration>,
    pub resolver: Option<Resolver>,
}

#[derive(Debug)]
pub struct Resolver {
    /// A program and its arguments, run with no shell.
    pub command: Vec<String>,
    /// The folder of the file that names the command.
    pub directory: PathBuf,
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct ErrorsTo {
    pub topic: Arc<str>,
    /// `None` is the first that the source's documents are sent to.
    pub destination: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Folder,
    Mqtt,
    OpcUa,
}

impl Transport {
    /// What expressions may name of a document that came this way.
    pub fn roots(self) -> Vec<Root> {
        let own = match self {
            Self::Folder => {
                Some(Root { fields: Some(["name", "stem", "modified"].map(String::from).into()), ..Root::new("file") })
            }
            Self::Mqtt => Some(Root::new("topic")),
            Self::OpcUa => None,
        };
        [Root::new("doc")].into_iter().chain(own).chain(["document_type", "party"].map(Root::new)).collect()
    }
}
