//! The same job at other sizes.

use anyhow::{Result, bail};
use memfit_estimate::sleap::Training;
use memfit_estimate::{Budget, Error, Job, Model, Verdict, estimate, required_bytes};
use serde::Serialize;

/// How many halvings and doublings around the job's own size there may be.
const MOST_BELOW: u32 = 6;
const MOST_ABOVE: u32 = 12;
const ABOVE_ON_UNLIMITED: u32 = 4;
const SMALLEST_INPUT: u64 = 32;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Over {
    Batch,
    Seq,
    Image,
}

#[derive(Serialize)]
pub(crate) struct Sweep {
    pub(crate) over: Over,
    /// Whether the images are SLEAP's crops, which `--crop` sets.
    #[serde(skip)]
    pub(crate) is_of_crops: bool,
    pub(crate) points: Vec<Point>,
}

#[derive(Serialize)]
pub(crate) struct Point {
    pub(crate) batch: u64,
    pub(crate) seq: Option<u64>,
    pub(crate) image: Option<[u64; 2]>,
    pub(crate) verdict: Verdict,
    pub(crate) required_bytes: u64,
    peak_allocated_bytes: u64,
    /// Whether this is the size that the user asked about.
    #[serde(skip)]
    pub(crate) is_own: bool,
}

/// Halves and doubles a `resolved` job's size, up to the first that does not fit or that the model refuses.
pub(super) fn sweep(
    over: Over,
    model: &Model,
    resolved: &Job,
    budget: &Budget,
    sleap: Option<&Training>,
) -> Result<Sweep> {
    match over {
        Over::Seq if resolved.seq.is_none() => {
            bail!("--sweep seq is for text, and this model reads images; use image")
        }
        Over::Image if resolved.image.is_none() => {
            bail!("--sweep image is for images, and this model reads text; use seq")
        }
        _ => {}
    }
    // SLEAP scales and pads its frames or crops, and a row is what the user would set.
    let crop = sleap.and_then(|training| training.resolved().crop);
    let own_image = sleap.map_or(resolved.image, |training| crop.map(|side| [side; 2]).or(training.image));
    let point = |mut job: Job, image: Option<[u64; 2]>| {
        let mut model = model.clone();
        job.image = image;
        if let Some(mut training) = sleap.cloned() {
            match crop {
                Some(_) => training.crop = image.map(|[side, _]| side),
                None => training.image = image,
            }
            (model, job.image) = (training.model()?, None);
        }
        let (got, required_bytes) = (estimate(&model, &job, budget)?, required_bytes(&model, &job, budget)?);
        let Job { batch, seq, .. } = job;
        Ok::<_, Error>(Point {
            batch,
            seq,
            image,
            verdict: got.verdict,
            required_bytes,
            peak_allocated_bytes: got.peak_allocated_bytes,
            is_own: (batch, seq, image) == (resolved.batch, resolved.seq, own_image),
        })
    };
    let at = |scale: &dyn Fn(u64) -> u64| {
        let input = |size| Some(scale(size)).filter(|&scaled| scaled >= SMALLEST_INPUT.min(size));
        let (job, image) = match over {
            Over::Batch => (resolved.clone().batch(scale(resolved.batch)), own_image),
            Over::Seq => (resolved.clone().seq(input(resolved.seq?)?), own_image),
            Over::Image => {
                let [height, width] = own_image?;
                (resolved.clone(), Some([input(height)?, input(width)?]))
            }
        };
        point(job, image).ok()
    };
    let mut points: Vec<Point> =
        (1..=MOST_BELOW).rev().filter_map(|times| at(&|size| size >> times)).collect();
    points.push(point(resolved.clone(), own_image)?);
    for times in 1..=budget.gpu.capacity_bytes.map_or(ABOVE_ON_UNLIMITED, |_| MOST_ABOVE) {
        let goes_on = points.last().is_some_and(|last| last.verdict != Verdict::DoesNotFit);
        let Some(next) = goes_on.then(|| at(&|size| size << times)).flatten() else { break };
        points.push(next);
    }
    Ok(Sweep { over, is_of_crops: crop.is_some(), points })
}
