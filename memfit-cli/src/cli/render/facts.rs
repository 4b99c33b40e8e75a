//! The labelled lines under an estimate: the model, what was given and assumed, and the notes.

use memfit_estimate::{Inputs, Mode, Note};

use super::context::Context;
use super::{DIM, WARNING, count, labelled, serve, size, trainer};
use crate::answer::{JobFindings, Sleap};
use crate::cli::naming;
use crate::source::Source;

pub(super) fn facts(findings: &JobFindings, context: &Context) -> Vec<String> {
    let estimate = &findings.estimate;
    let mut lines = match &estimate.serving {
        Some(serving) => serve::facts(estimate, serving, context),
        None => {
            let allocated = size(estimate.peak_allocated_bytes);
            let reserved = size(estimate.peak_reserved_bytes);
            fact("PyTorch", &format!("{allocated} allocated, {reserved} reserved (spare cache included)"))
        }
    };
    lines.extend(fact("Model", &model(findings, context)));
    if let Some(libraries) = &estimate.recorded_with {
        lines.extend(fact("Recorded", &format!("with {}", libraries.join(" and "))));
    }
    if let (Some(device), Some(name)) = (&context.card.device, &estimate.gpu.name) {
        lines.extend(fact(&format!("GPU {}", device.index), name));
    }
    if let (Some(run), Some(input)) = (&findings.sleap, estimate.job.image) {
        lines.extend(sleap(run, input));
    }
    lines.extend(trainer::facts(&estimate.job, context));
    lines.extend(inputs_and_notes(&trainer::own_inputs(&findings.inputs, context), &estimate.notes, context));
    lines
}

pub(super) fn inputs_and_notes(inputs: &Inputs, notes: &[Note], context: &Context) -> Vec<String> {
    let given = naming::flags(&inputs.given);
    let assumed = naming::assumptions(&inputs.assumed, context);
    let mut lines = labelled("Given", DIM, given.iter().map(String::as_str), " ");
    lines.extend(labelled("Assumed", DIM, assumed.iter().map(String::as_str), ", "));
    for note in notes {
        lines.extend(labelled("Note", WARNING, note.message().worded(context).split(' '), " "));
    }
    lines
}

fn fact(label: &str, text: &str) -> Vec<String> {
    labelled(label, DIM, text.split(' '), " ")
}

fn model(findings: &JobFindings, context: &Context) -> String {
    let JobFindings { family, estimate, .. } = findings;
    let source = match context.source {
        Source::Builtin => "built in",
        Source::File => "local",
        Source::HubCache => "from the hub's cache",
        Source::Hub => "from the hub",
    };
    let mut text = format!("{} ({family}, {source}), {} parameters", context.model, count(estimate.params));
    if estimate.job.mode == Mode::Train && estimate.trainable_params != estimate.params {
        text += &format!(", {} trained", count(estimate.trainable_params));
    }
    text
}

/// The network's real input, sleap-nn's own figure, and the image cache.
fn sleap(run: &Sleap, [height, width]: [u64; 2]) -> Vec<String> {
    let backbone = run.training.backbone();
    let mut lines =
        fact("Input", &format!("{height}x{width} after cropping, scaling and padding, into {backbone}"));
    let Some(formula) = &run.formula else { return lines };

    let megabytes = |amount: f64| size((amount * 1e6) as u64);
    let total = megabytes(formula.total_gpu_mb);
    lines.extend(fact(
        "Formula",
        &format!("sleap-nn's own rule of thumb says {total}, {}", formula.gpu_status),
    ));
    let cache = match formula.cache_memory_mb.map(megabytes) {
        Some(cache) => {
            format!("The images take {cache}, with sleap-nn's margin of 20%. {}", formula.cpu_message)
        }
        None => "Unknown; give --labels or --frames.".to_owned(),
    };
    lines.extend(fact("Cache", &cache));
    lines
}
