//! What `search` and `run` share: a command that takes a batch, and the cache of their answers.

mod judge;
mod memory;
mod template;
mod trial;
mod tried;

pub(crate) use memory::Remembered;
pub(crate) use template::Template;
pub(crate) use trial::{Budgets, Trials};
pub(crate) use tried::{Doubt, Tried, Verdict};
