//! Results for other programs. In each format, a job's own text stays text.

mod csv;
mod html;
mod json;
mod markup;
mod probe;
mod prometheus;
mod svg;

pub(crate) use csv::Csv;
pub(crate) use html::html;
pub(crate) use json::{summaries, summary};
pub(crate) use probe::probe;
pub(crate) use prometheus::prometheus;
