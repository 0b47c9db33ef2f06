//! Problems as people read them. A report shows no line that may hold a secret, and no variable's value.

use std::collections::HashSet;
use std::fmt::{self, Write as _};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, MietteError};
use miette::{MietteSpanContents, Severity, SourceCode, SourceSpan, SpanContents};

use super::variables::Variables;
use super::{Problem, Problems};

/// Every problem of one agent file, errors first. `Display` is the plain rendering.
#[derive(Debug, Default)]
pub struct Report {
    pub problems: Vec<Problem>,
}

impl Report {
    pub(super) fn new(problems: Problems, variables: Variables<'_>) -> Self {
        let mut seen = HashSet::new();
        let mut problems = problems.into_list();
        problems.retain(|each| seen.insert((each.place.identity(), each.message.clone())));
        for problem in &mut problems {
            problem.message = variables.conceal(&problem.message, &problem.place);
            problem.help = problem.help.as_ref().map(|help| variables.conceal(help, &problem.place));
        }
        let shown = problems.len().min(Problems::SHOWN);
        problems.sort_by_key(|problem| !problem.is_error);
        problems[..shown].sort_by_key(|each| (!each.is_error, each.place.identity()));
        Self { problems }
    }

    pub fn errors(&self) -> usize {
        self.problems.iter().filter(|problem| problem.is_error).count()
    }

    pub fn render(&self, colour: bool) -> String {
        let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(0).with_wrap_lines(false);
        let mut text = String::new();
        for problem in self.problems.iter().take(Problems::SHOWN) {
            let _ = handler.render_report(&mut text, diagnostic(problem).as_ref());
            text.push('\n');
        }
        if let Some(more @ 1..) = self.problems.len().checked_sub(Problems::SHOWN) {
            let _ = writeln!(text, "  and {more} more\n");
        }
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

fn diagnostic(problem: &Problem) -> miette::Report {
    let place = &problem.place;
    let severity = if problem.is_error { Severity::Error } else { Severity::Warning };
    let heading = if place.file.text.is_empty() { place.file.path.display().to_string() } else { place.to_string() };
    let mut diagnostic = MietteDiagnostic::new(harmless(&format!("{heading}: {}", problem.message)));
    diagnostic.severity = Some(severity);
    diagnostic.help = problem.help.as_deref().map(harmless);
    let Some((line, span)) = excerpt(problem) else { return diagnostic.into() };
    miette::Report::from(diagnostic.with_label(LabeledSpan::underline(span))).with_source_code(line)
}

/// One line and never its neighbours, which may hold anything.
struct Excerpt {
    number: usize,
    text: String,
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        span: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let whole = (0..self.text.len()).into();
        Ok(Box::new(MietteSpanContents::new(self.text.as_bytes(), whole, self.number - 1, span.offset(), 1)))
    }
}

/// The place's first line, and where the place is in it.
fn excerpt(problem: &Problem) -> Option<(Excerpt, std::ops::Range<usize>)> {
    const WIDEST: usize = 240;
    let place = &problem.place;
    let (start, whole) = place.first_line();
    let line = &whole[..whole.len().min(problem.quoted_to - start)];
    if place.span.end == 0 || line.is_empty() || line.len() > WIDEST || may_hold_secret(line) {
        return None;
    }
    if may_be_header(&place.file.text[..start + line.len()]) {
        return None;
    }
    let column = |at: usize| harmless(&line[..(at - start).min(line.len())]).len();
    let text = harmless(line) + if line == whole { " " } else { " …" };
    Some((Excerpt { number: place.line(), text }, column(place.span.start)..column(place.span.end)))
}

/// Judged by the line's words, because a secret's key may be misspelt or its line may not parse.
fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    let is_telling = |word: &str| {
        ["pass", "pw", "pwd", "passwd", "passphrase", "secret", "token", "apikey", "auth", "command"].contains(&word)
            || strsim::osa_distance(word, "password") <= 2
    };
    let url_holds_more = ["://", "url", "proxy"].iter().any(|sign| line.contains(sign)) && line.contains(['@', '?']);
    // A webhook keeps its token in its path.
    let has_path = |scheme| line.split_once(scheme).is_some_and(|(_, rest)| rest.contains('/'));
    let may_be_webhook = line.contains("url") && (has_path("http://") || has_path("https://"));
    url_holds_more
        || may_be_webhook
        || line.contains("password")
        || line.split(|c: char| !c.is_alphabetic()).any(is_telling)
}

/// Whether the last line of `text` may belong to `headers`, whose every value is a secret, whatever its name.
/// The file may not parse, so this is true of all lines from that word to the next heading.
fn may_be_header(text: &str) -> bool {
    let is_telling = |line: &str| line.to_lowercase().contains("headers");
    let deciding = text.lines().rev().find(|line| is_telling(line) || line.trim_start().starts_with('['));
    deciding.is_some_and(is_telling)
}

/// A file's text must not drive the terminal.
fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control(), " ")
}
