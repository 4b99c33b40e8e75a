//! The command that would turn an "unknown" into an answer.

use memfit_estimate::{Engine, Estimate, Evidence, Gpu, Mode};

use crate::card::Card;
use crate::render::words::quoted;

/// `None` if nothing is open. `model` is as the user named it.
pub(super) fn command(model: &str, estimate: &Estimate, card: &Card) -> Option<String> {
    // An engine needs the weights too.
    let served = if model.ends_with(".json") { "MODEL".to_owned() } else { quoted([model]) };
    let model = quoted([model]);
    let gaps = &estimate.not_modelled;
    if gaps.is_empty() {
        return card.unreadable.as_ref().map(|_| format!("memfit estimate {model} --gpu NAME"));
    }
    if gaps.iter().all(|gap| gap.settled_by == Evidence::WeightsFiles) {
        return Some(format!("memfit estimate FOLDER_WITH_THE_WEIGHTS --mode serve {}", card_flag(card)));
    }
    let flags = estimate.serving.as_ref().map(|serving| serving.engine_flags.join(" ")).unwrap_or_default();
    let script = if estimate.job.mode == Mode::Train { "train.py" } else { "infer.py" };
    let gpus = if estimate.job.gpus > 1 { format!(" --gpus {}", estimate.job.gpus) } else { String::new() };
    Some(match estimate.job.engine {
        Some(Engine::Vllm) => format!("memfit track -- vllm serve {served} {flags}"),
        Some(Engine::LlamaCpp) => format!("memfit track -- llama-server -m MODEL.gguf {flags}"),
        _ => format!("memfit rehearse {}{gpus} -- python {script}", card_flag(card)),
    })
}

fn card_flag(card: &Card) -> String {
    match (&card.device, &card.gpu) {
        (Some(device), _) => format!("--device {}", device.index),
        (_, Gpu { name: Some(name), .. }) => format!("--gpu {name}"),
        (_, Gpu { capacity_bytes: Some(bytes), .. }) if bytes.is_multiple_of(1 << 30) => {
            format!("--gpu {}GiB", bytes >> 30)
        }
        (_, Gpu { capacity_bytes: Some(bytes), .. }) => format!("--gpu {}MiB", bytes >> 20),
        _ => "--gpu NAME".to_owned(),
    }
}
