//! The estimator's reference rows: jobs, with the figures that PyTorch gave for them on the null GPU.

pub(crate) mod add;
pub(crate) mod draw;
mod file;
pub(crate) mod flags;
pub(crate) mod pytorch;
pub(crate) mod remake;
pub(crate) mod row;
pub(crate) mod trainer;
