//! An estimate on one screen: the verdict, what fills the card, the step, and every assumption.

use memfit_estimate::{AttentionKernel, Estimate, Mode, Naming, Parallel, Phase, Setting, Verdict};

use super::context::Context;
use super::facts::facts;
use super::peak::{self, Figures, Part, Peak, Step, verdict_style, verdict_word};
use super::{BOLD, WIDTH, limits, options, paint, serve, settle, size, unknown, wrap};
use crate::answer::{JobFindings, OtherLoop};
use crate::cli::naming::AsFlags;

pub(crate) fn estimate(findings: &JobFindings, context: &Context) -> String {
    let estimate = &findings.estimate;
    let mut sections = vec![lead(findings, context)];
    match &findings.sweep {
        Some(sweep) => sections.push(options::sweep(sweep, estimate)),
        None if estimate.serving.is_some() => sections.push(breakdown(findings).lines()),
        None => sections.extend([breakdown(findings).lines(), step(estimate).lines()]),
    }
    sections.push(facts(findings, context));
    sections.iter().map(|lines| lines.join("\n")).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn estimate_figures(findings: &JobFindings, context: &Context) -> Figures {
    let mut lead = lead(findings, context);
    if let Some(sweep) = &findings.sweep {
        lead.push(String::new());
        lead.extend(options::sweep(sweep, &findings.estimate));
    }
    let mut step = step(&findings.estimate);
    if findings.estimate.serving.is_some() {
        step.phases.clear();
    }
    Figures { lead: lead.join("\n"), peak: breakdown(findings), step }
}

fn lead(findings: &JobFindings, context: &Context) -> Vec<String> {
    let mut lines = verdict(findings, context);
    if let Some(advice) = &findings.advice {
        lines.push(String::new());
        lines.extend(options::advice(advice, findings, context));
    }
    lines
}

fn verdict(findings: &JobFindings, context: &Context) -> Vec<String> {
    let estimate = &findings.estimate;
    let mut lines = headline(findings, context);
    if estimate.job.gpus > 1 {
        let which = if estimate.job.parallel == Some(Parallel::Layer) { "the busiest" } else { "each" };
        lines.push(format!("All figures are for {which} of the {} cards.", estimate.job.gpus));
    }
    if let (Verdict::Tight, Some(headroom)) = (estimate.verdict, estimate.headroom_bytes) {
        lines.push(format!("It runs, but leaves less than the headroom of {} free.", size(headroom)));
    }
    lines.extend(findings.without_kept_outputs.as_ref().map(other_loop));
    let served = estimate.serving.iter().flat_map(|serving| serve::sentences(estimate, serving));
    for sentence in served.chain(limits::sentences(&findings.largest, estimate)) {
        lines.extend(wrap(sentence.split(' '), " ", WIDTH));
    }
    lines.extend(host_memory(estimate));
    lines.extend(smallest_cards(findings));
    lines
}

fn host_memory(estimate: &Estimate) -> Option<String> {
    let bytes = size(estimate.host_bytes.filter(|_| estimate.job.mode == Mode::Train)?);
    Some(match (estimate.job.offload_params, estimate.job.offload_optimizer) {
        (true, _) => format!("What is offloaded needs {bytes} of host RAM, for all cards together."),
        (false, true) => {
            format!("The offloaded optimizer needs {bytes} of host RAM, for all cards together.")
        }
        (false, false) => format!("The paged optimizer needs up to {bytes} of host RAM in all."),
    })
}

fn headline(findings: &JobFindings, context: &Context) -> Vec<String> {
    let estimate = &findings.estimate;
    let need = need(findings);
    // A verdict that stands whatever is missing needs no settling.
    let open = if estimate.verdict == Verdict::DoesNotFit || estimate.verdict.runs() {
        settle::what_is_missing(&[estimate], &context.card)
    } else {
        settle::open_question(estimate, context)
    };
    let known = format!("needs {need}{}", what_the_card_has(estimate, context).unwrap_or_default());
    let style = verdict_style(estimate.verdict).bold();
    let first = match (estimate.verdict, estimate.gpu.capacity_bytes) {
        (Verdict::Unknown, _) => return unknown::headline(&known, &open),
        (_, None) => paint(BOLD, format!("NEEDS {need} of GPU memory")),
        // By how much is not known.
        (Verdict::DoesNotFit, _) if !open.is_empty() => format!("{}: {known}", paint(style, "DOES NOT FIT")),
        (verdict, Some(capacity)) => {
            format!("{}: {known}", paint(style, peak::headline(verdict, findings.required_bytes, capacity)))
        }
    };
    [first].into_iter().chain(unknown::lines(&open)).collect()
}

/// What is known of the need.
fn need(findings: &JobFindings) -> String {
    let estimate = &findings.estimate;
    let simulated = size(findings.required_bytes);
    let least = estimate.least_allocated_bytes.map(|bytes| size(bytes + estimate.overhead_bytes));
    match least {
        _ if estimate.lower_bound => format!("at least {simulated}"),
        Some(least) if estimate.verdict == Verdict::DoesNotFit => format!("at least {least}"),
        _ if estimate.upper_bound => format!("at most {simulated}"),
        Some(_) if estimate.verdict.runs() => format!("about {simulated}"),
        Some(_) if estimate.least_allocated_bytes == Some(0) => format!("{simulated} as modelled"),
        Some(least) => format!("at least {least} ({simulated} as modelled)"),
        None if estimate.approximate => format!("about {simulated}"),
        None => simulated,
    }
}

fn what_the_card_has(estimate: &Estimate, context: &Context) -> Option<String> {
    let capacity = size(estimate.gpu.capacity_bytes?);
    Some(match &context.card.device {
        Some(device) if device.free_bytes.is_some() => format!(", GPU {} has {capacity} free", device.index),
        Some(device) => format!(", GPU {} has {capacity}", device.index),
        None => format!(", {} has {capacity}", estimate.gpu.name.as_deref().unwrap_or("the card")),
    })
}

fn other_loop(other: &OtherLoop) -> String {
    let flag = AsFlags.setting(&Setting::KeepOutputs(false));
    let at_least = if other.lower_bound { "≥ " } else { "" };
    let mut line =
        format!("With the Trainer's loop ({flag}): needs {at_least}{}", size(other.required_bytes));
    if other.verdict != Verdict::NoCard {
        line += &format!(", {}", verdict_word(other.verdict));
    }
    line
}

fn smallest_cards(findings: &JobFindings) -> Option<String> {
    let estimate = &findings.estimate;
    let cards = findings.gpus_not_ruled_out.as_ref().or(findings.smallest_gpus.as_ref())?;
    if cards.is_empty() {
        let how = if estimate.upper_bound { "As it is counted" } else { "As it is" };
        return Some(format!("{how}, it fits no card in \"memfit list gpus\"."));
    }
    let fit = if findings.gpus_not_ruled_out.is_some() { "may fit" } else { "fit" };
    let is_quadratic =
        estimate.gpu.predates_ampere() && estimate.attention_kernels.contains(&AttentionKernel::Quadratic);
    let because = if is_quadratic { ", with a leaner attention kernel" } else { "" };
    let names: Vec<&str> = cards.iter().filter_map(|gpu| gpu.name.as_deref()).collect();
    Some(format!("Smallest cards that {fit}{because}: {}", names.join(", ")))
}

/// The parts of the need that are outside the allocator.
fn outside_parts(estimate: &Estimate) -> Vec<(&'static str, u64)> {
    let Estimate { overhead_bytes, withheld_bytes, .. } = *estimate;
    let has_nccl = estimate.job.gpus > 1 && estimate.llama_cpp().is_none();
    let overhead = if has_nccl { "CUDA and NCCL" } else { "CUDA overhead" };
    match estimate.serving.as_ref().and_then(|serving| serving.vllm.as_ref()) {
        Some(vllm) => vec![
            ("CUDA graphs", vllm.graphs_bytes),
            // It is more than --overhead, since vLLM takes some memory of its own there.
            ("outside PyTorch", overhead_bytes - vllm.graphs_bytes),
            ("left free", withheld_bytes),
        ],
        None => vec![(overhead, overhead_bytes), ("withheld", withheld_bytes)],
    }
}

fn breakdown(findings: &JobFindings) -> Peak {
    let JobFindings { estimate, required_bytes, .. } = findings;
    let (title, own) = match &estimate.serving {
        Some(serving) if serving.vllm.is_some() => ("To start".to_owned(), serve::parts(estimate, serving)),
        Some(serving) => ("While serving".to_owned(), serve::parts(estimate, serving)),
        None => (format!("At the peak, {}", when(estimate.peak_phase)), estimate.breakdown.parts()),
    };
    let outside = estimate.overhead_bytes + estimate.withheld_bytes;
    let gaps = ("allocator gaps", required_bytes.saturating_sub(estimate.peak_allocated_bytes + outside));
    let around = [gaps].into_iter().chain(outside_parts(estimate)).map(Part::around);
    let parts = own.into_iter().map(Part::tensors).chain(around).filter(|part| part.bytes > 0).collect();
    Peak {
        title,
        parts,
        verdict: estimate.verdict,
        required: *required_bytes,
        capacity: estimate.gpu.capacity_bytes,
    }
}

fn when(phase: Phase) -> &'static str {
    match phase {
        Phase::Load => "while loading",
        Phase::Forward => "in the forward pass",
        Phase::Backward => "in the backward pass",
        Phase::Optimizer => "in the optimizer step",
        Phase::Evaluation => "during evaluation",
        Phase::Prefill => "during prefill",
        Phase::Decode => "during decode",
        Phase::Encoding => "in the text encoders",
        Phase::Denoising => "while denoising",
        Phase::Vae => "in the VAE",
    }
}

fn step(estimate: &Estimate) -> Step {
    let mut phases: Vec<(Phase, Vec<u64>)> = estimate
        .curve
        .chunk_by(|a, b| a.phase == b.phase)
        .map(|points| (points[0].phase, points.iter().map(|point| point.allocated_bytes).collect()))
        .collect();
    // There is room for five names. The first micro-batch goes, since a later one holds more.
    let first = if phases.len() > 5 { phases.len() - 4 } else { 0 };
    Step { is_training: estimate.job.mode == Mode::Train, phases: phases.split_off(first) }
}
