//! What is not modelled about a model, for one job.

use super::Model;
use crate::arithmetic::{product, sum};
use crate::choice::{Engine, Method, Precision};
use crate::gap::{Ceiling, Gap, config_field};
use crate::gpu::Gpu;
use crate::nn::MatrixKind;
use crate::plan::{Plan, Task, Training};

impl Model {
    /// All that could move the estimate of a job. A verdict of "fits" rests on this list being whole.
    ///
    /// `has_room` says whether some job leaves the card's headroom free, and so many bytes more. Where the worst case
    /// of a doubt has room, the doubt is no gap.
    pub(crate) fn gaps(
        &self,
        plan: &Plan,
        gpu: &Gpu,
        has_room: impl Fn(&Self, &Plan, u64) -> bool,
    ) -> Vec<Gap> {
        let has_card = gpu.capacity_bytes.is_some();
        let engine = plan.server().map(|server| server.engine);

        let mut gaps = Vec::from_iter(self.undescribed_part(plan));
        gaps.extend(self.caveats.iter().filter_map(|caveat| caveat.for_plan(plan)));
        if let Some(quantization) = &self.quantization {
            let unquantized_has_room = |spare| {
                let unquantized = Self { quantization: None, ..self.clone() };
                has_card && has_room(&unquantized, &Plan { quantize: None, ..plan.clone() }, spare)
            };
            match plan.server() {
                Some(server) => gaps.extend(quantization.serving_gaps(plan, server, self.weights.is_some())),
                None => gaps.extend(quantization.gap(plan, unquantized_has_room)),
            }
        }
        if self.is_gguf() && engine == Some(Engine::Transformers) {
            gaps.push(Gap::more("transformers' dequantizing of the GGUF's weights"));
        }

        // Training often leaves `use_cache` off in a config, and `generation_config.json` or the caller turns it on.
        let may_cache = !self.use_cache && matches!(plan.task, Task::Generate { .. });
        if may_cache && has_card && !has_room(&Self { use_cache: true, ..self.clone() }, plan, 0) {
            gaps.push(Gap::more(format!("the KV cache, if {} is overridden", config_field("use_cache"))));
        }

        // `from_pretrained` does not quantize some layers. That takes no more than all in fp32.
        if let Some(layers) = self.description.kept_in_fp32
            && has_card
            && plan.quantize.is_some()
            && !has_room(self, &Plan { precision: Precision::Fp32, quantize: None, ..plan.clone() }, 0)
        {
            gaps.push(Gap::more(format!("the {layers} layers, which from_pretrained does not quantize")));
        }
        if plan.training().is_some_and(|training| training.method == Method::Grpo) {
            gaps.push(Gap::more("the prompts, generating the answers, and any model that judges them"));
        }

        let ceilings: Vec<Ceiling> = gaps.iter().filter_map(|gap| gap.ceiling).collect();
        if has_card && !ceilings.is_empty() {
            let passes = 1 + ceilings.iter().filter(|&&ceiling| ceiling >= Ceiling::Pass).count() as u64;
            let spare = sum(ceilings.iter().map(|&ceiling| self.bytes_beside_the_pass(ceiling, plan, gpu)));
            let mut largest = Plan { batch: plan.batch.saturating_mul(passes), ..plan.clone() };
            if let Task::Train(Training { evaluation: Some(evaluation), .. }) = &mut largest.task {
                evaluation.batch = product(&[evaluation.batch, most_beams(&ceilings)]);
            }
            let has_room = has_room(self, &largest, spare);
            gaps.iter_mut().for_each(|gap| gap.has_room = has_room && gap.ceiling.is_some());
        }
        gaps
    }

    fn bytes_beside_the_pass(&self, ceiling: Ceiling, plan: &Plan, gpu: &Gpu) -> u64 {
        const FLOAT: u64 = 4;
        let in_layers = self.inventory.matrices.iter().filter(|matrix| matrix.kind != MatrixKind::LmHead);
        let largest = in_layers.map(|matrix| product(&[matrix.in_features, matrix.out_features])).max();
        let matrices = product(&[8, largest.unwrap_or(0), FLOAT]);
        let sequences =
            if plan.training().is_some_and(|training| training.method.has_pairs()) { 2 } else { 1 };
        let vocab_size = self.footprint().map_or(0, |footprint| footprint.vocab_size);
        let evaluation = plan.training().and_then(|training| training.evaluation);
        let eval_batch = evaluation.map_or(plan.batch, |evaluation| evaluation.batch);
        match ceiling {
            Ceiling::Logits => product(&[4, sequences, plan.batch, plan.seq, vocab_size, FLOAT]),
            // A recording does not say what each token adds to its cache, so this takes all that generation does.
            Ceiling::Cache { beams, new_tokens } if let Some(recordings) = self.recordings() => {
                let task = Task::Generate { new_tokens: new_tokens.max(plan.seq).max(1) };
                let batch = product(&[eval_batch, beams]);
                let generation = recordings.record(&Plan { task, batch, ..plan.clone() }, gpu);
                generation
                    .ok()
                    .and_then(|it| it.script.play(None).ok())
                    .map_or(u64::MAX, |it| it.peak_allocated)
            }
            Ceiling::Cache { beams, new_tokens } => {
                let layers = self.footprint().into_iter().flat_map(|footprint| &footprint.layers);
                let per_token = sum(layers.map(|layer| layer.values_per_token(1)));
                let tokens = sum([plan.seq, new_tokens.max(plan.seq)]);
                product(&[per_token, eval_batch, beams, tokens, plan.precision.weight_bytes()])
            }
            Ceiling::Matrices | Ceiling::Pass => matrices,
            Ceiling::Copies if plan.training().is_some_and(|training| training.checkpointing.is_some()) => {
                matrices
            }
            Ceiling::Copies | Ceiling::Weights => sum([matrices, product(&[self.params(), 2])]),
        }
    }

    fn undescribed_part(&self, plan: &Plan) -> Option<Gap> {
        let family = &self.family;
        if self.footprint().is_none() {
            return Some(Gap::more(format!("the cache and working memory of {family} models")));
        }
        // The passes of vLLM and llama.cpp are sized from the widths alone.
        (self.description.is_outline && plan.runs_in_transformers())
            .then(|| Gap::more(format!("the activations of {family} models")))
    }
}

fn most_beams(ceilings: &[Ceiling]) -> u64 {
    let beams = |ceiling: &Ceiling| if let Ceiling::Cache { beams, .. } = ceiling { *beams } else { 1 };
    ceilings.iter().map(beams).max().unwrap_or(1)
}
