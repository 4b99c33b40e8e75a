//! Prepares a rehearsal's environment, and reads what the script left there.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use memfit_estimate::Budget;
use memfit_track::supervise::PrivateFolder;

use super::measured::Measured;
use super::null_gpu::NullGpu;
use super::processes;
use crate::machine;
use crate::process::extent::{self, Caution};
use crate::process::job::Variables;

/// The variable that names the folder for the script's findings. The hook rehearses when it is set.
const FOLDER: &str = "MEMFIT_REHEARSAL";
/// A script is asked for its report when a quarter of its time is left, but no sooner than this before the end.
const LONGEST_REPORT: Duration = Duration::from_secs(60);

/// The host memory at which a rehearsal is ended. Unless one is `given`, it is half of what is available, since
/// a rehearsal often runs on a machine that others share.
pub(crate) fn host_limit(given: Option<u64>) -> Option<u64> {
    given.or_else(|| Some(machine::probe().host().available.bytes()? / 2))
}

/// What stays the same from one rehearsal of a command to the next.
pub(crate) struct Setup {
    pub(crate) budget: Budget,
    pub(crate) gpus: u16,
    /// `None` for the whole run.
    pub(crate) steps: Option<u64>,
    pub(crate) timeout: Duration,
    pub(crate) wants_snapshot: bool,
    pub(crate) wants_trace: bool,
}

/// What differs between rehearsals of one command.
#[derive(Clone, Copy, Default)]
pub(super) struct Variant {
    pub(super) rank: u16,
    pub(super) caution: Caution,
    /// A selection by computed values keeps little, and not everything.
    pub(super) selects_least: bool,
    /// An automatic device map finds room for all the weights.
    pub(super) offloads_nothing: bool,
}

/// One rehearsal, ready to be run as a trial. Its folder is removed when it is dropped.
pub(crate) struct Rehearsal {
    pub(crate) variables: Variables,
    folder: PrivateFolder,
}

impl Setup {
    pub(crate) fn new(budget: Budget, gpus: u16, steps: Option<u64>, timeout: Duration) -> Result<Self> {
        budget.check()?;
        let budget = budget.for_job(&memfit_estimate::Job::train().gpus(gpus.into()));
        Ok(Self { budget, gpus, steps, timeout, wants_snapshot: false, wants_trace: false })
    }

    pub(super) fn prepare(&self, variant: Variant, time_limit: Duration) -> Result<Rehearsal> {
        let parent = std::env::temp_dir();
        let folder = PrivateFolder::new_in(&parent)
            .with_context(|| format!("cannot make a folder in {}; check TMPDIR", parent.display()))?;
        let card = NullGpu { budget: &self.budget, count: self.gpus, is_limited: false };
        let mut variables = card.install(folder.path())?;
        variables.push((FOLDER, folder.path().into()));
        variables.extend(extent::variables(self.steps, variant.caution));
        let until_report = time_limit - (time_limit / 4).min(LONGEST_REPORT);
        let deadline = SystemTime::now().duration_since(UNIX_EPOCH)?.saturating_add(until_report);
        let mut set = |name, value: Option<String>| variables.extend(value.map(|value| (name, value.into())));
        let flag = |is_on: bool| is_on.then(|| "1".to_owned());
        set("MEMFIT_REHEARSAL_DEADLINE", Some(deadline.as_secs().to_string()));
        set("MEMFIT_REHEARSAL_RANK", Some(variant.rank.to_string()));
        set("MEMFIT_REHEARSAL_SELECTS_LEAST", flag(variant.selects_least));
        set("MEMFIT_REHEARSAL_OFFLOADS_NOTHING", flag(variant.offloads_nothing));
        set("MEMFIT_REHEARSAL_TRACE", flag(self.wants_trace));
        set("MEMFIT_REHEARSAL_LIMIT", self.budget.limit_bytes().map(|bytes| bytes.to_string()));
        set("MEMFIT_REHEARSAL_USABLE", self.budget.usable_bytes().map(|bytes| bytes.to_string()));
        set("MEMFIT_REHEARSAL_SNAPSHOT", flag(self.wants_snapshot));
        // A shell on a cluster may have a rank of its own, and the hook ends every rank but the rehearsed one.
        set("RANK", (self.gpus == 1 && std::env::var_os("RANK").is_some()).then(|| "0".to_owned()));
        if self.gpus > 1 {
            variables.extend(self.as_under_torchrun(variant.rank).map(|(name, value)| (name, value.into())));
        }
        Ok(Rehearsal { variables, folder })
    }

    /// With these, a framework starts no processes of its own.
    fn as_under_torchrun(&self, rank: u16) -> impl Iterator<Item = (&'static str, String)> {
        let ranks = ["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string()));
        let sizes = ["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, self.gpus.to_string()));
        let rendezvous = [
            ("GROUP_RANK", "0"),
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", "29500"),
            ("TORCHELASTIC_RUN_ID", "rehearsal"),
        ];
        ranks.into_iter().chain(sizes).chain(rendezvous.map(|(name, value)| (name, value.to_owned())))
    }
}

impl Rehearsal {
    /// Where the script leaves its findings.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the script has reported. `None` if no process of it got that far with a GPU.
    ///
    /// # Errors
    /// If the script cannot be rehearsed.
    pub(super) fn measured(&self, budget: &Budget) -> Result<Option<Measured>> {
        if let Ok(reason) = std::fs::read_to_string(self.folder.path().join("refusal.txt")) {
            bail!("{reason}");
        }
        processes::busiest(self.folder.path(), budget)
    }
}
