//! What serving adds to an estimate's facts: the engine's flags, the cache and the weights.

use memfit_estimate::{CacheLayers, Engine, Estimate, Serving, Verdict};

use super::{BOLD, DIM, labelled, size};

pub(super) fn facts(estimate: &Estimate, serving: &Serving) -> Vec<String> {
    let words = |label, text: &str| labelled(label, DIM, text.split(' '), " ");
    let kind = |layers: &CacheLayers| {
        let what = match (layers.kind.as_str(), layers.window) {
            ("chunked", Some(size)) => format!("that see a chunk of {size}"),
            (_, Some(size)) => format!("that see a window of {size}"),
            ("latent", _) => "of latent attention".to_owned(),
            ("state", _) => "with a state of fixed size".to_owned(),
            _ => "of full attention".to_owned(),
        };
        format!("{} in {} layers {what}", size(layers.cache_bytes), layers.count)
    };
    let flags = serving.engine_flags.join(" ").replace(" --", "\n--");
    let engine = estimate.job.engine.map(|engine| format!("{engine}:")).unwrap_or_default();
    let mut lines = labelled("Run", BOLD, [engine.as_str()].into_iter().chain(flags.lines()), " ");
    if estimate.job.engine != Some(Engine::Transformers) && estimate.verdict == Verdict::Fits {
        lines.extend(words("", "(as sized here; for more, raise --batch or --seq)"));
    }
    let kinds: Vec<String> = serving.layers.iter().map(kind).collect();
    lines.extend(if kinds.is_empty() {
        words("Cache", estimate.cache_bytes.map_or("not known", |_| "none"))
    } else {
        labelled("Cache", DIM, kinds.iter().map(String::as_str), ", ")
    });
    if let Some(pool) = serving.pool_bytes {
        lines.extend(words(
            "Pool",
            &format!("vLLM takes all that is left for its cache: {} with the headroom", size(pool)),
        ));
    }
    let mut weights = serving
        .file_bytes
        .map_or("counted from the config".to_owned(), |bytes| format!("{} in the files", size(bytes)));
    weights.extend(
        estimate.host_bytes.map(|bytes| format!(", of which {} of embeddings stay in host RAM", size(bytes))),
    );
    lines.extend(words("Weights", &weights));
    lines
}
