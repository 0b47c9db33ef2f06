//! Tables in text, as benches and spreadsheets write them. Documents and tag lists are both read here.
//!
//! A *reading* is a delimiter and a heading row. It counts only if it explains the whole text: notes above the
//! heading, names in it, and rows that fit it below. Text with two such readings is refused, and both are named.
//!
//! The first rows propose a few readings (`heading`), and one pass over the text tries each (`body`). So time grows
//! with the text, and memory does not.

mod body;
mod heading;
mod looks;
mod number;
mod rows;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

pub use body::Misfit;
use body::{Layout, Survey};
use heading::{Head, Proposal};
pub use number::{Mark, Number, may_be_grouped};
use rows::Cursor;
pub use rows::{Row, Rows};

/// The delimiters that are tried where none is stated.
pub const DELIMITERS: [u8; 4] = [b';', b',', b'\t', b'|'];
pub const MOST_COLUMNS: usize = 20_000;

/// What the caller knows of the text. What is `None` is told from the text.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub delimiter: Option<u8>,
    /// Lines to pass over. The heading is then the next row with two filled cells, and no other.
    pub skip_lines: Option<usize>,
    pub heading: Heading<'a>,
}

#[derive(Clone, Copy)]
pub enum Heading<'a> {
    /// A row of any names, at least so many.
    Names { least: usize },
    /// A row with the name `key`, and one that `is_known` takes. The caller judges the rows below for itself.
    Known { key: &'a str, is_known: &'a dyn Fn(&str) -> bool },
    /// There is none, and the table has so many columns.
    Absent { columns: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub delimiter: u8,
    /// The heading's line, from 1.
    pub heading: Option<usize>,
}

impl Reading {
    /// The line right under the heading, if that could be its second row: it has no value, and stands over one.
    pub fn second_heading_line(self, text: &str) -> Option<usize> {
        let mut rows = Rows::new(text, Cursor::START.at_line(text, self.heading?), self.delimiter).skip(1);
        let (row, below) = (rows.next()?, rows.next()?);
        let is_heading = !row.follows_gap && !row.texts().any(looks::is_value);
        (is_heading && !looks::names_over_values(&row, &below).is_empty()).then_some(row.start.line)
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` between cells", char::from(self.delimiter).escape_debug())?;
        self.heading.iter().try_for_each(|line| write!(f, " and the heading in line {line}"))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// No row could be a heading.
    NoTable,
    Ambiguous([Reading; 2]),
    /// No reading counts. This is where the likeliest one fails.
    Unexplained {
        reading: Reading,
        line: usize,
        fault: Fault,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// The heading holds this cell, which is data and no name.
    DataInHeading(String),
    TooManyColumns,
    OpenQuote,
    /// The row heads other columns than the heading does.
    SecondHeading,
    /// Another delimiter divides the first row than divides the heading.
    OtherDelimiter,
    /// Most rows do not fit the heading, and this is the first.
    Rows(Misfit),
    /// The heading stands below rows that may be data, and has none under it.
    NoRows,
}

/// The one reading of a text. Methods that take the text must be given that same text.
pub struct Table {
    pub reading: Reading,
    /// What the file shows of each column's decimal mark.
    pub marks: Vec<Mark>,
    layout: Layout,
}

/// A reading that counts.
struct Candidate {
    proposal: Proposal,
    layout: Layout,
    survey: Survey,
}

impl Table {
    pub fn find(text: &str, options: Options<'_>) -> Result<Self, Unreadable> {
        let (declared, start) = Cursor::START.after_sep_line(text);
        let start = start.at_line(text, options.skip_lines.unwrap_or(0) + 1);
        let stated = options.delimiter.or(declared);
        let options = Options { delimiter: stated, ..options };
        let delimiters = stated.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let heads: Vec<Head> = delimiters.iter().map(|delimiter| Head::new(text, start, *delimiter)).collect();

        let (mut candidates, mut failures) = (Vec::new(), Vec::new());
        for proposal in heading::propose(&heads, options) {
            let (likelihood, reading) = (proposal.likelihood, proposal.reading);
            match Candidate::new(text, proposal, options) {
                Ok(candidate) => candidates.push(candidate),
                Err((line, fault)) => failures.push((likelihood, Unreadable::Unexplained { reading, line, fault })),
            }
        }
        let Some(chosen) = choose(candidates)? else {
            let likeliest = failures.into_iter().max_by_key(|(likelihood, _)| *likelihood);
            return Err(likeliest.map_or(Unreadable::NoTable, |(_, failure)| failure));
        };
        let Candidate { proposal: Proposal { reading, follows_pairs, .. }, layout, survey } = chosen;
        if follows_pairs && survey.fitting == 0 {
            return Err(Unreadable::Unexplained { reading, line: layout.body.line - 1, fault: Fault::NoRows });
        }
        Ok(Self { reading, marks: survey.numbers.marks(reading.delimiter), layout })
    }

    pub fn heading<'a>(&self, text: &'a str) -> Option<Row<'a>> {
        self.layout.heading(text)
    }

    /// The rows below the heading.
    pub fn rows<'a>(&self, text: &'a str) -> Rows<'a> {
        Rows::new(text, self.layout.body, self.reading.delimiter)
    }

    /// Reads a row again, from its span. Its line and number are not known.
    pub fn row<'a>(&self, text: &'a str, span: &Range<usize>) -> Row<'a> {
        let start = Cursor { at: span.start, ..Cursor::START };
        Rows::new(text, start, self.reading.delimiter).next().unwrap_or_default()
    }

    /// Why a row is no row of this table, if it is not.
    pub fn misfit(&self, row: &Row) -> Option<Misfit> {
        self.layout.misfit(row)
    }
}

impl Candidate {
    /// An error has its line.
    fn new(text: &str, mut proposal: Proposal, options: Options<'_>) -> Result<Self, (usize, Fault)> {
        if let Some(fault) = proposal.fault.take() {
            return Err((proposal.reading.heading.unwrap_or(1), fault));
        }
        let layout = Layout::new(text, &proposal);
        let survey = layout.survey(text, options)?;
        Ok(Self { proposal, layout, survey })
    }

    fn is_exact(&self) -> bool {
        self.survey.first_misfit.is_none()
    }

    /// Whether this explains something that `other` leaves unexplained, and nothing speaks for `other`.
    fn rules_out(&self, other: &Self) -> bool {
        let (own, others) = (&self.proposal, &other.proposal);
        if own.reading.delimiter == others.reading.delimiter {
            // To prefer the lower heading passes over rows, which takes the evidence of values under its names.
            let is_better = !other.is_exact() || (others.is_prose && !own.is_prose);
            let is_lower = own.reading.heading > others.reading.heading;
            return self.is_exact() && if is_lower { own.heads_values && is_better } else { !other.is_exact() };
        }
        match (self.is_exact(), other.is_exact()) {
            // A table with one bad row must not lose to a wrong delimiter that happens to fit.
            (true, false) => !other.is_plainer_than(self) || other.survey.first_misfit <= own.reading.heading,
            (false, true) => false,
            _ => self.is_plainer_than(other),
        }
    }

    /// Better in one of these ways and worse in none: its delimiter is no punctuation, it passes over fewer lines,
    /// and some row fills it.
    fn is_plainer_than(&self, other: &Self) -> bool {
        let orders = [
            other.proposal.is_prose.cmp(&self.proposal.is_prose),
            other.proposal.reading.heading.cmp(&self.proposal.reading.heading),
            self.survey.has_full_row.cmp(&other.survey.has_full_row),
        ];
        orders.iter().all(|order| order.is_ge()) && orders.iter().any(|order| order.is_gt())
    }
}

fn choose(mut candidates: Vec<Candidate>) -> Result<Option<Candidate>, Unreadable> {
    // No delimiter divides a table of one column, so its readings are all the same.
    if candidates.iter().all(|candidate| candidate.layout.columns == 1) {
        return Ok(candidates.into_iter().min_by_key(|candidate| !candidate.is_exact()));
    }
    let stands = |at: &usize| !candidates.iter().any(|other| other.rules_out(&candidates[*at]));
    let standing: Vec<usize> = (0..candidates.len()).filter(stands).collect();
    let both = |first: usize, second: usize| [first, second].map(|at| candidates[at].proposal.reading);
    match standing[..] {
        [only] => Ok(Some(candidates.swap_remove(only))),
        [first, .., last] => Err(Unreadable::Ambiguous(both(first, last))),
        [] => Err(Unreadable::Ambiguous(both(0, 1))),
    }
}
