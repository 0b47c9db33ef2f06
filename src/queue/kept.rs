//! What a record holds when it is no message yet, and the rows by which documents are looked up.
//!
//! The fields and variants of [`Kept`], in their order, and the keys here are part of the queue's format.

use redb::ReadableTable as _;
use serde::{Deserialize, Serialize};

use super::store::{Rows, page};
use super::{Age, Error, Key, LaneId, Page, PageRequest, Record, format};
use crate::document::{Outcome, Part, SetAside};

/// One step through the marks looks at no more than this.
const MARKS_IN_A_STEP: usize = 4000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kept {
    SetAside(SetAside),
    /// `used` says that a part which its join keeps has gone into a record.
    Part {
        part: Part,
        used: bool,
    },
    /// Outcomes that wait for their turn, or for a lookup, and their size.
    Batch(u64, Vec<Outcome>),
}

impl Kept {
    pub fn size(&self) -> u64 {
        match self {
            Self::SetAside(aside) => (aside.interchange.bytes.len() + aside.failure.reason.len()) as u64,
            // With its row in the index.
            Self::Part { part, .. } => (96 + part.data.len() + 2 * part.activation.len()) as u64,
            Self::Batch(size, _) => *size,
        }
    }
}

/// The key of a mark, which says that something was seen, or the start of the keys of some waiting parts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub(super) Vec<u8>);

impl Name {
    /// A document's id in the history of its source.
    pub fn document(source: &str, id: &str) -> Self {
        Self::new(format::MARK, &["source", source], id)
    }

    /// An activation for which an `only_one` join has fired.
    pub fn fired(join: &str, activation: &str) -> Self {
        Self::new(format::MARK, &["join", join], activation)
    }

    pub fn parts(join: &str, notification: &str, activation: &str) -> Self {
        Self::new(format::PART, &[join, notification], activation)
    }

    /// No name is the start of another. Short text stands as it is, so serial numbers that count up share a page.
    fn new(letter: u8, owners: &[&str], text: &str) -> Self {
        let mut key = vec![letter];
        owners.iter().for_each(|owner| key.extend(owner.bytes().chain([0])));
        match u8::try_from(text.len()) {
            Ok(length @ ..=64) => key.extend([length].into_iter().chain(text.bytes())),
            _ => key
                .extend([u8::MAX].iter().chain(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref())),
        }
        Self(key)
    }

    /// The key of one of the parts of this name. They sort oldest first.
    #[must_use]
    pub fn at(&self, created: Age, position: u64) -> Self {
        Self([&self.0[..], &created.to_be_bytes(), &position.to_be_bytes()].concat())
    }

    /// What a mark counts towards `max_queue_size`.
    pub fn size(&self) -> u64 {
        self.0.len() as u64 + 32
    }
}

#[derive(Debug)]
pub enum Query {
    Page(PageRequest),
    Lookup {
        marks: Vec<Name>,
        parts: Vec<PartsRequest>,
    },
    /// The marks that have run out by this age, from this one on.
    OldMarks(Age, Option<Name>),
    /// All that a source has noted.
    Notes(std::sync::Arc<str>),
}

/// The oldest parts of one name.
#[derive(Debug)]
pub struct PartsRequest {
    pub name: Name,
    pub since: Age,
    pub most: usize,
}

#[derive(Debug)]
pub enum Answer {
    Page(Page),
    /// The marks that exist, each with the age at which it runs out, and the parts that were asked for.
    Lookup {
        marks: Vec<(Name, Age)>,
        parts: Vec<(Name, Vec<(Key, Record)>)>,
    },
    OldMarks(OldMarks),
    Notes(Vec<(String, Vec<u8>)>),
}

#[derive(Debug)]
pub struct OldMarks {
    pub names: Vec<Name>,
    pub looked_at: usize,
    /// When the first of the others runs out.
    pub soonest: Age,
    pub next: Option<Name>,
}

impl Query {
    pub(super) fn run(self, rows: &Rows) -> Result<Answer, Error> {
        Ok(match self {
            Self::Page(request) => Answer::Page(page(rows, request, 0)?),
            Self::Lookup { marks, parts } => Answer::Lookup {
                marks: marks.into_iter().filter_map(|name| mark(rows, name).transpose()).collect::<Result<_, _>>()?,
                parts: parts.into_iter().map(|request| request.run(rows)).collect::<Result<_, _>>()?,
            },
            Self::OldMarks(age, from) => Answer::OldMarks(old_marks(rows, age, from)?),
            Self::Notes(source) => Answer::Notes(notes(rows, &source)?),
        })
    }
}

fn mark(rows: &Rows, name: Name) -> Result<Option<(Name, Age)>, Error> {
    let until = rows.get(&name.0[..])?.map(|row| format::decode(row.value())).transpose()?;
    Ok(until.map(|until| (name, until)))
}

impl PartsRequest {
    fn run(self, rows: &Rows) -> Result<(Name, Vec<(Key, Record)>), Error> {
        let (first, last, mut found) = (self.name.at(self.since, 0), self.name.at(Age::MAX, u64::MAX), Vec::new());
        for row in rows.range(&first.0[..]..=&last.0[..])?.take(self.most) {
            let (index, lane) = row?;
            let key = Key { lane: format::decode::<LaneId>(lane.value())?, position: format::number(index.value())? };
            let record = rows.get(&format::record_key(key)[..])?;
            let record = record.ok_or_else(|| Error::Damaged("a waiting part is missing".into()))?;
            found.push((key, format::decode(record.value())?));
        }
        Ok((self.name, found))
    }
}

fn old_marks(rows: &Rows, age: Age, from: Option<Name>) -> Result<OldMarks, Error> {
    let from = from.map_or(vec![format::MARK], |name| name.0);
    let mut old = OldMarks { names: Vec::new(), looked_at: 0, soonest: Age::MAX, next: None };
    for row in rows.range(&from[..]..&[format::MARK + 1][..])? {
        let (key, row) = row?;
        if old.looked_at == MARKS_IN_A_STEP {
            old.next = Some(Name(key.value().into()));
            break;
        }
        old.looked_at += 1;
        match format::decode::<Age>(row.value())? {
            until if until <= age => old.names.push(Name(key.value().into())),
            until => old.soonest = old.soonest.min(until),
        }
    }
    Ok(old)
}

fn notes(rows: &Rows, source: &str) -> Result<Vec<(String, Vec<u8>)>, Error> {
    let [first, end] = [0, 1].map(|end| [&[format::NOTE], source.as_bytes(), &[end]].concat());
    let mut notes = Vec::new();
    for row in rows.range(&first[..]..&end[..])? {
        let (key, row) = row?;
        notes.push((format::text(&key.value()[first.len() - 1..])?.into(), format::decode(row.value())?));
    }
    Ok(notes)
}
