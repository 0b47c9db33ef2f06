//! The simulated machines and their registers. It does no I/O, and is told the time.
//!
//! docs/first-agent.md lists the addresses.

use std::f64::consts::TAU;
use std::time::Duration;

pub const PRESS: u8 = 1;
pub const STATION: u8 = 2;
pub const INVERTER: u8 = 3;
pub const METERS: std::ops::RangeInclusive<u8> = 11..=40;

pub const PRESS_CYCLE: Duration = Duration::from_secs(2);
const ALARMS: u64 = 200;
const ALARM_WORDS: std::ops::Range<u16> = 100..113;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Coil,
    Discrete,
    Input,
    Holding,
}

#[derive(Debug)]
pub struct Plant {
    elapsed: Duration,
    pub station: Station,
    /// How many Modbus requests have been answered.
    pub requests: u64,
}

/// An assembly station that holds each part's record until it is acknowledged.
#[derive(Debug)]
pub struct Station {
    cycle: Duration,
    /// It stops after this many parts.
    order: u32,
    pub made: u32,
    made_at: Duration,
    pub acknowledged: u32,
    heartbeat: u16,
}

/// What the station measured on a part. It follows from the part's number, so anyone can check it.
#[derive(Debug, PartialEq)]
pub struct Record {
    pub serial: String,
    /// In hundredths of a newton metre.
    pub torque: u16,
}

impl Record {
    pub fn of(part: u32) -> Self {
        Self { serial: format!("SN{:08}", part % 100_000_000), torque: 1_150 + (u64::from(part) * 37 % 101) as u16 }
    }
}

impl Default for Plant {
    fn default() -> Self {
        Self::new(Duration::from_secs(3), u32::MAX)
    }
}

impl Plant {
    /// The station takes at least `cycle` for each of `order` parts.
    pub fn new(cycle: Duration, order: u32) -> Self {
        let station = Station { cycle, order, made: 0, made_at: Duration::ZERO, acknowledged: 0, heartbeat: 0 };
        Self { elapsed: Duration::ZERO, station, requests: 0 }
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.elapsed = elapsed;
        let station = &mut self.station;
        if station.acknowledged == station.made
            && station.made < station.order
            && elapsed >= station.made_at + station.cycle
        {
            station.made += 1;
            station.made_at = elapsed;
        }
    }

    pub fn has_unit(unit: u8) -> bool {
        matches!(unit, PRESS | STATION | INVERTER) || METERS.contains(&unit)
    }

    /// `None` where the device has no such address. A bit is 0 or 1.
    pub fn read(&self, unit: u8, area: Area, address: u16) -> Option<u16> {
        let (first, words) = match (unit, area) {
            (PRESS, Area::Coil) => (0, self.press_coils()),
            (PRESS, Area::Holding) => (0, self.press()),
            (STATION, Area::Holding) if ALARM_WORDS.contains(&address) => (ALARM_WORDS.start, self.alarms()),
            (STATION, Area::Holding) => (0, self.station()),
            (INVERTER, Area::Holding) => (40_072, self.inverter()),
            (unit, Area::Input) if METERS.contains(&unit) => (0, self.meter(unit)),
            _ => return None,
        };
        words.get(usize::from(address.checked_sub(first)?)).copied()
    }

    /// Only the station's acknowledge tag and heartbeat can be written.
    pub fn write(&mut self, unit: u8, address: u16, words: &[u16]) -> Option<()> {
        match (unit, address, words) {
            (STATION, 2, &[high, low]) => self.station.acknowledged = u32::from(high) << 16 | u32::from(low),
            (STATION, 4, &[beat]) => self.station.heartbeat = beat,
            _ => return None,
        }
        Some(())
    }

    /// Swings between -1 and 1.
    fn wave(&self, period_seconds: f64, phase: f64) -> f64 {
        ((self.elapsed.as_secs_f64() / period_seconds + phase) * TAU).sin()
    }

    /// In °C, to a tenth. Zone 1 overheats three times a minute.
    pub fn oven_zones(&self) -> [f64; 2] {
        [76.0 + 7.0 * self.wave(20.0, 0.0), 64.0 + 2.0 * self.wave(31.0, 0.3)].map(|heat| (heat * 10.0).round() / 10.0)
    }

    pub fn oven_batch(&self) -> u32 {
        1 + (self.elapsed.as_secs() / 10) as u32
    }

    fn press_coils(&self) -> Vec<u16> {
        let done = self.elapsed >= PRESS_CYCLE && self.elapsed.as_millis() % PRESS_CYCLE.as_millis() < 700;
        vec![done.into()]
    }

    fn press(&self) -> Vec<u16> {
        let parts = (self.elapsed.as_millis() / PRESS_CYCLE.as_millis()) as u32;
        let [high, low] = words(((120 + u64::from(parts) * 7 % 23) as f32 / 10.0).to_bits());
        [words(parts), [low, high]].concat()
    }

    fn station(&self) -> Vec<u16> {
        const STATES: [u16; 12] = [1, 1, 1, 2, 2, 1, 1, 1, 1, 3, 3, 0];
        let Station { made, acknowledged, heartbeat, .. } = self.station;
        let Record { serial, torque } = Record::of(made);
        let state = STATES[(self.elapsed.as_secs() % STATES.len() as u64) as usize];
        let serial = serial.as_bytes().as_chunks().0.iter().copied().map(u16::from_be_bytes);
        words(made).into_iter().chain(words(acknowledged)).chain([heartbeat, state, torque]).chain(serial).collect()
    }

    /// One alarm after another stands for two seconds in every five.
    fn alarms(&self) -> Vec<u16> {
        let mut words = vec![0; ALARM_WORDS.len()];
        let seconds = self.elapsed.as_secs();
        if matches!(seconds % 5, 1 | 2) {
            let alarm = (seconds / 5 * 47 + 2) % ALARMS;
            words[alarm as usize / 16] = 1 << (alarm % 16);
        }
        words
    }

    /// Laid out as SunSpec's model 103, from its first current to its state.
    fn inverter(&self) -> Vec<u16> {
        const NOT_IMPLEMENTED: u16 = 0x8000;
        let watts = 30_000.0 + 8_000.0 * self.wave(30.0, 0.0);
        // Like a real one, it changes the scale factor when the value would not fit.
        let (power, power_exponent) = if watts < 32_000.0 { (watts, 0) } else { (watts / 10.0, 1) };
        let mut block = vec![NOT_IMPLEMENTED; 37];
        let mut set = |offset: usize, value: f64| block[offset] = value as i32 as u16;
        set(0, watts / 230.0 * 100.0);
        set(4, -2.0);
        set(8, 2_300.0 + 15.0 * self.wave(13.0, 0.0));
        set(11, -1.0);
        set(12, power);
        set(13, power_exponent.into());
        set(14, 5_000.0 + 4.0 * self.wave(7.0, 0.0));
        set(15, -2.0);
        set(24, 0.0);
        set(35, -1.0);
        set(36, 4.0);
        block[22..24].copy_from_slice(&words(8_400_000 + (self.elapsed.as_secs() * 25 / 3) as u32));
        block
    }

    fn meter(&self, unit: u8) -> Vec<u16> {
        let number = f64::from(unit - METERS.start() + 1);
        let voltage = 230.0 + 2.0 * self.wave(17.0, number / 30.0);
        let current = 4.0 + number / 2.0 + self.wave(11.0, number / 7.0);
        let energy = 1_000.0 * number + self.elapsed.as_secs_f64() * (1.0 + number / 8.0) / 3_600.0;
        let values = [voltage, current, voltage * current * 0.95, 50.0 + 0.04 * self.wave(7.0, 0.0), energy];
        values.iter().flat_map(|value| words((((value * 100.0).round() / 100.0) as f32).to_bits())).collect()
    }
}

/// The high word first.
fn words(value: u32) -> [u16; 2] {
    [(value >> 16) as u16, value as u16]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_station_holds_a_record_until_it_is_acknowledged() {
        let mut plant = Plant::new(Duration::from_secs(1), 2);
        let mut request_at = |seconds, acknowledge| {
            plant.write(STATION, 2, &[0, acknowledge]).unwrap();
            plant.advance(Duration::from_secs(seconds));
            plant.read(STATION, Area::Holding, 1).unwrap()
        };
        assert_eq!([request_at(1, 0), request_at(9, 0), request_at(10, 1), request_at(20, 2)], [1, 1, 2, 2]);
    }
}
