//! One request and its reply. A reply counts only if its transaction, unit, function and length are the request's.

use std::io;
use std::time::Duration;

use tokio::time::timeout;
use tokio_modbus::client::{Client as _, Context, rtu, tcp};
use tokio_modbus::{Error, ProtocolError, Request as Pdu, Response, Slave};

use super::port::Port;
use super::request::Reply;
use super::{Fault, Request, Table};

/// Listens past noise and other requests' late replies, for as long as `patience` lasts. `transaction` is `None` on RTU.
pub async fn exchange(port: &Port, transaction: Option<u16>, unit: u8, request: &Request, patience: Duration) -> Reply {
    if transaction.is_none() {
        port.discard().map_err(lost)?;
    }
    let (before, mut stray) = (port.received(), None);
    let listen = async {
        loop {
            let attach = if transaction.is_some() { tcp::attach_slave } else { rtu::attach_slave };
            match call(&mut attach(port.turn(transaction, stray.is_some()), Slave(unit)), request).await {
                Err(fault @ Fault::Garbled(_)) => stray = Some(fault),
                reply => return reply,
            }
        }
    };
    let reply = timeout(patience, listen).await;
    let noise = || (port.received() > before).then(|| Fault::Garbled("bytes that make no valid reply".into()));
    reply.unwrap_or_else(|_| Err(stray.or_else(noise).unwrap_or(Fault::Silent)))
}

async fn call(context: &mut Context, request: &Request) -> Reply {
    let garbled = |what: &str| Err(Fault::Garbled(what.into()));
    match context.call(pdu(request)).await {
        Ok(Ok(response)) => {
            values(request, response).map_or_else(|| garbled("a reply that does not fit the request"), Ok)
        }
        Ok(Err(exception)) => Err(Fault::Exception(exception.into())),
        Err(Error::Protocol(ProtocolError::HeaderMismatch { .. })) => garbled("a reply for another unit or request"),
        Err(Error::Protocol(_)) => garbled("a reply for another function"),
        Err(Error::Transport(cause)) => match cause.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
                garbled("a malformed reply")
            }
            _ => Err(lost(cause)),
        },
    }
}

fn lost(cause: io::Error) -> Fault {
    Fault::NotConnected(format!("the line was lost: {cause}").into())
}

fn pdu(request: &Request) -> Pdu<'_> {
    match *request {
        Request::Read(span) => {
            let read = match span.table {
                Table::Coil => Pdu::ReadCoils,
                Table::Discrete => Pdu::ReadDiscreteInputs,
                Table::Holding => Pdu::ReadHoldingRegisters,
                Table::Input => Pdu::ReadInputRegisters,
            };
            read(span.start as u16, span.count() as u16)
        }
        Request::WriteCoil(offset, set) => Pdu::WriteSingleCoil(offset, set),
        Request::WriteRegister(offset, value) => Pdu::WriteSingleRegister(offset, value),
        Request::WriteRegisters(offset, ref values) => Pdu::WriteMultipleRegisters(offset, values.into()),
        Request::WriteBits { offset, mask, set } => Pdu::MaskWriteRegister(offset, !mask, if set { mask } else { 0 }),
    }
}

/// The library has matched the function, but checks no length.
fn values(request: &Request, response: Response) -> Option<Vec<u16>> {
    let (span, count) = (request.span(), request.span().count() as usize);
    match response {
        Response::ReadHoldingRegisters(values) | Response::ReadInputRegisters(values) => {
            (values.len() == count).then_some(values)
        }
        Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => {
            (bits.len() == count.next_multiple_of(8)).then(|| bits[..count].iter().map(|bit| (*bit).into()).collect())
        }
        Response::WriteSingleCoil(offset, _)
        | Response::WriteSingleRegister(offset, _)
        | Response::WriteMultipleRegisters(offset, _)
        | Response::MaskWriteRegister(offset, ..) => (u32::from(offset) == span.start).then(Vec::new),
        _ => None,
    }
}
