//! How the user hears of trouble that does not stop the work.

use std::fmt::Display;
use std::sync::Arc;

/// Takes sentences for the user. It may be called from any thread.
#[derive(Clone)]
pub(crate) struct Warnings(Arc<dyn Fn(&str) + Send + Sync>);

impl Warnings {
    pub(crate) fn new(show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(show))
    }

    pub(crate) fn warn(&self, text: impl Display) {
        (self.0)(&format!("{text:#}"));
    }

    /// The value of a step that the work can do without. Its error becomes a warning.
    pub(crate) fn or_warn<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.warn(error)).ok()
    }
}
