//! What the operators take, give and do.

use std::cmp::Ordering;

use jiff::SignedDuration;

use super::{MAX_TEXT, Outcome, Unknown};
use crate::value::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Not,
    Negate,
    Invert,
}

impl Unary {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Not => "!",
            Self::Negate => "-",
            Self::Invert => "~",
        }
    }

    pub fn kind(self) -> Kind {
        if self == Self::Not { Kind::Bool } else { Kind::Number }
    }

    pub fn apply(self, value: &Value) -> Outcome {
        match (self, value) {
            (Self::Not, Value::Bool(value)) => Ok(Value::Bool(!value)),
            (Self::Not, other) => Err(Unknown::unfit(other)),
            (Self::Negate, _) => Binary::Subtract.apply(&Value::Int(0), value),
            (Self::Invert, _) => Ok(Value::Int(!integer(value)?)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// An array's element or a structure's field.
    Index,
}

use Binary::*;

pub const COMPARISON: u8 = 3;
pub const PREFIX: u8 = 10;

impl Binary {
    pub const INFIX: [Self; 18] = [
        Or, And, Equal, Unequal, Less, AtMost, Greater, AtLeast, BitOr, BitXor, BitAnd, ShiftLeft, ShiftRight, Add,
        Subtract, Multiply, Divide, Remainder,
    ];

    /// Unlike in C, bit operators bind more tightly than comparisons: `word & 4 != 0` does what it says.
    fn grammar(self) -> (&'static str, u8) {
        match self {
            Or => ("||", 1),
            And => ("&&", 2),
            Equal => ("==", COMPARISON),
            Unequal => ("!=", COMPARISON),
            Less => ("<", COMPARISON),
            AtMost => ("<=", COMPARISON),
            Greater => (">", COMPARISON),
            AtLeast => (">=", COMPARISON),
            BitOr => ("|", 4),
            BitXor => ("^", 5),
            BitAnd => ("&", 6),
            ShiftLeft => ("<<", 7),
            ShiftRight => (">>", 7),
            Add => ("+", 8),
            Subtract => ("-", 8),
            Multiply => ("*", 9),
            Divide => ("/", 9),
            Remainder => ("%", 9),
            Index => ("[]", PREFIX + 1),
        }
    }

    pub fn symbol(self) -> &'static str {
        self.grammar().0
    }

    pub fn precedence(self) -> u8 {
        self.grammar().1
    }

    /// The kind of the result, if the operator takes operands of this kind.
    pub fn result(self, operands: Kind) -> Option<Kind> {
        match (self, operands) {
            (Equal | Unequal, _) => Some(Kind::Bool),
            (BitOr | BitXor | BitAnd, Kind::Bool) => Some(Kind::Bool),
            (_, Kind::Bool) => None,
            (Less | AtMost | Greater | AtLeast, _) => Some(Kind::Bool),
            (Add, _) | (BitOr | BitXor | BitAnd, Kind::Unknown) => Some(operands),
            (_, Kind::Text) => None,
            _ => Some(Kind::Number),
        }
    }

    pub fn apply(self, a: &Value, b: &Value) -> Outcome {
        match self {
            Equal | Unequal => Ok(Value::Bool(equal(a, b)? == (self == Equal))),
            Less => Ok(Value::Bool(order(a, b)?.is_lt())),
            AtMost => Ok(Value::Bool(order(a, b)?.is_le())),
            Greater => Ok(Value::Bool(order(a, b)?.is_gt())),
            AtLeast => Ok(Value::Bool(order(a, b)?.is_ge())),
            Or | And | BitOr | BitXor | BitAnd => self.bitwise(a, b),
            ShiftLeft | ShiftRight => self.shift(integer(a)?, integer(b)?),
            Add | Subtract | Multiply | Divide | Remainder => self.arithmetic(a, b),
            Index => index(a, b),
        }
    }

    fn bitwise(self, a: &Value, b: &Value) -> Outcome {
        let combine = |a: i128, b: i128| match self {
            Or | BitOr => a | b,
            And | BitAnd => a & b,
            _ => a ^ b,
        };
        match (a, b) {
            (Value::Bool(a), Value::Bool(b)) => Ok(Value::Bool(combine((*a).into(), (*b).into()) == 1)),
            _ => Ok(Value::Int(combine(integer(a)?, integer(b)?))),
        }
    }

    fn shift(self, value: i128, by: i128) -> Outcome {
        let by = u32::try_from(by).ok().filter(|by| *by <= 64).ok_or(Unknown::OUT_OF_RANGE)?;
        exact(if self == ShiftLeft { value.checked_mul(1 << by) } else { Some(value >> by) })
    }

    fn arithmetic(self, a: &Value, b: &Value) -> Outcome {
        if matches!(self, Divide | Remainder) && float(b)? == 0.0 {
            return Err(Unknown::DIVISION_BY_ZERO);
        }
        match (self, a, b) {
            (Add, Value::Int(a), Value::Int(b)) => exact(a.checked_add(*b)),
            (Subtract, Value::Int(a), Value::Int(b)) => exact(a.checked_sub(*b)),
            (Multiply, Value::Int(a), Value::Int(b)) => exact(a.checked_mul(*b)),
            (Remainder, Value::Int(a), Value::Int(b)) => exact(a.checked_rem_euclid(*b)),
            // A float would round what can stay exact.
            (Divide, Value::Int(a), Value::Int(b)) if a.unsigned_abs() > 1 << 53 && a.checked_rem(*b) == Some(0) => {
                exact(a.checked_div(*b))
            }
            (Add, Value::Text(a), Value::Text(b)) if a.len() + b.len() > MAX_TEXT => Err(Unknown::OUT_OF_RANGE),
            (Add, Value::Text(a), Value::Text(b)) => Ok(Value::Text(format!("{a}{b}").into())),
            (Subtract, Value::Time(a), Value::Time(b)) => Ok(Value::Float(a.duration_since(*b).as_secs_f64())),
            (Add | Subtract, Value::Time(time), seconds) => {
                let seconds = if self == Add { float(seconds)? } else { -float(seconds)? };
                let moved = SignedDuration::try_from_secs_f64(seconds).ok().and_then(|by| time.checked_add(by).ok());
                moved.map(Value::Time).ok_or(Unknown::OUT_OF_RANGE)
            }
            (Add, ..) => Ok(Value::Float(float(a)? + float(b)?)),
            (Subtract, ..) => Ok(Value::Float(float(a)? - float(b)?)),
            (Multiply, ..) => Ok(Value::Float(float(a)? * float(b)?)),
            (Divide, ..) => Ok(Value::Float(float(a)? / float(b)?)),
            _ => Ok(Value::Float(float(a)?.rem_euclid(float(b)?))),
        }
    }
}

/// NaN is no value: nothing is above it, below it or equal to it.
pub fn known(value: Value) -> Outcome {
    match value {
        Value::F32(float) if float.is_nan() => Err(Unknown::NOT_A_NUMBER),
        Value::Float(float) if float.is_nan() => Err(Unknown::NOT_A_NUMBER),
        _ => Ok(value),
    }
}

pub fn exact(result: Option<i128>) -> Outcome {
    result.map(Value::Int).ok_or(Unknown::OUT_OF_RANGE)
}

pub fn float(value: &Value) -> Result<f64, Unknown> {
    value.as_f64().ok_or_else(|| Unknown::unfit(value))
}

/// An integer, or a float that is whole.
pub fn integer(value: &Value) -> Result<i128, Unknown> {
    match value {
        Value::Int(value) => Ok(*value),
        _ => match float(value)? {
            float if float.abs() >= i128::MAX as f64 => Err(Unknown::OUT_OF_RANGE),
            float if float.fract() == 0.0 => Ok(float as i128),
            _ => Err(Unknown::TYPE_MISMATCH),
        },
    }
}

pub fn equal(a: &Value, b: &Value) -> Result<bool, Unknown> {
    match (a, b) {
        (Value::Null, _)
        | (_, Value::Null)
        | (Value::Bool(_), Value::Bool(_))
        | (Value::Bytes(_), Value::Bytes(_))
        | (Value::Array(_), Value::Array(_))
        | (Value::Struct(_), Value::Struct(_)) => Ok(a == b),
        (Value::Digits(_), Value::Digits(_)) => Ok(a.has_digits_of(b)),
        _ => order(a, b).map(Ordering::is_eq),
    }
}

pub fn order(a: &Value, b: &Value) -> Result<Ordering, Unknown> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Ok(a.cmp(b)),
        (Value::Text(a), Value::Text(b)) => Ok(a.cmp(b)),
        (Value::Time(a), Value::Time(b)) => Ok(a.cmp(b)),
        (Value::Null, _) | (_, Value::Null) => Err(Unknown::NO_DATA),
        _ => {
            let rough = float(a)?.partial_cmp(&float(b)?).ok_or(Unknown::NOT_A_NUMBER)?;
            // An integer beyond 2^53 may round to the float that it is compared with.
            Ok(rough.then_with(|| integer(a).ok().zip(integer(b).ok()).map_or(rough, |(a, b)| a.cmp(&b))))
        }
    }
}

fn index(whole: &Value, key: &Value) -> Outcome {
    let position = || usize::try_from(integer(key)?).map_err(|_| Unknown::NO_SUCH_INDEX);
    match (whole, key) {
        (Value::Array(items), _) => items.get(position()?).cloned().ok_or(Unknown::NO_SUCH_INDEX),
        (Value::Bytes(bytes), _) => {
            bytes.get(position()?).map(|byte| Value::Int((*byte).into())).ok_or(Unknown::NO_SUCH_INDEX)
        }
        (Value::Struct(fields), Value::Text(name)) => {
            let field = fields.iter().find(|(field, _)| field == name);
            field.map(|(_, value)| value.clone()).ok_or(Unknown::NO_SUCH_FIELD)
        }
        _ => Err(Unknown::unfit(whole)),
    }
}
