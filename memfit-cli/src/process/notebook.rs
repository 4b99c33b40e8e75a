//! A Jupyter notebook as a command to rehearse. `_rehearsal/notebook.py` runs its cells.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::record::{Libraries, Python};

/// The hook has loaded memfit's package under this name.
const RUNNER: &str = "from _memfit._rehearsal import notebook; notebook.run()";

pub(crate) fn is_one(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ipynb"))
}

/// The notebook is checked first, since a mistake in it would otherwise show as a traceback.
pub(crate) fn command(path: &Path, python: Option<&Path>) -> Result<Vec<OsString>> {
    check(path).with_context(|| path.display().to_string())?;
    let python = Python::choose(python, Libraries::Notebook)?
        .context("a notebook needs a Python with PyTorch for CUDA, and IPython: pip install torch ipython, or give --python")?;
    Ok(vec![python.executable.into(), "-c".into(), RUNNER.into(), std::path::absolute(path)?.into()])
}

fn check(path: &Path) -> Result<()> {
    const FIX: &str = "open it in Jupyter, and save it again";
    let bytes = std::fs::read(path).context("cannot read it; check the path")?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not in UTF-8; {FIX}");
    let notebook: Value = serde_json::from_str(&text).with_context(|| format!("it is not JSON; {FIX}"))?;
    let cells = notebook["cells"]
        .as_array()
        .with_context(|| format!("it has no \"cells\", as nbformat 4 has; {FIX}"))?;
    ensure!(
        cells.iter().any(|cell| cell["cell_type"] == "code"),
        "it has no code cell; give the notebook that trains"
    );
    let language = notebook["metadata"]["kernelspec"]["language"].as_str().unwrap_or("python");
    ensure!(
        language.to_lowercase().starts_with("python"),
        "it is in {language:?}; only Python can be rehearsed"
    );
    Ok(())
}
