//! An estimate on one screen: the verdict, what fills the card, the step, and every assumption.

use memfit_estimate::{AttentionKernel, Estimate, Gpu, Mode, Phase, Verdict};

use super::peak::{self, verdict_style};
use super::{BOLD, DATA, DIM, WARNING, count, labelled, options, paint, serve, size, unknown};
use crate::commands::estimate::Findings;
use crate::source::Source;

pub(crate) fn estimate(findings: &Findings) -> String {
    let estimate = &findings.estimate;
    let mut sections = vec![verdict(findings)];
    sections.extend(findings.advice.as_deref().map(|advice| options::advice(advice, findings)));
    match &findings.sweep {
        Some(sweep) => sections.push(options::sweep(sweep, estimate)),
        None if estimate.serving.is_some() => sections.push(breakdown(findings)),
        None => sections.extend([breakdown(findings), step(estimate)]),
    }
    sections.push(facts(findings));
    sections.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n")
}

/// What is known of the need.
fn need(Findings { estimate, required_bytes, .. }: &Findings) -> String {
    let simulated = size(*required_bytes);
    let least = estimate.least_allocated_bytes.map(|bytes| size(bytes + estimate.overhead_bytes));
    match (least, estimate.verdict) {
        _ if estimate.lower_bound => format!("at least {simulated}"),
        (Some(least), Verdict::DoesNotFit) => format!("at least {least}"),
        _ if estimate.upper_bound => format!("at most {simulated}"),
        (Some(least), _) => format!("at least {least} ({simulated} as modelled)"),
        _ if estimate.approximate => format!("about {simulated}"),
        _ => simulated,
    }
}

fn headline(findings: &Findings) -> Vec<String> {
    let Findings { estimate, required_bytes, unreadable_gpu, settle_with, .. } = findings;
    let need = need(findings);
    // A no that stands whatever is missing needs no settling.
    let settle = settle_with.as_deref().filter(|_| estimate.verdict != Verdict::DoesNotFit);
    let open = unknown::open_question(estimate, unreadable_gpu.as_deref(), settle);
    let card = estimate.gpu.capacity_bytes.map(|capacity| {
        let (name, has) = (estimate.gpu.name.as_deref().unwrap_or("the card"), size(capacity));
        match &findings.device {
            Some(device) if device.free_bytes.is_some() => format!(", GPU {} has {has} free", device.index),
            Some(device) => format!(", GPU {} has {has}", device.index),
            None => format!(", {name} has {has}"),
        }
    });
    let known = format!("needs {need}{}", card.unwrap_or_default());
    let style = verdict_style(estimate.verdict).bold();
    let first = match (estimate.verdict, estimate.gpu.capacity_bytes) {
        (Verdict::Unknown, _) => return unknown::headline(&known, &open),
        (_, None) => paint(BOLD, format!("NEEDS {need} of GPU memory")),
        // By how much is not known.
        (Verdict::DoesNotFit, _) if !open.is_empty() => format!("{}: {known}", paint(style, "DOES NOT FIT")),
        (verdict, Some(capacity)) => {
            format!("{}: {known}", paint(style, peak::headline(verdict, *required_bytes, capacity)))
        }
    };
    [first].into_iter().chain(unknown::lines(&open)).collect()
}

fn verdict(findings: &Findings) -> Vec<String> {
    let Findings { estimate, largest, .. } = findings;
    let mut lines = headline(findings);
    if estimate.job.gpus > 1 {
        lines.push(format!("All figures are for each of the {} cards.", estimate.job.gpus));
    }
    if let (Verdict::Tight, Some(headroom)) = (estimate.verdict, estimate.headroom_bytes) {
        lines.push(format!("It runs, but leaves less than the headroom of {} free.", size(headroom)));
        if Some(findings.required_bytes + headroom) <= estimate.gpu.capacity_bytes
            && estimate.kept_outputs_bytes > 0
        {
            lines.push(
                "That is if the loop keeps its outputs. The Trainer does not: --no-keep-outputs.".to_owned(),
            );
        }
    }
    lines.extend(estimate.serving.iter().flat_map(|serving| serve::limits(largest, estimate, serving)));
    lines.extend(match (largest.recommended_batch, largest.max_batch) {
        _ if estimate.serving.is_some() => None,
        (Some(0), Some(0)) if estimate.job.batch == 1 => None,
        (Some(0), Some(0)) => Some("Not even batch 1 fits.".to_owned()),
        (safe, max) => serve::amount([safe, max, largest.batch_at_most], None)
            .map(|text| format!("Largest batch: {text}")),
    });
    lines.extend(estimate.host_bytes.filter(|_| estimate.job.offload_optimizer).map(|bytes| {
        format!("The offloaded optimizer needs {} of host RAM, for all cards together.", size(bytes))
    }));
    let old_card = estimate.gpu.predates_ampere();
    let quadratic = old_card && estimate.attention_kernels.contains(&AttentionKernel::Quadratic);
    let because = if quadratic { ", with a leaner attention kernel" } else { "" };
    let card = |gpu: &Gpu| gpu.name.clone().unwrap_or_default();
    let (cards, may) = match &findings.gpus_not_ruled_out {
        Some(cards) => (Some(cards), "may "),
        None => (findings.smallest_gpus.as_ref(), ""),
    };
    lines.extend(cards.map(|gpus| match &gpus[..] {
        [] if estimate.upper_bound => "As it is counted, it fits no card in \"memfit list gpus\".".to_owned(),
        [] => "As it is, it fits no card in \"memfit list gpus\".".to_owned(),
        _ => format!(
            "Smallest cards that {may}fit{because}: {}",
            gpus.iter().map(card).collect::<Vec<_>>().join(", ")
        ),
    }));
    lines
}

fn breakdown(findings: &Findings) -> Vec<String> {
    let Findings { estimate, required_bytes, .. } = findings;
    let when = match estimate.peak_phase {
        Phase::Load => "while loading".to_owned(),
        Phase::Forward | Phase::Backward => format!("in the {} pass", estimate.peak_phase),
        Phase::Optimizer => "in the optimizer step".to_owned(),
        phase => format!("during {phase}"),
    };
    let outside = estimate.overhead_bytes + estimate.withheld_bytes;
    let gaps = required_bytes.saturating_sub(estimate.peak_allocated_bytes + outside);

    let (title, mut parts) = (format!("At the peak, {when}"), estimate.breakdown.parts());
    let title = if estimate.serving.is_some() { "While serving".to_owned() } else { title };
    if let Some(serving) = &estimate.serving {
        let (weights, cache) = (serving.weights_bytes, estimate.cache_bytes.unwrap_or(0));
        let working =
            estimate.cache_bytes.map_or(0, |_| estimate.peak_allocated_bytes.saturating_sub(weights + cache));
        parts = vec![("weights", weights), ("cache", cache), ("working memory", working)];
    }
    let mut rows: Vec<_> =
        parts.into_iter().filter(|part| part.1 > 0).map(|(name, bytes)| (name, bytes, DATA)).collect();
    rows.extend((gaps > 0).then_some(("allocator gaps", gaps, DIM)));
    let overhead = if estimate.job.gpus > 1 { "CUDA and NCCL" } else { "CUDA overhead" };
    rows.push((overhead, estimate.overhead_bytes, DIM));
    rows.extend((estimate.withheld_bytes > 0).then_some(("withheld", estimate.withheld_bytes, DIM)));
    peak::bars(&title, rows, estimate.verdict, *required_bytes, estimate.gpu.capacity_bytes)
}

fn step(estimate: &Estimate) -> Vec<String> {
    let phases: Vec<(Phase, Vec<u64>)> = estimate
        .curve
        .chunk_by(|a, b| a.phase == b.phase)
        .map(|points| (points[0].phase, points.iter().map(|point| point.allocated_bytes).collect()))
        .collect();
    peak::step(estimate.job.mode == Mode::Train, &phases)
}

fn facts(findings: &Findings) -> Vec<String> {
    let Findings { model, estimate, given, assumed, .. } = findings;
    let source = match model.source {
        Source::Builtin => "built in",
        Source::File => "local",
        Source::HubCache => "from the hub's cache",
        Source::Hub => "from the hub",
    };
    let mut about =
        format!("{} ({}, {source}), {} parameters", model.name, model.family, count(estimate.params));
    if estimate.job.mode == Mode::Train && estimate.trainable_params != estimate.params {
        about += &format!(", {} trained", count(estimate.trainable_params));
    }
    let [allocated, reserved] = [estimate.peak_allocated_bytes, estimate.peak_reserved_bytes].map(size);
    let torch = format!("{allocated} allocated, {reserved} reserved (spare cache included)");
    let mut assumed = assumed.clone();
    assumed.extend(estimate.attention_kernels.iter().map(|kernel| format!("the {kernel} kernel")));
    let kept = estimate.kept_outputs_bytes;
    assumed.extend((kept > 0).then(|| format!("{} spare for a loop that keeps its outputs", size(kept))));
    assumed.extend(estimate.gpu.name.is_none().then(|| "a card like an A100".to_owned()));
    assumed.extend(estimate.serving.is_none().then(|| "plain PyTorch 2.16".to_owned()));

    let mut lines = match &estimate.serving {
        Some(serving) => serve::facts(estimate, serving),
        None => labelled("PyTorch", DIM, torch.split(' '), " "),
    };
    lines.extend(labelled("Model", DIM, about.split(' '), " "));
    if let (Some(device), Some(name)) = (&findings.device, &estimate.gpu.name) {
        lines.extend(labelled(&format!("GPU {}", device.index), DIM, name.split(' '), " "));
    }
    lines.extend(
        sleap(findings).into_iter().flat_map(|(label, text)| labelled(label, DIM, text.split(' '), " ")),
    );
    lines.extend(labelled("Given", DIM, given.iter().map(String::as_str), " "));
    lines.extend(labelled("Assumed", DIM, assumed.iter().map(String::as_str), ", "));
    lines.extend(estimate.notes.iter().flat_map(|note| labelled("Note", WARNING, note.split(' '), " ")));
    lines
}

/// The network's real input, sleap-nn's own figure, and the image cache.
fn sleap(findings: &Findings) -> Vec<(&'static str, String)> {
    let (Some(sleap), Some([height, width])) = (&findings.sleap, findings.estimate.job.image) else {
        return Vec::new();
    };
    let mut facts = vec![(
        "Input",
        format!("{height}x{width} after cropping, scaling and padding, into {}", sleap.training.backbone()),
    )];
    if let Some(formula) = &sleap.formula {
        let of = |mb: f64| size((mb * 1e6) as u64);
        let said =
            format!("sleap-nn's own rule of thumb says {}, {}", of(formula.total_gpu_mb), formula.gpu_status);
        let cache = formula.cache_memory_mb.map(|mb| {
            format!("The images take {}, with sleap-nn's margin of 20%. {}", of(mb), formula.cpu_message)
        });
        facts.extend([
            ("Formula", said),
            ("Cache", cache.unwrap_or_else(|| "Unknown; give --labels or --frames.".to_owned())),
        ]);
    }
    facts
}
