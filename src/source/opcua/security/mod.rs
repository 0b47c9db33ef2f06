//! Who the agent is, whom it trusts, and which of a server's endpoints it takes.

mod certificate;
mod der;
mod endpoint;
mod route;
mod store;

pub use certificate::{Certificate, Identity};
pub use route::{Route, server_certificate};
pub use store::Store;
