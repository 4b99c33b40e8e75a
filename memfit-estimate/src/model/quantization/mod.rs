//! What a quantized checkpoint makes of each matrix, for training and serving alike, and what about it is not modelled.

mod auto_round;
mod methods;
mod modelopt;
mod paths;
mod patterns;
mod rules;

use self::methods::{Cache, Reader};
use super::config::Config;
use super::description::Description;
use super::inventory::Inventory;
use crate::arithmetic::sum;
use crate::choice::{Engine, Parallel, Precision};
use crate::error::Error;
use crate::gap::{Evidence, Gap, Part, printable};
use crate::nn::{Matrix, Scheme, Schemes, Storage, WHOLE};
use crate::note::Note;
use crate::plan::{Plan, Server};

#[derive(Debug)]
pub(super) struct QuantizationConfig {
    method: String,
    /// `None` for a method that is not supported.
    schemes: Option<Schemes>,
    /// The size of the matrices whose kernels are not modelled.
    opaque_bytes: u64,
    /// What may make the weights' size another.
    doubts: Vec<Gap>,
    cache: Cache,
    /// Whether transformers dequantizes the weights, on any card.
    is_dequantized: bool,
}

/// What becomes of the checkpoint's weights in a job.
enum Treatment<'a> {
    AsStored(&'a Schemes),
    /// transformers dequantizes them.
    Dequantized,
    /// Quantized weights get no gradients, so a job that trains them all starts from the unquantized model.
    TrainedInFull,
    /// Sharded quantized weights are not modelled.
    Sharded,
    UnknownMethod,
}

impl QuantizationConfig {
    /// From wherever the model's `config` states it. `stored_as` is the type of the checkpoint's other weights.
    pub(super) fn read(
        config: &Config,
        description: &Description,
        inventory: &Inventory,
        stored_as: Option<Precision>,
    ) -> Result<Option<Self>, Error> {
        // MLX has a section of its own, and may repeat it under the usual name with no method.
        let is_mlx = config.get("quantization").is_some_and(|section| section.get("bits").is_some());
        let unnamed = if is_mlx { "mlx" } else { "method not named" };
        let mut sections = vec![
            (config.part("quantization_config")?, unnamed),
            (config.part("text_config")?.part("quantization_config")?, unnamed),
            (config.part("compression_config")?, "compressed-tensors"),
        ];
        if is_mlx {
            sections.push((config.part("quantization")?, unnamed));
        }
        let stated = sections.into_iter().find(|(section, _)| !section.names().is_empty());
        stated
            .map(|(section, method)| Self::new(&section, method, description, inventory, stored_as))
            .transpose()
    }

    /// `method` is for a section that names none.
    pub(super) fn new(
        section: &Config,
        method: &str,
        description: &Description,
        inventory: &Inventory,
        stored_as: Option<Precision>,
    ) -> Result<Self, Error> {
        let method = match section.text("quant_method")? {
            Some(named) => printable(&named.trim().to_lowercase()),
            None if section.flag("load_in_4bit", false)? || section.flag("load_in_8bit", false)? => {
                "bitsandbytes".to_owned()
            }
            None if section.get("quant_algo").is_some() => "modelopt".to_owned(),
            None => method.to_owned(),
        };
        let cache = Cache::read(section);
        // compressed-tensors dequantizes the whole model in its first forward pass.
        let is_dequantized = section.flag("dequantize", false)? || method == "compressed-tensors";

        let mut reader = Reader::new(stored_as);
        let (schemes, mut doubts) = match reader.rules(&method, section)? {
            Some(rules) => {
                let (schemes, doubts) = rules.apply(description, inventory);
                (Some(schemes), doubts)
            }
            None => (None, vec![Gap::either(as_a_whole(&method), Part::Weights)]),
        };
        doubts.extend(unfollowed_keys(reader.unfollowed));
        let opaque_bytes = schemes.as_ref().map_or(0, |schemes| opaque_bytes(schemes, inventory));
        Ok(Self { method, schemes, opaque_bytes, doubts, cache, is_dequantized })
    }

    pub(super) fn method(&self) -> &str {
        &self.method
    }

    /// Whether vLLM has no kernels for it on an older card.
    pub(super) fn needs_ampere(&self) -> bool {
        let is_8_bit =
            |scheme: &Scheme| matches!(scheme, Scheme::EightBit { .. } | Scheme::Grouped { bits: 8, .. });
        match self.method.as_str() {
            "mxfp4" | "fbgemm_fp8" => true,
            "modelopt" => self.schemes.as_ref().is_some_and(|schemes| schemes.values().all(is_8_bit)),
            _ => false,
        }
    }

    /// How many of a matrix's inputs share a scale, if not all do.
    pub(super) fn group_of(&self, path: &str) -> Option<u64> {
        match *self.schemes.as_ref()?.get(path)? {
            Scheme::Grouped { group_size, .. } => group_size,
            Scheme::EightBit { block: [_, inputs] } => Some(inputs).filter(|&inputs| inputs != WHOLE),
            Scheme::Mxfp4 | Scheme::Bnb4Bit(_) => None,
        }
    }

    pub(super) fn asks_for_fp8_cache(&self) -> bool {
        matches!(self.cache, Cache::Fp8)
    }

    /// `None` if the checkpoint's method is not supported, so that it has no say.
    pub(super) fn storage(&self, plan: &Plan) -> Option<Storage<'_>> {
        match self.treatment(plan) {
            Treatment::AsStored(schemes) => Some(Storage::Checkpoint(schemes)),
            Treatment::Dequantized | Treatment::TrainedInFull | Treatment::Sharded => {
                Some(Storage::Unquantized)
            }
            Treatment::UnknownMethod => None,
        }
    }

    fn treatment(&self, plan: &Plan) -> Treatment<'_> {
        let training = plan.training();
        let parallel = training.and_then(|training| training.parallel);
        match &self.schemes {
            None => Treatment::UnknownMethod,
            Some(_) if training.is_some() && plan.lora.is_none() => Treatment::TrainedInFull,
            Some(schemes) if plan.server().is_some() => Treatment::AsStored(schemes),
            Some(_) if self.is_dequantized_for(plan) => Treatment::Dequantized,
            Some(_) if parallel.is_some_and(|parallel| parallel != Parallel::Ddp) => Treatment::Sharded,
            Some(schemes) => Treatment::AsStored(schemes),
        }
    }

    fn is_dequantized_for(&self, plan: &Plan) -> bool {
        // transformers trains no MXFP4 model, not even its adapters, unless it is dequantized.
        let cannot_train = self.method == "mxfp4" && plan.training().is_some();
        self.is_dequantized || cannot_train || self.method == "fp8" && !plan.has_fp8_kernels
    }

    /// For a job that is not served. `unquantized_has_room` says whether the same job on the unquantized model fits
    /// with so many bytes to spare.
    pub(super) fn gap(&self, plan: &Plan, unquantized_has_room: impl Fn(u64) -> bool) -> Option<Gap> {
        let unknown_size = || Some(Gap::either(as_a_whole(&self.method), Part::Weights));
        match self.treatment(plan) {
            Treatment::TrainedInFull => None,
            Treatment::UnknownMethod => unknown_size(),
            Treatment::AsStored(_) | Treatment::Dequantized | Treatment::Sharded
                if !self.doubts.is_empty() =>
            {
                unknown_size()
            }
            Treatment::Dequantized => None,
            Treatment::Sharded => Some(Gap::less(as_a_whole(&self.method), Part::Weights)),
            Treatment::AsStored(_) if self.opaque_bytes == 0 => None,
            Treatment::AsStored(_) => {
                // At worst a library dequantizes the model. One that multiplies in plain PyTorch keeps the stored
                // weights too, beside the dequantized copies that autograd saves.
                let saves_every_copy =
                    plan.training().is_some_and(|training| training.checkpointing.is_none());
                let spare = if saves_every_copy { self.opaque_bytes } else { 0 };
                let gap = Gap::more(format!("the working memory of {} kernels", self.method));
                (!unquantized_has_room(spare)).then_some(gap)
            }
        }
    }

    pub(super) fn serving_gaps(&self, plan: &Plan, server: &Server, has_files: bool) -> Vec<Gap> {
        let mut gaps = Vec::new();
        // llama.cpp's converter undoes the quantization, so it has no say there.
        if !has_files && server.engine != Engine::LlamaCpp {
            gaps.extend(self.doubts.iter().map(|gap| gap.clone().settled_by(Evidence::WeightsFiles)));
        }
        if server.engine == Engine::Transformers && self.is_dequantized_for(plan) {
            gaps.push(Gap::more(format!("transformers' dequantizing of the {} weights", self.method)));
        }
        if let (Engine::Vllm, None, Cache::Other(key)) = (server.engine, server.cache_dtype, self.cache) {
            gaps.push(Gap::less(format!("the quantization's \"{key}\""), Part::Cache));
        }
        gaps
    }

    pub(super) fn notes(&self, plan: &Plan, has_files: bool) -> Vec<Note> {
        let method = || self.method.clone();
        let mut notes = Vec::new();
        match self.treatment(plan) {
            Treatment::AsStored(_) if plan.server().is_some() => {
                notes.extend((!has_files).then(|| Note::QuantizedFromConfig(method())));
            }
            Treatment::AsStored(_) if self.opaque_bytes > 0 => notes.push(Note::QuantizedKernels(method())),
            Treatment::AsStored(_) => notes.push(Note::QuantizedFromConfig(method())),
            Treatment::TrainedInFull => notes.push(Note::TrainedUnquantized(method())),
            Treatment::Dequantized => notes.push(Note::Dequantized(method())),
            Treatment::Sharded | Treatment::UnknownMethod => {}
        }
        if plan.quantize.is_some() && self.storage(plan).is_some() {
            notes.push(Note::AlreadyQuantized(method()));
        }
        notes
    }
}

fn opaque_bytes(schemes: &Schemes, inventory: &Inventory) -> u64 {
    let bytes = |matrix: &Matrix| match schemes.get(&matrix.path) {
        None | Some(Scheme::Bnb4Bit(_)) => 0,
        Some(scheme @ (Scheme::Grouped { .. } | Scheme::EightBit { .. } | Scheme::Mxfp4)) => {
            scheme.bytes(matrix)
        }
    };
    sum(inventory.matrices.iter().map(bytes))
}

fn as_a_whole(method: &str) -> String {
    format!("the checkpoint's quantization ({method})")
}

/// One gap for all of them, which names the first few.
fn unfollowed_keys(mut keys: Vec<String>) -> Option<Gap> {
    const MOST_TO_NAME: usize = 4;
    keys.sort();
    keys.dedup();
    let named: Vec<String> =
        keys.iter().take(MOST_TO_NAME).map(|key| format!("\"{}\"", printable(key))).collect();
    let others = if keys.len() > MOST_TO_NAME { " and others" } else { "" };
    (!keys.is_empty())
        .then(|| Gap::either(format!("the quantization's {}{others}", named.join(", ")), Part::Weights))
}
