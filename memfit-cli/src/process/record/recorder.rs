//! Answers the estimator's questions from the cache, or else from a recipe that is started for the first of them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use memfit_estimate::{Gpu, Recipe};
use serde_json::{Map, Value, json};

use super::server::Server;
use super::traces::{Traces, digest};
use super::{ModelFiles, Python};
use crate::hub::Progress;
use crate::process::job::python_sources;
use crate::process::rehearse::{NULL_RUNTIME, chip_variables};

/// `status` is told of each recording, and gets an empty line when the last has ended.
pub(crate) fn recipe_for(python: Python, model: ModelFiles, status: Progress) -> Result<Arc<dyn Recipe>> {
    let flags = format!("{:?} {}", model.torchvision, model.trusts_its_code);
    let files = model.files.iter().flat_map(|(path, bytes)| [path.as_bytes(), bytes]);
    let packages = python.packages.iter().map(String::as_bytes);
    let key = digest(python_sources().chain([NULL_RUNTIME, flags.as_bytes()]).chain(files).chain(packages));
    let traces = Traces::of_user();
    Ok(Arc::new(Recorder {
        python,
        model,
        key,
        traces,
        server: OnceLock::new(),
        asked: 0.into(),
        first_job: OnceLock::new(),
        status,
    }))
}

struct Recorder {
    python: Python,
    model: ModelFiles,
    /// Of all that its answers depend on, beside the question and the card: memfit's own code too.
    key: String,
    traces: Option<Traces>,
    server: OnceLock<Result<Server>>,
    asked: AtomicU64,
    /// The status shows how each later job differs from it.
    first_job: OnceLock<Map<String, Value>>,
    status: Progress,
}

impl Recipe for Recorder {
    fn ask(&self, question: &str, gpu: &Gpu) -> Result<Vec<u8>, String> {
        let card: Map<_, _> =
            chip_variables(gpu).filter_map(|(name, value)| Some((name.to_owned(), json!(value?)))).collect();
        let card = Value::from(card);
        let key = digest([self.key.as_bytes(), question.as_bytes(), card.to_string().as_bytes()]);
        if let Some(answer) = self.traces.as_ref().and_then(|traces| traces.get(&key)) {
            return Ok(answer);
        }
        let answer = self.record(question, card).map_err(|error| format!("{error:#}"))?;
        if let Some(traces) = &self.traces {
            // An answer that cannot be kept is an answer all the same.
            let _ = traces.put(&key, &answer);
        }
        Ok(answer)
    }
}

impl Recorder {
    fn record(&self, question: &str, card: Value) -> Result<Vec<u8>> {
        let mut question: Value = serde_json::from_str(question)?;
        let number = self.asked.fetch_add(1, Ordering::Relaxed);
        let server = self.server.get_or_init(|| {
            let python = self.python.executable.display();
            (self.status)(&format!("Recording with {python}: importing its libraries"));
            Server::start(&self.python, &self.model)
        });
        let server = server.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        if let Some(job) = question["job"].as_object().filter(|job| job.contains_key("batch")) {
            let first = self.first_job.get_or_init(|| job.clone());
            let is_shown =
                |&(field, value): &(&String, &Value)| field == "batch" || first.get(field) != Some(value);
            let words = |(field, value): (&String, &Value)| {
                format!("{field} {value}").replace('_', "-").replace('"', "")
            };
            let changes: Vec<String> = job.iter().filter(is_shown).map(words).collect();
            (self.status)(&format!("Recording the job with {}", changes.join(", ")));
        }
        question["environment"] = card;
        server.ask(number, question)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.server.get().is_some() {
            (self.status)("");
        }
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recorder").field("python", &self.python.executable).finish_non_exhaustive()
    }
}
