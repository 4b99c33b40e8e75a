//! Landlock, for where a mount namespace is not allowed: the kernel refuses every change outside a few folders.

use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
};

use super::confinement::Confinement;
use super::scratch::Layout;
use crate::folders;

/// The first version that also guards against truncation: Linux 6.2.
const VERSION: ABI = ABI::V3;
/// Folders that hold devices alone: terminals, graphics cards, MIG slices and network cards.
const DEVICE_FOLDERS: [&str; 6] =
    ["pts", "dri", "accel", "nvidia-caps", "nvidia-caps-imex-channels", "infiniband"];

pub(super) fn enter(confinement: &Confinement, writable: &[PathBuf]) -> Result<()> {
    link_temporary_files(&Layout(&confinement.scratch).temporary());
    // A GPU's device files are opened for writing, so leaving them out keeps a rehearsal from the card.
    let devices = std::fs::read_dir("/dev")?.flatten().filter(|device| {
        let is_device = device.file_type().is_ok_and(|kind| kind.is_char_device())
            || DEVICE_FOLDERS.iter().any(|name| device.file_name() == *name);
        is_device && !confinement.hides(device)
    });
    let system = devices.map(|device| device.path()).chain([Path::new("/proc").to_owned()]);

    let changes = AccessFs::from_write(VERSION);
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(changes);
    let ruleset = ruleset.ok().context("it needs Linux 6.2 or later, with Landlock switched on")?.create()?;
    ruleset
        .add_rules(path_beneath_rules(writable.iter().cloned().chain(system), changes))?
        .restrict_self()?;
    Ok(())
}

/// The trial gets a `TMPDIR` of its own, since a socket cannot have a stand-in. Jobs on clusters stage their
/// data in the real one, so that must still be found.
fn link_temporary_files(own: &Path) {
    let real =
        folders::named_by("TMPDIR").and_then(|folder| folder.canonicalize().and_then(std::fs::read_dir).ok());
    for entry in real.into_iter().flatten().flatten().filter(|entry| !own.starts_with(entry.path())) {
        let _ = symlink(entry.path(), own.join(entry.file_name()));
    }
}
