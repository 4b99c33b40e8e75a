//! What the estimate command knows beside its findings.

use crate::card::Card;
use crate::source::Source;

/// How the model and the card were found.
pub(crate) struct Context {
    /// The model as the user named it.
    pub(crate) model: String,
    pub(crate) source: Source,
    pub(crate) card: Card,
}
