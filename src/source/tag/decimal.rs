//! Exact decimal arithmetic, so that 2301 × 0.1 is 230.1 and not 230.10000000000002.

use crate::value::Value;

/// `digits` × 10^`power`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Decimal {
    digits: i128,
    power: i32,
}

impl Decimal {
    /// A float stands for the shortest decimal that prints as it. NaN and the infinities have none.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Int(digits) => Some(Self { digits: *digits, power: 0 }),
            Value::F32(value) => Self::parse(&format!("{value:e}")),
            Value::Float(value) => Self::parse(&format!("{value:e}")),
            _ => None,
        }
    }

    fn parse(scientific: &str) -> Option<Self> {
        let (mantissa, power) = scientific.split_once('e')?;
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
        Some(Self { digits: mantissa.replace('.', "").parse().ok()?, power: power.parse::<i32>().ok()? - places })
    }

    pub fn times(self, other: Self) -> Option<Self> {
        Some(Self { digits: self.digits.checked_mul(other.digits)?, power: self.power + other.power })
    }

    pub fn shifted(self, power: i32) -> Self {
        Self { power: self.power + power, ..self }
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        let power = self.power.min(other.power);
        Some(Self { digits: self.digits_at(power)?.checked_add(other.digits_at(power)?)?, power })
    }

    /// The digits when written with `power`, which must not be above this number's own.
    fn digits_at(self, power: i32) -> Option<i128> {
        self.digits.checked_mul(10i128.checked_pow(u32::try_from(self.power - power).ok()?)?)
    }

    /// The integer, if no decimal place took part in making this number.
    pub fn whole(self) -> Option<i128> {
        self.digits_at(0)
    }

    /// The nearest float.
    pub fn float(self) -> f64 {
        // Both operands are exact as floats, so the one operation rounds correctly.
        if self.digits.unsigned_abs() < 1 << 53 && self.power.abs() <= 22 {
            let (digits, ten) = (self.digits as f64, 10i128.pow(self.power.unsigned_abs()) as f64);
            return if self.power < 0 { digits / ten } else { digits * ten };
        }
        format!("{}e{}", self.digits, self.power).parse().unwrap_or(f64::NAN)
    }
}
