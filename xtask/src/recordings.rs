//! `cargo xtask architectures` and `cargo xtask test-recordings`: `memfit estimate --rehearse` as its users run it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::run;
use crate::reference::draw;
use crate::reference::row::Row;
use crate::workspace::Workspace;

const LEAST_PERCENT_ANSWERED: usize = 90;
const LARGEST_DIFFERENCE: f64 = 0.01;
const SMALL_JOB: &str =
    "--head causal-lm --batch 2 --seq 64 --precision bf16 --no-keep-outputs --gpu unlimited";

/// A build of memfit that records with the tests' Python, into a cache of its own.
struct Memfit {
    program: PathBuf,
    python: PathBuf,
    folder: TempDir,
}

impl Memfit {
    fn prepare(workspace: &Workspace) -> Result<Self> {
        Ok(Self {
            program: workspace.debug_memfit()?,
            python: workspace.python()?,
            folder: tempfile::tempdir()?,
        })
    }

    /// The error is the last line that it printed.
    fn estimate(&self, model: &Path, flags: &[String], rehearses: bool) -> Result<Value> {
        let mut command = Command::new(&self.program);
        command.arg("estimate").arg(model).args(flags).arg("--json").arg("--python").arg(&self.python);
        let output = command
            .args(rehearses.then_some("--rehearse"))
            .env("MEMFIT_CACHE_DIR", self.folder.path())
            .output()?;
        let said = String::from_utf8_lossy(&output.stderr).replace(&format!("{}: ", model.display()), "");
        serde_json::from_slice(&output.stdout)
            .map_err(|_| anyhow!("{}", said.lines().last().unwrap_or_default()))
    }
}

/// Records a training step of each causal language model in transformers whose name has one of these `texts`.
pub(crate) fn architectures(workspace: &Workspace, texts: &[String]) -> Result<()> {
    let memfit = Memfit::prepare(workspace)?;
    let configs = tempfile::tempdir()?;
    run(Command::new(&memfit.python)
        .arg(workspace.root.join("xtask/python/architectures.py"))
        .arg(configs.path()))?;
    let family = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut paths: Vec<PathBuf> = configs.path().read_dir()?.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| texts.is_empty() || texts.iter().any(|text| family(path).contains(text)));
    paths.sort();

    let flags: Vec<String> = SMALL_JOB.split(' ').map(str::to_owned).collect();
    let answered = count_in_parallel(&paths, |path| {
        let answer = memfit.estimate(path, &flags, true);
        match &answer {
            Ok(answer) if answer["not_modelled"][0].is_null() => {}
            Ok(answer) => {
                println!("{}: only a bound, for {}", family(path), answer["not_modelled"][0]["what"])
            }
            Err(reason) => println!("{}: {reason}", family(path)),
        }
        answer.is_ok()
    });
    println!("{answered} of {} architectures get an answer.", paths.len());
    ensure!(
        answered * 100 >= paths.len() * LEAST_PERCENT_ANSWERED,
        "that is under {LEAST_PERCENT_ANSWERED}%"
    );
    Ok(())
}

/// Estimates random jobs twice: from their descriptions, and from recordings.
pub(crate) fn compare(workspace: &Workspace, args: &draw::Args) -> Result<()> {
    let memfit = Memfit::prepare(workspace)?;
    let rows = draw::rows(workspace, args)?;
    let close_needs = AtomicUsize::new(0);
    let agreeing = count_in_parallel(&rows, |row| match differences(&memfit, row) {
        Ok([allocated, need]) => {
            let [allocated_percent, need_percent] = [allocated, need].map(|share| share * 100.0);
            let job = format!("{} on {}", row.title(), row.gpu_name());
            println!("allocated {allocated_percent:+.2}%, need {need_percent:+.2}%: {job}");
            // The need is only counted. One small tensor in another place can pin a whole segment.
            close_needs.fetch_add((need.abs() <= LARGEST_DIFFERENCE).into(), Ordering::Relaxed);
            allocated.abs() <= LARGEST_DIFFERENCE
        }
        Err(error) => {
            println!("{error}: {}", row.title());
            false
        }
    });
    let [jobs, needs] = [rows.len(), close_needs.into_inner()];
    let percent = LARGEST_DIFFERENCE * 100.0;
    println!(
        "Of {jobs} jobs, {agreeing} agree within {percent}% in their allocated peak, and {needs} in their need."
    );
    ensure!(agreeing == jobs, "some allocated peaks differ; `cargo xtask diff-timeline` shows where");
    Ok(())
}

/// Of the allocated peak and of the need, as shares. Negative where the description is lower.
fn differences(memfit: &Memfit, row: &Row) -> Result<[f64; 2]> {
    let config = tempfile::NamedTempFile::new()?;
    let model = if row.torchvision_name().is_some() {
        Path::new(row.name())
    } else {
        serde_json::to_writer(&config, &row.config()?)?;
        config.path()
    };
    let mut flags =
        vec![format!("--gpu={}", row.0.get("gpu").and_then(Value::as_str).unwrap_or("a100-80gb"))];
    flags.extend(row.0["job"].as_object().into_iter().flatten().map(|(field, value)| flag(field, value)));
    let described = memfit.estimate(model, &flags, false)?;
    let recorded = memfit.estimate(model, &flags, true)?;
    let figure = |answer: &Value, name: &str| answer[name].as_f64().unwrap_or(f64::INFINITY);
    Ok(["peak_allocated_bytes", "required_bytes"]
        .map(|name| figure(&described, name) / figure(&recorded, name) - 1.0))
}

fn flag(field: &str, value: &Value) -> String {
    let name = field.replace('_', "-");
    match value {
        Value::Bool(true) => format!("--{name}"),
        Value::Bool(false) => format!("--no-{name}"),
        Value::String(text) => format!("--{name}={text}"),
        Value::Array(sides) => format!("--{name}={}x{}", sides[0], sides[1]),
        other => format!("--{name}={other}"),
    }
}

/// How many of the `items` pass, with one thread for each core.
fn count_in_parallel<T: Sync>(items: &[T], passes: impl Fn(&T) -> bool + Sync) -> usize {
    let waiting = Mutex::new(items.iter());
    let count = || std::iter::from_fn(|| waiting.lock().ok()?.next()).filter(|item| passes(item)).count();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(count)).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
    })
}
