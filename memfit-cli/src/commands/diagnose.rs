//! `memfit diagnose`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use memfit_search::{Diagnosis, Exit};
use memfit_track::LogReader;
use serde::Serialize;

use super::Answer;
use crate::flags::PatternFlags;
use crate::secrets::Secrets;
use crate::{cause, render};

/// How gzip, zstd and xz files start.
const PACKED: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit diagnose slurm-4242.out
  kubectl logs trainer | memfit diagnose - --exit-code 137

With neither --exit-code nor --signal, the job is taken to have failed.
Exit status: 0 whatever the cause, 2 on an error.")]
pub(crate) struct Args {
    /// A job's output, a log of "memfit track", or - for standard input
    log: PathBuf,

    /// The status that the job exited with
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    exit_code: Option<i32>,

    /// The signal that killed it, such as 9 or KILL
    #[arg(long, value_name = "N", value_parser = signal)]
    signal: Option<i32>,

    #[command(flatten)]
    patterns: PatternFlags,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json {
    schema: u32,
    #[serde(flatten)]
    found: Diagnosis,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let (diagnoser, exit) = (args.patterns.diagnoser()?, Exit::new(args.exit_code, args.signal));
    let mut command = Vec::new();
    let mut read = || {
        let source: Box<dyn Read> = if args.log.as_os_str() == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&args.log)?)
        };
        let mut source = BufReader::with_capacity(64 << 10, source);
        let start = source.fill_buf()?;
        ensure!(
            !PACKED.iter().any(|magic| start.starts_with(magic)),
            "it is compressed; unpack it into a pipe"
        );
        if start.is_empty() && exit == Exit::default() {
            render::progress("memfit: the log is empty; --exit-code or --signal may still tell");
        }
        if !start.starts_with(br#"{"memfit_log""#) {
            let mut scan = diagnoser.scan();
            io::copy(&mut source, &mut scan)?;
            // The job is taken to have failed.
            return anyhow::Ok(scan.finish(if exit == Exit::default() {
                Exit::new(Some(1), None)
            } else {
                exit
            }));
        }
        let results = LogReader::new(source)?.results()?;
        command.clone_from(&results.run().command);
        if results.ending().is_none() {
            render::progress(
                "memfit: the log has no end; if the job is gone, memfit was killed too, as a whole container can be",
            );
        }
        let exit = results.ending().map_or(exit, |ending| Exit::new(ending.exit_code, ending.signal));
        Ok(cause::of(&results, &diagnoser).unwrap_or_else(|| cause::from_words(&results, &diagnoser, exit)))
    };
    let mut found =
        read().with_context(|| format!("cannot read {} as a job's output", args.log.display()))?;
    found.line = found.line.map(|line| Secrets::of(&command).text(&line));
    let text = if args.json {
        serde_json::to_string_pretty(&Json { schema: 1, found })?
    } else {
        render::diagnosis(&found)
    };
    Ok(Answer { text, status: 0 })
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let is_named = |&number: &i32| {
        let name = render::words::signal_name(number);
        [&name[..], &name[3..], &number.to_string()].iter().any(|form| form.eq_ignore_ascii_case(text))
    };
    (1..=64).find(is_named).ok_or("give a number from 1 to 64, or a name such as KILL")
}
