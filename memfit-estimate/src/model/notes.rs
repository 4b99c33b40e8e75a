//! What a model's config and files mean for a job, where that may surprise.

use super::Model;
use super::description::Caching;
use crate::choice::{Engine, Precision};
use crate::nn::Storage;
use crate::note::Note;
use crate::plan::{Plan, Task};

impl Model {
    pub(crate) fn notes(&self, plan: &Plan) -> Vec<Note> {
        let description = &self.description;
        let mut notes = self.config_notes.clone();
        let uses_llama_cpp = plan.server().is_some_and(|server| server.engine == Engine::LlamaCpp);
        notes.extend(if uses_llama_cpp {
            self.context_limit().filter(|&limit| plan.seq > limit).map(Note::SlotsCapped)
        } else {
            description.text.and_then(|positions| positions.note(plan))
        });
        if !self.defaulted.is_empty() {
            notes.push(Note::DefaultSizes { family: self.family.clone(), sizes: self.defaulted.clone() });
        }
        // llama.cpp's converter undoes a checkpoint's quantization.
        if let Some(quantization) = self.quantization.as_ref().filter(|_| !uses_llama_cpp) {
            notes.extend(quantization.notes(plan, self.weights.is_some()));
        }
        if let Some(stored) = self.stored_as
            && stored != Precision::Fp32
            && plan.precision == Precision::Fp32
            && plan.runs_in_transformers()
        {
            notes.push(Note::StoredAs(stored));
        }

        let could_cache =
            description.caching != Caching::Off && matches!(plan.task, Task::Infer | Task::Generate { .. });
        let quantizes_on_load = matches!(self.storage(plan), Storage::Nf4OnLoad { .. } | Storage::Int8OnLoad);
        let adapts_experts = plan.lora.as_ref().is_some_and(|lora| self.adapts_experts(&lora.targets));
        let is_converted = uses_llama_cpp && self.has_config;
        let candidates = [
            (Note::CacheTurnedOff, could_cache && !self.use_cache),
            (Note::ExpertsNotQuantized, self.inventory.has_experts() && quantizes_on_load),
            (Note::AdaptedExperts, adapts_experts && plan.training().is_some()),
            (Note::Conv1dNotQuantized, self.inventory.has_conv1d && quantizes_on_load),
            (Note::NotAGguf, is_converted && plan.quantize.is_none()),
            (Note::DefaultMix, is_converted && plan.quantize.is_some()),
            (Note::NoProjector, is_converted && self.has_tower()),
        ];
        notes.extend(candidates.into_iter().filter_map(|(note, applies)| applies.then_some(note)));
        notes
    }
}
