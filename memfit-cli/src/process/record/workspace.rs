//! A private folder in which a module of the recipe runs: the package, the models' files and Python's log.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use memfit_track::printable;
use memfit_track::supervise::PrivateFolder;

use super::Python;
use crate::folders::first_in;
use crate::process::job::write_hook;

const PACKAGES: &str = "python";
const LOG: &str = "log.txt";
/// These variables would make the recipe's allocator or its process group other than the job says.
const UNSET: [&str; 5] =
    ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "RANK", "LOCAL_RANK", "WORLD_SIZE"];

pub(crate) struct Workspace(PrivateFolder);

impl Workspace {
    pub(crate) fn new() -> Result<Self> {
        let folder = PrivateFolder::new_in(&std::env::temp_dir()).with_context(cannot_write)?;
        write_hook(&folder.path().join(PACKAGES)).with_context(cannot_write)?;
        Ok(Self(folder))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// `name` is the file's path in the model's folder.
    pub(crate) fn add_file(&self, model: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path().join(model).join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.path())).with_context(cannot_write)?;
        fs::write(path, bytes).with_context(cannot_write)
    }

    /// Runs `module` here, with this folder as its first argument.
    pub(crate) fn command(&self, python: &Python, module: &str) -> Command {
        let mut command = Command::new(&python.executable);
        command.args(["-m", module]).arg(self.path()).current_dir(self.path());
        command.envs([first_in("PYTHONPATH", &self.path().join(PACKAGES))]);
        command.env("TRANSFORMERS_VERBOSITY", "error");
        for name in UNSET {
            command.env_remove(name);
        }
        command
    }

    /// The file for Python's output.
    pub(crate) fn create_log(&self) -> Result<File> {
        File::create(self.path().join(LOG)).with_context(cannot_write)
    }

    /// The log's last line, which says why Python ended.
    pub(crate) fn last_words(&self) -> String {
        let log = fs::read(self.path().join(LOG)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        printable(log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it said nothing"), 300)
    }
}

fn cannot_write() -> String {
    format!("cannot write in {}; check TMPDIR", std::env::temp_dir().display())
}
