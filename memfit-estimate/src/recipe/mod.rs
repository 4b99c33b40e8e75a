//! Models that are recorded: the recipe runs their job on the real library, and its requests stand in for a simulation.
//!
//! The recipe is Python, in `memfit-cli/python/memfit/_recipe`. This module words the questions for it and reads its
//! answers. Whoever implements [`Recipe`] runs it.

mod capture;
mod growth;
mod order;
mod profile;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde::Deserialize;
use serde_json::{Value, json};

use self::capture::Capture;
use self::growth::Growth;
use self::order::Order;
pub(crate) use self::profile::Profile;
use crate::arithmetic::LARGEST_SIZE;
use crate::choice::Head;
use crate::error::Error;
use crate::gap::harmless;
use crate::gpu::Gpu;
use crate::plan::Plan;
use crate::recording::Recording;

/// Runs memfit's recipe for one model.
pub trait Recipe: Debug + Send + Sync {
    /// The recipe's answer to a `question`, on a card like `gpu`. Both are JSON. Several threads may ask at once.
    ///
    /// # Errors
    /// If it cannot be run, with the cause and the fix.
    fn ask(&self, question: &str, gpu: &Gpu) -> Result<Vec<u8>, String>;
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Profile(Arc<Profile>),
    ImageTokens(u64),
    Recording(Arc<Capture>),
    Refusal(Refusal),
}

/// Why there is no recording.
#[derive(Clone, Debug, Deserialize)]
struct Refusal {
    /// The job's field that is at fault. The problem then goes on from its name.
    field: Option<String>,
    problem: String,
}

impl From<String> for Refusal {
    fn from(problem: String) -> Self {
        Self { field: None, problem }
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { field, problem }: Refusal) -> Self {
        match field.and_then(|name| name.parse().ok()) {
            Some(field) => Self::setting(field, harmless(&problem)),
            None => Self::NotRecorded(harmless(&problem)),
        }
    }
}

/// By the question, and by whether the card predates Ampere. Whoever asks first fills the slot.
type Answers = HashMap<(String, bool), Arc<OnceLock<Result<Answer, Refusal>>>>;

/// The recordings of one model. Its clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Recordings {
    recipe: Arc<dyn Recipe>,
    /// The card that they are made for.
    gpu: Gpu,
    pub(crate) profile: Arc<Profile>,
    known: Arc<Mutex<Answers>>,
    /// With one, its job is not recorded at any other batch.
    growth: Option<Arc<Growth>>,
}

impl Recordings {
    /// Asks what the model is like with this `head`, or else with its own.
    pub(crate) fn new(recipe: Arc<dyn Recipe>, head: Option<Head>, gpu: &Gpu) -> Result<Self, Error> {
        let Answer::Profile(profile) = ask(&*recipe, &json!({"head": head}), gpu)? else {
            return Err(unreadable("it is no profile").into());
        };
        Ok(Self { recipe, gpu: gpu.clone(), profile, known: Arc::default(), growth: None })
    }

    pub(crate) fn record(&self, plan: &Plan, gpu: &Gpu) -> Result<Recording, Error> {
        let order = Order::new(plan);
        let mut recording = match &self.growth {
            Some(growth) if growth.covers(&order) => growth.recording(plan),
            _ => self.capture(&order, gpu)?.recording(plan, |_, bytes| bytes),
        };
        recording.gaps.extend(order::gaps(plan));
        Ok(recording)
    }

    /// These, with the job of `plan` forecast at any batch. It has the requests of the first of two `batches`, and the
    /// second shows how they grow.
    pub(crate) fn forecasting(&self, plan: &Plan, batches: [u64; 2], gpu: &Gpu) -> Result<Self, Error> {
        let [own, other] = batches.map(|batch| Order { batch, ..Order::new(plan) });
        let [own_capture, other_capture] = [self.capture(&own, gpu)?, self.capture(&other, gpu)?];
        let growth = Growth::new(own, own_capture, other.batch, &other_capture);
        Ok(Self { growth: Some(Arc::new(growth)), ..self.clone() })
    }

    /// How many tokens stand for an image of this size. Only the model's processor and its tower know.
    pub(crate) fn image_tokens(&self, size: [u64; 2]) -> Result<u64, Error> {
        let question = json!({"wants_image_tokens": true, "job": {"head": self.profile.head, "image": size}});
        match self.answer(&question, &self.gpu)? {
            Answer::ImageTokens(tokens) => Ok(tokens.min(LARGEST_SIZE)),
            _ => Err(unreadable("it is no count of tokens").into()),
        }
    }

    fn capture(&self, order: &Order, gpu: &Gpu) -> Result<Arc<Capture>, Error> {
        match self.answer(&json!({"job": order}), gpu)? {
            Answer::Recording(capture) => Ok(capture),
            _ => Err(unreadable("it is no recording").into()),
        }
    }

    /// Cards from Ampere on choose the same kernels, whose workspaces differ by megabytes. So do the older ones. Each
    /// of the two kinds is asked once, on the card that the user asked about if it is of that kind.
    fn answer(&self, question: &Value, gpu: &Gpu) -> Result<Answer, Refusal> {
        let is_old = gpu.predates_ampere();
        let gpu = if is_old == self.gpu.predates_ampere() { &self.gpu } else { gpu };
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = known.entry((question.to_string(), is_old)).or_default().clone();
        drop(known);
        slot.get_or_init(|| ask(&*self.recipe, question, gpu)).clone()
    }
}

fn ask(recipe: &dyn Recipe, question: &Value, gpu: &Gpu) -> Result<Answer, Refusal> {
    let bytes = recipe.ask(&question.to_string(), gpu)?;
    match serde_json::from_slice(&bytes).map_err(|error| unreadable(&error.to_string()))? {
        Answer::Refusal(refusal) => Err(refusal),
        Answer::Recording(capture) if !capture.is_whole() => Err(unreadable("it is no whole recording")),
        answer => Ok(answer),
    }
}

fn unreadable(why: &str) -> Refusal {
    format!("the recipe's answer cannot be read ({why}); size your own script with memfit rehearse").into()
}
