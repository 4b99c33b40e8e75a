//! Linear layers and stacks of experts as the job has them: plain or quantized, with or without a LoRA adapter.

use super::lora::Adapter;
use super::options::Storage;
use super::quantized::{Matrix, MatrixKind, Scheme, WHOLE};
use super::scope::Scope;
use crate::tensor::{
    Bnb4Bit, Bnb4BitWeight, DType, Int8Weight, Projection, Tensor, fused_lora_mlp, fused_lora_projections,
};

/// A linear layer. A model gets it from its [`Scope`], and need not know which kind it is.
pub(crate) struct Linear {
    weight: Weight,
    bias: Option<Tensor>,
    adapter: Option<Adapter>,
}

enum Weight {
    /// `[out_features, in_features]`.
    Dense(Tensor),
    /// `[in_features, out_features]`.
    Transposed(Tensor),
    Bnb4Bit(Box<Bnb4BitWeight>),
    Int8(Int8Weight),
    /// Quantized for a kernel whose working memory is not modelled.
    Opaque(Tensor),
}

impl Linear {
    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        let result = match &self.weight {
            Weight::Dense(weight) => x.linear(weight, self.bias.as_ref()),
            Weight::Transposed(weight) => x.addmm(weight, self.bias.as_ref()),
            Weight::Bnb4Bit(weight) => weight.linear(x, self.bias.as_ref()),
            Weight::Int8(weight) => weight.linear(x),
            Weight::Opaque(weight) => x.fused_linear(weight.shape()[0]),
        };
        let Some(adapter) = &self.adapter else { return result };
        match self.weight {
            Weight::Dense(_) | Weight::Transposed(_) | Weight::Opaque(_) => adapter.add_to(result, x),
            Weight::Bnb4Bit(_) => adapter.add_to_quantized(result.then(Tensor::copy), x),
            Weight::Int8(_) => adapter.add_to_quantized(result, x),
        }
    }

    /// The outputs of these `layers` by one of axolotl's kernels. `None` unless the job has those for all of them.
    pub(crate) fn fused<const N: usize>(layers: [&Self; N], x: &Tensor) -> Option<[Tensor; N]> {
        let projections = layers.iter().map(|layer| layer.projection()).collect::<Option<_>>()?;
        fused_lora_projections(x, projections).try_into().ok()
    }

    /// The same for the gate, up and down projections of an MLP.
    pub(crate) fn fused_mlp([gate, up, down]: [&Self; 3], x: &Tensor) -> Option<Tensor> {
        Some(fused_lora_mlp(x, [gate.projection()?, up.projection()?, down.projection()?]))
    }

    fn projection(&self) -> Option<Projection> {
        match self.weight {
            Weight::Dense(_) => self.adapter.as_ref()?.projection(false),
            Weight::Bnb4Bit(_) => self.adapter.as_ref()?.projection(true),
            Weight::Transposed(_) | Weight::Int8(_) | Weight::Opaque(_) => None,
        }
    }
}

impl Scope<'_> {
    /// `nn.Linear`.
    pub(crate) fn linear(
        &self,
        name: &'static str,
        in_features: u64,
        out_features: u64,
        bias: bool,
    ) -> Linear {
        let module = self.at(name);
        let linear = module.unadapted_linear(in_features, out_features, bias);
        Linear { adapter: module.adapter(name, in_features, out_features), ..linear }
    }

    /// The module at this scope as an `nn.Linear` that LoRA cannot target.
    pub(crate) fn unadapted_linear(&self, in_features: u64, out_features: u64, bias: bool) -> Linear {
        let kind = if self.is_tower { MatrixKind::Tower } else { MatrixKind::Linear };
        let weight = self.linear_weight(kind, in_features, out_features);
        Linear { weight, bias: self.bias(bias, out_features), adapter: None }
    }

    /// transformers' `Conv1D`: a linear layer whose weight is stored transposed. It is counted unquantized.
    pub(crate) fn conv1d(&self, name: &'static str, in_features: u64, out_features: u64) -> Linear {
        self.loaded().has_conv1d = true;
        let module = self.at(name);
        Linear {
            weight: Weight::Transposed(module.parameter("weight", &[in_features, out_features])),
            bias: module.bias(true, out_features),
            adapter: module.adapter(name, in_features, out_features),
        }
    }

    /// The layer that makes logits over the vocabulary. If it is `tied`, its weight is the table of `embeddings`.
    /// Some heads keep the layer's `bias` in its parent module, so it is given by its whole name.
    pub(crate) fn lm_head(
        &self,
        name: &'static str,
        embeddings: &Tensor,
        tied: bool,
        bias: Option<&str>,
    ) -> Linear {
        let [vocab_size, hidden_size] = embeddings.dims();
        let module = self.at(name);
        let weight = if tied && module.is_saved_module() {
            Weight::Dense(module.saved_copy("weight", embeddings))
        } else if tied {
            // Where peft trains a copy of the embeddings, the head stays tied to the frozen table.
            let is_frozen = self.options.lora.is_some() && self.options.train_only.is_empty();
            Weight::Dense(if is_frozen { embeddings.detach() } else { embeddings.clone() })
        } else {
            module.linear_weight(MatrixKind::LmHead, hidden_size, vocab_size)
        };
        if let Weight::Dense(weight) | Weight::Opaque(weight) = &weight {
            self.loaded().lm_head = Some(weight.clone());
        }
        Linear {
            weight,
            bias: bias.map(|bias| self.parameter(bias, &[vocab_size])),
            adapter: module.lm_head_adapter(name, hidden_size, vocab_size),
        }
    }

    /// One parameter of `[experts, out_features, in_features]`, or with the last two `transposed`.
    pub(crate) fn experts(&self, name: &str, sizes: [u64; 3], transposed: bool) -> Tensor {
        let [copies, out_features, in_features] = sizes;
        let shape = if transposed { [copies, in_features, out_features] } else { sizes };
        let matrix =
            Matrix { path: self.path_to(name), kind: MatrixKind::Experts, in_features, out_features, copies };
        let weight = match self.scheme(&matrix) {
            Some(scheme) => self.opaque(name, &shape, scheme.bytes(&matrix)),
            None => self.parameter(name, &shape),
        };
        self.loaded().matrices.push(matrix);
        weight
    }

    fn linear_weight(&self, kind: MatrixKind, in_features: u64, out_features: u64) -> Weight {
        let matrix = Matrix { path: self.path.clone(), kind, in_features, out_features, copies: 1 };
        let shape = [out_features, in_features];
        let weight = match self.scheme(&matrix) {
            None => Weight::Dense(self.parameter("weight", &shape)),
            Some(scheme @ Scheme::Bnb4Bit(settings)) => {
                let _listed = self.quantized_parameter("weight", &shape, scheme.bytes(&matrix));
                let weight = match self.options.storage {
                    Storage::Checkpoint(_) => Bnb4BitWeight::prequantized(self.device, shape, settings),
                    _ => Bnb4BitWeight::quantize(self.device, shape, settings),
                };
                let is_sharded =
                    self.shard_quantized(settings.data_bytes(in_features.saturating_mul(out_features)));
                Weight::Bnb4Bit(Box::new(if is_sharded { weight.sharded() } else { weight }))
            }
            Some(scheme) if matches!(self.options.storage, Storage::Int8OnLoad) => {
                let _listed = self.quantized_parameter("weight", &shape, scheme.bytes(&matrix));
                Weight::Int8(Int8Weight::quantize(self.device, shape, self.options.quantized_dtype))
            }
            Some(scheme @ (Scheme::Grouped { .. } | Scheme::EightBit { .. } | Scheme::Mxfp4)) => {
                Weight::Opaque(self.opaque("weight", &shape, scheme.bytes(&matrix)))
            }
        };
        self.loaded().matrices.push(matrix);
        weight
    }

    /// How the matrix is quantized, if it is.
    fn scheme(&self, matrix: &Matrix) -> Option<Scheme> {
        match self.options.storage {
            Storage::Unquantized => None,
            Storage::Checkpoint(schemes) => schemes.get(&matrix.path).copied(),
            Storage::Int8OnLoad => matrix.is_plain_linear().then_some(Scheme::EightBit { block: [1, WHOLE] }),
            Storage::Nf4OnLoad { double_quant } => {
                let dtype = self.options.quantized_dtype;
                let settings = Bnb4Bit { double_quant, compute_dtype: dtype, original_dtype: dtype };
                matrix.is_plain_linear().then_some(Scheme::Bnb4Bit(settings))
            }
        }
    }

    fn opaque(&self, name: &str, shape: &[u64], bytes: u64) -> Tensor {
        let data = self.buffer(&[bytes], DType::U8);
        self.loaded().opaque_data.push(data);
        self.quantized_parameter(name, shape, bytes)
    }

    fn bias(&self, present: bool, out_features: u64) -> Option<Tensor> {
        present.then(|| self.parameter("bias", &[out_features]))
    }
}
