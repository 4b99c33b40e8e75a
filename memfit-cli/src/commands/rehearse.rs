//! `memfit rehearse`.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use memfit_estimate::{Budget, Gpu, Verdict};
use memfit_track::Memory;
use serde::Serialize;

use super::{Answer, status_of};
use crate::files::{self, Output};
use crate::flags::{CardFlags, ProtectionFlags, WatchFlags, units};
use crate::job::{self, Plan, Target, Trial};
use crate::protection::{Protection, Shelter};
use crate::rehearse::{self, Measured, NullGpu, Stage};
use crate::render;
use crate::render::rehearse::{Waiting, failure, report};

const CARDS_TO_SUGGEST: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit rehearse --gpu a100-40gb -- python train.py --batch 32
  memfit rehearse --gpu h100 --gpus 8 -- python train_fsdp.py
  memfit rehearse --gpu 24GiB --snapshot memory.pickle -- python train.py

The script runs unchanged, on a CUDA runtime that computes nothing. It needs a CUDA build of PyTorch, and no GPU. \
What it writes is discarded, but for new downloads, and its uploads and experiment logs are held back.

Exit status: 0 if the job fits or is tight, or there is no card to judge by; 1 if it does not fit; 2 on an error; \
3 if the script's optimizer never stepped, or this machine's GPU cannot be read.")]
pub(crate) struct Args {
    /// The command that runs the script, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// End the script after so many optimizer steps
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u64).range(1..))]
    steps: u64,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Also write the JSON to a file
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,

    /// Write PyTorch's memory snapshot, for pytorch.org/memory_viz
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    /// Give up on a script that is still running after this time
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = units::positive_time)]
    timeout: Duration,

    /// End the rehearsal if it takes more host memory than this [default: half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    limit: Option<u64>,

    /// Show the script's own output, on standard error
    #[arg(long, short)]
    verbose: bool,

    #[command(flatten)]
    stage: StageFlags,

    #[command(flatten)]
    card: CardFlags,

    #[command(flatten)]
    protection: ProtectionFlags,

    /// Only become the command, on a null GPU that runs out of memory. The runtime is written to this folder
    #[arg(long, value_name = "FOLDER", hide = true)]
    bare: Option<PathBuf>,
}

/// The flags that `search --rehearse` has too.
#[derive(clap::Args)]
pub(crate) struct StageFlags {
    /// Rehearse rank 0 of so many, as if torchrun had started it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    gpus: Option<u16>,
}

impl StageFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.gpus.is_some()
    }

    pub(crate) fn stage(&self, budget: Budget, steps: u64) -> Result<Stage> {
        Stage::new(budget, self.gpus.unwrap_or(1), steps)
    }
}

/// The command's JSON, and what its text is made from.
#[derive(Serialize)]
pub(crate) struct Findings {
    schema: u32,
    pub(crate) gpu: Gpu,
    pub(crate) unreadable_gpu: Option<String>,
    pub(crate) gpus: u16,
    pub(crate) required_bytes: u64,
    pub(crate) overhead_bytes: u64,
    pub(crate) headroom_bytes: Option<u64>,
    /// Only if the job does not fit, or the card is unlimited.
    pub(crate) smallest_gpus: Option<Vec<Gpu>>,
    pub(crate) protection: Protection,
    /// What the rehearsal itself took.
    pub(crate) host_peak_bytes: Option<u64>,
    host_limit_bytes: Option<u64>,
    pub(crate) seconds: f64,
    pub(crate) assumed: Vec<String>,
    #[serde(flatten)]
    pub(crate) measured: Measured,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let card = args.card.card()?;
    let budget = args.card.budget_on(card.gpu.clone());
    if let Some(folder) = &args.bare {
        return become_command(args, &budget, folder);
    }
    files::ensure_distinct([&args.summary, &args.snapshot])?;
    let summary = args.summary.clone().map(|path| Output::new("--summary", path)).transpose()?;
    let snapshot = args.snapshot.clone().map(|path| Output::new("--snapshot", path)).transpose()?;
    let stage = Stage { wants_snapshot: snapshot.is_some(), ..args.stage.stage(budget, args.steps)? };

    let shelter = Shelter::new(&args.protection.wishes(), &args.command)?;
    let rehearsal = stage.prepare()?;
    let watch = WatchFlags::for_trials(rehearse::host_limit(args.limit));
    let plan = Plan {
        gpus: Some(Vec::new()),
        variables: rehearsal.variables.clone(),
        trial: Some(Trial {
            time_limit: args.timeout,
            is_meant_to_time_out: false,
            shows_output: args.verbose,
        }),
        ..Plan::new(Target::Command(&args.command), &watch)
    };
    let waiting = Waiting::new(args.verbose);
    let tracked = shelter.track(&plan, Some(rehearsal.folder()), |results| waiting.update(results));
    let (protection, kept) = (shelter.protection, shelter.notes());
    drop((waiting, shelter));
    if let Some(signal) = job::interruption() {
        drop(rehearsal);
        return Ok(Answer::silent(job::die_as(signal)));
    }
    let tracked = tracked?;
    let Some(mut measured) = rehearsal.measured(&tracked)? else {
        render::progress(&failure(&tracked, &rehearsal.notes()));
        return Ok(Answer::silent(crate::ERROR));
    };
    if let Some(output) = snapshot {
        output.write(|file| {
            Ok(std::io::copy(&mut File::open(rehearsal.snapshot(&measured))?, file).map(drop)?)
        })?;
    }

    if stage.budget.gpu.capacity_bytes.is_none() {
        measured.verdict = card.qualify(Verdict::NoCard);
    } else if measured.verdict.runs() && tracked.work.steps() == Some(0) {
        // What was seen is only a lower bound.
        measured.verdict = Verdict::Unknown;
    }
    measured.notes.splice(..0, card.notes);
    measured.notes.extend(job::notes(&tracked.results).into_iter().chain(kept));
    let (overhead_bytes, limit) = (stage.budget.overhead(), stage.budget.limit_bytes());
    let settings = args.card.settings(&stage.budget, overhead_bytes);
    let fails = measured.verdict == Verdict::DoesNotFit;
    let findings = Findings {
        schema: 1,
        unreadable_gpu: card.unreadable,
        gpus: stage.gpus,
        required_bytes: measured.allocator_bytes + overhead_bytes,
        overhead_bytes,
        headroom_bytes: limit.zip(stage.budget.usable_bytes()).map(|(limit, usable)| limit - usable),
        smallest_gpus: (fails || limit.is_none()).then(|| smallest_gpus(&stage.budget, &measured)),
        protection,
        host_peak_bytes: tracked.results.peak(Memory::Host),
        host_limit_bytes: watch.limit,
        seconds: tracked.results.duration().as_secs_f64(),
        assumed: settings.into_iter().filter(|(_, is_given)| !is_given).map(|(flag, _)| flag).collect(),
        gpu: stage.budget.gpu,
        measured,
    };
    let json = serde_json::to_string_pretty(&findings)?;
    summary.map(|file| file.write_text(&json)).transpose()?;
    Ok(Answer {
        text: if args.json { json } else { report(&findings) },
        status: status_of(findings.measured.verdict),
    })
}

/// Cards from before Ampere lack bf16 and flash attention, so a newer card's figures say nothing of them.
fn smallest_gpus(budget: &Budget, measured: &Measured) -> Vec<Gpu> {
    let has_room = |gpu: &Gpu| {
        let mut other = budget.clone();
        other.gpu = gpu.clone();
        other.usable_bytes() >= Some(measured.allocator_bytes)
    };
    let is_alike = |gpu: &Gpu| {
        gpu.compute_capability.is_some() && (budget.gpu.predates_ampere() || !gpu.predates_ampere())
    };
    Gpu::recommended().into_iter().filter(is_alike).filter(has_room).take(CARDS_TO_SUGGEST).collect()
}

/// For the project's own checks, which need a GPU that is there and no more.
fn become_command(args: &Args, budget: &Budget, folder: &Path) -> Result<Answer> {
    let card = NullGpu { budget, count: args.stage.gpus.unwrap_or(1), is_limited: true };
    let variables = card.install(&std::path::absolute(folder)?)?;
    let error = std::process::Command::new(&args.command[0]).args(&args.command[1..]).envs(variables).exec();
    Err(error).with_context(|| format!("cannot run {:?}", args.command[0]))
}
