//! What cells and rows look like: data, names, units or prose.

use super::{DELIMITERS, Row};

/// What stands under a name and is neither data nor another name: units, and the words for no value.
const UNITS: &[&str] = &[
    "s", "sec", "ms", "us", "µs", "min", "h", "hz", "khz", "rpm", "m", "cm", "mm", "um", "µm", "in", "inch", "g", "kg",
    "lb", "n", "kn", "nm", "ncm", "lbf", "pa", "kpa", "mpa", "bar", "mbar", "psi", "v", "mv", "kv", "volt", "a", "ma",
    "w", "kw", "kwh", "ohm", "Ω", "db", "c", "k", "deg", "degc", "rad", "l", "ml", "ppm", "pcs", "na", "nan", "null",
    "none", "inf",
];

/// What footers are made of. It takes one of the first kind.
const FOOTER_WORDS: [&[&str]; 2] = [
    &["end", "ende", "eof", "sum", "summe", "total", "totals", "subtotal", "gesamt", "gesamtsumme", "zwischensumme"],
    &[
        "of", "the", "grand", "report", "file", "data", "list", "table", "der", "des", "datei", "daten", "berichts",
        "liste",
    ],
];

pub fn has_digit(cell: &str) -> bool {
    cell.bytes().any(|byte| byte.is_ascii_digit())
}

/// A number, a date or a time.
pub fn is_value(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.', ',']).starts_with(|c: char| c.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b".,:-+/ eETZ%".contains(&byte))
}

/// A value, or one word with a digit in it, such as `A-17`. A list such as `1,2,7` is none.
pub fn is_code(cell: &str) -> bool {
    cell.matches(',').count() < 2 && (is_value(cell) || (has_digit(cell) && !cell.contains(' ')))
}

/// The same but for their digits, as `A17` and `A18` are.
pub fn are_alike(a: &str, b: &str) -> bool {
    let is_kept = |c: &char| !c.is_ascii_digit();
    has_digit(a) && has_digit(b) && a.chars().filter(is_kept).eq(b.chars().filter(is_kept))
}

/// Also `[mm]`, `°C`, `m/s`, `n/a`, `-` and a spreadsheet's `#DIV/0!`.
fn is_unit(cell: &str) -> bool {
    let is_listed = |part: &str| {
        let part = part.trim_end_matches(['2', '3', '²', '³']);
        part == "1" || UNITS.iter().any(|unit| unit.eq_ignore_ascii_case(part))
    };
    !is_value(cell) && (cell.starts_with(['[', '(', '°', '%', '#', '-']) || cell.split('/').all(is_listed))
}

/// Half of the cells or more are units, and none is a value.
pub fn is_units(row: &Row) -> bool {
    !row.texts().any(is_value) && 2 * row.texts().filter(|cell| is_unit(cell)).count() >= row.filled
}

/// `Total` or `End of report`. A bare `end` may be a step or a state.
pub fn is_footer(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    let words = || cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let [first, others] = FOOTER_WORDS;
    !matches!(&*cell, "end" | "ende")
        && words().any(|word| first.contains(&word))
        && words().all(|word| first.contains(&word) || others.contains(&word))
}

/// `Operator:;Ann`. In a heading whose names end in colons, the second name has one too.
pub fn is_key(row: &Row) -> bool {
    row.width == 2 && row.cell(0).ends_with([':', '=']) && !row.cell(1).ends_with([':', '='])
}

/// The cell which shows that `row` is data and no heading. `below` is the next row.
pub fn data_in<'a>(row: &'a Row, below: Option<&Row>) -> Option<&'a str> {
    if let Some(value) = row.texts().find(|cell| is_value(cell)).filter(|_| !has_numbered_columns(row)) {
        return Some(value);
    }
    let below = below?;
    let mut alike = row.texts().zip(below.texts()).filter(|(cell, under)| !is_value(cell) && are_alike(cell, under));
    let (first, _) = alike.next()?;
    (are_alike(row.cell(0), below.cell(0)) || 2 * (1 + alike.count()) > row.filled).then_some(first)
}

/// A curve's heading may be `part,1,2,3`.
fn has_numbered_columns(row: &Row) -> bool {
    let numbers: Option<Vec<u32>> = row.texts().filter(|cell| is_value(cell)).map(|cell| cell.parse().ok()).collect();
    !is_value(row.cell(0))
        && match numbers.as_deref() {
            None | Some([] | [_]) => false,
            Some([first, second]) => first.checked_add(1) == Some(*second),
            Some(numbers) => numbers.is_sorted_by(|a, b| a < b),
        }
}

/// The names in `row` that stand over a value in `below`, each with its column.
pub fn names_over_values<'a>(row: &'a Row, below: &Row) -> Vec<(usize, &'a str)> {
    let is_name = |cell: &str| !cell.is_empty() && !is_value(cell);
    let is_over_value = |column: usize| is_value(below.cell(column)) && is_code(below.cell(column));
    row.texts().enumerate().filter(|(column, name)| is_over_value(*column) && is_name(name)).collect()
}

/// Each delimiter in the row could be punctuation: a space follows it, or it is a comma between digits. Or one cuts
/// through quotes or brackets.
pub fn is_prose(text: &str, row: &Row, delimiter: u8) -> bool {
    let last = row.cells.iter().take(row.width).next_back();
    let written = &text.as_bytes()[row.span.start..last.map_or(row.span.end, |cell| cell.span.end)];
    let is_punctuation = |around: &[u8]| {
        around[2] == b' ' || (delimiter == b',' && around[0].is_ascii_digit() && around[2].is_ascii_digit())
    };
    let mut delimiters = written.windows(3).filter(|around| around[1] == delimiter);
    is_cut_through(row)
        || (matches!(delimiter, b',' | b';') && row.filled == row.width && delimiters.all(is_punctuation))
}

/// Outside quotes, a cell has a quote, or a bracket without its fellow.
pub fn is_cut_through(row: &Row) -> bool {
    let is_cut =
        |text: &str| text.contains('"') || text.matches(['(', '[']).count() != text.matches([')', ']']).count();
    row.cells.iter().any(|cell| !cell.is_quoted && is_cut(&cell.text))
}

/// Outside quotes, another delimiter stands in the row with no space after it.
pub fn holds_other_delimiter(row: &Row, own: u8) -> bool {
    let divides = |pair: &[u8]| pair[0] != own && DELIMITERS.contains(&pair[0]) && pair[1] != b' ';
    row.cells.iter().any(|cell| !cell.is_quoted && cell.text.as_bytes().windows(2).any(divides))
}
