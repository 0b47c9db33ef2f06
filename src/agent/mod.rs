//! One running agent: the wiring, and the commit loop.
//!
//! [`Core`] joins the deciders and does no I/O, so that a simulation can run it. [`run`] drives it.

mod acts;
mod client;
mod control;
mod core;
mod driver;
mod jobs;
mod metrics;
mod monitor;
mod names;
mod operate;
mod outline;
mod pace;
mod request;
mod rescue;
mod settings;
mod sources;
mod space;
mod stopped;
mod supervisor;
mod systemd;
mod tap;
mod trouble;
mod worker;

pub use acts::{Applied, Count, Miss, Pursuit};
pub use client::{AskError, Client};
pub use core::Core;
pub use jobs::JobCoordinator;
pub use operate::{Operator, ResumeError, scope};
pub use outline::{Environment, Outline, saved_environment};
pub use request::{CommitTimes, Reply, Request, SourceStatus, State, Status};
pub use settings::{Settings, Source};
pub use supervisor::{Error, run};
pub use tap::Tapped;
pub use trouble::Trouble;
