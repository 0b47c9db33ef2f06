//! Where in a user's file something stands.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file's text, kept for as long as a problem may point into it.
pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl File {
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { path: path.into(), text: text.into() })
    }

    /// `span` is in bytes.
    pub fn place(self: &Arc<Self>, span: Range<usize>) -> Place {
        let start = self.text.floor_char_boundary(span.start);
        Place { file: self.clone(), span: start..self.text.floor_char_boundary(span.end).max(start) }
    }
}

#[derive(Clone)]
pub struct Place {
    pub file: Arc<File>,
    pub span: Range<usize>,
}

impl Place {
    /// The text as it stands in the file: quoted, and with variables not expanded.
    pub fn written(&self) -> &str {
        &self.file.text[self.span.clone()]
    }

    /// Counts from 1. It walks the file, so it is for problems only.
    pub fn line(&self) -> usize {
        self.file.text[..self.span.start].matches('\n').count() + 1
    }

    /// The line on which this begins, and the offset of that line in the file.
    pub(super) fn first_line(&self) -> (usize, &str) {
        let start = self.file.text[..self.span.start].rfind('\n').map_or(0, |at| at + 1);
        (start, self.file.text[start..].lines().next().unwrap_or_default())
    }

    pub(super) fn identity(&self) -> (PathBuf, usize, usize) {
        (self.file.path.clone(), self.span.start, self.span.end)
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new(""))
    }

    /// The place of `text[part]`, where `text` is the string written here. If escapes or variables
    /// make the two differ, it is the whole string.
    pub fn within(&self, text: &str, part: Range<usize>) -> Self {
        let quotes = self.written().len() - self.written().trim_start_matches(['"', '\'']).len();
        let skip = quotes.min(1);
        match self.written()[skip..].find(text) {
            Some(at) => {
                let start = self.span.start + skip + at;
                self.file.place(start + part.start..start + part.end)
            }
            None => self.clone(),
        }
    }
}

/// `FILE:LINE`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.path.display(), self.line())
    }
}

/// Never the text, which may hold a secret.
impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
