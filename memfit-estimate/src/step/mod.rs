//! Runs a model as training, inference and generation do.
//!
//! Each loop is a short function over a [`Runner`]: `load`, `forward`, `backward` and `step`. What is the same for
//! every family is written here once: the loop, the loss, autocast, optimizers and several cards.

mod evaluate;
mod generate;
mod infer;
mod layout;
mod loaded;
mod loss;
mod optimizer;
mod parallel;
mod preference;
mod recorder;
mod runner;
#[cfg(test)]
mod tests;
mod train;

pub(crate) use generate::{MOST_DECODE_STEPS, generate};
pub(crate) use infer::infer;
pub(crate) use loaded::{LoadedModel, Role, parameters};
pub(crate) use runner::Runner;
pub(crate) use train::train;
