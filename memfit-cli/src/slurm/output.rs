//! Finds the files that have a job's output.
//!
//! The controller forgets their names some minutes after the job's end, and sacct has them only from Slurm 24.05.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::tool;

/// A job's folder may hold a data set, on a slow file system.
const MOST_ENTRIES: usize = 5000;
const MOST_FOLDERS: usize = 50;
/// The last lines may reach the file after the end, and clocks differ.
const SLACK_SECONDS: u64 = 120;

/// An array's task has two `ids`. `seconds` are those of its start and its end.
pub(super) fn files(ids: [&str; 2], folder: &Path, seconds: Option<(u64, u64)>) -> Vec<PathBuf> {
    let named = from_controller(ids[0]).or_else(|| from_accounting(ids[0])).unwrap_or_default();
    let mut files: Vec<PathBuf> =
        named.iter().map(|name| folder.join(name)).filter(|path| path.is_file()).collect();
    if files.is_empty() {
        files = near(folder).filter(|path| is_named_for(path, ids)).collect();
    }
    // A later job may have written over a file, and a number in a name may be no job's id.
    files.retain(|path| seconds.is_some_and(|seconds| was_written_in(path, seconds)));
    files.sort();
    files.dedup();
    files
}

fn from_controller(id: &str) -> Option<Vec<String>> {
    let text = tool::ask("scontrol", &["show", "job", id]).ok()?;
    let fields = text.lines().filter_map(|line| line.trim().split_once('='));
    Some(
        fields
            .filter(|(key, _)| ["StdOut", "StdErr"].contains(key))
            .map(|(_, path)| path.to_owned())
            .collect(),
    )
}

fn from_accounting(id: &str) -> Option<Vec<String>> {
    let flags = [
        "--jobs",
        id,
        "--allocations",
        "--parsable2",
        "--noheader",
        "--expand-patterns",
        "--format=StdOut,StdErr",
    ];
    Some(tool::ask("sacct", &flags).ok()?.trim().split('|').map(str::to_owned).collect())
}

/// What is in a folder and in those just below it, such as `logs`.
fn near(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().take(MOST_ENTRIES);
    let below = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let folders = [folder.to_owned()].into_iter().chain(below.take(MOST_FOLDERS).map(|entry| entry.path()));
    folders.flat_map(move |folder| entries(&folder)).map(|entry| entry.path())
}

/// As `slurm-4242.out` and `train_4242.err` are, and `slurm-4242_7.out` and `model-4242.pt` are not. Nor is
/// `slurm-5000_4242.out`, which is a task of a later array.
fn is_named_for(path: &Path, ids: [&str; 2]) -> bool {
    let is_text =
        path.extension().is_some_and(|end| ["out", "err", "log", "txt"].iter().any(|known| end == *known));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_digit = |sign: char| sign.is_ascii_digit();
    let is_whole = |(start, id): (usize, &str)| {
        let after = &name[start + id.len()..];
        let before = &name[..start];
        let array = before.strip_suffix('_').and_then(|rest| rest.rsplit(|sign| !is_digit(sign)).next());
        let is_task = array
            .and_then(|it| it.parse::<u64>().ok())
            .zip(id.parse().ok())
            .is_some_and(|(array, id)| array > id);
        !is_task && !before.ends_with(is_digit) && !after.trim_start_matches('_').starts_with(is_digit)
    };
    is_text && ids.iter().any(|&id| name.match_indices(id).any(is_whole))
}

fn was_written_in(path: &Path, (start, end): (u64, u64)) -> bool {
    let written = || Some(path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs());
    written().is_some_and(|time| {
        (start.saturating_sub(SLACK_SECONDS)..=end.saturating_add(SLACK_SECONDS)).contains(&time)
    })
}
