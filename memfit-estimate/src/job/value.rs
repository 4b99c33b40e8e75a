//! How the values of fields are written, in flags and in files alike.

use super::{Probability, ZeroSizes};
use crate::choice::Choice;

/// The type of a field's value.
pub(super) trait Value: Sized {
    /// An error says what to write instead.
    fn read(text: &str) -> Result<Self, String>;

    fn write(&self) -> String;

    fn choices() -> Vec<String> {
        Vec::new()
    }

    fn as_switch(&self) -> Option<bool> {
        None
    }
}

/// Reads `2048`, or `32k` for 32 × 1024, as context lengths are written.
///
/// # Errors
/// A sentence that says what to write instead.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let text = text.trim().replace('_', "");
    let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text.as_str(), 1), |digits| (digits, 1024));
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("give a positive whole number, such as 8, 2048 or 32k".to_owned());
    }
    let count = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(scale));
    count.ok_or_else(|| "that is too large to count; check the number of digits".to_owned())
}

impl Value for u64 {
    fn read(text: &str) -> Result<Self, String> {
        parse_count(text)
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

impl Value for f64 {
    fn read(text: &str) -> Result<Self, String> {
        text.trim().parse().map_err(|_| "give a number, such as 0.5".to_owned())
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

impl Value for Probability {
    fn read(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .ok()
            .and_then(Self::new)
            .ok_or_else(|| "give a number from 0 to 1, such as 0.9 for 90%".to_owned())
    }

    fn write(&self) -> String {
        self.get().to_string()
    }
}

impl Value for ZeroSizes {
    fn read(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| error.to_string())
    }

    fn write(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

impl Value for bool {
    fn read(text: &str) -> Result<Self, String> {
        text.trim().to_lowercase().parse().map_err(|_| "give true or false".to_owned())
    }

    fn as_switch(&self) -> Option<bool> {
        Some(*self)
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

/// An image's size: `224`, or `480x640` for a height and a width.
impl Value for [u64; 2] {
    fn read(text: &str) -> Result<Self, String> {
        let (height, width) = text.split_once(['x', 'X', '×', ',']).unwrap_or((text, text));
        match (parse_count(height), parse_count(width)) {
            (Ok(height), Ok(width)) => Ok([height, width]),
            _ => Err("give a side or a height and a width, such as 224 or 480x640".to_owned()),
        }
    }

    fn write(&self) -> String {
        let [height, width] = self;
        format!("{height}x{width}")
    }
}

impl Value for String {
    fn read(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn write(&self) -> String {
        self.clone()
    }
}

impl Value for Vec<String> {
    fn read(text: &str) -> Result<Self, String> {
        Ok(text.split(',').map(|name| name.trim().to_owned()).collect())
    }

    fn write(&self) -> String {
        self.join(",")
    }
}

impl<T: Choice> Value for T {
    fn read(text: &str) -> Result<Self, String> {
        text.parse::<T>().map_err(|unknown| unknown.to_string())
    }

    fn write(&self) -> String {
        self.to_string()
    }

    fn choices() -> Vec<String> {
        T::VALUES.iter().map(T::to_string).collect()
    }
}
