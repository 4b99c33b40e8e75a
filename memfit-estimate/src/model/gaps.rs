//! What is not modelled about a model, for one job.

use super::{Footprint, Memory, Model};
use crate::gap::config_field;
use crate::{Engine, Gap, Gpu, Job, Mode, Precision};

impl Model {
    /// All that could move the estimate of a resolved `job`. A verdict of "fits" rests on this list being whole.
    ///
    /// `has_room` says whether another job leaves the card's headroom free.
    pub(crate) fn gaps(&self, job: &Job, gpu: &Gpu, has_room: impl Fn(&Self, &Job) -> bool) -> Vec<Gap> {
        let mut gaps = Vec::from_iter(self.undescribed_part(job));
        gaps.extend(self.caveats.iter().filter_map(|caveat| caveat.for_job(job)));
        gaps.extend(self.packing.iter().flat_map(|packing| packing.gaps(self, job, gpu)));
        if self.is_gguf() && job.engine == Some(Engine::Transformers) {
            gaps.push(Gap::more("transformers' unpacking of the GGUF's weights"));
        }
        if gpu.capacity_bytes.is_some() {
            gaps.extend(self.cache_turned_on(job, &has_room));
            gaps.extend(self.layers_kept_wide(job, &has_room));
        }
        gaps
    }

    /// Training often leaves `use_cache` off in a config, and `generation_config.json` or the caller turns it on again.
    fn cache_turned_on(&self, job: &Job, has_room: impl Fn(&Self, &Job) -> bool) -> Option<Gap> {
        let may_cache = !self.use_cache && job.mode == Mode::Generate;
        (may_cache && !has_room(&Self { use_cache: true, ..self.clone() }, job))
            .then(|| Gap::more(format!("the KV cache, if {} is overridden", config_field("use_cache"))))
    }

    /// `from_pretrained` neither narrows some layers to fp16 nor quantizes them. That takes no more than all in fp32.
    fn layers_kept_wide(&self, job: &Job, has_room: impl Fn(&Self, &Job) -> bool) -> Option<Gap> {
        let layers = self.description.kept_in_fp32?;
        let narrows = job.precision == Precision::Fp16 || job.quantize.is_some();
        let widest = Job { precision: Precision::Fp32, quantize: None, ..job.clone() };
        (narrows && !has_room(self, &widest)).then(|| {
            Gap::more(format!("the {layers} layers, which from_pretrained keeps out of fp16 and nf4"))
        })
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
