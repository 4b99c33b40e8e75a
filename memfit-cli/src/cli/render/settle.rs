//! What keeps an estimate from being an answer, and the command that would settle it.

use memfit_estimate::{Engine, Estimate, Evidence, Gpu, Mode, Part};

use super::context::Context;
use super::{launch, trainer, unknown, words};
use crate::card::Card;
use crate::shell::quoted;

/// What is missing and how to settle it, as sentences.
pub(crate) fn open_question(estimate: &Estimate, context: &Context) -> Vec<String> {
    let mut sentences = what_is_missing(&[estimate], &context.card);
    sentences.extend(to_ignore(estimate, context));
    let to_record = |install| format!("To have this model recorded: {install}, and ask again.");
    sentences.extend(context.to_record.as_ref().map(to_record));
    sentences.extend(command(estimate, &context.gguf_arguments, context).as_deref().map(unknown::to_settle));
    sentences
}

/// Nothing is known of a key that could change everything, but its user may know that it changes nothing.
fn to_ignore(estimate: &Estimate, context: &Context) -> Option<String> {
    let config = &context.trainer.as_ref()?.config;
    let unbounded = estimate.not_modelled.iter().filter(|gap| gap.overcounted == Some(Part::Everything));
    let keys: Vec<&str> =
        unbounded.filter_map(|gap| gap.key.as_deref()).filter(|key| config.has(key)).collect();
    (!keys.is_empty()).then(|| {
        words::harmless(&format!(
            "If that makes no difference to memory, add --ignore {}.",
            quoted([&keys.join(",")])
        ))
    })
}

pub(super) fn what_is_missing(estimates: &[&Estimate], card: &Card) -> Vec<String> {
    let not_modelled = unknown::not_modelled(estimates.iter().flat_map(|estimate| &estimate.not_modelled));
    not_modelled.into_iter().chain(card.unreadable.as_deref().map(unknown::cannot_read)).collect()
}

/// `None` if nothing is missing.
pub(super) fn command(estimate: &Estimate, gguf_arguments: &[String], context: &Context) -> Option<String> {
    let Context { model, card, .. } = context;
    let Estimate { not_modelled, job, .. } = estimate;
    if not_modelled.is_empty() || estimate.verdict.runs() {
        return card.unreadable.is_some().then(|| format!("memfit estimate {} --gpu NAME", quoted([model])));
    }
    if not_modelled.iter().all(|gap| gap.settled_by == Evidence::WeightsFiles) {
        return Some(format!("memfit estimate FOLDER_WITH_THE_WEIGHTS --mode serve {}", card_flag(card)));
    }
    if let Some(command) = launch::command(estimate, gguf_arguments, context) {
        return Some(format!("memfit track -- {}", quoted(command)));
    }
    if matches!(job.engine, Some(Engine::Vllm | Engine::LlamaCpp)) {
        return None;
    }
    let script = if job.mode == Mode::Train { "train.py" } else { "infer.py" };
    let gpus = if job.gpus > 1 { format!(" --gpus {}", job.gpus) } else { String::new() };
    let command = trainer::command(job, context).unwrap_or_else(|| format!("python {script}"));
    Some(format!("memfit rehearse {}{gpus} -- {command}", card_flag(card)))
}

fn card_flag(card: &Card) -> String {
    if let Some(device) = &card.device {
        return format!("--device {}", device.index);
    }
    match &card.gpu {
        Gpu { name: Some(name), .. } => format!("--gpu {name}"),
        Gpu { capacity_bytes: Some(bytes), .. } if bytes.is_multiple_of(1 << 30) => {
            format!("--gpu {}GiB", bytes >> 30)
        }
        Gpu { capacity_bytes: Some(bytes), .. } => format!("--gpu {}MiB", bytes >> 20),
        Gpu { capacity_bytes: None, .. } => "--gpu NAME".to_owned(),
    }
}
