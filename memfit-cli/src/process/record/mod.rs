//! Runs the recipe in the user's Python, on a card that computes nothing, and remembers its answers.

mod python;
#[cfg(target_os = "linux")]
mod recorder;
#[cfg(target_os = "linux")]
mod server;
pub(crate) mod traces;
#[cfg(target_os = "linux")]
mod workspace;

use std::collections::BTreeMap;

pub(crate) use self::python::{Libraries, Python};
#[cfg(target_os = "linux")]
pub(crate) use self::recorder::recipe_for;
#[cfg(target_os = "linux")]
pub(crate) use self::workspace::Workspace;

/// All that the recipe gets to see of a model.
#[derive(Debug, Default)]
pub(crate) struct ModelFiles {
    /// By their paths in its folder.
    pub(crate) files: BTreeMap<String, Vec<u8>>,
    /// The name of one of torchvision's networks, which has no files.
    pub(crate) torchvision: Option<String>,
    pub(crate) trusts_its_code: bool,
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn recipe_for(
    _: Python,
    _: ModelFiles,
    _: crate::hub::Progress,
) -> anyhow::Result<std::sync::Arc<dyn memfit_estimate::Recipe>> {
    anyhow::bail!("recording needs Linux; run memfit there, or under WSL")
}
