//! The plant's Modbus TCP server: a gateway with every machine behind it.

use std::future::{Ready, ready};

use tokio::net::{TcpListener, TcpStream};
use tokio_modbus::server::{Service, tcp::Server};
use tokio_modbus::{ExceptionCode, Request, Response, SlaveRequest};

use super::Shared;
use super::plant::{Area, Plant};

pub(super) async fn serve(listener: TcpListener, plant: Shared<Plant>) -> std::io::Result<()> {
    let accept = |stream: TcpStream, _| {
        let _ = stream.set_nodelay(true);
        ready(Ok(Some((Gateway(plant.clone()), stream))))
    };
    Server::new(listener).serve(&accept, |_| {}).await
}

struct Gateway(Shared<Plant>);

impl Service for Gateway {
    type Request = SlaveRequest<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = Ready<Result<Response, ExceptionCode>>;

    fn call(&self, request: Self::Request) -> Self::Future {
        ready(answer(&mut self.0.lock(), request.slave, request.request))
    }
}

fn answer(plant: &mut Plant, unit: u8, request: Request<'_>) -> Result<Response, ExceptionCode> {
    plant.requests += 1;
    if !Plant::has_unit(unit) {
        return Err(ExceptionCode::GatewayTargetDevice);
    }
    let bits = |words: Vec<u16>| words.into_iter().map(|word| word != 0).collect();
    let read = |area, first, count| read(plant, unit, area, first, count);
    let written = match request {
        Request::ReadCoils(first, count) => return read(Area::Coil, first, count).map(bits).map(Response::ReadCoils),
        Request::ReadDiscreteInputs(first, count) => {
            return read(Area::Discrete, first, count).map(bits).map(Response::ReadDiscreteInputs);
        }
        Request::ReadInputRegisters(first, count) => {
            return read(Area::Input, first, count).map(Response::ReadInputRegisters);
        }
        Request::ReadHoldingRegisters(first, count) => {
            return read(Area::Holding, first, count).map(Response::ReadHoldingRegisters);
        }
        Request::WriteSingleRegister(address, word) => {
            plant.write(unit, address, &[word]).map(|()| Response::WriteSingleRegister(address, word))
        }
        Request::WriteMultipleRegisters(first, words) => {
            plant.write(unit, first, &words).map(|()| Response::WriteMultipleRegisters(first, words.len() as u16))
        }
        _ => return Err(ExceptionCode::IllegalFunction),
    };
    written.ok_or(ExceptionCode::IllegalDataAddress)
}

fn read(plant: &Plant, unit: u8, area: Area, first: u16, count: u16) -> Result<Vec<u16>, ExceptionCode> {
    let most = if matches!(area, Area::Coil | Area::Discrete) { 2_000 } else { 125 };
    if !(1..=most).contains(&count) {
        return Err(ExceptionCode::IllegalDataValue);
    }
    let words = (0..count).map(|offset| plant.read(unit, area, first.checked_add(offset)?));
    words.collect::<Option<_>>().ok_or(ExceptionCode::IllegalDataAddress)
}
