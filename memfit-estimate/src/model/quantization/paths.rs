//! The paths of a model's matrices, as its checkpoints spell them.

use crate::choice::Head;
use crate::model::description::{Description, Renaming};

/// These apply to every family, after its own. The first expert stands for all of them.
const USUAL: &[Renaming] = &[
    (
        "experts.gate_up_proj",
        &["experts.gate_up_proj", "experts.up_proj", "experts.0.gate_proj", "experts.0.up_proj"],
    ),
    ("experts.up_proj", &["experts.up_proj", "experts.0.up_proj"]),
    ("experts.down_proj", &["experts.down_proj", "experts.0.down_proj"]),
    // The second and the third are from before transformers 4.52.
    ("model.language_model", &["model.language_model", "language_model.model", "model"]),
];

/// Each path that a checkpoint may have for the module at `path`.
pub(super) fn spellings(description: &Description, path: &str) -> Vec<String> {
    // With a dot at either end, only whole words are replaced.
    let mut paths = vec![format!(".{path}."), format!(".{}.", description.parameter_name(path, Head::None))];
    paths.dedup();
    for (part, spellings) in description.checkpoint_names.iter().chain(USUAL) {
        let part = format!(".{part}.");
        let respell = |path: String| match path.contains(&part) {
            true => spellings.iter().map(|spelling| path.replace(&part, &format!(".{spelling}."))).collect(),
            false => vec![path],
        };
        paths = paths.into_iter().flat_map(respell).collect();
    }
    paths.iter().map(|path| path.trim_matches('.').to_owned()).collect()
}
