//! One request and its reply. A reply counts only if its transaction, unit, function and length are the request's.

use std::io;
use std::time::Duration;

use tokio::time::timeout;
use tokio_modbus::client::{Client as _, Context, rtu, tcp};
use tokio_modbus::{Error, ProtocolError, Request as Pdu, Response, Slave};

use super::port::{Header, Port};
use super::request::{Flaw, Reply, Stray};
use super::{Fault, Request, Table};

/// Listens past noise and other requests' late replies, for as long as `time_limit` lasts.
pub async fn exchange(port: &Port, header: Header, request: &Request, time_limit: Duration) -> Reply {
    let (before, mut stray) = (port.received(), None);
    let listen = async {
        loop {
            match call(port, header, request, stray.is_some()).await {
                Err(Fault::Garbled(flaw)) => stray = Some(flaw),
                reply => return reply,
            }
        }
    };
    let reply = timeout(time_limit, listen).await;
    let noise = || (port.received() > before).then_some(Flaw::Noise);
    reply.unwrap_or_else(|_| Err(stray.or_else(noise).map_or(Fault::Silent, Fault::Garbled)))
}

async fn call(port: &Port, header: Header, request: &Request, only_listens: bool) -> Reply {
    let attach = if header.transaction.is_some() { tcp::attach_slave } else { rtu::attach_slave };
    let mut context: Context = attach(port.turn(header, only_listens), Slave(header.unit));
    let flaw = match context.call(pdu(request)).await {
        Ok(Ok(response)) => return values(request, response).map_err(Fault::Garbled),
        Ok(Err(exception)) => return Err(Fault::Exception(exception.into())),
        Err(Error::Protocol(ProtocolError::HeaderMismatch { .. })) => match (header.transaction, port.last_ids()) {
            (None, _) => Flaw::SomeUnit,
            (Some(sent), (transaction, _)) if transaction != sent => Flaw::Transaction(Stray::new(transaction, sent)),
            (_, (_, unit)) => Flaw::Unit(unit),
        },
        Err(Error::Protocol(_)) => Flaw::Function,
        Err(Error::Transport(cause)) => match cause.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => Flaw::Malformed,
            _ => return Err(lost(cause)),
        },
    };
    Err(Fault::Garbled(flaw))
}

pub fn lost(cause: io::Error) -> Fault {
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

/// The library has matched the function, but checks no length. Some devices send more bits than were asked for.
fn values(request: &Request, response: Response) -> Result<Vec<u16>, Flaw> {
    let (span, count) = (request.span(), request.span().count() as usize);
    match response {
        Response::ReadHoldingRegisters(values) | Response::ReadInputRegisters(values) => match values.len() {
            got if got == count => Ok(values),
            got => Err(Flaw::ByteCount { got: 2 * got, wanted: 2 * count }),
        },
        Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) => match bits.get(..count) {
            Some(bits) => Ok(bits.iter().map(|bit| (*bit).into()).collect()),
            None => Err(Flaw::ByteCount { got: bits.len() / 8, wanted: count.div_ceil(8) }),
        },
        Response::WriteSingleCoil(offset, _)
        | Response::WriteSingleRegister(offset, _)
        | Response::WriteMultipleRegisters(offset, _)
        | Response::MaskWriteRegister(offset, ..) => {
            (u32::from(offset) == span.start).then(Vec::new).ok_or(Flaw::Address)
        }
        _ => Err(Flaw::Function),
    }
}
