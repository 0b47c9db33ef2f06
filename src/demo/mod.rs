//! A simulated plant with a broker of its own, and the demonstration that runs an agent against it.
//!
//! Everything here listens on loopback only, and ends with the runtime that it was started on.

pub mod bench;
pub mod broker;
mod modbus;
mod oven;
pub mod plant;
mod relay;
mod run;
mod tally;
mod view;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use plant::Plant;

use crate::system::{lock, stop_signal};
pub use run::run;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen for {protocol} on {address}: {cause}")]
    Listen { protocol: &'static str, address: SocketAddr, cause: io::Error },
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The plant's two servers, running.
pub struct Devices {
    pub modbus: SocketAddr,
    pub opcua: SocketAddr,
    plant: Shared<Plant>,
    folder: tempfile::TempDir,
}

impl Devices {
    /// Port 0 takes any that is free.
    pub async fn start(plant: Plant, modbus_port: u16, opcua_port: u16) -> Result<Self, Error> {
        let (modbus, opcua) = (listen("Modbus", modbus_port).await?, listen("OPC UA", opcua_port).await?);
        let folder = tempfile::Builder::new().prefix("plantpost-").tempdir()?;
        let devices =
            Self { modbus: modbus.local_addr()?, opcua: opcua.local_addr()?, plant: Shared::new(plant), folder };
        oven::serve(opcua, &devices.folder.path().join("pki"), devices.plant.clone())?;
        tokio::spawn(modbus::serve(modbus, devices.plant.clone()));
        tokio::spawn(keep_time(devices.plant.clone()));
        Ok(devices)
    }
}

async fn keep_time(plant: Shared<Plant>) {
    const SCAN: Duration = Duration::from_millis(10);
    let start = tokio::time::Instant::now();
    loop {
        tokio::time::sleep(SCAN).await;
        plant.lock().advance(start.elapsed());
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

async fn listen(protocol: &'static str, port: u16) -> Result<TcpListener, Error> {
    let address = loopback(port);
    TcpListener::bind(address).await.map_err(|cause| Error::Listen { protocol, address, cause })
}

/// Resolves on Ctrl-C, SIGTERM or a closed terminal, so that the temporary folder can be removed.
pub fn interrupted() -> io::Result<impl Future<Output = ()>> {
    let (stop, mut hangup) = (stop_signal()?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            () = stop => {}
            _ = hangup.recv() => {}
        }
    })
}
