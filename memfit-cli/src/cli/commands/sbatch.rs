//! `--sbatch`: from an estimate, a rehearsal or tracked runs to the lines that ask Slurm for the job.
//!
//! Lines are only printed for a job that is known to run with them. Any other answer is an error, with its own status.

use anyhow::Result;
use memfit_estimate::{Autocast, Budget, Gpu, Precision, Verdict};
use memfit_search::{Cause, Diagnoser};

use super::{Answer, Report, status_of};
use crate::answer::JobFindings;
use crate::cli::render::{self, size, summary};
use crate::process::cause;
use crate::process::comparison::Named;
use crate::slurm::{Cluster, Host, Request, Used};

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
        measured.would_fit(&there.for_job(&memfit_estimate::Job::train().gpus(count)), &findings.gpu)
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
        cause::of(&run.results, &Diagnoser::new()).is_some_and(|found| found.cause != Cause::NotOom)
    };
    if let Some(run) = runs.iter().find(ran_out) {
        let why = format!(
            "{} may have run out of memory, so it needs more than it shows. Size it with memfit rehearse --sbatch.",
            run.label()
        );
        return refusal(&why, status_of(Verdict::Unknown));
    }
    let used = Used::by(runs.iter().map(|run| &run.results));
    let cluster = Cluster::ask();
    let cards = cluster.cards(used.gpus_per_node);
    let card = cards.iter().find(|card| used.would_fit(card));
    let mut grounds = vec![match (used.card_bytes.map(size), card) {
        (None, _) => "There is no --gres, since the run was not seen to use a GPU.".to_owned(),
        (Some(held), Some(card)) => {
            format!("The run held {held} of a card, spare cache included, and {}.", has(card))
        }
        (Some(held), None) => {
            return no_card(&format!("The run held {held} of a card."), &cards, Verdict::DoesNotFit);
        }
    }];
    let is_whole = |run: &&Named| run.results.ending().is_some_and(|ending| ending.status() == Some(0));
    let cut_short = runs.iter().find(|run| !is_whole(run)).map(|run| summary::outcome(&run.results));
    grounds.extend(
        cut_short.map(|how| format!("The run is not known to be whole ({how}), and the rest may need more.")),
    );
    Answer { text: render::sbatch(&Request::as_tracked(&cluster, card, &used), &grounds), status: 0 }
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
