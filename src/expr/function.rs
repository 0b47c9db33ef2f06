//! The functions of plain values. `if`, `now` and those that ask about a tag are part of the grammar.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::lexer::decimal;
use super::operator::{equal, exact, float, integer, order};
use super::{MAX_TEXT, Outcome, Unknown};
use crate::value::Kind::{self, Bool, Number, Text, Unknown as Any};
use crate::value::Value;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub usage: &'static str,
    pub arity: RangeInclusive<usize>,
    /// Repeats, for a function of any number of arguments.
    pub takes: &'static [Kind],
    pub gives: Kind,
    /// Only ever given a number of arguments within `arity`.
    pub apply: fn(&[Value]) -> Outcome,
}

const fn function(
    name: &'static str,
    usage: &'static str,
    arity: RangeInclusive<usize>,
    takes: &'static [Kind],
    gives: Kind,
    apply: fn(&[Value]) -> Outcome,
) -> Function {
    Function { name, usage, arity, takes, gives, apply }
}

pub static ALL: [Function; 18] = [
    function("abs", "x", 1..=1, &[Number], Number, abs),
    function("round", "x, decimals", 1..=2, &[Number], Number, round),
    function("floor", "x", 1..=1, &[Number], Number, |x| whole(&x[0], f64::floor)),
    function("ceil", "x", 1..=1, &[Number], Number, |x| whole(&x[0], f64::ceil)),
    function("min", "a, b", 1..=usize::MAX, &[Number], Number, |x| extreme(x, Ordering::Less)),
    function("max", "a, b", 1..=usize::MAX, &[Number], Number, |x| extreme(x, Ordering::Greater)),
    function("sqrt", "x", 1..=1, &[Number], Number, |x| Ok(Value::Float(float(&x[0])?.sqrt()))),
    function("pow", "x, exponent", 2..=2, &[Number], Number, pow),
    function("bit", "x, number", 2..=2, &[Number], Bool, bit),
    function("len", "x", 1..=1, &[Text], Number, len),
    function("trim", "text", 1..=1, &[Text], Text, |x| Ok(Value::Text(text(&x[0])?.trim().into()))),
    function("upper", "text", 1..=1, &[Text], Text, |x| Ok(Value::Text(text(&x[0])?.to_uppercase().into()))),
    function("lower", "text", 1..=1, &[Text], Text, |x| Ok(Value::Text(text(&x[0])?.to_lowercase().into()))),
    function("contains", "whole, part", 2..=2, &[Text, Any], Bool, contains),
    function("substring", "text, start, length", 2..=3, &[Text, Number, Number], Text, substring),
    function("replace", "text, old, new", 3..=3, &[Text], Text, replace),
    function("string", "x", 1..=1, &[Any], Text, string),
    function("number", "x", 1..=1, &[Any], Number, number),
];

fn text(value: &Value) -> Result<&str, Unknown> {
    match value {
        Value::Text(text) => Ok(text),
        other => Err(Unknown::unfit(other)),
    }
}

fn count(value: &Value) -> Result<usize, Unknown> {
    usize::try_from(integer(value)?).map_err(|_| Unknown::OUT_OF_RANGE)
}

fn abs(arguments: &[Value]) -> Outcome {
    match &arguments[0] {
        Value::Int(value) => exact(value.checked_abs()),
        other => Ok(Value::Float(float(other)?.abs())),
    }
}

fn whole(value: &Value, towards: fn(f64) -> f64) -> Outcome {
    match value {
        Value::Int(_) => Ok(value.clone()),
        _ => integer(&Value::Float(towards(float(value)?))).map(Value::Int),
    }
}

fn round(arguments: &[Value]) -> Outcome {
    let [value, decimals] = arguments else { return whole(&arguments[0], f64::round) };
    let decimals = integer(decimals)?;
    if matches!(value, Value::Int(_)) && decimals >= 0 {
        return Ok(value.clone());
    }
    round_float(float(value)?, decimals).map(Value::Float)
}

/// Moves the decimal point in the printed number, so that 1.005 rounds up as it would on paper.
pub fn round_float(value: f64, decimals: i128) -> Result<f64, Unknown> {
    let decimals = i8::try_from(decimals).map_err(|_| Unknown::OUT_OF_RANGE)?;
    let shift = |value: f64, by: i16| format!("{value}e{by}").parse::<f64>().map_err(|_| Unknown::OUT_OF_RANGE);
    let rounded = shift(shift(value, decimals.into())?.round(), -i16::from(decimals))?;
    // Adding zero turns -0.0 into 0.0.
    Ok(rounded + 0.0)
}

fn extreme(arguments: &[Value], wanted: Ordering) -> Outcome {
    let values = match arguments {
        [Value::Array(items)] => items,
        [other] => return Err(Unknown::unfit(other)),
        several => several,
    };
    let mut best = values.first().ok_or(Unknown::NO_DATA)?;
    float(best)?;
    for value in values {
        if order(value, best)? == wanted {
            best = value;
        }
    }
    Ok(best.clone())
}

fn pow(arguments: &[Value]) -> Outcome {
    if let [Value::Int(base), Value::Int(exponent)] = arguments
        && let Some(power) = u32::try_from(*exponent).ok().and_then(|exponent| base.checked_pow(exponent))
    {
        return Ok(Value::Int(power));
    }
    Ok(Value::Float(float(&arguments[0])?.powf(float(&arguments[1])?)))
}

fn bit(arguments: &[Value]) -> Outcome {
    match count(&arguments[1])? {
        bit @ 0..64 => Ok(Value::Bool(integer(&arguments[0])? >> bit & 1 == 1)),
        _ => Err(Unknown::OUT_OF_RANGE),
    }
}

fn len(arguments: &[Value]) -> Outcome {
    let length = match &arguments[0] {
        Value::Array(items) => items.len(),
        Value::Bytes(bytes) => bytes.len(),
        other => text(other)?.chars().count(),
    };
    Ok(Value::Int(length as i128))
}

fn contains(arguments: &[Value]) -> Outcome {
    Ok(Value::Bool(match &arguments[0] {
        Value::Array(items) => items.iter().any(|item| equal(item, &arguments[1]) == Ok(true)),
        whole => text(whole)?.contains(text(&arguments[1])?),
    }))
}

fn substring(arguments: &[Value]) -> Outcome {
    let length = arguments.get(2).map_or(Ok(usize::MAX), count)?;
    let part: String = text(&arguments[0])?.chars().skip(count(&arguments[1])?).take(length).collect();
    Ok(Value::Text(part.into()))
}

fn replace(arguments: &[Value]) -> Outcome {
    let (whole, old, new) = (text(&arguments[0])?, text(&arguments[1])?, text(&arguments[2])?);
    let growth = whole.matches(old).count().saturating_mul(new.len().saturating_sub(old.len()));
    if growth > MAX_TEXT.saturating_sub(whole.len()) {
        return Err(Unknown::OUT_OF_RANGE);
    }
    Ok(Value::Text(whole.replace(old, new).into()))
}

fn string(arguments: &[Value]) -> Outcome {
    match &arguments[0] {
        Value::Null => Err(Unknown::NO_DATA),
        value => Ok(Value::Text(value.to_text().into())),
    }
}

fn number(arguments: &[Value]) -> Outcome {
    match &arguments[0] {
        Value::Bool(value) => Ok(Value::Int((*value).into())),
        Value::Text(text) => decimal(text.trim()).ok_or(Unknown::NOT_A_NUMBER),
        Value::Time(time) => Ok(Value::Float(time.as_duration().as_secs_f64())),
        other => float(other).map(|_| other.clone()),
    }
}
