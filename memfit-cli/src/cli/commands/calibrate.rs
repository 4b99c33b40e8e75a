//! `memfit calibrate`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Answer;
use crate::cli::files::Output;
use crate::cli::render;
use crate::process::calibrate::{Calibration, calibrate};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit calibrate
  srun --gpus 1 memfit calibrate --python ~/envs/train

It needs an idle NVIDIA GPU with 5 GiB free, and a Python with torch and transformers. It takes about a minute, and \
downloads nothing. Later answers for this card use the overhead that it measures, until the driver or PyTorch changes.

Exit status: 0, or 2 on an error.")]
pub(crate) struct Args {
    /// The GPU of "memfit probe" to run on [default: the first]
    #[arg(long, value_name = "N")]
    device: Option<usize>,

    /// The Python that you train with, or its environment [default: the first that has the libraries, in the active
    /// environment or on the PATH]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,

    /// Print the calibration's file instead of text
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let calibrated = calibrate(args.device, args.python.as_deref(), render::status)?;
    let json = serde_json::to_string_pretty(&calibrated.calibration)?;
    // The measurements are worth showing even if they cannot be kept.
    let saved = save(&calibrated.calibration, &json);
    let text = if args.json { json } else { render::calibration(&calibrated, saved.as_deref().ok()) };
    if let Err(error) = &saved {
        render::error(error);
    }
    Ok(Answer { text, status: if saved.is_ok() { 0 } else { super::ERROR } })
}

fn save(calibration: &Calibration, json: &str) -> Result<PathBuf> {
    const FIX: &str = "cannot keep the calibration; set MEMFIT_CACHE_DIR to a folder that you can write to";
    let path = Calibration::path(&calibration.gpu).context(FIX)?;
    path.parent().map(std::fs::create_dir_all).transpose().context(FIX)?;
    Output::new("the calibration", path.clone()).and_then(|file| file.write_text(json)).context(FIX)?;
    Ok(path)
}
