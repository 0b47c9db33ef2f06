//! Numbers that have more digits than a float holds.
//!
//! The engine computes only with floats, so it is given the nearest one. Where that float is printed, the digits are
//! put back.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use minijinja::State;
use minijinja::value::Object;
use serde_json::ser::{CompactFormatter, Formatter};

use crate::system::lock;
use crate::value::Value;

/// The variable that holds them, in a message that has any.
pub const VARIABLE: &str = "_long_numbers";

/// The digits of one message's long numbers, by the bits of their floats.
#[derive(Debug)]
pub struct LongNumbers(Mutex<HashMap<u64, Arc<str>>>);

impl Object for LongNumbers {}

impl LongNumbers {
    /// Different numbers that have the same float are left out, as nothing shows which of them is printed.
    pub fn among(values: &[Value]) -> Option<Self> {
        let mut long = HashMap::new();
        each_fraction(values, &mut |number, float| {
            if let Value::Digits(digits) = number {
                long.insert(float.to_bits(), digits.clone());
            }
        });
        if long.is_empty() {
            return None;
        }
        each_fraction(values, &mut |number, float| {
            let is_another = |digits: &Arc<str>| !number.has_digits_of(&Value::Digits(digits.clone()));
            if long.get(&float.to_bits()).is_some_and(is_another) {
                long.remove(&float.to_bits());
            }
        });
        Some(Self(long.into()))
    }

    pub fn of(state: &State) -> Option<Arc<Self>> {
        state.lookup(VARIABLE)?.downcast_object()
    }

    /// A rounded number must come out short, even if its float is that of a long number.
    pub fn forget(&self, float: f64) {
        lock(&self.0).remove(&float.to_bits());
    }
}

fn each_fraction(values: &[Value], visit: &mut dyn FnMut(&Value, f64)) {
    for value in values {
        match value {
            Value::Array(items) => each_fraction(items, visit),
            Value::Struct(fields) => fields.iter().for_each(|(_, it)| each_fraction(std::slice::from_ref(it), visit)),
            Value::F32(_) | Value::Float(_) | Value::Digits(_) => visit(value, value.as_f64().unwrap_or(f64::NAN)),
            _ => {}
        }
    }
}

/// Writes JSON with the digits put back.
pub struct WithDigits(pub Option<Arc<LongNumbers>>);

impl Formatter for WithDigits {
    fn write_f64<W: ?Sized + io::Write>(&mut self, to: &mut W, float: f64) -> io::Result<()> {
        match self.0.as_ref().and_then(|long| lock(&long.0).get(&float.to_bits()).cloned()) {
            Some(digits) => to.write_all(digits.as_bytes()),
            None => CompactFormatter.write_f64(to, float),
        }
    }
}
