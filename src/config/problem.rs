//! What is wrong with a user's files. Reading records each problem and carries on.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fmt::Display;
use std::path::PathBuf;

use super::Place;
pub use crate::expr::spelling::closest;

#[derive(Clone, Debug)]
pub struct Problem {
    pub place: Place,
    pub is_error: bool,
    pub message: String,
    /// The likely fix.
    pub help: Option<String>,
    /// A report quotes the place's line no further than this byte of the file.
    pub(super) quoted_to: usize,
}

#[derive(Debug, Default)]
pub struct Problems {
    list: RefCell<Vec<Problem>>,
    errors: Cell<usize>,
    excused: RefCell<HashSet<(PathBuf, usize, usize)>>,
}

impl Problems {
    /// A report prints this many and counts the rest, for which no fix is worked out.
    pub const SHOWN: usize = 100;

    pub fn error(&self, place: &Place, message: impl Display) -> Recorded<'_> {
        self.record(true, place, message)
    }

    pub fn warning(&self, place: &Place, message: impl Display) -> Recorded<'_> {
        self.record(false, place, message)
    }

    pub fn record(&self, is_error: bool, place: &Place, message: impl Display) -> Recorded<'_> {
        if is_error && self.excused.borrow().contains(&place.identity()) {
            return Recorded { problems: self, index: usize::MAX };
        }
        let message = message.to_string();
        let problem = Problem { place: place.clone(), is_error, message, help: None, quoted_to: usize::MAX };
        self.errors.set(self.errors.get() + usize::from(is_error));
        let mut list = self.list.borrow_mut();
        list.push(problem);
        Recorded { problems: self, index: list.len() - 1 }
    }

    /// Later errors at exactly this place are taken to follow from one that is recorded, and are dropped.
    pub(super) fn excuse(&self, place: &Place) {
        self.excused.borrow_mut().insert(place.identity());
    }

    pub fn error_count(&self) -> usize {
        self.errors.get()
    }

    pub fn has_errors(&self) -> bool {
        self.error_count() > 0
    }

    pub fn into_list(self) -> Vec<Problem> {
        self.list.into_inner()
    }
}

/// A problem that can still be given its fix.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    problems: &'a Problems,
    index: usize,
}

impl Recorded<'_> {
    /// A later call replaces an earlier one.
    pub fn help(self, fix: impl Display) -> Self {
        self.change(|problem| problem.help = Some(fix.to_string()))
    }

    /// For a line whose key means nothing to us, so that its value may be anything.
    pub(super) fn quote_to(self, end: usize) -> Self {
        self.change(|problem| problem.quoted_to = end)
    }

    fn change(self, change: impl FnOnce(&mut Problem)) -> Self {
        self.problems.list.borrow_mut().get_mut(self.index).map(change);
        self
    }

    /// Replaces the help with "did you mean", if one of `known` is close to `written`.
    pub fn suggest<S: AsRef<str>>(self, written: &str, known: impl IntoIterator<Item = S>) -> Self {
        match (self.index < Problems::SHOWN).then(|| closest(written, known)).flatten() {
            Some(name) => self.help(format_args!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }
}
