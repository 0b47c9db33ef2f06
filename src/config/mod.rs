//! Agent files: TOML in; valid settings, or every problem with its file, line and fix, out.
//!
//! A file becomes a tree of [`Node`]s. Each table's [`Key`]s are declared once, and a [`Section`]
//! reads the table by them, recording [`Problems`] and carrying on. Nothing here touches a network.

mod agent;
mod budget;
mod client_ids;
pub mod delivery;
pub mod destination;
mod documents;
pub mod files;
mod include;
mod item;
mod keys;
pub mod modbus;
pub mod notification;
pub mod opcua;
mod outline;
mod place;
mod problem;
mod report;
mod schema;
mod secrets;
mod section;
pub mod source;
pub mod tag;
pub mod tests;
mod tree;
mod variables;

pub use agent::{INSTALLED, Loaded, Location, load, load_text, load_with_tests, locate};
pub use item::Item;
pub use keys::{Key, Keys, Shape};
pub use outline::{checksum, load_as_agent};
pub use place::{File, Place};
pub use problem::{Problem, Problems, Recorded, closest};
pub use report::Report;
pub use schema::schema;
pub use section::Section;
pub use tree::{Data, Entry, Node};
pub use variables::Variables;

/// One table of `check --explain`. As JSON, the columns name each row's fields.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub title: String,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}
