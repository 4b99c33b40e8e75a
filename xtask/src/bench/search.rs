//! The trials that a search takes, what memfit adds to each, and how fast a log is diagnosed.

use std::convert::Infallible;
use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use memfit_search::{Memory, Outcome, Search};

use super::harness::{Bench, Row, shown, time};
use crate::process::output;

const LINE: &str = "{'loss': 2.3141, 'grad_norm': 1.2748, 'learning_rate': 4.9e-05, 'epoch': 0.01}\n";

pub(super) fn rows(bench: &Bench) -> Result<Vec<Row>> {
    let bisection = format!("bisection: {:.1} and {:.1}", bisected(1000), bisected(10_000));
    Ok(vec![
        [
            "Trials of a search, on average over answers up to 1,000".to_owned(),
            trials(1000)?,
            trials(10_000)?,
            bisection,
        ],
        ["What `search` adds to a trial".to_owned(), overhead(bench)?, String::new(), String::new()],
        [
            "`diagnose` of a 100 MB log".to_owned(),
            diagnose(bench, 100)?,
            diagnose(bench, 1000)?,
            String::new(),
        ],
    ])
}

/// The peak has a floor, and then rises in steps and a little faster than the batch.
fn peak(batch: u64) -> u64 {
    (5_000_000 + 11_000 * batch + batch * batch / 4).next_multiple_of(2048).max(5_010_000)
}

fn trials(most: u64) -> Result<String> {
    let count = |best: u64| {
        let outcome = |batch| {
            if peak(batch) > peak(best) { Outcome::OutOfMemory } else { Outcome::fitted_on_gpu(peak(batch)) }
        };
        let report = Search::new()
            .max(4 * most)
            .budget(Memory::Gpu, peak(best))
            .run(|batch| Ok::<_, Infallible>(outcome(batch)))?;
        ensure!(report.batch == Some(best), "the search gave {:?} for {best}", report.batch);
        Ok(report.trials.len())
    };
    Ok(format!("{:.1}", (1..=most).map(count).sum::<Result<usize>>()? as f64 / most as f64))
}

fn bisected(most: u64) -> f64 {
    let count = |best: u64| {
        let halve = |&(fits, fails): &(u64, u64)| {
            let middle = fits.midpoint(fails);
            (middle > fits).then_some(if middle <= best { (middle, fails) } else { (fits, middle) })
        };
        std::iter::successors(Some((0, 4 * most + 1)), halve).count() - 1
    };
    (1..=most).map(count).sum::<usize>() as f64 / most as f64
}

/// A search of some twenty instant trials, for each trial and less the command's own time.
fn overhead(bench: &Bench) -> Result<String> {
    let script = "[ $0 -le 40000 ] || { echo MemoryError; exit 1; }";
    let search = || {
        let mut command = bench.memfit("search --json --no-cache --gpu 24GiB -- sh -c");
        command.args([script, "{batch}"]).stderr(Stdio::null());
        command
    };
    let found: serde_json::Value = serde_json::from_str(&output(&mut search())?)?;
    let trials = found["trials"].as_array().context("the search lists no trials")?.len() as u32;
    let mut alone = Command::new("sh");
    alone.args(["-c", script, "1"]);
    Ok(shown((time(5, search())? / trials).saturating_sub(time(21, alone)?)))
}

fn diagnose(bench: &Bench, megabytes: usize) -> Result<String> {
    let (path, megabyte) = (bench.scratch.path().join("job.out"), LINE.repeat(1_000_000 / LINE.len()));
    let mut log = std::fs::File::create(&path)?;
    (0..megabytes).try_for_each(|_| log.write_all(megabyte.as_bytes()))?;
    let taken = time(3, bench.memfit("diagnose job.out"))?;
    std::fs::remove_file(path)?;
    Ok(shown(taken))
}
