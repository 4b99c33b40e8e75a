//! What a quantized checkpoint makes of each matrix, and what about it is not modelled.

mod methods;
mod paths;
mod patterns;
mod plan;
mod scheme;

use self::plan::Schemes;
use self::scheme::Scheme;
use super::{Config, Model};
use crate::gap::printable;
use crate::step::Matrix;
use crate::{Engine, Error, Evidence, Gap, Gpu, Job, Mode, Part};

/// The first compute capability with kernels for fp8.
const FP8_KERNELS: (u8, u8) = (8, 9);
/// The keys that have vLLM keep its cache in 8 bits or fewer, unless it is told another type.
const CACHE_KEYS: [&str; 2] = ["kv_cache_scheme", "kv_cache_quant_algo"];

#[derive(Debug)]
pub(crate) struct Packing {
    method: String,
    /// `None` for a method that is not described.
    schemes: Option<Schemes>,
    /// What may make the weights' size another.
    doubts: Vec<Gap>,
    cache_key: Option<&'static str>,
    /// Whether transformers unpacks the weights, on any card.
    is_unpacked: bool,
}

impl Packing {
    /// From wherever the config of this `model` states it.
    pub(super) fn read(config: &Config, model: &Model) -> Result<Option<Self>, Error> {
        // MLX has a section of its own, and may repeat it under the usual name with no method.
        let is_mlx = config.get("quantization").is_some_and(|section| section.get("bits").is_some());
        let unnamed = if is_mlx { "mlx" } else { "method not named" };
        let sections = [
            (config.part("quantization_config")?, unnamed),
            (config.part("text_config")?.part("quantization_config")?, unnamed),
            (config.part("compression_config")?, "compressed-tensors"),
        ];
        match sections.into_iter().find(|(section, _)| !section.names().is_empty()) {
            Some((section, method)) => Self::from_section(&section, method, model).map(Some),
            None if is_mlx => Self::from_section(&config.part("quantization")?, unnamed, model).map(Some),
            None => Ok(None),
        }
    }

    /// `method` is for a section that names none.
    pub(super) fn from_section(own: &Config, method: &str, model: &Model) -> Result<Self, Error> {
        let method = match own.text("quant_method")? {
            Some(named) => printable(&named.trim().to_lowercase()),
            None if own.flag("load_in_4bit", false)? || own.flag("load_in_8bit", false)? => {
                "bitsandbytes".to_owned()
            }
            None => method.to_owned(),
        };
        let cache_key = CACHE_KEYS.into_iter().find(|key| own.get(key).is_some());
        // compressed-tensors unpacks the whole model in its first forward pass.
        let is_unpacked = own.flag("dequantize", false)? || method == "compressed-tensors";

        let mut reader = methods::Reader::default();
        let applied = reader.plan(&method, own)?.map(|plan| plan.apply(model)).transpose()?;
        let (schemes, doubts) = applied.unzip();
        let mut doubts = doubts.unwrap_or_else(|| vec![Gap::either(as_a_whole(&method), Part::Weights)]);
        doubts.extend(unfollowed_keys(reader.unfollowed));
        Ok(Self { method, schemes, doubts, cache_key, is_unpacked })
    }

    pub(crate) fn method(&self) -> &str {
        &self.method
    }

    pub(crate) fn is_described(&self) -> bool {
        self.schemes.is_some()
    }

    /// The packed size with its scales. `None` if the matrix is left as it is.
    pub(crate) fn bytes(&self, matrix: &Matrix) -> Option<u64> {
        Some(self.schemes.as_ref()?.get(&(matrix.layer, matrix.name))?.bytes(matrix))
    }

    /// The same for what `Quantization::Nf4` does on loading.
    pub(crate) fn nf4_bytes(matrix: &Matrix) -> Option<u64> {
        methods::bitsandbytes_reaches(matrix).then(|| Scheme::FourBits { is_double: true }.bytes(matrix))
    }

    pub(super) fn gaps(&self, model: &Model, job: &Job, gpu: &Gpu) -> Vec<Gap> {
        if job.mode == Mode::Serve {
            return self.serving_gaps(model, job, gpu);
        }
        // The other modes count the weights unpacked, or as the job's `quantize` has them.
        let what = as_a_whole(&self.method);
        let gap = match job.quantize {
            _ if !self.doubts.is_empty() => Some(Gap::either(what, Part::Weights)),
            Some(_) => (!self.is_nf4(model)).then(|| Gap::either(what, Part::Weights)),
            None => (!self.is_unpacked).then(|| Gap::less(what, Part::Weights)),
        };
        gap.into_iter().collect()
    }

    fn serving_gaps(&self, model: &Model, job: &Job, gpu: &Gpu) -> Vec<Gap> {
        let mut gaps = Vec::new();
        if model.weights().is_none() {
            gaps.extend(self.doubts.iter().map(|gap| gap.clone().settled_by(Evidence::WeightsFiles)));
        }
        // A card that is given by its size alone is of no particular generation.
        let lacks_fp8 = gpu.name.is_some() && gpu.compute_capability.is_some_and(|own| own < FP8_KERNELS);
        if job.engine == Some(Engine::Transformers) && (self.is_unpacked || self.method == "fp8" && lacks_fp8)
        {
            gaps.push(Gap::more(format!("transformers' unpacking of the {} weights", self.method)));
        }
        if let (Some(Engine::Vllm), None, Some(key)) = (job.engine, job.cache_dtype, self.cache_key) {
            gaps.push(Gap::less(format!("the quantization's \"{key}\""), Part::Cache));
        }
        gaps
    }

    /// transformers loads a quantized checkpoint as it is, whatever the job asks for.
    fn is_nf4(&self, model: &Model) -> bool {
        let is_same = |matrix: &Matrix| self.bytes(matrix) == Self::nf4_bytes(matrix);
        model.inventory().is_ok_and(|inventory| inventory.matrices.iter().all(is_same))
    }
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
