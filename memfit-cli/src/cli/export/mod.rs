//! Results for other programs. In each format, a job's own text stays text.

mod csv;
mod html;
mod json;
mod markup;
pub(crate) mod notebook;
mod probe;
mod prometheus;
mod python_flags;
mod svg;

pub(crate) use csv::Csv;
pub(crate) use html::html;
pub(crate) use json::{summaries, summary};
pub(crate) use probe::probe;
pub(crate) use prometheus::prometheus;
pub(crate) use python_flags::python_flags;
