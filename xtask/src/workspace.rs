//! The checkout, and what the tasks build and install under its `target`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::run;

/// Pins PyTorch and the libraries that the reference rows are measured with.
pub(crate) const PYTORCH_REQUIREMENTS: &str = "memfit-cli/python/tests/requirements.txt";

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) target: PathBuf,
}

impl Workspace {
    pub(crate) fn find() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is in a workspace")?;
        let target = std::env::var_os("CARGO_TARGET_DIR")
            .map_or_else(|| Ok(root.join("target")), std::path::absolute)?;
        Ok(Self { root: root.to_owned(), target })
    }

    pub(crate) fn cargo(&self) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.root);
        cargo
    }

    /// A release build, unless `$MEMFIT` names a binary.
    pub(crate) fn memfit(&self) -> Result<PathBuf> {
        self.build("release", "release")
    }

    /// The same for a task that does not need it fast: after an edit, this builds in seconds and not minutes.
    pub(crate) fn debug_memfit(&self) -> Result<PathBuf> {
        self.build("dev", "debug")
    }

    fn build(&self, profile: &str, folder: &str) -> Result<PathBuf> {
        if let Some(path) = std::env::var_os("MEMFIT") {
            return Ok(std::path::absolute(path)?);
        }
        run(self.cargo().args(["build", "--profile", profile, "--package", "memfit-cli"]))?;
        Ok(self.target.join(folder).join("memfit"))
    }

    /// The Python of a virtual environment under `target` that has PyTorch and the tests' other requirements.
    pub(crate) fn python(&self) -> Result<PathBuf> {
        Ok(self.environment("python", PYTORCH_REQUIREMENTS)?.join("python"))
    }

    /// The folder of programs of a virtual environment under `target`, which is made if it lacks the `requirements`.
    pub(crate) fn environment(&self, name: &str, requirements: &str) -> Result<PathBuf> {
        let folder = self.target.join(name);
        let python = folder.join("bin/python");
        let stamp = folder.join("installed.txt");
        let requirements = self.root.join(requirements);
        let wanted = std::fs::read(&requirements)?;
        if std::fs::read(&stamp).ok().as_ref() != Some(&wanted) {
            run(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
            // uv installs PyTorch's 6 GB several times faster than pip does.
            run(Command::new(&python).args(["-m", "pip", "install", "--quiet", "uv"]))?;
            // A rehearsal discards the bytecode that it compiles, and would compile it anew each time.
            let install = "-m uv pip install --quiet --compile-bytecode --requirements";
            run(Command::new(&python).args(install.split(' ')).arg(requirements))?;
            std::fs::write(stamp, wanted)?;
        }
        Ok(folder.join("bin"))
    }
}
