//! `--sbatch`: from an estimate, a rehearsal or tracked runs to the lines that ask Slurm for the job.
//!
//! Lines are only printed for a job that is known to run with them. Any other answer is an error, with its own status.

use std::collections::BTreeMap;

use anyhow::Result;
use memfit_estimate::{Autocast, Budget, Gpu, Precision, Verdict};
use memfit_search::Diagnoser;
use memfit_track::{Memory, Results};

use super::{Answer, Report, status_of};
use crate::answer::JobFindings;
use crate::cli::render::{self, size, summary};
use crate::process::cause;
use crate::process::comparison::Named;
use crate::slurm::{Cluster, Host, Request};

/// `nvidia-smi` counts up to this much more of a card than PyTorch does.
const DRIVERS_RESERVE_BYTES: u64 = 1 << 30;

/// `on_card` makes the same estimate for another card. It is used where `asked` has no card with a name.
pub(super) fn of_estimate(
    asked: &JobFindings,
    report: Report,
    on_card: impl Fn(Gpu) -> Result<Box<JobFindings>>,
) -> Result<Answer> {
    if report.status != 0 {
        return Ok(refusal(&report.text, report.status));
    }
    let cluster = Cluster::ask();
    let job = &asked.estimate.job;
    let uses_bf16 =
        matches!(job.precision, Precision::Bf16 | Precision::AmpBf16) || job.autocast == Some(Autocast::Bf16);
    let chosen;
    let findings = if asked.estimate.gpu.name.is_some() {
        asked
    } else {
        let cards = cluster.cards(job.gpus);
        let may_do = |card: &&Gpu| {
            card.capacity_bytes > Some(asked.estimate.peak_allocated_bytes)
                && !(uses_bf16 && card.predates_ampere())
        };
        let mut tries = cards.iter().filter(may_do).filter_map(|card| on_card(card.clone()).ok());
        let Some(fitting) = tries.find(|it| it.estimate.verdict == Verdict::Fits) else {
            let is_open = !asked.estimate.not_modelled.is_empty();
            return Ok(no_card(
                &report.text,
                &cards,
                if is_open { Verdict::Unknown } else { Verdict::DoesNotFit },
            ));
        };
        chosen = fitting;
        &chosen
    };
    let estimate = &findings.estimate;
    let request =
        Request::new(&cluster, &estimate.gpu, job.gpus, Host::Unknown { least_bytes: estimate.host_bytes });
    let text = render::sbatch(&request, &[need(findings.required_bytes, &estimate.gpu, estimate.verdict)]);
    Report { text, ..report }.answer(false)
}

#[cfg(target_os = "linux")]
pub(super) fn of_rehearsal(
    findings: &crate::process::rehearse::Findings,
    budget: &Budget,
    report: Report,
) -> Result<Answer> {
    let measured = &findings.measured;
    if report.status != 0 {
        return Ok(refusal(&report.text, report.status));
    }
    if findings.gpu.name.is_none() && measured.doubt.is_some() {
        return Ok(refusal(&report.text, status_of(Verdict::Unknown)));
    }
    let cluster = Cluster::ask();
    let count = findings.gpus.into();
    let cards = cluster.cards(count);
    let has_room = |card: &&Gpu| {
        let mut there = budget.clone();
        there.gpu = (*card).clone();
        let usable = there.for_job(&memfit_estimate::Job::train().gpus(count)).usable_bytes();
        card.compute_capability.is_some()
            && card.can_replace(&findings.gpu)
            && usable >= Some(measured.card_bytes())
    };
    let named = Some(&findings.gpu).filter(|card| card.name.is_some());
    let Some(card) = named.or_else(|| cards.iter().find(has_room)) else {
        return Ok(no_card(&report.text, &cards, Verdict::DoesNotFit));
    };
    let host = measured.host_bytes.map_or(Host::Unknown { least_bytes: None }, Host::Rehearsed);
    let verdict = if named.is_some() { measured.verdict } else { Verdict::Fits };
    let mut grounds = vec![need(findings.required_bytes, card, verdict)];
    grounds.extend(measured.not_reached.iter().map(|what| format!("Not reached: {what}.")));
    let text = render::sbatch(&Request::new(&cluster, card, count, host), &grounds);
    Report { text, ..report }.answer(false)
}

/// The `runs` are the ranks or nodes of one job.
pub(super) fn of_runs(runs: &[Named]) -> Answer {
    let ran_out = |run: &&Named| {
        cause::of(&run.results, &Diagnoser::new())
            .is_some_and(|found| found.cause != memfit_search::Cause::NotOom)
    };
    if let Some(run) = runs.iter().find(ran_out) {
        let why = format!(
            "{} may have run out of memory, so it needs more than it shows. Size it with memfit rehearse --sbatch.",
            run.label()
        );
        return refusal(&why, status_of(Verdict::Unknown));
    }
    let mut nodes: BTreeMap<_, Vec<&Results>> = BTreeMap::new();
    for run in runs {
        nodes.entry(&run.results.run().hostname).or_default().push(&run.results);
    }
    // Without cgroups, Slurm counts the pages of mapped files too.
    let ram =
        |run: &&Results| Some(run.peak(Memory::Host)?.saturating_add(run.mapped_files_peak().unwrap_or(0)));
    let host =
        nodes.values().filter_map(|ranks| ranks.iter().filter_map(ram).reduce(u64::saturating_add)).max();
    let per_node = nodes.values().map(|ranks| gpus_of(ranks)).max().unwrap_or(0);

    let cluster = Cluster::ask();
    let cards = cluster.cards(per_node);
    let mut grounds = Vec::new();
    let card = match runs.iter().filter_map(|run| held_on_card(&run.results)).max() {
        None => {
            grounds.push("There is no --gres, since the run was not seen to use a GPU.".to_owned());
            None
        }
        Some(held) => {
            let had = runs.iter().filter_map(|run| run.results.limit(Memory::Gpu)).max();
            let Some(card) = cards.iter().find(|card| holds(card, held, had)) else {
                return no_card(
                    &format!("The run held {} of a card.", size(held)),
                    &cards,
                    Verdict::DoesNotFit,
                );
            };
            grounds.push(format!(
                "The run held {} of a card, spare cache included, and {}.",
                size(held),
                has(card)
            ));
            Some((card, per_node))
        }
    };
    let is_whole = |run: &&Named| run.results.ending().is_some_and(|ending| ending.status() == Some(0));
    let cut_short = runs.iter().find(|run| !is_whole(run)).map(|run| summary::outcome(&run.results));
    grounds.extend(
        cut_short.map(|how| format!("The run is not known to be whole ({how}), and the rest may need more.")),
    );
    let host = host.map_or(Host::Unknown { least_bytes: None }, Host::Tracked);
    Answer {
        text: render::sbatch(&Request::as_tracked(&cluster, card, nodes.len() as u64, host), &grounds),
        status: 0,
    }
}

/// Each rank that used a GPU has one of its own, and a single run may have said that it used more.
fn gpus_of(ranks: &[&Results]) -> u64 {
    let with_a_card = ranks.iter().filter(|run| held_on_card(run).is_some()).count() as u64;
    ranks.iter().filter_map(|run| run.marks().gpus).fold(with_a_card, u64::max)
}

/// The driver's figure is sampled and may miss the peak. The framework's is exact, and lacks the overhead.
fn held_on_card(run: &Results) -> Option<u64> {
    let marks = run.marks();
    let own = marks.gpu_reserved_peak_bytes.or(marks.gpu_peak_bytes).filter(|&bytes| bytes > 0);
    own.map(|bytes| bytes.saturating_add(Budget::new(Gpu::unlimited()).overhead())).max(run.peak(Memory::Gpu))
}

/// PyTorch's cache grows to fill a card, so one as large as the run `had` will do even with no room to spare.
/// A log does not say whether the job needs bf16 or flash attention, so no card from before Ampere will.
fn holds(card: &Gpu, held: u64, had: Option<u64>) -> bool {
    let has_room = Budget::new(card.clone()).overhead_bytes(0).usable_bytes() >= Some(held);
    let is_as_large =
        had.zip(card.capacity_bytes).is_some_and(|(had, own)| own + DRIVERS_RESERVE_BYTES >= had);
    (has_room || is_as_large) && card.compute_capability.is_some() && !card.predates_ampere()
}

fn has(card: &Gpu) -> String {
    format!("{} has {}", card.name.as_deref().unwrap_or("the card"), size(card.capacity_bytes.unwrap_or(0)))
}

fn need(bytes: u64, card: &Gpu, verdict: Verdict) -> String {
    let tight =
        if verdict == Verdict::Tight { " That is tight: less than the headroom stays free." } else { "" };
    format!("The job needs {} of each card, and {}.{tight}", size(bytes), has(card))
}

fn no_card(report: &str, cards: &[Gpu], verdict: Verdict) -> Answer {
    let largest = cards.iter().max_by_key(|card| card.capacity_bytes).map(has).unwrap_or_default();
    let why = format!(
        "No card is known to hold it. The largest: {largest}. To ask for another, name it with --gpu."
    );
    refusal(&format!("{report}\n\n{why}"), status_of(verdict))
}

/// Standard output stays empty, since it may be going into a script.
fn refusal(why: &str, status: u8) -> Answer {
    Answer { status, ..Answer::failure(&format!("{why}\n\nSo there are no #SBATCH lines.")) }
}
