//! What is not modelled about a model, for one job.

use super::{Footprint, Memory, Model};
use crate::{Engine, Evidence, Gap, Job, Mode, Part};

impl Model {
    /// All that could move the estimate of a resolved `job`. A verdict of "fits" rests on this list being whole.
    pub(crate) fn gaps(&self, job: &Job) -> Vec<Gap> {
        self.undescribed_part(job).into_iter().chain(self.unread_packing(job)).collect()
    }

    fn undescribed_part(&self, job: &Job) -> Option<Gap> {
        let (family, footprint) = (&self.family, self.description.footprint.as_ref());
        if job.mode == Mode::Serve && footprint.is_none() {
            return Some(Gap::more(format!("the cache and working memory of {family} models")));
        }
        // llama.cpp's graph for ordinary attention follows from the widths alone.
        let is_plain =
            |footprint: &Footprint| footprint.layers.iter().all(|layer| matches!(layer, Memory::Keys { .. }));
        let is_covered = job.engine == Some(Engine::LlamaCpp) && footprint.is_some_and(is_plain);
        (self.description.is_outline && !is_covered)
            .then(|| Gap::more(format!("the activations of {family} models")))
    }

    fn unread_packing(&self, job: &Job) -> Option<Gap> {
        let packing = self.packing.as_ref().filter(|_| job.quantize.is_none())?;
        let what = format!("the checkpoint's quantization ({})", packing.method);
        match (job.mode, packing.is_described()) {
            (Mode::Serve, _) if self.weights.is_some() => None,
            (Mode::Serve, true) => None,
            (Mode::Serve, false) => Some(Gap::either(what, Part::Weights).settled_by(Evidence::WeightsFiles)),
            (_, true) => Some(Gap::less(what, Part::Weights)),
            (_, false) => Some(Gap::either(what, Part::Weights)),
        }
    }
}
