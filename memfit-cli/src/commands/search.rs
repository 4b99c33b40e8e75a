//! `memfit search`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use memfit_search::{Entry, Memory, Search, SearchError};
use serde::Serialize;

use super::Answer;
use super::rehearse::StageFlags;
use crate::batch::{Budgets, Remembered, Template, Trials, Tried, Verdict};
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

Exit status: 0 with a batch, 1 if nothing fits, 2 on an error.")]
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
    /// False if a trial failed for another reason than memory. The batch is then the best so far.
    pub(crate) complete: bool,
    gpu_budget_bytes: Option<u64>,
    host_budget_bytes: Option<u64>,
    protection: Protection,
    pub(crate) trials: Vec<Tried>,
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
    let mut run = Run { trials, progress, tried: Vec::new() };
    let found = run.find(&search, known.filter(|entry| entry.settings.as_ref() == Some(&settings)));
    if let Some(signal) = job::interruption() {
        run.progress.interrupted(&run.tried);
        drop(run);
        return Ok(Answer::silent(job::die_as(signal)));
    }
    let mut found = found?;
    found.accumulate = args.goal.global_batch.zip(found.batch).map(|(global, batch)| global / batch);
    if let Some(batch) = found.batch.filter(|_| found.complete && !found.cached) {
        let mut entry = Entry::new(batch);
        // A batch that was only over the budget does run, so `run` may still be asked for it.
        let failed =
            found.trials.iter().filter(|tried| matches!(tried.outcome, Verdict::Oom | Verdict::Doubtful));
        entry.too_large = failed.map(|tried| tried.batch).min();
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
    tried: Vec<Tried>,
}

impl Run<'_> {
    /// The job may have changed since `known` was found, so even that is tried.
    fn find(&mut self, search: &Search, known: Option<Entry>) -> Result<Found> {
        // Without a peak to compare, only a trial just above can show that the job has not shrunk.
        if let Some(entry) = known.filter(|entry| entry.peak_bytes.is_some()) {
            let tried = self.try_batch(entry.batch)?;
            let has_shrunk = telling_peak(tried)
                .zip(entry.peak_bytes)
                .is_some_and(|(now, then)| now < then - then / PEAK_DRIFT);
            if tried.outcome == Verdict::Fits && !has_shrunk {
                return Ok(Found { cached: true, ..self.found(Some(entry.batch), true) });
            }
        }
        match search.run(|batch| self.try_batch(batch).map_err(Some)?.for_search().ok_or(None)) {
            Ok(report) => Ok(self.found(report.batch, true)),
            Err(SearchError::Trial { source: None, so_far, .. }) => Ok(self.found(so_far.batch, false)),
            Err(SearchError::Trial { source: Some(error), .. }) => Err(error),
            Err(other) => bail!("{other}"),
        }
    }

    fn try_batch(&mut self, batch: u64) -> Result<&Tried> {
        if let Some(place) = self.tried.iter().position(|tried| tried.batch == batch) {
            return Ok(&self.tried[place]);
        }
        let has_fitted = self.tried.iter().any(|tried| tried.outcome == Verdict::Fits);
        let ensure_wanted = || job::interruption().map_or(Ok(()), |_| Err(anyhow::anyhow!("interrupted")));
        ensure_wanted()?;
        self.progress.begin(batch);
        let tried = self.trials.run(batch, has_fitted, |results| self.progress.update(batch, results));
        self.progress.erase();
        let tried = ensure_wanted().and(tried)?;
        self.progress.end(&tried);
        Ok(self.tried.push_mut(tried))
    }

    fn found(&self, batch: Option<u64>, complete: bool) -> Found {
        let Budgets { gpu: gpu_budget_bytes, host: host_budget_bytes, .. } = self.trials.budgets;
        let trials = self.tried.clone();
        Found {
            schema: 1,
            batch,
            accumulate: None,
            cached: false,
            complete,
            gpu_budget_bytes,
            host_budget_bytes,
            protection: self.trials.shelter.protection,
            trials,
        }
    }
}
