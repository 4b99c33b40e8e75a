//! This machine, as every command sees it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use memfit_probe::{Gpu, Gpus, Kind, Probe};

/// The hidden command that asks one GPU driver.
pub(crate) const HELPER_COMMAND: &str = "__ask-driver";

/// A probe that loads each driver in a copy of this program. A driver can then crash, print or take
/// hundreds of MiB without this process noticing.
pub(crate) fn probe() -> Probe {
    match std::env::current_exe() {
        Ok(program) => Probe::new().helper(program, [HELPER_COMMAND]),
        Err(_) => Probe::new(),
    }
}

/// This program, even if its file has since been replaced or is out of reach.
#[cfg(target_os = "linux")]
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";

/// The GPU that `--device` names.
pub(crate) fn device(gpus: &Gpus, index: usize) -> Result<&Gpu> {
    if let Some(gpu) = gpus.visible().get(index) {
        return Ok(gpu);
    }
    let there = match gpus.visible().len() {
        0 => no_gpu(gpus).to_owned(),
        1 => "A job here would see only device 0".to_owned(),
        count => format!("A job here would see only devices 0 to {}", count - 1),
    };
    let mut reasons: Vec<String> = warnings(gpus);
    reasons.extend(unused(gpus));
    let reasons: String = reasons.iter().map(|reason| format!(" {reason}")).collect();
    bail!(
        "there is no --device {index}. {there}.{reasons} See \"memfit probe\", or describe a card with --gpu"
    )
}

/// What can be said when no GPU has a number.
pub(crate) fn no_gpu(gpus: &Gpus) -> &'static str {
    let failed =
        gpus.drivers.iter().any(|report| matches!(report.devices, Err(memfit_probe::Error::Failed(_))));
    match (gpus.unreadable(), failed) {
        (None, _) => "A job here would see no GPU",
        (Some(_), true) => "A GPU is there, but a driver failed",
        (Some(_), false) => "A GPU is there, but cannot be read",
    }
}

/// Why cards have no number, with each reason once.
pub(crate) fn unused(gpus: &Gpus) -> impl Iterator<Item = String> {
    let cards = gpus.all.iter().filter(|gpu| !matches!(gpu.kind, Kind::Software | Kind::MigParent));
    let reasons: BTreeSet<&String> = cards.filter_map(|gpu| gpu.hidden_because.as_ref()).collect();
    reasons.into_iter().map(|reason| format!("A card is unused: {reason}."))
}

/// What went wrong with drivers, and what may surprise about the numbering.
pub(crate) fn warnings(gpus: &Gpus) -> Vec<String> {
    let failures = gpus.drivers.iter().filter_map(|report| match &report.devices {
        Err(memfit_probe::Error::Failed(reason)) => {
            Some(format!("{} was left out: {reason}.", report.driver))
        }
        _ => None,
    });
    failures.chain(gpus.notes.iter().cloned()).collect()
}
