//! `cargo xtask release`: everything that a release consists of, in `target/dist`. Nothing is published.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::process::{output, run};
use crate::workspace::Workspace;

const COMPLETIONS: [(&str, &str); 4] =
    [("bash", "memfit.bash"), ("zsh", "_memfit"), ("fish", "memfit.fish"), ("powershell", "_memfit.ps1")];

pub(crate) fn make(workspace: &Workspace) -> Result<()> {
    let (version, crates) = versions(workspace)?;
    let dist = workspace.target.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;

    // This refuses uncommitted changes, and builds each crate from its package alone.
    run(workspace.cargo().args(["package", "--locked", "--workspace", "--exclude", "xtask"]))?;
    for name in crates.iter().map(|name| format!("{name}-{version}.crate")) {
        fs::copy(workspace.target.join("package").join(&name), dist.join(&name))?;
    }
    archive(workspace, &version, &dist)?;
    let maturin = workspace.environment("maturin", "xtask/maturin.txt")?.join("maturin");
    run(Command::new(maturin)
        .args(["build", "--release", "--locked", "--out"])
        .arg(&dist)
        .current_dir(workspace.root.join("memfit-cli")))?;
    try_wheel(workspace, &dist)?;
    checksums(&dist)
}

/// Installs it as a user would, away from the checkout and with no PyTorch. The example must run, and pass mypy.
fn try_wheel(workspace: &Workspace, dist: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::copy(workspace.root.join("examples/api.py"), folder.path().join("api.py"))?;
    run(Command::new("python3").args(["-m", "venv", "env"]).current_dir(&folder))?;
    let python = |arguments: &str| {
        let mut command = Command::new(folder.path().join("env/bin/python"));
        command
            .args(arguments.split(' '))
            .current_dir(&folder)
            .env_remove("PYTHONPATH")
            .env_remove("MEMFIT_PROGRAM");
        command
    };
    run(python("-m pip install --quiet --no-index memfit --find-links").arg(dist))?;
    run(&mut python("api.py"))?;
    run(&mut python("-m pip install --quiet mypy"))?;
    run(&mut python("-m mypy --strict api.py"))
}

/// The one version that all published crates have and ask of each other, and their names.
fn versions(workspace: &Workspace) -> Result<(String, Vec<String>)> {
    let metadata: Value = serde_json::from_str(&output(workspace.cargo().args([
        "metadata",
        "--no-deps",
        "--format-version",
        "1",
    ]))?)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let published: Vec<Value> =
        list(&metadata["packages"]).into_iter().filter(|package| package["publish"].is_null()).collect();
    let version = text(&published.first().context("the workspace has no crate to publish")?["version"]);
    for package in &published {
        let name = text(&package["name"]);
        ensure!(
            package["version"] == version,
            "{name} is {}, and others are {version}; use the workspace's version",
            package["version"]
        );
        for own in list(&package["dependencies"]).iter().filter(|dependency| !dependency["path"].is_null()) {
            ensure!(
                own["req"] == format!("^{version}"),
                "{name} asks for {} {}; set it to {version} in Cargo.toml",
                own["name"],
                own["req"]
            );
        }
    }
    Ok((version, published.iter().map(|package| text(&package["name"])).collect()))
}

fn archive(workspace: &Workspace, version: &str, dist: &Path) -> Result<()> {
    let memfit = workspace.memfit()?;
    let stated = output(Command::new(&memfit).arg("--version"))?;
    ensure!(
        stated.trim() == format!("memfit {version}"),
        "the binary says {stated}, and the crates {version}; unset $MEMFIT"
    );
    let name =
        format!("memfit-{version}-{}", output(Command::new("rustc").args(["--print", "host-tuple"]))?.trim());
    let folder = dist.join(&name);
    for part in ["completions", "man"] {
        fs::create_dir_all(folder.join(part))?;
    }
    fs::copy(&memfit, folder.join("memfit"))?;
    for (shell, file) in COMPLETIONS {
        fs::write(
            folder.join("completions").join(file),
            output(Command::new(&memfit).args(["completions", shell]))?,
        )?;
    }
    run(Command::new(&memfit).arg("man").arg(folder.join("man")))?;
    run(Command::new("cp")
        .args(["-R", "README.md", "CHANGELOG.md", "docs", "examples", "LICENSE-APACHE", "LICENSE-MIT"])
        .arg(&folder)
        .current_dir(&workspace.root))?;
    run(Command::new("tar").args(["-czf", &format!("{name}.tar.gz"), &name]).current_dir(dist))?;
    Ok(fs::remove_dir_all(folder)?)
}

fn checksums(dist: &Path) -> Result<()> {
    let mut names = fs::read_dir(dist)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let line = |name: &std::ffi::OsString| {
        let digest: String =
            Sha256::digest(fs::read(dist.join(name))?).iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(format!("{digest}  {}\n", name.display()))
    };
    let sums = names.iter().map(line).collect::<Result<String>>()?;
    println!("In {}:\n{sums}", dist.display());
    Ok(fs::write(dist.join("SHA256SUMS"), sums)?)
}
