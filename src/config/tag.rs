//! The keys that every tag takes, and `tags_file`.
//!
//! A row becomes a table by `Node::row` and `Node::cell`, and is opened like an inline tag by
//! `Item::new(name, &row, shape, problems).section()`.

use super::Key;

/// A group for each protocol's own tag table.
pub const KEYS: &[Key] = &[];
