//! The library's advice, as flags to add to the command.

use memfit_estimate::sleap::Training;
use memfit_estimate::{Advice, Budget, Change, Error, Estimate, Model, Verdict, advise, estimate};
use serde::Serialize;

use crate::largest;

/// Flags with which the simulated job fits, headroom included.
#[derive(Serialize)]
pub(crate) struct Suggestion {
    pub(crate) flags: Vec<String>,
    pub(crate) costs: Vec<&'static str>,
    pub(crate) verdict: Verdict,
    pub(crate) peak_allocated_bytes: u64,
    pub(crate) saving_bytes: u64,
}

pub(super) fn suggestions(
    model: &Model,
    known: &Estimate,
    budget: &Budget,
    sleap: Option<&Training>,
) -> Result<Vec<Suggestion>, Error> {
    let suggest = |advice: &Advice, resized: Option<Resized>| {
        let own_flag = |change| resized.as_ref().filter(|_| is_image(change)).map(|it| it.flag.clone());
        let flag = |change| own_flag(change).unwrap_or_else(|| flags(change, advice, known));
        let flags: Vec<String> = advice.changes.iter().map(flag).collect();
        let peak = resized.as_ref().map_or(advice.peak_allocated_bytes, |it| it.peak);
        Suggestion {
            flags: flags.join(" ").split(' ').map(str::to_owned).collect(),
            costs: advice.changes.iter().map(|change| own_cost(change, resized.as_ref())).collect(),
            verdict: advice.verdict,
            peak_allocated_bytes: peak,
            saving_bytes: known.peak_allocated_bytes.saturating_sub(peak),
        }
    };
    let mut all = Vec::new();
    for advice in advise(model, known, budget, |job| largest::with_room(model, job, budget))? {
        match sleap.filter(|_| advice.changes.iter().any(is_image)) {
            Some(training) => {
                let ways = resized(training, &advice, known, budget);
                all.extend(ways.into_iter().map(|way| suggest(&advice, Some(way))));
            }
            None => all.push(suggest(&advice, None)),
        }
    }
    Ok(all)
}

fn is_image(change: &Change) -> bool {
    matches!(change, Change::Image(_))
}

fn own_cost(change: &Change, resized: Option<&Resized>) -> &'static str {
    resized.filter(|_| is_image(change)).and_then(|it| it.cost).unwrap_or(change.cost())
}

fn flags(change: &Change, Advice { job, .. }: &Advice, known: &Estimate) -> String {
    match change {
        Change::Checkpointing => "--checkpointing".to_owned(),
        Change::ChunkedLoss => "--loss chunked".to_owned(),
        Change::FlashAttention => "--attention flash".to_owned(),
        Change::Optimizer(optimizer) => format!("--optimizer {optimizer}"),
        Change::Precision(precision) => format!("--precision {precision}"),
        Change::Batch(batch) if job.accumulate == known.job.accumulate => format!("--batch {batch}"),
        Change::Batch(batch) => format!("--batch {batch} --accumulate {}", job.accumulate),
        Change::FewerAdapters => format!("--lora-targets {}", job.lora_targets.join(",")),
        Change::Sharding(parallel) => format!("--parallel {parallel}"),
        Change::Offload => "--parallel zero3 --offload-optimizer".to_owned(),
        Change::Lora(rank) => format!("--lora-rank {rank}"),
        Change::Quantize => "--quantize nf4".to_owned(),
        Change::Cache(dtype) => format!("--cache-dtype {dtype}"),
        Change::Seq(seq) => format!("--seq {seq}"),
        Change::Image([height, width]) => format!("--image {height}x{width}"),
        Change::Cards(gpus) => {
            format!("--gpus {gpus}{}", job.parallel.map(|it| format!(" --parallel {it}")).unwrap_or_default())
        }
        Change::Card(gpu) => format!("--gpu {}", gpu.name.as_deref().unwrap_or_default()),
        other => unreachable!("{other:?} has no flag"),
    }
}

/// A smaller input, in SLEAP's own terms.
struct Resized {
    flag: String,
    cost: Option<&'static str>,
    peak: u64,
}

/// A SLEAP user cannot shrink the frames, but sets a scale or a crop. Padding follows those, so each is simulated again.
fn resized(training: &Training, advice: &Advice, known: &Estimate, budget: &Budget) -> Vec<Resized> {
    let (Some([smaller, _]), Some([side, _])) = (advice.job.image, known.job.image) else {
        return Vec::new();
    };
    let share = smaller as f64 / side as f64;
    let mut job = advice.job.clone();
    job.image = None;
    let simulated = |training: Training, flag, cost| {
        let got = estimate(&training.model().ok()?, &job, budget).ok()?;
        (got.verdict == advice.verdict).then_some(Resized { flag, cost, peak: got.peak_allocated_bytes })
    };

    let cropped = training.resolved().crop.and_then(|crop| {
        let (mut training, crop) = (training.clone(), (crop as f64 * share) as u64);
        training.crop = Some(crop);
        simulated(training, format!("--crop {crop}"), Some("each animal must still fit in the crop"))
    });
    let mut scaled = training.clone();
    let scale = (training.input_scale.unwrap_or(1.0) * share * 20.0).floor() / 20.0;
    scaled.input_scale = Some(scale);
    cropped.into_iter().chain(simulated(scaled, format!("--input-scale {scale}"), None)).collect()
}
