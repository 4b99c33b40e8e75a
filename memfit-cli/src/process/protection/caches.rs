//! Which of a trial's new files are downloads or prepared data, and so worth more than the trial.
//!
//! A variable may name any folder as a cache, even one that holds the user's results. So an entry is known by
//! its library's layout, and not only by where it lies.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::hub_cache;
use super::paths::{name_of, names};
use crate::folders;

/// What libraries call a file that is not whole yet, or that only has a meaning while they run.
const TEMPORARY_SUFFIXES: [&str; 5] = [".incomplete", ".partial", ".tmp", ".lock", ".locks"];
/// Caches of Triton, Keras, NLTK and TensorFlow, which are not among the user's other caches.
const IN_HOME: [&str; 5] =
    [".triton", ".keras/datasets", ".keras/models", "nltk_data", "tensorflow_datasets"];
const DATA_SET_INFO: &str = "dataset_info.json";

/// What a new file is, by its layout or else by its folder.
enum Kind {
    Download { is_in_cache: bool },
    DataSet { is_in_cache: bool },
    InHubFolder,
    InNamedFolder,
    InOtherCache,
    Other,
}

/// What becomes of a file that a trial has added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// It goes into the real cache.
    Kept,
    /// The later trials of this command see it, and then it vanishes.
    Carried,
    Discarded,
}

/// How far a trial came, which tells whether a download may be half written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reached {
    /// It ran to its end, or as far as its steps.
    Training,
    /// It was ended by `--trial-time`, by when the user expects it to be training.
    TimeUp,
    BrokenOff,
}

/// How a trial ended, as far as its files are concerned.
pub(super) struct TrialEnd {
    pub(super) reached: Reached,
    /// When a rehearsal first ran its model. What it prepared later may be made of meaningless values.
    pub(super) computed_at: Option<SystemTime>,
}

/// The caches' folders, with links resolved. They need not exist.
pub(super) struct Caches {
    hub: Option<PathBuf>,
    torch: Option<PathBuf>,
    data_sets: Option<PathBuf>,
    /// Those that the user has named with `--keep`.
    pub(super) named: Vec<PathBuf>,
    /// Caches of any layout.
    others: Vec<PathBuf>,
}

impl Caches {
    pub(super) fn find(named: &[PathBuf]) -> Result<Self> {
        let working = std::env::current_dir().context("the working folder is gone")?;
        let named = named.iter().filter_map(|folder| folders::expanded(folder.clone()));
        let named: Vec<PathBuf> = named.map(|folder| folders::resolved(&folder)).collect();
        for folder in &named {
            let shown = folder.display();
            let fix = "give the folder that the script downloads into";
            ensure!(!folder.is_file(), "--keep {shown}: that is a file; {fix}");
            ensure!(
                !working.starts_with(folder),
                "--keep {shown}: that would keep the trials' results too; {fix}"
            );
        }
        let data_sets = folders::hugging_face(&["HF_DATASETS_CACHE"], "datasets");
        let in_home = IN_HOME.map(|name| Some(std::env::home_dir()?.join(name)));
        let others = [
            // XDG_CACHE_HOME, too, may name a whole scratch space.
            folders::user_caches().filter(|folder| name_of(folder).to_lowercase().contains("cache")),
            data_sets.as_ref().map(|folder| folder.join("downloads")),
        ];
        let resolved = |folder: Option<PathBuf>| Some(folders::resolved(&folder?));
        let others = others.into_iter().chain(in_home).filter_map(resolved);
        Ok(Self {
            hub: resolved(folders::hub_models()),
            torch: resolved(folders::cache("TORCH_HOME", "torch").map(|folder| folder.join("hub"))),
            data_sets: resolved(data_sets),
            named,
            others: others.filter(|folder| !working.starts_with(folder)).collect(),
        })
    }

    /// Those that can gain entries.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        [&self.hub, &self.torch, &self.data_sets].into_iter().flatten().chain(&self.named).cloned().collect()
    }

    /// `path` is where the script saw the new file, and `written` is where it really is.
    pub(super) fn fate(&self, path: &Path, written: &Path, end: &TrialEnd) -> Fate {
        let kind = self.kind_of(path, written);
        let has_true_values =
            || end.computed_at.is_none_or(|start| finished_at(written).is_some_and(|time| time < start));
        let has_trained = end.reached == Reached::Training;
        match kind {
            // These libraries give a file its name only when it is whole, so how the trial ended does not matter.
            Kind::Download { is_in_cache: true } => Fate::Kept,
            Kind::DataSet { is_in_cache: true } if has_true_values() => Fate::Kept,
            Kind::InHubFolder if has_trained => Fate::Kept,
            Kind::InNamedFolder if has_trained && has_true_values() => Fate::Kept,
            Kind::Download { .. } | Kind::DataSet { .. } => Fate::Carried,
            Kind::Other => Fate::Discarded,
            _ if end.reached == Reached::BrokenOff => Fate::Discarded,
            Kind::InHubFolder | Kind::InNamedFolder | Kind::InOtherCache => Fate::Carried,
        }
    }

    fn kind_of(&self, path: &Path, written: &Path) -> Kind {
        let is_in = |folder: &PathBuf| path.starts_with(folder);
        let is_named = self.named.iter().any(is_in);
        // The command may set HF_HOME itself, and then only the names of its folders tell of it.
        let is_in_cache = |cache: &Option<PathBuf>, usual_name: &str| {
            is_named || cache.iter().any(is_in) || names(path).any(|name| name == usual_name)
        };
        // A folder called `hub` is its library's own, whatever the variable above it names.
        let mut hub_folders = self.hub.iter().chain(&self.torch).filter(|folder| name_of(folder) == "hub");

        if names(path).any(is_temporary) {
            Kind::Other
        } else if hub_cache::is_entry(path, written) {
            Kind::Download { is_in_cache: is_in_cache(&self.hub, "hub") }
        } else if hub_cache::repository_of(path).is_some() {
            Kind::Other
        } else if is_built_data_set(path, written) {
            Kind::DataSet { is_in_cache: is_in_cache(&self.data_sets, "datasets") }
        } else if is_named {
            Kind::InNamedFolder
        } else if is_mapped_data_set(path) {
            Kind::DataSet { is_in_cache: false }
        } else if hub_folders.any(is_in) {
            Kind::InHubFolder
        } else if self.others.iter().any(is_in) || names(path).any(|name| name.starts_with("torchinductor_"))
        {
            Kind::InOtherCache
        } else {
            Kind::Other
        }
    }
}

fn is_temporary(name: &str) -> bool {
    name.starts_with(".memfit-") || TEMPORARY_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// The layout of datasets' `builder.py`: `name/config/1.0.0/hash/`, with the results of `map` in it.
fn is_built_data_set(path: &Path, written: &Path) -> bool {
    let name = name_of(path);
    let is_version = |name: &str| name.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]);
    // `save_to_disk` writes much the same, but what it writes is a result.
    let is_saved = || written.with_file_name("state.json").exists();
    (name == DATA_SET_INFO || name.ends_with(".arrow"))
        && names(path).rev().skip(1).take(2).any(is_version)
        && !is_saved()
}

/// What `map` caches beside a data set that was loaded from the user's own folder.
fn is_mapped_data_set(path: &Path) -> bool {
    let name = name_of(path);
    name.starts_with("cache-") && name.ends_with(".arrow") && path.with_file_name(DATA_SET_INFO).exists()
}

/// The shards of a data set stand or fall together, and its description is written last.
fn finished_at(written: &Path) -> Option<SystemTime> {
    let time = |path: &Path| path.symlink_metadata().and_then(|metadata| metadata.modified()).ok();
    time(written).max(time(&written.with_file_name(DATA_SET_INFO)))
}
