//! Runs the jobs in the user's Python. `_recipe/calibration.py` is the other side.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use memfit_estimate::{Budget, Configs};
use memfit_track::Size;
use serde::Deserialize;
use serde_json::json;

use super::file::{Calibration, Row, VERSION};
use super::jobs::{self, SmallJob};
use crate::card::Card;
use crate::process::record::{Libraries, Python, Workspace};

const NEEDS: &str = "calibrate needs an NVIDIA GPU with its driver, and a Python with torch and transformers";
/// A job is only started with this much free beyond its reserved peak, for its context and for other people's jobs.
const SPARE_BYTES: u64 = 3 << 29;
/// Other processes may take or free this much meanwhile, as a desktop does, before the overhead cannot be told.
const DRIFT_BYTES: u64 = 64 << 20;

pub(crate) struct Calibrated {
    pub(crate) calibration: Calibration,
    pub(crate) default_overhead_bytes: u64,
    /// The models whose jobs the card had no room for.
    pub(crate) left_out: Vec<&'static str>,
}

/// What Python reports at a job's end.
#[derive(Deserialize)]
struct Reading {
    peak_allocated: u64,
    peak_reserved: u64,
    reserved_bytes: u64,
    free_bytes: u64,
    total_bytes: u64,
}

/// `status` is told of each job as it begins.
pub(crate) fn calibrate(
    index: Option<usize>,
    python: Option<&Path>,
    status: impl Fn(&str),
) -> Result<Calibrated> {
    let card = Card::of_this_machine(index)?;
    let (Some(device), Some(name)) = (&card.device, &card.gpu.name) else {
        let why = card.unreadable.as_deref().unwrap_or("a job here would see no GPU");
        bail!("{why}. {NEEDS}; on a cluster, run it inside a job. \"memfit probe\" shows what is here");
    };
    ensure!(
        card.gpu.compute_capability.is_some() && device.uuid.is_some(),
        "{name} is not run by CUDA. {NEEDS}"
    );
    let Some(free_bytes) = device.free_bytes.filter(|_| !card.gpu.unified_memory) else {
        bail!(
            "{name} has no free memory of its own to read, so its overhead cannot be measured; give --overhead instead"
        );
    };
    let python = Python::choose(python, Libraries::Transformers)?
        .context("no Python here has PyTorch for CUDA and transformers: pip install torch transformers, or give --python")?;
    let has_room = |job: &SmallJob| job.estimate.peak_reserved_bytes + SPARE_BYTES <= free_bytes;
    let (jobs, left_out): (Vec<_>, Vec<_>) = jobs::all(&card.gpu)?.into_iter().partition(has_room);
    ensure!(
        !jobs.is_empty(),
        "{name} has only {} free; free 5 GiB of it, or choose another with --device",
        Size(Some(free_bytes))
    );

    let readings = read(&python, device.uuid.as_deref().unwrap_or_default(), &jobs, &status);
    status("");
    let readings = readings?;
    // The driver often cannot say what one process holds, so the overhead is what the card lost to the job.
    let free_after = Card::of_this_machine(Some(device.index))?.device.and_then(|device| device.free_bytes);
    let busy = "other processes took or freed memory on the card meanwhile, so its overhead cannot be told; try again when it is idle";
    ensure!(free_after.is_some_and(|after| after.abs_diff(free_bytes) <= DRIFT_BYTES), busy);
    let row = |(job, reading): (SmallJob, &Reading)| {
        Some(Row {
            model: job.model.to_owned(),
            job: job.fields,
            peak_allocated: reading.peak_allocated,
            peak_reserved: reading.peak_reserved,
            estimated_allocated: job.estimate.peak_allocated_bytes,
            estimated_reserved: job.estimate.peak_reserved_bytes,
            overhead_bytes: free_bytes.checked_sub(reading.free_bytes + reading.reserved_bytes)?,
        })
    };
    let rows: Vec<Row> = jobs.into_iter().zip(&readings).map(row).collect::<Option<_>>().context(busy)?;

    let version = |package| python.version_of(package).unwrap_or_default().to_owned();
    let calibration = Calibration {
        memfit_calibration: VERSION,
        memfit: env!("CARGO_PKG_VERSION").to_owned(),
        gpu: name.clone(),
        compute_capability: card.gpu.compute_capability,
        capacity_bytes: readings[0].total_bytes,
        driver_version: device.driver_version.clone(),
        torch: version("torch"),
        transformers: version("transformers"),
        overhead_bytes: rows.iter().map(|row| row.overhead_bytes).fold(0, u64::max),
        rows,
    };
    let left_out = left_out.iter().map(|job| job.model).collect();
    Ok(Calibrated { calibration, default_overhead_bytes: Budget::new(card.gpu.clone()).overhead(), left_out })
}

/// One reading for each job.
fn read(python: &Python, uuid: &str, jobs: &[SmallJob], status: impl Fn(&str)) -> Result<Vec<Reading>> {
    let workspace = Workspace::new()?;
    for job in jobs {
        for (name, text) in Configs::builtin(job.model).unwrap_or_default().files() {
            workspace.add_file(job.model, name, text.as_bytes())?;
        }
    }
    let log = workspace.create_log()?;

    let list: Vec<_> = jobs.iter().map(|job| json!([job.model, job.fields])).collect();
    let mut command = workspace.command(python, "memfit._recipe.calibration");
    command.arg(json!(list).to_string()).env("CUDA_VISIBLE_DEVICES", uuid);
    command.envs([("HF_HUB_OFFLINE", "1"), ("USE_HUB_KERNELS", "NO")]);
    let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn();
    let mut process = started.with_context(|| format!("cannot start {}", python.executable.display()))?;

    let announce = |place: usize| {
        if let Some(job) = jobs.get(place) {
            status(&format!("Running {} (job {} of {})", job.model, place + 1, jobs.len()));
        }
    };
    announce(0);
    let mut readings = Vec::new();
    let lines = process.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines());
    // A library may print lines of its own.
    for reading in lines.map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok()) {
        readings.push(reading);
        announce(readings.len());
    }
    process.wait()?;
    if let Some(failed) = jobs.get(readings.len()) {
        bail!(
            "{} failed in {} ({}). Check that its PyTorch runs on this card, or give another --python",
            failed.model,
            python.executable.display(),
            workspace.last_words()
        );
    }
    Ok(readings)
}
