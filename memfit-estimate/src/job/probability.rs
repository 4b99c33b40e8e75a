//! A number from 0 to 1 that can be compared and hashed, as every field of a job can.

use std::hash::{Hash, Hasher};

use serde::Serialize;

/// A number from 0 to 1, such as a rate of dropout.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Probability(f64);

impl Probability {
    /// `None` unless `value` is from 0 to 1.
    pub fn new(value: f64) -> Option<Self> {
        // Without its sign, a negative zero hashes as the zero that it equals.
        (0.0..=1.0).contains(&value).then_some(Self(value.abs()))
    }

    /// The number.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Eq for Probability {}

impl Hash for Probability {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}
