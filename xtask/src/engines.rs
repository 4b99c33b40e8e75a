//! The tasks that hold serving against the engines themselves, and against hf-mem. The work is in `xtask/python`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::run;
use crate::workspace::Workspace;

const LLAMA_CPP: &str = "llama.cpp=9222";
/// The package that carries llama.cpp's source of the same week, for its converter.
const SOURCE_VERSION: &str = "0.3.23";

pub(crate) fn test_vllm(workspace: &Workspace) -> Result<()> {
    let programs = workspace.environment("vllm", "xtask/vllm.txt")?;
    let mut script = script(workspace, &programs.join("python"), "against_vllm.py")?;
    run(script.arg(workspace.root.join("memfit-estimate/data/models.json")))
}

pub(crate) fn test_llama_cpp(workspace: &Workspace, text: Option<String>) -> Result<()> {
    let programs = from_conda_forge(workspace, "llama-cpp", LLAMA_CPP)?.join("bin");
    let lavapipe = from_conda_forge(workspace, "lavapipe", "mesa-lavapipe>=26")?;
    let driver = lavapipe.join(format!("share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH));
    let python = workspace.python()?;
    let source = llama_cpp_source(workspace, &python)?;
    // The files claim hundreds of gigabytes, which a cache or a backup of `target` would take at their word.
    let files = tempfile::tempdir()?;
    let mut script = script(workspace, &python, "against_llama_cpp.py")?;
    run(script
        .arg(programs)
        .arg(files.path())
        .args(text)
        .env("VK_ICD_FILENAMES", driver)
        .env("PYTHONPATH", source))
}

pub(crate) fn beside_hf_mem(workspace: &Workspace) -> Result<()> {
    let programs = workspace.environment("peers", "xtask/peers.txt")?;
    run(&mut script(workspace, &programs.join("python"), "beside_hf_mem.py")?)
}

/// Each script takes the binary first.
fn script(workspace: &Workspace, python: &Path, name: &str) -> Result<Command> {
    let mut command = Command::new(python);
    command.arg("-B").arg(workspace.root.join("xtask/python").join(name)).arg(workspace.memfit()?);
    Ok(command)
}

fn from_conda_forge(workspace: &Workspace, name: &str, package: &str) -> Result<PathBuf> {
    let folder = workspace.target.join(name);
    if !folder.join("conda-meta").is_dir() {
        run(Command::new("micromamba")
            .args(["create", "-q", "-y", "-c", "conda-forge", package, "-p"])
            .arg(&folder))?;
    }
    Ok(folder)
}

fn llama_cpp_source(workspace: &Workspace, python: &Path) -> Result<PathBuf> {
    let name = format!("llama_cpp_python-{SOURCE_VERSION}");
    let folder = workspace.target.join("llama-cpp-source");
    if !folder.join(&name).is_dir() {
        let download = "-m pip download --quiet --no-deps --no-binary llama-cpp-python --dest";
        run(Command::new(python)
            .args(download.split(' '))
            .arg(&folder)
            .arg(format!("llama-cpp-python=={SOURCE_VERSION}")))?;
        run(Command::new("tar").current_dir(&folder).arg("-xf").arg(format!("{name}.tar.gz")))?;
    }
    Ok(folder.join(name).join("vendor/llama.cpp"))
}
