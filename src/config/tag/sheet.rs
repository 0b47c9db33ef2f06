//! `tags_file`: a spreadsheet's export, one tag a row.
//!
//! The heading is the first row with a `name` column, and shows which separator the file uses.

use std::ops::Range;
use std::sync::Arc;

use super::cell;
use crate::config::{File, Item, Keys, Node, Place, Problems, Shape, closest, files};
use crate::pipeline::{SEPARATORS, csv_reader};

/// How far down the heading may stand.
const TITLE_ROWS: usize = 100;
const MOST_COLUMNS: usize = 1000;

struct Row {
    /// As a spreadsheet or an editor counts: from 1, with empty rows.
    number: usize,
    span: Range<usize>,
    cells: csv::StringRecord,
}

struct Sheet<'a> {
    file: Arc<File>,
    separator: u8,
    heading: Row,
    problems: &'a Problems,
}

/// A column that is read: its position, its key and its heading's place.
type Column = (usize, String, Place);

/// Hands over each tag with its row. `None` if some could not be.
pub fn read(item: Item<'_>, keys: Keys, declare: &mut impl FnMut(Item<'_>, Option<usize>)) -> Option<()> {
    let path = item.path()?;
    let text = files::read_text(&path).map_err(|cause| item.unreadable(&cause)).ok()?;
    let file = File::new(path, text.replace("\r\n", "\n").replace('\r', "\n"));
    let Some((separator, heading)) = heading(&file.text) else {
        item.error(format_args!("{} has no heading with a `name` column", file.path.display()))
            .help("above the tags goes a row that names the columns: `name`, and keys of a tag. Save it as CSV");
        return None;
    };
    let sheet = Sheet { file, separator, heading, problems: item.problems };
    let columns = sheet.columns(keys)?;
    let rows = rows(&sheet.file.text, separator).filter(|row| row.number > sheet.heading.number);
    rows.map(|row| sheet.tag(&row, &columns, keys, declare)).fold(Some(()), Option::and)
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv_reader(text.as_bytes(), separator);
    let (mut end, mut number) = (0, 0);
    std::iter::from_fn(move || {
        let mut cells = csv::StringRecord::new();
        reader.read_record(&mut cells).ok().filter(|more| *more)?;
        let from = std::mem::replace(&mut end, reader.position().byte() as usize);
        let empty_rows = text[from..end].bytes().take_while(|byte| *byte == b'\n').count();
        number += empty_rows + 1;
        Some(Row { number, span: from + empty_rows..from + text[from..end].trim_end_matches('\n').len(), cells })
    })
}

/// Of the rows with a `name` cell, the fullest. Excel's `sep=;` line is one more title.
fn heading(text: &str) -> Option<(u8, Row)> {
    let named = |row: &Row| row.cells.iter().any(|cell| cell::bare(cell).eq_ignore_ascii_case("name"));
    let candidates = SEPARATORS
        .into_iter()
        .flat_map(|separator| rows(text, separator).take(TITLE_ROWS).filter(named).map(move |row| (separator, row)));
    candidates.min_by_key(|(_, row)| std::cmp::Reverse(row.filled()))
}

/// The part after `meta.` keeps its letter case, unless the heading's own was changed.
fn key_of(heading: &str) -> String {
    if heading.starts_with("meta.") { heading.into() } else { heading.to_lowercase() }
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", cell::bare)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell::bare(cell).is_empty()).count()
    }
}

impl Sheet<'_> {
    fn place(&self, row: &Row, column: usize) -> Place {
        let (line, text) = (&self.file.text[row.span.clone()], row.cell(column));
        // Quotes only lengthen a row, so the cell starts no earlier than this.
        let least = line.floor_char_boundary(row.cells.range(column).map_or(0, |range| range.start) + column);
        let start = line[least..].find(text).filter(|_| !text.is_empty()).map(|at| row.span.start + least + at);
        self.file.place(start.map_or(row.span.clone(), |start| start..start + text.len()))
    }

    /// The `name` column comes first.
    fn columns(&self, keys: Keys) -> Option<Vec<Column>> {
        let (errors, whole_row) = (self.problems.error_count(), self.file.place(self.heading.span.clone()));
        let keys = || keys.iter().copied().flatten();
        let is_key = |key: &str| key == "name" || key.starts_with("meta.") || keys().any(|known| known.name == key);
        let titled = (0..self.heading.cells.len()).filter(|column| !self.heading.cell(*column).is_empty());
        if titled.clone().count() > MOST_COLUMNS {
            self.problems.error(&whole_row, format_args!("a tag list has at most {MOST_COLUMNS} columns"));
            return None;
        }
        let all = titled.map(|column| (column, key_of(self.heading.cell(column)), self.place(&self.heading, column)));
        let (mut columns, others): (Vec<Column>, Vec<Column>) = all.partition(|(_, key, _)| is_key(key));
        columns.sort_by_key(|(_, key, _)| (key != "name", key.clone()));
        for pair in columns.windows(2).filter(|pair| pair[0].1 == pair[1].1) {
            self.problems.error(&pair[1].2, format_args!("two columns are named `{}`", pair[1].1));
        }
        let absent = || keys().filter(|key| columns.iter().all(|(_, name, _)| name != key.name));
        others.iter().for_each(|column| self.unknown(column, absent().map(|key| key.name).collect()));
        for key in absent().filter(|key| key.required && self.problems.error_count() == errors) {
            self.problems.error(&whole_row, format_args!("there is no `{}` column", key.name)).help(key.help);
        }
        (self.problems.error_count() == errors).then_some(columns)
    }

    /// To ignore `Byte order` or `scal` would give wrong values.
    fn unknown(&self, (column, heading, place): &Column, absent: Vec<&str>) {
        let written = self.heading.cell(*column);
        let word = |key: &&str| heading.split(|c: char| !c.is_alphabetic()).any(|word| word == *key);
        let ending = |key: &&str| key.len() > 3 && heading.ends_with(key);
        match closest(heading, absent.iter().copied())
            .or_else(|| absent.into_iter().find(|key| word(key) || ending(key)))
        {
            Some(key) => self
                .problems
                .error(place, format_args!("the column `{written}` looks like a misspelt `{key}`"))
                .help(format_args!("name it `{key}`, or `meta.{}` if it is only a note", heading.replace(' ', "_"))),
            None => self
                .problems
                .warning(place, format_args!("the column `{written}` is no key of a tag, and is ignored"))
                .help(format_args!("name it `meta.{}` to use it in messages", heading.replace(' ', "_"))),
        };
    }

    fn tag(
        &self,
        row: &Row,
        columns: &[Column],
        keys: Keys,
        declare: &mut impl FnMut(Item<'_>, Option<usize>),
    ) -> Option<()> {
        let ((name_column, ..), others) = columns.split_first()?;
        let (name, whole_row) = (row.cell(*name_column), self.file.place(row.span.clone()));
        let filled = || others.iter().filter(|(column, ..)| !row.cell(*column).is_empty());
        if let Some((message, help)) = self.flaw(row, name.is_empty() && filled().next().is_some()) {
            self.problems.error(&whole_row, format_args!("row {} {message}", row.number)).help(help);
            return None;
        }
        if name.is_empty() || columns.iter().all(|(column, key, _)| row.cell(*column).eq_ignore_ascii_case(key)) {
            return Some(());
        }
        if row.filled() == 1 {
            self.problems.warning(&whole_row, format_args!("row {} holds one text alone, and is ignored", row.number));
            return Some(());
        }
        let cells = filled().map(|(column, key, heading)| {
            (
                key.as_str(),
                heading,
                cell::node(key, row.cell(*column), self.place(row, *column), self.separator, self.problems),
            )
        });
        let node = Node::row(whole_row, cells);
        declare(Item::new(name, &node, Shape::Table(keys), self.problems), Some(row.number));
        Some(())
    }

    /// What shows that a row's cells are not where they belong.
    fn flaw(&self, row: &Row, nameless: bool) -> Option<(&'static str, &'static str)> {
        let written = &self.file.text[row.span.clone()];
        if written.contains('\n') && written.matches('"').count() % 2 == 1 {
            Some(("has a quote that is never closed", "close it, or write a quote within a quoted cell as \"\""))
        } else if (self.heading.cells.len()..row.cells.len()).any(|column| !row.cell(column).is_empty()) {
            Some(("has more cells than the heading", "a cell that holds the separator, as in 0,1, goes in quotes"))
        } else {
            nameless.then_some(("has no name", "fill in its `name`, or remove the row"))
        }
    }
}
