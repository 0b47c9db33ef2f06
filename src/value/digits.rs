//! Numbers that have more digits than a float holds.

use super::Value;

/// A float gives back every number of so many characters that has no exponent.
const SAFE_LENGTH: usize = 15;

impl Value {
    /// The number that `written` spells. `nearest` is what it parses to as a float.
    pub fn number(written: &str, nearest: f64) -> Self {
        if let Ok(whole) = written.parse() {
            return Self::Int(whole);
        }
        let is_short = written.len() <= SAFE_LENGTH && !written.contains(['e', 'E']);
        if is_short || significant(written) == significant(&format!("{nearest:e}")) {
            return Self::Float(nearest);
        }
        Self::Digits(as_json(written).into())
    }

    /// Whether two numbers are the same to the last digit.
    pub fn has_digits_of(&self, other: &Self) -> bool {
        self.as_f64() == other.as_f64() && significant(&self.to_json()) == significant(&other.to_json())
    }
}

fn significant(number: &str) -> String {
    let digits: String = number.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').into()
}

/// JSON has no plus sign and no leading zeros, and wants a digit on each side of the point.
fn as_json(number: &str) -> String {
    let sign = if number.starts_with('-') { "-" } else { "" };
    let rest = number.trim_start_matches(['-', '+', '0']);
    let zero = if rest.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
    let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    format!("{sign}{zero}{}{exponent}", digits.trim_end_matches('.'))
}
