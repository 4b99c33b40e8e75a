//! What can be wrong with a search's settings, and the words for it.

/// A setting is out of range, or the settings leave no batch to try.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", self.worded(|name| format!("`{name}`")))]
pub struct WrongSetting(pub(crate) Problem);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Problem {
    OutOfRange { name: &'static str, count: u64, most: u64 },
    Band { low_percent: f64, high_percent: f64 },
    Tolerance { percent: f64 },
    StartBelowMin { start: u64, min: u64 },
    MinAboveMax { min: u64, max: u64 },
    NoBatch { min: u64, max: u64, demands: Vec<Demand> },
}

/// A setting that rules batches out, with its value unless it is a switch.
pub(crate) type Demand = (&'static str, Option<u64>);

impl WrongSetting {
    /// The message. `spell` is given each setting's name, such as `multiple_of`, and says what the user calls it.
    pub fn worded(&self, spell: impl Fn(&str) -> String) -> String {
        match &self.0 {
            Problem::OutOfRange { name, count, most } => {
                format!("{} is {count}; give a number from 1 to {most}", spell(name))
            }
            Problem::Band { low_percent, high_percent } => format!(
                "{} is {low_percent}% to {high_percent}%; give two rising percentages, such as 80 and 85",
                spell("band")
            ),
            Problem::Tolerance { percent } => {
                format!("{} is {percent}%; give 0% to 100%", spell("tolerance"))
            }
            Problem::StartBelowMin { start, min } => {
                format!(
                    "{} {start} is below {} {min}, so there is nothing to decrease",
                    spell("start"),
                    spell("min")
                )
            }
            Problem::MinAboveMax { min, max } => format!(
                "{} {min} is above {} {max}; lower the first or raise the second",
                spell("min"),
                spell("max")
            ),
            Problem::NoBatch { min, max, demands } => {
                let word = |&(name, value): &Demand| match value {
                    Some(value) => format!("{} {value}", spell(name)),
                    None => spell(name),
                };
                let demands: Vec<String> = demands.iter().map(word).collect();
                format!("no batch from {min} to {max} meets {}; loosen one of these", demands.join(" and "))
            }
        }
    }
}
