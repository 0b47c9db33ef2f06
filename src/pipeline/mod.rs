//! The receive pipeline: the bytes of an interchange in, what becomes of each of its documents out.
//!
//! A [`Run`] goes in bounded steps, on any thread. It reads no queue and no clock. The only I/O here is
//! the resolver, which a run is handed as a function.

mod csv;
mod decimals;
mod decode;
mod duplicates;
mod json;
pub mod lines;
pub mod resolver;
mod run;
mod schema;
mod settings;
mod split;
mod stages;
mod time;
mod xml;

pub use run::{Progress, Run};
pub use schema::Schema;
pub use settings::{ClockChange, Csv, Disassembler, ErrorsTo, ExactlyOnce, Party, Pipeline, Resolver, Time, Transport};

/// The most documents in one interchange.
pub const MOST_DOCUMENTS: usize = 2_000_000;
/// The largest single document, in bytes.
pub const LARGEST_DOCUMENT: usize = 4 << 20;
/// How deep a document may nest. It is the JSON reader's own limit.
pub const DEEPEST: usize = 127;
/// The most that one interchange may become, in bytes of messages.
pub const LARGEST_YIELD: usize = 1 << 30;
