//! Prepares a rehearsal's environment, and reads what the script left there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memfit_estimate::{Budget, Verdict};
use memfit_track::Results;
use memfit_track::supervise::{PrivateFolder, Stop};

use super::measured::{self, Measured};
use super::null_gpu::NullGpu;
use crate::machine;
use crate::process::job::{Tracked, Variables};

/// The variable that names the folder for the script's findings. The hook rehearses when it is set.
const FOLDER: &str = "MEMFIT_REHEARSAL";

/// The host memory at which a rehearsal is ended. Unless one is `given`, it is half of what is available, since
/// a rehearsal often runs on a machine that others share.
pub(crate) fn host_limit(given: Option<u64>) -> Option<u64> {
    given.or_else(|| Some(machine::probe().host().available.bytes()? / 2))
}

/// What stays the same from one rehearsal of a command to the next.
pub(crate) struct Setup {
    pub(crate) budget: Budget,
    pub(crate) gpus: u16,
    pub(crate) steps: u64,
    pub(crate) wants_snapshot: bool,
}

/// One rehearsal, ready to be run as a trial. Its folder is removed when it is dropped.
pub(crate) struct Rehearsal {
    pub(crate) variables: Variables,
    folder: PrivateFolder,
}

impl Setup {
    pub(crate) fn new(budget: Budget, gpus: u16, steps: u64) -> Result<Self> {
        budget.check()?;
        let budget = budget.for_job(&memfit_estimate::Job::train().gpus(gpus.into()));
        Ok(Self { budget, gpus, steps, wants_snapshot: false })
    }

    pub(crate) fn prepare(&self) -> Result<Rehearsal> {
        let parent = std::env::temp_dir();
        let folder = PrivateFolder::new_in(&parent)
            .with_context(|| format!("cannot make a folder in {}; check TMPDIR", parent.display()))?;
        let card = NullGpu { budget: &self.budget, count: self.gpus, is_limited: false };
        let mut variables = card.install(folder.path())?;
        variables.push((FOLDER, folder.path().into()));
        let mut set = |name, value: Option<String>| variables.extend(value.map(|value| (name, value.into())));
        set("MEMFIT_REHEARSAL_STEPS", Some(self.steps.to_string()));
        set("MEMFIT_REHEARSAL_LIMIT", self.budget.limit_bytes().map(|bytes| bytes.to_string()));
        set("MEMFIT_REHEARSAL_USABLE", self.budget.usable_bytes().map(|bytes| bytes.to_string()));
        set("MEMFIT_REHEARSAL_SNAPSHOT", self.wants_snapshot.then(|| "1".to_owned()));
        // A shell on a cluster may have a rank of its own, and the hook ends every rank but the first.
        set("RANK", (self.gpus == 1 && std::env::var_os("RANK").is_some()).then(|| "0".to_owned()));
        if self.gpus > 1 {
            variables.extend(self.as_under_torchrun().map(|(name, value)| (name, value.into())));
        }
        Ok(Rehearsal { variables, folder })
    }

    /// With these, a framework starts no processes of its own.
    fn as_under_torchrun(&self) -> impl Iterator<Item = (&'static str, String)> {
        let ranks = ["RANK", "LOCAL_RANK", "GROUP_RANK"].map(|name| (name, "0".to_owned()));
        let sizes = ["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, self.gpus.to_string()));
        let rendezvous =
            [("MASTER_ADDR", "127.0.0.1"), ("MASTER_PORT", "29500"), ("TORCHELASTIC_RUN_ID", "rehearsal")];
        ranks.into_iter().chain(sizes).chain(rendezvous.map(|(name, value)| (name, value.to_owned())))
    }
}

impl Rehearsal {
    /// Where the script leaves its findings.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the script needs on the card. `None` if it broke off before that was settled.
    ///
    /// # Errors
    /// If the script cannot be rehearsed, or never used the GPU.
    pub(crate) fn measured(&self, tracked: &Tracked) -> Result<Option<Measured>> {
        if let Ok(reason) = std::fs::read_to_string(self.folder.path().join("refusal.txt")) {
            bail!("{reason}");
        }
        let has_ended_well = match tracked.stop {
            None => tracked.results.ending().is_some_and(|ending| ending.exit_code == Some(0)),
            stop => stop == Some(Stop::Done),
        };
        match measured::largest_in(self.folder.path())? {
            Some(measured) if has_ended_well => Ok(Some(measured)),
            // On the card it would not have come as far as its failure.
            Some(mut measured) if measured.verdict == Verdict::DoesNotFit => {
                measured.notes.insert(0, cut_short(&tracked.results));
                Ok(Some(measured))
            }
            None if has_ended_well => bail!(
                "the command put nothing on the GPU through PyTorch. Check that it moves its model to \"cuda\", and \
                 that it does not clear Python's environment"
            ),
            _ => Ok(None),
        }
    }

    /// What a script that then failed had to be told.
    pub(crate) fn notes(&self) -> Vec<String> {
        measured::largest_in(self.folder.path()).ok().flatten().map(|found| found.notes).unwrap_or_default()
    }

    pub(crate) fn snapshot(&self, measured: &Measured) -> PathBuf {
        self.folder.path().join(&measured.file).with_extension("pickle")
    }
}

fn cut_short(results: &Results) -> String {
    let why = results.exception().map(|text| format!(" ({})", memfit_track::printable(text, 200)));
    format!("The script failed later{}, so it may need still more.", why.unwrap_or_default())
}
