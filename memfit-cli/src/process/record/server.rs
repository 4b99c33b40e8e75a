//! The recipe's process. Its `server.py` says what passes between the two.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memfit_estimate::{Budget, Gpu};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ModelFiles, Python, Workspace};
use crate::process::rehearse::{NullGpu, host_limit};

const POLL: Duration = Duration::from_millis(10);

pub(super) struct Server {
    process: Mutex<Child>,
    workspace: Workspace,
    most_host_bytes: Option<u64>,
}

/// An answer that says nothing lasting about the job.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failure {
    failure: String,
}

impl Server {
    pub(super) fn start(python: &Python, model: &ModelFiles) -> Result<Self> {
        let workspace = Workspace::new()?;
        for (name, bytes) in &model.files {
            workspace.add_file("model", name, bytes)?;
        }
        let root = workspace.path();
        let log = workspace.create_log()?;
        let card = NullGpu { budget: &Budget::new(Gpu::unlimited()), count: 1, is_limited: false };

        let place =
            model.torchvision.as_ref().map_or("model".to_owned(), |name| format!("torchvision:{name}"));
        let mut command = workspace.command(python, "memfit._recipe.server");
        command.arg(place).envs(card.install(root)?).env("OMP_NUM_THREADS", "1");
        for cache in ["HF_MODULES_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"] {
            command.env(cache, root);
        }
        if model.trusts_its_code {
            command.arg("--trust-remote-code");
        } else {
            // A config can name code on the hub, such as a kernel. None can be fetched, or found in a cache.
            command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", root).env("KERNELS_CACHE", root);
        }
        let process = command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
        let process = process.with_context(|| format!("cannot start {}", python.executable.display()))?;
        Ok(Self { process: Mutex::new(process), workspace, most_host_bytes: host_limit(None) })
    }

    /// Waits for the answer. No two questions may have one `number`.
    pub(super) fn ask(&self, number: u64, mut question: Value) -> Result<Vec<u8>> {
        let name = format!("{number}.json");
        question["answer"] = json!(name);
        question["most_host_bytes"] = json!(self.most_host_bytes);
        if let Some(input) = &mut self.process().stdin {
            // If it has ended, its log says why.
            let _ = input.write_all(format!("{question}\n").as_bytes());
        }
        loop {
            let has_ended = self.process().try_wait()?.is_some();
            match fs::read(self.workspace.path().join(&name)) {
                Ok(answer) => match serde_json::from_slice(&answer) {
                    Ok(Failure { failure }) => bail!("{failure}"),
                    Err(_) => return Ok(answer),
                },
                Err(_) if has_ended => bail!(
                    "Python ended before it had recorded ({}); mend that, or give another --python",
                    self.workspace.last_words()
                ),
                Err(_) => std::thread::sleep(POLL),
            }
        }
    }

    fn process(&self) -> MutexGuard<'_, Child> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Server {
    /// Each question has had its answer by now, so it has no processes of its own left.
    fn drop(&mut self) {
        let mut process = self.process();
        let _ = process.kill();
        let _ = process.wait();
    }
}
