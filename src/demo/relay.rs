//! The network between the agent and the broker, which the demonstration can cut.

use std::net::SocketAddr;

use tokio::net::TcpStream;
use tokio::sync::watch;

use super::{Error, listen};

pub(super) struct Relay {
    pub address: SocketAddr,
    up: watch::Sender<bool>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Result<Self, Error> {
        let listener = listen("MQTT", 0).await?;
        let (up, state) = watch::channel(true);
        let relay = Self { address: listener.local_addr()?, up };
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target, state.clone()));
            }
        });
        Ok(relay)
    }

    /// Going down closes every connection, and each new one at once.
    pub fn set_up(&self, up: bool) {
        self.up.send_replace(up);
    }

    pub fn is_up(&self) -> bool {
        *self.up.borrow()
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, mut up: watch::Receiver<bool>) {
    let copy = async {
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut near, &mut far).await
    };
    tokio::select! {
        biased;
        _ = up.wait_for(|up| !up) => {}
        _ = copy => {}
    }
}
