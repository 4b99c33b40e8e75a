//! Runs rows in PyTorch, through the scripts in `xtask/python`, on the null GPU of `memfit rehearse`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::row::Row;
use super::trainer;
use crate::workspace::Workspace;

pub(crate) struct PyTorch<'a> {
    workspace: &'a Workspace,
    python: PathBuf,
    memfit: PathBuf,
}

impl<'a> PyTorch<'a> {
    /// Installs PyTorch and builds memfit, where that is still to do.
    pub(crate) fn prepare(workspace: &'a Workspace) -> Result<Self> {
        Ok(Self { workspace, python: workspace.python()?, memfit: workspace.debug_memfit()? })
    }

    /// Hands `measured` each row's index, and the row with its new figures, as soon as they are known.
    pub(crate) fn measure(
        &self,
        rows: &[Row],
        mut measured: impl FnMut(usize, Row) -> Result<()>,
    ) -> Result<()> {
        let mut by_gpu = BTreeMap::<&str, Vec<usize>>::new();
        for (index, row) in rows.iter().enumerate() {
            if row.trainer().is_some() {
                measured(index, trainer::measure(self.workspace, row).with_context(|| row.title())?)?;
            } else {
                by_gpu.entry(row.gpu_name()).or_default().push(index);
            }
        }
        for (gpu, indices) in by_gpu {
            let input: String = indices.iter().map(|&index| format!("{}\n", rows[index])).collect();
            let mut waiting = indices.into_iter().peekable();
            let outcome = self.run("measure.py", gpu, &input, |line| {
                let row = Row::parse(line)?;
                measured(waiting.next().context("measure.py printed too many rows")?, row)
            });
            match waiting.peek() {
                Some(&index) => outcome.with_context(|| format!("cannot measure {}", rows[index].title()))?,
                None => outcome?,
            }
        }
        Ok(())
    }

    /// Runs a script that reads all of its `input` first, and hands over each line that it prints.
    pub(crate) fn run(
        &self,
        script: &str,
        gpu: &str,
        input: &str,
        mut printed: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let Workspace { root, target } = self.workspace;
        let runtime = tempfile::tempdir_in(target)?;
        let mut command = Command::new(&self.memfit);
        command.args(["rehearse", "--gpu", gpu, "--bare"]).arg(runtime.path());
        command.arg("--").arg(&self.python).arg(root.join("xtask/python").join(script));
        command.env("PYTHONPATH", root.join("memfit-cli/python")).env("PYTHONDONTWRITEBYTECODE", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.memfit.display()))?;

        child.stdin.take().context("the script has no input")?.write_all(input.as_bytes())?;
        for line in BufReader::new(child.stdout.take().context("the script has no output")?).lines() {
            printed(&line?)?;
        }
        ensure!(child.wait()?.success(), "{script} failed, as it says above");
        Ok(())
    }
}
