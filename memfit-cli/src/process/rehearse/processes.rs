//! Reads what each process of a rehearsal has left, and adds up those that share a card.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use memfit_estimate::{Budget, Verdict};

use super::measured::Measured;

/// The findings of the largest process on the fullest card. `None` if no process used a GPU.
pub(super) fn busiest(folder: &Path, budget: &Budget) -> Result<Option<Measured>> {
    let mut all = read_all(folder)?;
    // A process keeps its cached memory until it ends, so the card is fullest as one of them starts.
    let together = all.iter().map(|starting| {
        let is_there = |&index: &usize| {
            let (other, start) = (&all[index].clues, starting.clues.lifetime.0);
            other.card == starting.clues.card && (other.lifetime.0..=other.lifetime.1).contains(&start)
        };
        (0..all.len()).filter(is_there).collect::<Vec<_>>()
    });
    let need = |index: &usize| all[*index].allocator_bytes + budget.overhead();
    let Some(together) = together.max_by_key(|indices| indices.iter().map(need).sum::<u64>()) else {
        return Ok(None);
    };
    let Some(&largest) = together.iter().max_by_key(|index| need(index)) else { return Ok(None) };
    let others: u64 = together.iter().filter(|&&index| index != largest).map(need).sum();
    // A smaller process may still fail, as under a cap of its own.
    let fails = |measured: &Measured| measured.verdict == Verdict::DoesNotFit;
    if let Some(failing) = all.iter().position(fails).filter(|_| !fails(&all[largest])) {
        return Ok(Some(all.swap_remove(failing)));
    }

    let count = all.len();
    let mut measured = all.swap_remove(largest);
    measured.clues.has_failed = folder.join("failed").exists();
    if together.len() > 1 {
        share_the_card(&mut measured, others, together.len(), budget);
    } else if count > 1 {
        let note =
            format!("{count} processes used a GPU, but none at once on one card. This is the largest.");
        measured.notes.push(note);
    }
    Ok(Some(measured))
}

fn share_the_card(measured: &mut Measured, others: u64, count: usize, budget: &Budget) {
    measured.other_processes_bytes = Some(others);
    measured
        .notes
        .push(format!("{count} processes share the card. The tensors shown are the largest one's."));
    // Its trace and its advice know nothing of the others.
    measured.trace = None;
    measured.advice.clear();
    let exceeds = |limit: Option<u64>| limit.is_some_and(|limit| measured.card_bytes() > limit);
    if exceeds(budget.limit_bytes()) {
        measured.verdict = Verdict::DoesNotFit;
    } else if exceeds(budget.usable_bytes()) && measured.verdict == Verdict::Fits {
        measured.verdict = Verdict::Tight;
    }
}

fn read_all(folder: &Path) -> Result<Vec<Measured>> {
    let mut all = Vec::new();
    for entry in std::fs::read_dir(folder).context("the rehearsal's temporary folder is gone")? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "json") {
            let mut measured: Measured = serde_json::from_slice(&std::fs::read(&file)?)
                .context("the rehearsal's findings cannot be read")?;
            // An open file outlasts the rehearsal's folder.
            measured.snapshot = File::open(file.with_extension("pickle")).ok();
            let trace = std::fs::read(file.with_extension("trace")).ok();
            measured.trace = trace.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
            all.push(measured);
        }
    }
    Ok(all)
}
