//! Tables are written at random and read back. The `csv` crate writes them, and judges each claim of two readings.

use fastrand::Rng;

use super::{DELIMITERS, Heading, Mark, Number, Options, Reading, Table, Unreadable};

const ANY: Options = Options { delimiter: None, skip_lines: None, heading: Heading::Names { least: 2 } };

const NAMES: &[&str] = &[
    "serial",
    "Station",
    "Torque",
    "Force, N",
    "Travel [mm]",
    "who",
    "verdict",
    "Time",
    "text",
    "T1",
    "Größe",
    "in; out",
    "Load(x,y)",
    "step no.",
    "low",
    "high",
];
const WORDS: &[&str] = &["ok", "pass", "fail", "left", "right", "Ann", "Bo Lind", "Åsa", "lid", "cap", "n/a", ""];
const TEXTS: &[&str] = &[
    "Fan 1, hot, hall 2",
    "Pump dry; stopped",
    "set,check",
    "a;b;c",
    "door open",
    "in|out",
    "5\" pipe, bent",
    "two\nlines",
    "one, two; three",
    "1,2,7",
];
const TITLES: &[&str] = &["Shift report", "Report, hall 2", "Tensile test; rig 4", "[Results]", "# made by rig 4, v2"];
const PAIRS: &[[&str; 2]] =
    &[["Specimen", "S-17"], ["Operator", "Eve"], ["Batch", "4711"], ["Date", "03.04.2027"], ["Remark", "new, untried"]];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Serial,
    Count,
    Measure,
    Time,
    Word,
    Text,
}

struct Written {
    text: String,
    reading: Reading,
    /// The heading and the rows, with decimal points and with every cell.
    cells: Vec<Vec<String>>,
}

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

/// The first row's measures are below 1, so that they show the decimal mark whatever the delimiter is.
fn cell(random: &mut Rng, column: Column, row: usize) -> String {
    match column {
        Column::Serial => format!("S{:03}", random.u32(..1000)),
        Column::Count => random.i32(-5..5000).to_string(),
        Column::Measure if row == 0 => format!("0.{}", random.u32(1..100)),
        Column::Measure => format!("{:.*}", random.usize(1..5), random.f64() * 2000.0 - 100.0),
        Column::Time => format!("{:02}:{:02}:00", random.u32(..24), random.u32(..60)),
        Column::Word => pick(random, WORDS).into(),
        Column::Text => pick(random, TEXTS).into(),
    }
}

fn line(cells: &[String], delimiter: u8, style: csv::QuoteStyle) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).quote_style(style).from_writer(Vec::new());
    writer.write_record(cells).unwrap();
    String::from_utf8(writer.into_inner().unwrap()).unwrap().trim_end_matches('\n').into()
}

fn write(random: &mut Rng) -> Written {
    use Column::*;
    let (delimiter, decimal) = (pick(random, &DELIMITERS), pick(random, &[".", ","]));
    let style = if one_in(random, 5) { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let columns: Vec<Column> =
        (0..random.usize(2..7)).map(|_| pick(random, &[Serial, Count, Measure, Measure, Time, Word, Text])).collect();
    let has_values = columns.iter().any(|column| matches!(column, Count | Measure | Time));

    let mut lines = Vec::new();
    if one_in(random, 3) {
        lines.push(pick(random, TITLES).to_owned());
        lines.extend(random.bool().then(String::new));
    }
    if one_in(random, 4) {
        let pairs = &PAIRS[random.usize(..PAIRS.len())..];
        lines.extend(pairs.iter().map(|pair| line(&pair.map(String::from), delimiter, style)));
        // Pairs right above a table of texts are, byte for byte, the first rows of another such table.
        lines.extend((!has_values || !one_in(random, 4)).then(String::new));
    }
    let reading = Reading { delimiter, heading: Some(lines.len() + 1) };
    let mut names: Vec<String> = NAMES.iter().map(|name| (*name).into()).collect();
    random.shuffle(&mut names);
    names.truncate(columns.len());
    lines.push(line(&names, delimiter, style));

    let (mut cells, has_short_rows) = (vec![names], one_in(random, 3));
    for at in 0..random.usize(1..12) {
        let mut row: Vec<String> = columns.iter().map(|column| cell(random, *column, at)).collect();
        if row[0].is_empty() {
            row[0] = "ok".into();
        }
        let is_short = has_short_rows && at > 0 && random.bool();
        let kept = if is_short { random.usize(2..=columns.len()) } else { columns.len() };
        row[kept..].fill(String::new());
        let local = |(cell, column): (&String, &Column)| match column {
            Measure => cell.replace('.', decimal),
            _ => cell.clone(),
        };
        lines.extend((at > 0 && one_in(random, 30)).then(String::new));
        lines.push(line(&row.iter().zip(&columns).take(kept).map(local).collect::<Vec<_>>(), delimiter, style));
        cells.push(row);
    }
    let end = pick(random, &["\n", "\r\n"]);
    let last = if has_short_rows || random.bool() { end } else { "" };
    Written { text: lines.join(end) + last, reading, cells }
}

fn read(text: &str, options: Options) -> Result<Vec<Vec<String>>, Unreadable> {
    let table = Table::find(text, options)?;
    let cells = |row: super::Row| {
        assert_eq!(table.misfit(&row), None, "{text}");
        let cell = |(column, mark): (usize, &Mark)| match Number::parse(row.cell(column), ',') {
            Some(number) if *mark == Mark::Comma => number.plain(),
            _ => row.cell(column).to_owned(),
        };
        table.marks.iter().enumerate().map(cell).collect()
    };
    Ok(table.heading(text).into_iter().chain(table.rows(text)).map(cells).collect())
}

/// The table that a reading gives, if it has two names or more, no number among them, and no row that is wider than
/// the heading or undivided.
fn explained(text: &str, reading: Reading) -> Option<Vec<csv::StringRecord>> {
    let rest: String = text.split_inclusive('\n').skip(reading.heading? - 1).collect();
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.has_headers(false).flexible(true).delimiter(reading.delimiter).from_reader(rest.as_bytes());
    let rows: Vec<_> = reader.into_records().map(Result::unwrap).collect();
    let is_names = rows[0].iter().all(|name| !name.is_empty() && name.trim().parse::<f64>().is_err());
    (is_names && rows.iter().all(|row| (2..=rows[0].len()).contains(&row.len()))).then_some(rows)
}

#[test]
fn a_table_reads_back_exactly_or_truly_has_two_readings() {
    const CASES: u64 = 4000;
    let mut ambiguous = 0;
    for seed in 0..CASES {
        let Written { text, reading, cells } = write(&mut Rng::with_seed(seed));
        match read(&text, ANY) {
            Err(Unreadable::Ambiguous(both)) => {
                let [first, second] = both.map(|reading| explained(&text, reading));
                assert!(first.is_some() && second.is_some() && first != second, "seed {seed}: {both:?}\n{text}");
                ambiguous += 1;
            }
            found => assert_eq!(found.as_ref(), Ok(&cells), "seed {seed}:\n{text}"),
        }
        let skip_lines = reading.heading.map(|line| line - 1);
        let stated = Options { delimiter: Some(reading.delimiter), skip_lines, ..ANY };
        assert_eq!(read(&text, stated), Ok(cells), "seed {seed}:\n{text}");
    }
    assert!((1..CASES / 40).contains(&ambiguous), "{ambiguous} of {CASES}");
}

#[test]
fn any_text_is_read_or_refused_and_a_row_reads_the_same_from_its_span() {
    let pieces =
        ["a", "B2", "é", "1", "0", ".", ",", ";", "\t", "|", " ", "\"", "\"\"", "=", "\n", "\n", "\r", "#", "-"];
    for seed in 0..10_000 {
        let mut random = Rng::with_seed(seed);
        let text: String = (0..random.usize(..40)).map(|_| pick(&mut random, &pieces)).collect();
        let known = Heading::Known { key: "a", is_known: &|name| name == "1" };
        let heading = pick(&mut random, &[Heading::Names { least: 1 }, Heading::Absent { columns: 2 }, known]);
        let Ok(table) = Table::find(&text, Options { heading, ..ANY }) else { continue };
        assert!(table.rows(&text).all(|row| table.row(&text, &row.span).repeats(&row)), "{text:?}");
    }
}
