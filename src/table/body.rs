//! Whether the rows below a heading fit it.

use std::fmt;

use super::heading::{HEAD_ROWS, Proposal};
use super::looks::{
    data_in, has_digit, holds_other_delimiter, is_code, is_cut_through, is_footer, is_units, is_value,
    names_over_values,
};
use super::number::Evidence;
use super::rows::Cursor;
use super::{Fault, Heading, Options, Row, Rows};

/// Why a row is no row of its table.
#[derive(Debug, PartialEq, Eq)]
pub enum Misfit {
    Long {
        cells: usize,
        columns: usize,
    },
    /// It lacks cells, and is unlike the other rows, as a footer is.
    Short {
        cells: usize,
        columns: usize,
    },
    /// It holds this text alone, with delimiters for the other cells.
    Footer(String),
    /// The text ends within it.
    CutOff,
    /// This cell stands in a column that has no name.
    Unnamed(String),
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Long { cells, columns } => write!(
                f,
                "the row has {cells} cells, and there are {columns} columns; a cell that holds the delimiter goes in quotes"
            ),
            Self::Short { cells, columns } => {
                let cells = crate::words::count(*cells as u64, "cell");
                write!(f, "the row has {cells}, and there are {columns} columns, and it is unlike the other rows")
            }
            Self::Footer(text) => write!(f, "the row holds only `{text}`, as a footer or a subtitle does"),
            Self::CutOff => f.write_str("the text ends within this row; was it cut off?"),
            Self::Unnamed(cell) => write!(f, "`{cell}` stands in a column that has no name"),
        }
    }
}

pub struct Layout {
    delimiter: u8,
    heading: Option<Cursor>,
    has_prose_heading: bool,
    pub body: Cursor,
    pub columns: usize,
    unnamed: Vec<usize>,
    /// The first column in which most full rows have a value or a code, and one such cell. Short rows are held against it.
    model: Option<(usize, String)>,
}

/// What a pass over all rows has found.
pub struct Survey {
    pub fitting: usize,
    pub has_full_row: bool,
    /// Its line.
    pub first_misfit: Option<usize>,
    pub numbers: Evidence,
}

impl Layout {
    pub fn new(text: &str, proposal: &Proposal) -> Self {
        let (delimiter, columns) = (proposal.reading.delimiter, proposal.columns);
        let mut rows = Rows::new(text, proposal.start, delimiter);
        let heading = proposal.reading.heading.and_then(|_| rows.next());
        let unnamed = heading.iter().flat_map(|row| (0..columns).filter(|column| row.cell(*column).is_empty()));
        Self {
            delimiter,
            heading: heading.as_ref().map(|row| row.start),
            has_prose_heading: heading.is_some() && proposal.is_prose,
            body: rows.cursor(),
            columns,
            unnamed: unnamed.collect(),
            model: model(rows, columns),
        }
    }

    pub fn heading<'a>(&self, text: &'a str) -> Option<Row<'a>> {
        Rows::new(text, self.heading?, self.delimiter).next()
    }

    pub fn misfit(&self, row: &Row) -> Option<Misfit> {
        let (cells, columns) = (row.count, self.columns);
        if row.has_open_quote || (cells < columns && !row.has_line_end) {
            Some(Misfit::CutOff)
        } else if row.width > columns {
            Some(Misfit::Long { cells, columns })
        } else if cells < columns && !self.is_like_the_rest(row) {
            Some(Misfit::Short { cells, columns })
        } else if let Some(text) = self.padded_footer(row) {
            Some(Misfit::Footer(text.into()))
        } else {
            let within = self.unnamed.iter().take_while(|column| **column < row.width);
            within.map(|column| row.cell(*column)).find(|cell| !cell.is_empty()).map(|it| Misfit::Unnamed(it.into()))
        }
    }

    /// One cell alone is a subtitle or a footer, unless it stands among rows that begin as it does.
    fn is_like_the_rest(&self, short: &Row) -> bool {
        let marks = |cell: &str| cell.replace(char::is_alphanumeric, "");
        let Some((column, model)) = &self.model else { return short.count > 1 };
        let cell = short.cell(*column);
        match short.count {
            1 => !short.is_last && has_digit(cell) && marks(cell) == marks(model),
            _ => cell.is_empty() || has_digit(cell),
        }
    }

    /// A spreadsheet fills each row up with delimiters. The one text of such a row is a footer if it reads like one,
    /// or stands where other rows have a value or a code.
    fn padded_footer<'a>(&self, row: &'a Row) -> Option<&'a str> {
        let text = row.texts().last().filter(|_| row.filled == 1 && self.columns > 1)?;
        let is_among_codes = self.model.as_ref().is_some_and(|(column, _)| column + 1 == row.width);
        (is_footer(text) || (is_among_codes && !is_value(text) && !is_code(text))).then_some(text)
    }

    /// A reading stands a few bad rows, which its caller refuses one by one. An error has its line.
    pub fn survey(&self, text: &str, options: Options<'_>) -> Result<Survey, (usize, Fault)> {
        let numbers = Evidence::new(self.columns);
        let mut survey = Survey { fitting: 0, has_full_row: false, first_misfit: None, numbers };
        let (heading, mut rows) = (self.heading(text), Rows::new(text, self.body, self.delimiter));
        let (mut row, mut above) = (Row::default(), Row::default());
        let (mut misfits, mut first_misfit) = (0, None);
        while rows.read(&mut row) {
            if let Heading::Known { .. } = options.heading {
                survey.numbers.add(row.texts());
                continue;
            }
            if heading.as_ref().is_some_and(|heading| row.repeats(heading)) {
                continue;
            }
            let line = row.start.line;
            if row.has_open_quote && !row.is_last {
                return Err((line, Fault::OpenQuote));
            }
            if heading.is_some() && self.is_second_heading(&above, &row, options) {
                return Err((above.start.line, Fault::SecondHeading));
            }
            if survey.fitting == 0 && options.delimiter.is_none() && self.is_of_other_table(&row) {
                return Err((line, Fault::OtherDelimiter));
            }
            match self.misfit(&row) {
                None => {
                    survey.fitting += 1;
                    survey.has_full_row |= row.count >= self.columns;
                    survey.numbers.add(row.texts());
                }
                Some(misfit) => {
                    misfits += 1;
                    first_misfit.get_or_insert((line, misfit));
                }
            }
            // A row of units does not part a heading from its values.
            if above.filled < 2 || above.texts().any(is_value) || !is_units(&row) {
                std::mem::swap(&mut row, &mut above);
            }
        }
        match first_misfit {
            Some((line, misfit)) if misfits > survey.fitting => Err((line, Fault::Rows(misfit))),
            first => Ok(Survey { first_misfit: first.map(|(line, _)| line), ..survey }),
        }
    }

    /// Then what was taken for the heading is that table's title.
    fn is_of_other_table(&self, row: &Row) -> bool {
        let is_undivided = row.count == 1 || (self.has_prose_heading && is_cut_through(row));
        self.columns > 1 && is_undivided && holds_other_delimiter(row, self.delimiter)
    }

    /// A word in place of one number is a bad value. It takes more to make a heading of a row.
    fn is_second_heading(&self, row: &Row, below: &Row, options: Options<'_>) -> bool {
        let is_set_apart = row.follows_gap || below.texts().any(is_value);
        if row.filled < 2 || row.texts().any(is_value) || !is_set_apart {
            return false;
        }
        if data_in(row, Some(below)).is_some() || is_units(row) {
            return false;
        }
        let mut over_values = names_over_values(row, below);
        over_values.dedup_by_key(|(_, name)| *name);
        let over_serial = !has_digit(row.cell(0)) && is_code(below.cell(0));
        let is_clear = over_values.iter().filter(|(column, _)| *column > 0).count() + usize::from(over_serial) >= 2
            || (row.follows_gap && over_values.first().is_some_and(|(column, _)| *column == 0));
        let is_wider = row.width > self.columns && below.count > self.columns;
        let has_own_width =
            is_wider || (row.width < self.columns && (row.count, row.width) == (below.count, below.width));
        match (row.follows_gap, has_own_width) {
            (true, true) => !over_values.is_empty() || is_wider,
            (false, false) => is_clear && over_serial && options.skip_lines.is_none() && self.columns > 2,
            _ => is_clear,
        }
    }
}

fn model(rows: Rows, columns: usize) -> Option<(usize, String)> {
    let (mut full, mut with_digit) = (0, vec![(0, String::new()); columns]);
    let is_full = |row: &Row| row.count >= columns && row.width <= columns && row.filled >= columns.min(2);
    for row in rows.take(HEAD_ROWS).filter(is_full) {
        full += 1;
        for ((count, example), cell) in with_digit.iter_mut().zip(row.texts()).filter(|(_, cell)| is_code(cell)) {
            *count += 1;
            cell.clone_into(example);
        }
    }
    let mut columns = with_digit.into_iter().enumerate();
    columns.find(|(_, (count, _))| 2 * count > full).map(|(column, (_, example))| (column, example))
}
