//! What is not modelled about a model, for one job.

use super::{Footprint, Memory, Model};
use crate::{Engine, Gap, Gpu, Job, Mode};

impl Model {
    /// All that could move the estimate of a resolved `job`. A verdict of "fits" rests on this list being whole.
    pub(crate) fn gaps(&self, job: &Job, gpu: &Gpu) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.undescribed_part(job));
        gaps.extend(self.caveats.iter().filter_map(|caveat| caveat.for_job(job)));
        gaps.extend(self.packing.iter().flat_map(|packing| packing.gaps(self, job, gpu)));
        if self.is_gguf() && job.engine == Some(Engine::Transformers) {
            gaps.push(Gap::more("transformers' unpacking of the GGUF's weights"));
        }
        gaps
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
}
