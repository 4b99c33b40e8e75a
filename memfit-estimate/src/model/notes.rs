//! What a model's config and files mean for a job, where that may surprise.

use super::{Input, Model};
use crate::job::ALL_LINEAR;
use crate::step::Caching;
use crate::{Engine, Job, Mode, Precision};

impl Model {
    pub(crate) fn notes(&self, job: &Job) -> Vec<String> {
        let (description, family, serves) = (&self.description, &self.family, job.mode == Mode::Serve);
        let mut notes = Vec::new();
        if let Input::Tokens(positions) = description.input {
            notes.extend(positions.note(job));
        }
        if !self.defaulted.is_empty() {
            let sizes = self.defaulted.join(", ");
            notes.push(format!("The config leaves out sizes, which take the defaults of {family}: {sizes}."));
        }
        if let Some(packing) = &self.packing {
            let start = format!("The checkpoint is quantized ({})", packing.method());
            if serves && self.weights.is_none() && packing.is_described() {
                notes.push(format!("{start}. Its size follows from the config, with the scales."));
            } else if !serves && job.quantize.is_none() && packing.method() == "bitsandbytes" {
                notes.push(format!("{start}. To count its weights in 4 bits, use `quantize` nf4."));
            }
        }
        if let Some(stored) =
            self.stored_as.filter(|&stored| stored != Precision::Fp32 && job.precision == Precision::Fp32)
        {
            notes.push(format!(
                "The checkpoint is stored in {stored}. If you load it that way, use `precision` {stored}."
            ));
        }
        let others = [
            (
                !self.use_cache
                    && description.caching != Caching::Off
                    && matches!(job.mode, Mode::Infer | Mode::Generate),
                "The config turns \"use_cache\" off, so no KV cache is counted. With `mode` serve it is.",
            ),
            (
                description.has_experts && job.quantize.is_some(),
                "bitsandbytes cannot pack the experts, so `quantize` saves little here.",
            ),
            (
                description.has_experts && job.mode == Mode::Train && job.lora_targets == [ALL_LINEAR],
                "peft keeps a changed copy of each expert that it adapts. With `lora_targets` q_proj,v_proj it keeps none.",
            ),
            (
                job.quantize.is_some() && family == "gpt2",
                "GPT-2's Conv1D layers are counted unpacked, so `quantize` saves nothing here.",
            ),
            (
                job.engine == Some(Engine::LlamaCpp) && !self.is_gguf(),
                "These are the checkpoint's weights. For a quantization's, give its GGUF file or repository.",
            ),
        ];
        notes.extend(others.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.to_owned()));
        notes
    }
}
