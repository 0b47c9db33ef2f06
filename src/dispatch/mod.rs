//! Decides which message goes to which broker when.

mod settings;

pub use settings::{Bundle, Destination, InDoubt, OnRetryFailure, Policy, Receipts, ResourceMonitor, Settings};
