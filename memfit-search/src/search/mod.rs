//! The search for a batch. `settings` has the plain search, and `inquiry` the one that doubts its trials.

mod answer;
mod bracket;
mod forecast;
mod growth;
mod inquiry;
mod ladder;
mod remembered;
mod settings;
mod trial;
mod verdict;

pub use answer::{Answer, LimitedBy};
pub use inquiry::{Inquiry, Next};
pub use settings::{Goal, Search};
pub use trial::{Memory, Observation, Outcome, Peaks, Report, SearchError, Trial};
pub use verdict::{Doubt, Symptoms, Verdict};
