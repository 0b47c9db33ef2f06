//! One running agent: the wiring, and the commit loop.

mod settings;

pub use settings::{Settings, Source};
