//! Problems as people read them. A report shows no line that may hold a secret, and no variable's value.

use std::collections::HashSet;
use std::fmt::{self, Write as _};

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Severity};

use super::variables::Variables;
use super::{Place, Problem, Problems};

/// Every problem of one agent file, errors first. `Display` is the plain rendering.
#[derive(Debug, Default)]
pub struct Report {
    pub problems: Vec<Problem>,
}

impl Report {
    pub(super) fn new(problems: Problems, variables: Variables<'_>) -> Self {
        let mut seen = HashSet::new();
        let mut problems = problems.into_list();
        problems
            .retain(|each| seen.insert((each.place.file.path.clone(), each.place.span.start, each.message.clone())));
        for problem in &mut problems {
            problem.message = variables.conceal(&problem.message, &problem.place);
            problem.help = problem.help.as_ref().map(|help| variables.conceal(help, &problem.place));
        }
        let shown = problems.len().min(Problems::SHOWN);
        problems.sort_by_key(|problem| !problem.is_error);
        problems[..shown].sort_by_key(|each| (!each.is_error, each.place.file.path.clone(), each.place.span.start));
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
    let Some((source, span)) = excerpt(place) else { return diagnostic.into() };
    let name = harmless(&place.file.path.display().to_string());
    miette::Report::from(diagnostic.with_label(LabeledSpan::underline(span)))
        .with_source_code(NamedSource::new(name, source))
}

/// The place's first line alone, under as many empty lines as give it its number.
fn excerpt(place: &Place) -> Option<(String, std::ops::Range<usize>)> {
    const WIDEST: usize = 240;
    let text = &place.file.text;
    let start = text[..place.span.start].rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next()?;
    if place.span.end == 0 || line.len() > WIDEST || may_hold_secret(line) {
        return None;
    }
    let above = place.line() - 1;
    let column = |at: usize| above + harmless(&line[..(at - start).min(line.len())]).len();
    Some(("\n".repeat(above) + &harmless(line) + "\n", column(place.span.start)..column(place.span.end)))
}

/// Judged by the line's words, because a secret's key may be misspelt or its line may not parse.
fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    let is_telling = |word: &str| {
        ["pass", "pw", "pwd", "passwd", "passphrase", "secret", "token", "apikey", "auth", "command"].contains(&word)
            || strsim::osa_distance(word, "password") <= 2
    };
    let url_holds_more = (line.contains("://") || line.contains("url")) && line.contains(['@', '?']);
    url_holds_more || line.contains("password") || line.split(|c: char| !c.is_alphabetic()).any(is_telling)
}

/// A file's text must not drive the terminal.
fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control(), " ")
}
