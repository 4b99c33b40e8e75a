//! `cargo xtask`: benchmarks, releases, and the checks that need more than Rust.

mod accuracy;
mod bench;
mod fuzz;
mod release;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

const USAGE: &str = "\
usage: cargo xtask test-python [PYTEST ARGUMENTS]
       cargo xtask test-clients [PYTEST ARGUMENTS]
       cargo xtask accuracy [--measure [TEXT]...]
       cargo xtask bench [--quick]
       cargo xtask fuzz MINUTES [TEXT]
       cargo xtask release

--quick skips the other tools, and needs no network.
--measure first remakes each reference row that has every TEXT in it.
$MEMFIT names a binary to use instead of a release build.";

fn main() -> Result<()> {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let workspace = Workspace::find()?;
    match &arguments[..] {
        [task, rest @ ..] if task == "test-python" => pytest(&workspace, "python", "tests", rest),
        [task, rest @ ..] if task == "test-clients" => pytest(&workspace, "clients", "client_tests", rest),
        [task] if task == "accuracy" => accuracy::score(&workspace),
        [task, flag, filters @ ..] if task == "accuracy" && flag == "--measure" => {
            accuracy::measure(&workspace, filters).and_then(|()| accuracy::score(&workspace))
        }
        [task, flags @ ..] if task == "bench" && flags.iter().all(|flag| flag == "--quick") => {
            bench::all(&workspace, !flags.is_empty())
        }
        [task, minutes, filter @ ..] if task == "fuzz" && filter.len() < 2 => {
            fuzz::run(&workspace, minutes.parse().context(USAGE)?, &filter.concat())
        }
        [task] if task == "release" => release::make(&workspace),
        _ => bail!(USAGE),
    }
}

/// Runs real Python jobs under memfit: a folder of tests, in an `environment` that has its requirements.
fn pytest(workspace: &Workspace, environment: &str, folder: &str, arguments: &[String]) -> Result<()> {
    let folder = format!("memfit-cli/python/{folder}");
    let programs = workspace.environment(environment, &format!("{folder}/requirements.txt"))?;
    let mut pytest = Command::new(programs.join("python"));
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-rs"]).args(arguments);
    run(pytest.current_dir(workspace.root.join(folder)).env("MEMFIT", workspace.memfit()?))
}

struct Workspace {
    root: PathBuf,
    target: PathBuf,
}

impl Workspace {
    fn find() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is in a workspace")?;
        let target = std::env::var_os("CARGO_TARGET_DIR")
            .map_or_else(|| Ok(root.join("target")), std::path::absolute)?;
        Ok(Self { root: root.to_owned(), target })
    }

    fn cargo(&self) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.root);
        cargo
    }

    fn memfit(&self) -> Result<PathBuf> {
        if let Some(path) = std::env::var_os("MEMFIT") {
            return Ok(std::path::absolute(path)?);
        }
        run(self.cargo().args(["build", "--release", "--package", "memfit-cli"]))?;
        Ok(self.target.join("release/memfit"))
    }

    /// The Python of a virtual environment under `target` that has PyTorch and the tests' other requirements.
    fn python(&self) -> Result<PathBuf> {
        Ok(self.environment("python", "memfit-cli/python/tests/requirements.txt")?.join("python"))
    }

    /// The folder of programs of a virtual environment under `target`, which is made if it lacks the `requirements`.
    fn environment(&self, name: &str, requirements: &str) -> Result<PathBuf> {
        let (folder, requirements) = (self.target.join(name), self.root.join(requirements));
        let (python, stamp, wanted) =
            (folder.join("bin/python"), folder.join("installed.txt"), std::fs::read(&requirements)?);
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

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

fn output(command: &mut Command) -> Result<String> {
    let child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot start {command:?}"))?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
