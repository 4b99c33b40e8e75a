//! Systems without cgroups or `/dev/shm`.

use std::path::Path;

use sysinfo::System;

use super::{Host, machine_memory};
use crate::reading::Error;

pub(super) const SOURCE: &str = "the operating system";

pub(super) fn complete(_: &mut Host, _: &Path) {}

pub(crate) fn oom_kills(_: &Path) -> Option<u64> {
    None
}

pub(crate) fn oom_kills_whole_group(_: &Path) -> bool {
    false
}

#[derive(Debug)]
pub(super) struct Monitor(Result<System, Error>);

impl Monitor {
    pub(super) fn open(_: &Path) -> Self {
        Self(machine_memory())
    }

    pub(super) fn available(&mut self) -> Result<u64, Error> {
        let system = self.0.as_mut().map_err(|error| error.clone())?;
        system.refresh_memory();
        Ok(system.available_memory())
    }
}
