//! What serving adds to an estimate: where the model lies, the command, the cache and the weights.

use memfit_estimate::{Buffers, CacheLayers, Engine, Estimate, LlamaCpp, Serving, Split, Verdict, Vllm};

use super::context::Context;
use super::{BOLD, DIM, labelled, launch, size};

/// The sentences under the verdict.
pub(super) fn sentences(estimate: &Estimate, serving: &Serving) -> Vec<String> {
    let mut sentences = Vec::new();
    if let (Some(vllm), Some(pool)) = (&serving.vllm, serving.pool_bytes) {
        sentences.push(pool_sentence(estimate, vllm, pool));
    }
    if let Some(llama_cpp) = &serving.llama_cpp {
        let has_experts_on_host = estimate.job.n_cpu_moe > Some(0);
        if llama_cpp.n_gpu_layers < llama_cpp.layers || has_experts_on_host {
            sentences.push(format!(
                "Host RAM: {}, for what is not on the {}.",
                size(llama_cpp.host.bytes()),
                cards(estimate)
            ));
        }
        sentences.extend(llama_cpp.best_split.as_ref().map(|best| split_sentence(best, llama_cpp, estimate)));
    }
    sentences
}

fn cards(estimate: &Estimate) -> &'static str {
    if estimate.job.gpus > 1 { "cards" } else { "card" }
}

fn pool_sentence(estimate: &Estimate, vllm: &Vllm, pool: u64) -> String {
    let (pool_size, needed) = (size(pool), size(estimate.breakdown.kv_cache_bytes));
    let batch = estimate.job.batch;
    let held = vllm.sequences.unwrap_or(0);
    match estimate.verdict {
        Verdict::DoesNotFit if pool == 0 => {
            "vLLM would not start: nothing is left for its KV cache.".to_owned()
        }
        Verdict::DoesNotFit if pool < estimate.breakdown.kv_cache_bytes => {
            format!("vLLM would not start: its KV cache gets {pool_size}, and needs {needed}.")
        }
        Verdict::DoesNotFit => "vLLM would not start: its share of the card is more than is free.".to_owned(),
        Verdict::Fits if vllm.max_num_seqs < batch.min(held) => format!(
            "vLLM starts, with {pool_size} for its KV cache, but --max-num-seqs lets only {} of the {batch} sequences \
             run. The others would wait.",
            vllm.max_num_seqs
        ),
        Verdict::Fits if held < batch => format!(
            "vLLM starts, but its KV cache of {pool_size} holds only {held} of the {batch} sequences at full length. \
             The others would wait."
        ),
        Verdict::Fits => format!("vLLM starts, with {pool_size} for its KV cache."),
        Verdict::Tight | Verdict::Unknown | Verdict::NoCard => {
            format!("vLLM's KV cache gets about {pool_size}, and needs {needed} to start.")
        }
    }
}

pub(super) fn split_sentence(best: &Split, llama_cpp: &LlamaCpp, estimate: &Estimate) -> String {
    let Split { n_gpu_layers, n_cpu_moe, host_bytes, .. } = *best;
    let (layers, cards) = (llama_cpp.layers, cards(estimate));
    let count =
        if n_gpu_layers == layers { format!("all {layers}") } else { format!("{n_gpu_layers} of {layers}") };
    let experts =
        if n_cpu_moe > 0 { format!(", except the experts of {n_cpu_moe} layers") } else { String::new() };
    format!("Best split: {count} layers on the {cards}{experts}, with {} in host RAM.", size(host_bytes))
}

/// The parts of the need that are the job's own.
pub(super) fn parts(estimate: &Estimate, serving: &Serving) -> Vec<(&'static str, u64)> {
    let weights = ("weights", serving.weights_bytes);
    let [cache, working] = [estimate.breakdown.kv_cache_bytes, estimate.breakdown.activations_bytes];
    match estimate.cache_bytes {
        _ if serving.vllm.is_some() => vec![weights, ("cache to start", cache), ("profiled pass", working)],
        None => vec![weights],
        Some(_) if serving.llama_cpp.is_some() => {
            vec![weights, ("cache", cache), ("compute buffer", working)]
        }
        Some(cache) => {
            let working = estimate.peak_allocated_bytes.saturating_sub(serving.weights_bytes + cache);
            vec![weights, ("cache", cache), ("working memory", working)]
        }
    }
}

pub(super) fn facts(estimate: &Estimate, serving: &Serving, context: &Context) -> Vec<String> {
    let words = |label: &str, text: &str| labelled(label, DIM, text.split(' '), " ");
    let mut lines = run(estimate, serving, context);
    let kinds: Vec<String> = serving.layers.iter().map(kind).collect();
    lines.extend(if kinds.is_empty() {
        words("Cache", estimate.cache_bytes.map_or("not known", |_| "none"))
    } else {
        labelled("Cache", DIM, kinds.iter().map(String::as_str), ", ")
    });
    let mut weights = serving
        .file_bytes
        .map_or("counted from the config".to_owned(), |bytes| format!("{} in the files", size(bytes)));
    let projector = serving.llama_cpp.as_ref().and_then(|llama_cpp| llama_cpp.projector_bytes);
    weights.extend(projector.map(|bytes| format!(", and a projector that takes {}", size(bytes))));
    lines.extend(words("Weights", &weights));
    if let Some(llama_cpp) = &serving.llama_cpp {
        let several = llama_cpp.cards.iter().enumerate().filter(|_| llama_cpp.cards.len() > 1);
        lines.extend(several.flat_map(|(index, card)| words(&format!("Card {index}"), &holdings(card))));
        lines.extend(words("Host", &holdings(&llama_cpp.host)));
    }
    lines
}

/// Only what starts is printed: the job as it is, or else llama.cpp's best split.
fn run(estimate: &Estimate, serving: &Serving, context: &Context) -> Vec<String> {
    if estimate.job.engine == Some(Engine::Transformers) && estimate.verdict != Verdict::DoesNotFit {
        let model = format!("from_pretrained({:?}", launch::checkpoint(context));
        let arguments = [model].into_iter().chain(serving.engine_flags.iter().cloned());
        let call = arguments.collect::<Vec<_>>().join(", ").replace(",bnb", ", bnb") + ")";
        return labelled("Load", BOLD, call.split_inclusive(", ").map(str::trim_end), " ");
    }
    match (launch::command(estimate, &context.gguf_arguments, context), estimate.best_split()) {
        (Some(command), _) => launch::lines(&command),
        (None, Some(split)) => {
            let mut lines =
                launch::lines(&launch::llama_server(&context.gguf_arguments, &split.engine_flags));
            lines.extend(labelled(
                "",
                DIM,
                ["(that is the best split; the other figures are for the job as given)"].into_iter(),
                " ",
            ));
            lines
        }
        (None, None) => Vec::new(),
    }
}

fn holdings(buffers: &Buffers) -> String {
    let Buffers { layers, weights_bytes, cache_bytes, compute_bytes, .. } = *buffers;
    let parts = [("weights", weights_bytes), ("cache", cache_bytes), ("compute", compute_bytes)];
    let sizes = parts
        .into_iter()
        .filter(|&(_, bytes)| bytes > 0)
        .map(|(what, bytes)| format!("{what} {}", size(bytes)));
    let layers = (layers > 0).then(|| format!("{layers} layer{}", if layers == 1 { "" } else { "s" }));
    let all: Vec<String> = layers.into_iter().chain(sizes).collect();
    if all.is_empty() { "nothing".to_owned() } else { all.join(", ") }
}

fn kind(layers: &CacheLayers) -> String {
    let what = match (layers.kind.as_str(), layers.window) {
        ("chunked", Some(size)) => format!("that see a chunk of {size}"),
        (_, Some(size)) => format!("that see a window of {size}"),
        ("latent", _) => "of latent attention".to_owned(),
        ("state", _) => "with a state of fixed size".to_owned(),
        _ => "of full attention".to_owned(),
    };
    format!("{} in {} layers {what}", size(layers.cache_bytes), layers.count)
}
