//! All the findings about one job.

use memfit_estimate::sleap::{Formula, Training};
use memfit_estimate::{
    Advice, Budget, Error, Estimate, Estimator, Gpu, Head, Inputs, Loss, Model, Note, Recorded, Sweep,
    SweepOver, Verdict,
};
use serde::Serialize;

use super::largest::{self, Largest, Limits};
use super::request::Question;
use crate::threads::joined;

/// The other loop is worth a line if it gets another verdict, or allocates and needs this share less.
const NOTABLE_SAVING_PERCENT: u64 = 3;

/// What one job needs, and what else could be run.
///
/// Its advice and its inputs are not serialized, since each program words settings in its own way.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct JobFindings {
    /// The model's family, such as `llama`.
    #[serde(skip)]
    pub family: String,
    /// Only for a SLEAP model.
    pub sleap: Option<Sleap>,
    /// The size of card below which the job fails.
    pub required_bytes: u64,
    /// The largest batch, and in serving the longest context.
    #[serde(flatten)]
    pub largest: Largest,
    /// The smallest cards that it fits. They are only looked for if there is no card, or the job does not fit it.
    pub smallest_gpus: Option<Vec<Gpu>>,
    /// The same for a lower bound: no smaller card will do, and these may not either.
    pub gpus_not_ruled_out: Option<Vec<Gpu>>,
    /// The same job in the Trainer's loop, if the user did not say which loop is theirs and it matters.
    pub without_kept_outputs: Option<OtherLoop>,
    /// It is only looked for on request, or if the job does not fit with its headroom.
    #[serde(skip)]
    pub advice: Option<Vec<Advice>>,
    /// Only on request.
    pub sweep: Option<Sweep>,
    /// What was given and what was assumed.
    #[serde(skip)]
    pub inputs: Inputs,
    /// The verdict, the peaks and the notes.
    #[serde(flatten)]
    pub estimate: Estimate,
}

/// What a SLEAP run adds.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Sleap {
    /// The run, with its defaults filled in.
    #[serde(flatten)]
    pub training: Training,
    /// sleap-nn's own figure. `None` if only the crop's size is known, and not the frames'.
    pub formula: Option<Formula>,
}

/// A job in a loop that keeps only the loss.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct OtherLoop {
    /// Whether it fits.
    pub verdict: Verdict,
    /// What it needs.
    pub required_bytes: u64,
    /// Its allocated peak.
    pub peak_allocated_bytes: u64,
    /// Whether something is not modelled, so that it needs at least this much.
    pub lower_bound: bool,
}

pub(super) fn largest_batch(
    model: &Model,
    sleap: Option<&Training>,
    question: &Question,
) -> Result<(Limits, Estimate), Error> {
    let estimator = Estimator::new(model);
    let known = estimator.estimate(&question.job(model, sleap), &question.budget)?;
    Ok((largest::batch(&estimator, &known, &question.budget), question.qualified(&known)))
}

pub(super) fn everything(
    model: &Model,
    sleap: Option<&Training>,
    question: &Question,
    always_advises: bool,
    sweep_over: Option<SweepOver>,
) -> Result<JobFindings, Error> {
    let budget = &question.budget;
    let estimator = Estimator::new(model);
    let recorded = estimator.record(&question.job(model, sleap), budget)?;
    let known = &*recorded.estimate;
    // The loop of sleap-nn or of a trainer is known, and so is that of a user who said which they have.
    let is_loop_assumed = known.job.keep_outputs == Some(true) && question.settings.keep_outputs.is_none();
    let wants_cards = known.verdict == Verdict::DoesNotFit || budget.gpu.capacity_bytes.is_none();
    // A config often has a key that leaves a "no" open. Advice may still find a sure "fits".
    let may_be_short = known.verdict == Verdict::Unknown
        && known.job.trainer.is_some()
        && budget
            .for_job(&known.job)
            .usable_bytes()
            .is_some_and(|usable| known.peak_allocated_bytes > usable);
    // A pipeline has switches that cost next to nothing, and that few people know of.
    let is_pipeline = known.job.head == Some(Head::Diffusion);
    let wants_advice = always_advises
        || may_be_short
        || is_pipeline
        || !known.holds_batch()
        || known.may_not_start()
        || matches!(known.verdict, Verdict::Tight | Verdict::DoesNotFit);

    // These three share no trials, so they run side by side. Advice reuses what was learnt about other cards.
    let (required, in_other_loop, largest, (cards, advice)) = std::thread::scope(|scope| {
        let alternatives = scope.spawn(|| {
            let cards = if wants_cards { estimator.smallest_gpus(known, budget) } else { None };
            (cards, wants_advice.then(|| advise(&estimator, known, budget, sleap)))
        });
        let largest = scope.spawn(|| largest::find(&estimator, known, budget));
        let in_other_loop =
            is_loop_assumed.then(|| estimator.record(&known.job.clone().keep_outputs(false), budget));
        (recorded.required_bytes(), in_other_loop, joined(largest), joined(alternatives))
    });
    let required = required?;

    let without_kept_outputs = match in_other_loop.transpose()? {
        Some(other) => if_notable(&other, known, required, question)?,
        None => None,
    };
    let mut estimate = question.qualified(known);
    // Recording that too would take seconds, for a release of TRL that the user can look up.
    let is_quick = known.recorded_with.is_none();
    if is_quick
        && estimate.verdict.runs()
        && known.job.loss == Some(Loss::Tiled)
        && question.settings.loss.is_none()
    {
        let in_older_trl = estimator.estimate(&known.job.clone().loss(Loss::Full), budget)?;
        estimate.notes.extend((in_older_trl.verdict == Verdict::DoesNotFit).then_some(Note::NeedsTiledLoss));
    }
    let sweep = sweep_over.map(|over| estimator.sweep(over, known, required, budget, sleap)).transpose()?;
    let (smallest_gpus, gpus_not_ruled_out) = if known.lower_bound { (None, cards) } else { (cards, None) };
    Ok(JobFindings {
        family: model.family().to_owned(),
        sleap: sleap.map(|training| Sleap {
            training: training.resolved(),
            formula: training.formula(question.host_bytes).ok(),
        }),
        required_bytes: required,
        largest,
        smallest_gpus,
        gpus_not_ruled_out,
        without_kept_outputs,
        advice,
        sweep,
        inputs: Inputs::of(known, budget, &question.settings, sleap),
        estimate,
    })
}

fn advise(estimator: &Estimator, known: &Estimate, budget: &Budget, sleap: Option<&Training>) -> Vec<Advice> {
    let advice = estimator.advise(known, budget, |job| largest::batch_with_room(estimator, job, budget));
    match sleap {
        Some(training) => training.restate(advice, known, budget),
        None => advice,
    }
}

/// The figures of the other loop, if they differ enough from those of the user's job.
fn if_notable(
    in_other_loop: &Recorded,
    own: &Estimate,
    own_required_bytes: u64,
    question: &Question,
) -> Result<Option<OtherLoop>, Error> {
    let other = &*in_other_loop.estimate;
    let notable_bytes = own_required_bytes / 100 * NOTABLE_SAVING_PERCENT;
    let saves = |own: u64, other: u64| own.saturating_sub(other) >= notable_bytes;
    let changes_verdict = other.verdict != own.verdict;
    // The need takes ten replays to find, so it is only looked for if the kept tensors themselves are large.
    if !changes_verdict && !saves(own.peak_allocated_bytes, other.peak_allocated_bytes) {
        return Ok(None);
    }
    let required_bytes = in_other_loop.required_bytes()?;
    Ok((changes_verdict || saves(own_required_bytes, required_bytes)).then(|| OtherLoop {
        verdict: question.qualified(other).verdict,
        required_bytes,
        peak_allocated_bytes: other.peak_allocated_bytes,
        lower_bound: other.lower_bound,
    }))
}
