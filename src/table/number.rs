//! Numbers with either decimal mark, and which mark a table shows.

/// What may stand between thousands, beside the mark that is not the decimal one.
const GROUP_MARKS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

const SIGNS: [char; 3] = ['-', '+', '−'];

/// What a table shows of the decimal mark in one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// No number shows one.
    Unknown,
    Point,
    Comma,
    /// Commas stand between digits, but may be text: other numbers have points, or the column has lists like `1,2,7`.
    Unclear,
}

/// A cell that is a number under one decimal mark.
pub struct Number<'a> {
    sign: &'a str,
    whole: &'a str,
    /// With any exponent.
    fraction: Option<&'a str>,
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl<'a> Number<'a> {
    /// `decimal` is `.` or `,`.
    pub fn parse(cell: &'a str, decimal: char) -> Option<Self> {
        let digits = cell.strip_prefix(SIGNS).unwrap_or(cell);
        if !digits.starts_with(|c: char| c.is_ascii_digit() || c == decimal) {
            return None;
        }
        let (whole, fraction) = digits.split_once(decimal).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
        let whole = if whole.is_empty() { "0" } else { whole };
        let is_fraction = |text: &str| match text.split_once(['e', 'E']) {
            Some((digits, power)) => is_digits(digits) && is_digits(power.strip_prefix(['-', '+']).unwrap_or(power)),
            None => is_digits(text),
        };
        let is_grouped = || {
            let mut groups = whole.split(|c| c == '.' || c == ',' || GROUP_MARKS.contains(&c));
            groups.next().is_some_and(|first| is_digits(first) && first.len() <= 3 && !first.starts_with('0'))
                && groups.all(|group| is_digits(group) && group.len() == 3)
        };
        let sign = &cell[..cell.len() - digits.len()];
        (fraction.is_none_or(is_fraction) && (is_digits(whole) || is_grouped())).then_some(Self {
            sign,
            whole,
            fraction,
        })
    }

    pub fn has_fraction(&self) -> bool {
        self.fraction.is_some()
    }

    /// Whether its thousands are set apart.
    pub fn is_grouped(&self) -> bool {
        !is_digits(self.whole)
    }

    /// With a decimal point, and nothing between the thousands.
    pub fn plain(&self) -> String {
        let mut plain = self.sign.replace('−', "-");
        plain.extend(self.whole.chars().filter(char::is_ascii_digit));
        plain.extend(self.fraction.iter().flat_map(|fraction| [".", fraction]));
        plain
    }

    /// `3,4` may be two pins, and `-3,4`, `0,4` and `3,04` hardly are.
    fn is_unlike_a_pair(&self) -> bool {
        let is_count = |text: &str| is_digits(text) && !text.starts_with('0');
        !(self.sign.is_empty() && is_count(self.whole) && self.fraction.is_some_and(is_count))
    }
}

/// Whether `mark` could be what sets the thousands apart, as in `1,234`.
pub fn may_be_grouped(number: &str, mark: char) -> bool {
    let parts = number.trim_start_matches(SIGNS).split_once(mark);
    let is_first = |text: &str| is_digits(text) && text.len() <= 3 && !text.starts_with('0');
    parts.is_some_and(|(high, low)| is_first(high) && low.len() == 3 && is_digits(low))
}

/// How well a cell shows a decimal comma, from the weakest to the strongest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Commas {
    #[default]
    None,
    /// `1,250`.
    MayBeThousands,
    /// `3,4`.
    MayBePair,
    /// `0,5`.
    Sure,
}

#[derive(Clone, Copy, Default)]
struct Column {
    commas: Commas,
    has_list: bool,
}

/// What the numbers of a table have shown so far.
pub(super) struct Evidence {
    columns: Vec<Column>,
    has_points: bool,
}

impl Evidence {
    pub fn new(columns: usize) -> Self {
        Self { columns: vec![Column::default(); columns], has_points: false }
    }

    pub fn add<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            if !self.has_points && !may_be_grouped(cell, '.') {
                // `01.02` is a date.
                let is_padded = |number: &Number| number.whole.len() > 1 && number.whole.starts_with('0');
                self.has_points = Number::parse(cell, '.').is_some_and(|it| it.has_fraction() && !is_padded(&it));
            }
            if !cell.contains(',') {
                continue;
            }
            let commas = match Number::parse(cell, ',') {
                Some(_) if may_be_grouped(cell, ',') => Commas::MayBeThousands,
                Some(number) if number.is_unlike_a_pair() => Commas::Sure,
                Some(_) => Commas::MayBePair,
                None => {
                    column.has_list |= cell.split(',').all(|part| is_digits(part.trim()));
                    Commas::None
                }
            };
            column.commas = column.commas.max(commas);
        }
    }

    /// Semicolons go with decimal commas, and commas between cells speak against them.
    pub fn marks(&self, delimiter: u8) -> Vec<Mark> {
        let needed = match delimiter {
            b';' => Commas::MayBeThousands,
            b',' => Commas::Sure,
            _ => Commas::MayBePair,
        };
        let has_commas = self.columns.iter().any(|column| !column.has_list && column.commas >= needed);
        let mark = |column: &Column| match (has_commas, self.has_points) {
            (false, false) => Mark::Unknown,
            (false, true) => Mark::Point,
            (true, false) if !column.has_list => Mark::Comma,
            (true, _) => Mark::Unclear,
        };
        self.columns.iter().map(mark).collect()
    }
}
