//! Finds a Python that can run the recipe. Nothing is imported for that, since importing PyTorch takes seconds.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::folders;
use crate::shell::quoted;

/// It imports nothing that a file in the working folder could stand in for.
const PROBE: &str = "import sys; print(sys.executable, *filter(None, sys.path), sep='\\n')";
const NAMES: [&str; 2] = ["python3", "python"];

/// The packages that a model needs, by their names in pip.
#[derive(Clone, Copy)]
pub(crate) enum Libraries {
    Torch,
    Notebook,
    Transformers,
    Timm,
    Torchvision,
    Diffusers,
}

impl Libraries {
    fn needed(self) -> &'static [&'static str] {
        match self {
            Self::Torch => &["torch"],
            Self::Notebook => &["torch", "ipython"],
            Self::Transformers => &["torch", "transformers"],
            Self::Timm => &["torch", "timm"],
            Self::Torchvision => &["torch", "torchvision"],
            Self::Diffusers => &["torch", "diffusers", "transformers", "accelerate"],
        }
    }

    /// It adds peft, which any job with adapters needs.
    pub(crate) fn install_command(self) -> String {
        format!("pip install {} peft", self.needed().join(" "))
    }
}

#[derive(Debug)]
pub(crate) struct Python {
    pub(crate) executable: PathBuf,
    /// All that is installed, each as `name-version`.
    pub(super) packages: BTreeSet<String>,
    /// Whether its PyTorch was built without CUDA.
    is_for_cpu: bool,
}

impl Python {
    /// The one that `--python` gives, which must have the libraries, or else the first that has them.
    pub(crate) fn choose(given: Option<&Path>, libraries: Libraries) -> Result<Option<Self>> {
        match given {
            Some(path) => Self::given(path, libraries).map(Some),
            None => Ok(Self::find(libraries)),
        }
    }

    /// The one at `path`, or in the environment at `path`.
    fn given(path: &Path, libraries: Libraries) -> Result<Self> {
        let program = if path.is_dir() { path.join("bin/python") } else { path.to_owned() };
        let python = Self::probe(&program).with_context(|| format!("--python {}", path.display()))?;
        let pip = format!("{} -m pip install", quoted([python.executable.to_string_lossy()]));
        let missing = python.missing(libraries).join(" ");
        ensure!(missing.is_empty(), "--python {} lacks some libraries: {pip} {missing}", path.display());
        ensure!(
            !python.is_for_cpu,
            "--python {} has PyTorch for the CPU alone. The build for CUDA needs no GPU: {pip} --force-reinstall torch",
            path.display()
        );
        Ok(python)
    }

    /// The first that has the libraries: in the active environment, beside memfit itself, or on the `PATH`.
    fn find(libraries: Libraries) -> Option<Self> {
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(folders::named_by);
        let own = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = active.map(|root| root.join("bin")).chain(own).chain(std::env::split_paths(&path));

        let mut seen = BTreeSet::new();
        let in_folder =
            |folder: PathBuf| NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file());
        let programs = folders
            .filter(|folder| folder.is_absolute() && seen.insert(folder.clone()))
            .filter_map(in_folder);
        programs
            .filter_map(|program| Self::probe(&program).ok())
            .find(|python| python.missing(libraries).is_empty() && !python.is_for_cpu)
    }

    fn probe(program: &Path) -> Result<Self> {
        let output = Command::new(program).args(["-c", PROBE]).stdin(Stdio::null()).output();
        let output = output.context("cannot run it; give the path of a python, or of its environment")?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut lines = text.lines().map(PathBuf::from);
        let Some(executable) = lines.next().filter(|path| output.status.success() && path.is_file()) else {
            bail!("it does not answer as Python 3 does; give the path of a python, or of its environment");
        };
        let search_path: Vec<PathBuf> = lines.collect();
        let entries = search_path.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let package = |name: String| {
            [".dist-info", ".egg-info"].iter().find_map(|end| name.strip_suffix(end)).map(str::to_lowercase)
        };
        let torch = search_path.iter().map(|folder| folder.join("torch/lib")).find(|folder| folder.is_dir());
        Ok(Self {
            executable,
            packages: entries.filter_map(|entry| package(entry.file_name().into_string().ok()?)).collect(),
            is_for_cpu: torch.is_some_and(|folder| !folder.join("libtorch_cuda.so").exists()),
        })
    }

    /// The installed version of a package.
    pub(crate) fn version_of(&self, name: &str) -> Option<&str> {
        self.packages.iter().find_map(|package| {
            let (own, version) = package.split_once('-').unwrap_or((package, ""));
            (own == name).then_some(version)
        })
    }

    fn missing(&self, libraries: Libraries) -> Vec<&'static str> {
        libraries.needed().iter().copied().filter(|name| self.version_of(name).is_none()).collect()
    }
}
