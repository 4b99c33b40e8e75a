//! `memfit search`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use memfit_search::{Answer as Conclusion, Entry, Inquiry, Memory, Next};
use serde::Serialize;

use super::Answer;
use super::rehearse::StageFlags;
use crate::batch::{Budgets, Doubt, Remembered, Template, Trials, Tried, Verdict};
use crate::flags::{CardFlags, GoalFlags, PatternFlags, ProtectionFlags, TrialFlags, WatchFlags, units};
use crate::protection::{Protection, Shelter};
use crate::render::Progress;
use crate::{job, machine, rehearse};

/// A remembered batch stands unless its peak has fallen by more than one part in this many.
const PEAK_DRIFT: u64 = 50;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit search -- python train.py --batch {batch}
  memfit search --global-batch 256 -- python train.py --batch {batch}
  memfit search --rehearse --gpu h100 -- python train.py --batch {batch}
  batch=$(memfit search --limit 16GiB --trial-time 30s -- ./train.sh {batch})

{batch} is replaced in any argument, and is also in $MEMFIT_BATCH. Each trial is a real run of the command, \
with MEMFIT_TRIAL=1 and no input. What it writes is discarded, but for new downloads, and its uploads and \
experiment logs are held back. A trial sees only the first steps, so a later evaluation pass or a longer batch can need more.

Exit status: 0 with a batch, 1 if nothing fits, 2 on an error or if no trial shows that the job used its batch.")]
pub(crate) struct Args {
    /// The command to try, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// The host memory that the job may have [default: what is available now; half of it with --rehearse]
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    limit: Option<u64>,

    /// Neither use nor keep an earlier answer
    #[arg(long)]
    no_cache: bool,

    /// Run each trial as "memfit rehearse" does, for a card that is not here
    #[arg(long, conflicts_with = "trial_time")]
    rehearse: bool,

    #[command(flatten)]
    stage: StageFlags,

    #[command(flatten)]
    patterns: PatternFlags,

    /// Print JSON instead of the batch alone
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    goal: GoalFlags,

    #[command(flatten)]
    trials: TrialFlags,

    #[command(flatten)]
    card: CardFlags,

    #[command(flatten)]
    protection: ProtectionFlags,
}

/// The command's JSON, and what its last words are made from.
#[derive(Serialize)]
pub(crate) struct Found {
    schema: u32,
    pub(crate) batch: Option<u64>,
    pub(crate) accumulate: Option<u64>,
    /// Whether the batch was remembered, and only tried once more.
    pub(crate) cached: bool,
    /// False if a trial failed for another reason than memory, or there are no grounds. The batch is then the best so far.
    pub(crate) complete: bool,
    /// What keeps the batch from being larger.
    limited_by: Option<Limit>,
    /// `None` if a trial stopped the search.
    #[serde(skip)]
    pub(crate) answer: Option<Conclusion>,
    gpu_budget_bytes: Option<u64>,
    host_budget_bytes: Option<u64>,
    protection: Protection,
    pub(crate) trials: Vec<Tried>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Limit {
    /// A larger one failed, or this one meets the goal.
    Trials,
    Max,
    /// Larger ones are no larger in earnest.
    FlatPeak,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let (search, command) = (args.goal.search()?, Template::new(&args.command)?);
    let card = args.card.card()?;
    let budget = args.card.budget_on(card.gpu.clone());
    budget.check()?;
    if args.rehearse && budget.usable_bytes().is_none() {
        bail!("--rehearse needs a card of known size; name one with --gpu");
    }
    if !args.rehearse && args.stage.is_given() {
        bail!("--gpus is for rehearsed trials; add --rehearse, or leave it out");
    }
    let stage = args.rehearse.then(|| args.stage.stage(budget.clone(), args.trials.steps)).transpose()?;
    let budget = stage.as_ref().map_or(budget, |stage| stage.budget.clone());
    let limit = if args.rehearse {
        rehearse::host_limit(args.limit)
    } else {
        args.limit.or_else(|| machine::probe().host().available.bytes())
    };
    let budgets = Budgets {
        gpu: budget.usable_bytes(),
        // This host is not the one that a rehearsed job will run on.
        host: limit
            .filter(|_| !args.rehearse)
            .map(|bytes| bytes - (bytes as f64 * budget.headroom_percent / 100.0) as u64),
        overhead: budget.overhead(),
        is_host_given: args.limit.is_some(),
        is_one_pool: card.gpu.unified_memory && !args.rehearse,
    };
    if budgets.gpu == Some(0) {
        bail!(
            "--overhead and --headroom leave nothing of the card; lower them, or choose a card with more free"
        );
    }
    let memories = [(Memory::Gpu, budgets.gpu, card.gpu.capacity_bytes), (Memory::Host, budgets.host, limit)];
    let search =
        memories.into_iter().fold(search, |search, (memory, budget, capacity)| match budget.zip(capacity) {
            Some((budget, capacity)) => search.budget(memory, budget).capacity(memory, capacity),
            None => search,
        });
    let trials = Trials {
        command: &command,
        flags: &args.trials,
        watch: WatchFlags::for_trials(limit),
        gpus: if args.rehearse { Vec::new() } else { card.watched.clone() },
        diagnoser: args.patterns.diagnoser()?,
        budgets,
        shelter: Shelter::new(&args.protection.wishes(), &args.command)?,
        stage,
    };

    let mut remembered = Remembered::new(!args.no_cache, &command, &card, args.limit);
    if let Some(stage) = &trials.stage {
        remembered.key.device =
            Some(format!("{} x {}, rehearsed", stage.gpus, card.gpu.name.as_deref().unwrap_or("GPU")));
    }
    let settings = format!("{} {}% {}", args.goal.settings(), budget.headroom_percent, budget.overhead());
    let known = remembered.get();
    let search = match &known {
        Some(entry) if args.goal.is_largest() => search.start(entry.batch),
        _ => search,
    };
    let progress = Progress::start(&budgets, &card, trials.shelter.protection, args.trials.verbose);
    let mut run = Run { trials, progress, inquiry: Inquiry::new(search.clone()), tried: Vec::new() };
    // Only the trials of a whole search can give grounds for a batch at a maximum that nobody set.
    let top = search.ends()?.1;
    let is_current = |entry: &&Entry| {
        entry.settings.as_ref() == Some(&settings) && (entry.batch < top || !search.is_open_ended())
    };
    let found = run.find(known.as_ref().filter(is_current), top);
    if let Some(signal) = job::interruption() {
        run.progress.interrupted(&run.tried);
        drop(run);
        return Ok(Answer::silent(job::die_as(signal)));
    }
    let mut found = found?;
    found.accumulate = args.goal.global_batch.zip(found.batch).map(|(global, batch)| global / batch);
    // A search that --max held down has not refuted a larger batch.
    let is_held_down =
        found.limited_by == Some(Limit::Max) && known.is_some_and(|it| Some(it.batch) > found.batch);
    if let Some(batch) = found.batch.filter(|_| found.complete && !found.cached && !is_held_down) {
        let mut entry = Entry::new(batch);
        // A batch that was only over the budget does run, so `run` may still be asked for it.
        let failed =
            found.trials.iter().filter(|it| !matches!(it.outcome, Verdict::Fits | Verdict::OverBudget));
        entry.too_large = failed.map(|tried| tried.batch).filter(|&failed| failed > batch).min();
        entry.peak_bytes = found.trials.iter().find(|tried| tried.batch == batch).and_then(telling_peak);
        entry.settings = Some(settings);
        remembered.set(entry);
    }

    run.progress.finish(&found, run.trials.shelter.notes());
    let status = if found.complete { u8::from(found.batch.is_none()) } else { crate::ERROR };
    let text = match found.batch {
        _ if args.json => serde_json::to_string_pretty(&found)?,
        Some(batch) if found.complete => batch.to_string(),
        _ => String::new(),
    };
    Ok(Answer { text, status })
}

fn telling_peak(tried: &Tried) -> Option<u64> {
    // A small process's size varies from run to run by more than a change to the job would show.
    tried.gpu_peak_bytes.or(tried.host_peak_bytes.filter(|&bytes| bytes > 64 << 20))
}

/// A search under way.
struct Run<'a> {
    trials: Trials<'a>,
    progress: Progress,
    inquiry: Inquiry,
    tried: Vec<Tried>,
}

impl Run<'_> {
    /// The job may have changed since `known` was found, so even that is tried.
    /// `top` is the largest batch that the flags allow.
    fn find(&mut self, known: Option<&Entry>, top: u64) -> Result<Found> {
        // Without a peak to compare, only a trial just above can show that the job has not shrunk.
        if let Some(entry) = known.filter(|entry| entry.peak_bytes.is_some()) {
            let (batch, tried) = (entry.batch, self.try_batch(entry.batch)?);
            let has_shrunk = telling_peak(tried)
                .zip(entry.peak_bytes)
                .is_none_or(|(now, then)| now < then - then / PEAK_DRIFT);
            if tried.outcome == Verdict::Fits && tried.steps != Some(0) && !has_shrunk {
                let at_maximum = (batch == top).then_some(Conclusion::AtMaximum { batch, is_flat: false });
                return Ok(Found {
                    cached: true,
                    ..self.found(at_maximum.or(Some(Conclusion::Found(batch))))
                });
            }
        }
        while self.tried.last().is_none_or(|tried| tried.outcome != Verdict::Failed) {
            match self.inquiry.next()? {
                Next::Try(batch) => _ = self.try_batch(batch)?,
                Next::Done(answer) => return Ok(self.found(Some(answer))),
            }
        }
        Ok(self.found(None))
    }

    fn try_batch(&mut self, batch: u64) -> Result<&Tried> {
        let ensure_wanted = || job::interruption().map_or(Ok(()), |_| Err(anyhow::anyhow!("interrupted")));
        ensure_wanted()?;
        self.progress.begin(batch);
        let tried = self.trials.run(batch, &self.tried, |results| self.progress.update(batch, results));
        self.progress.erase();
        let tried = ensure_wanted().and(tried)?;
        tried.observation().into_iter().for_each(|seen| self.inquiry.record(batch, seen));
        self.tried.push(tried);
        for tried in &mut self.tried {
            self.inquiry.doubt(tried.batch).into_iter().for_each(|doubt| tried.put_in_doubt(doubt.into()));
        }
        let tried = &self.tried[self.tried.len() - 1];
        self.progress.end(tried);
        Ok(tried)
    }

    fn found(&self, answer: Option<Conclusion>) -> Found {
        let mut trials = self.tried.clone();
        for tried in &mut trials {
            match answer {
                Some(Conclusion::Plateau(batch)) if tried.batch > batch => {
                    tried.put_in_doubt(Doubt::FlatPeak)
                }
                Some(Conclusion::NoGrounds { is_idle: true }) => tried.put_in_doubt(Doubt::NoStep),
                Some(Conclusion::NoGrounds { .. }) => tried.put_in_doubt(Doubt::FlatPeak),
                _ => {}
            }
        }
        let Budgets { gpu: gpu_budget_bytes, host: host_budget_bytes, .. } = self.trials.budgets;
        Found {
            schema: 1,
            batch: answer.map_or_else(|| Tried::largest_fit(&trials), Conclusion::batch),
            accumulate: None,
            cached: false,
            complete: answer.is_some_and(|it| it.batch().is_some() || it == Conclusion::NothingFits),
            limited_by: answer.and_then(|answer| match answer {
                Conclusion::Found(_) => Some(Limit::Trials),
                Conclusion::AtMaximum { .. } => Some(Limit::Max),
                Conclusion::Plateau(_) => Some(Limit::FlatPeak),
                _ => None,
            }),
            answer,
            gpu_budget_bytes,
            host_budget_bytes,
            protection: self.trials.shelter.protection,
            trials,
        }
    }
}
