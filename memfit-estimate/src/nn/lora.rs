//! LoRA adapters, after peft's `tuners/lora/layer.py` and `tuners/lora/bnb.py`.

use super::scope::Scope;
use crate::plan::ALL_LINEAR;
use crate::tensor::{Projection, Scalar, Tensor};

pub(super) struct Adapter {
    lora_a: Tensor,
    lora_b: Tensor,
    dropout: f64,
    is_fused: bool,
}

impl Adapter {
    /// Each adapter makes, and saves, an fp32 copy of its input. That is most of what LoRA costs.
    pub(super) fn add_to(&self, mut result: Tensor, x: &Tensor) -> Tensor {
        let dtype = result.dtype();
        let x = x.to(self.lora_a.dtype());
        result = result + self.update(&x);
        result.to(dtype)
    }

    /// peft's layers for bitsandbytes cast the update before adding it, not after.
    pub(super) fn add_to_quantized(&self, result: Tensor, x: &Tensor) -> Tensor {
        if x.device().is_autocasting() {
            return result + self.update(x);
        }
        let x = x.to(self.lora_a.dtype());
        let update = self.update(&x).then(|update| update.to(result.dtype()));
        result + update
    }

    fn update(&self, x: &Tensor) -> Tensor {
        let low_rank = x.dropout(self.dropout).then(|dropped| dropped.linear(&self.lora_a, None));
        low_rank.then(|low_rank| low_rank.linear(&self.lora_b, None)) * Scalar
    }

    /// Its layer as axolotl's kernels see it, if the job uses them.
    pub(super) fn projection(&self, is_quantized: bool) -> Option<Projection> {
        let Self { lora_a, lora_b, dropout, .. } = self;
        self.is_fused.then(|| Projection {
            is_quantized,
            lora_a: lora_a.clone(),
            lora_b: lora_b.clone(),
            dropout: *dropout,
        })
    }
}

/// A weight that is a bare parameter and no `nn.Linear`: a router, or the matrices of all experts. peft's
/// `ParamWrapper` adapts it by making a changed copy of all of it, in every forward pass.
pub(crate) struct AdaptedParameter {
    /// `[out_features, in_features]`, or `[experts, out_features, in_features]`.
    weight: Tensor,
    adapter: Option<Adapter>,
}

impl AdaptedParameter {
    /// One that no LoRA target reaches.
    pub(crate) fn plain(weight: Tensor) -> Self {
        Self { weight, adapter: None }
    }

    /// Starts a forward pass. The result gives the weight to compute with.
    pub(crate) fn activate(&self) -> impl FnOnce() -> Tensor + use<> {
        let weight = self.weight.clone();
        let factors = self.adapter.as_ref().map(|adapter| {
            let lora_b = adapter.lora_b.to(weight.dtype());
            let lora_a = adapter.lora_a.to(weight.dtype());
            // Registering a parametrization tries it out once.
            let _trial = weight.empty_like();
            [lora_b, lora_a]
        });
        move || match factors {
            Some([lora_b, lora_a]) => weight.baddbmm(&lora_b, &lora_a),
            None => weight,
        }
    }
}

impl Scope<'_> {
    /// Gives a bare parameter of a `submodule` an adapter, if the job targets any of its `names`. Those are the paths,
    /// from here, of the `fused` linear layers that it replaced.
    pub(crate) fn adapt(
        &self,
        submodule: &str,
        weight: Tensor,
        names: &[&'static str],
        fused: u64,
    ) -> AdaptedParameter {
        self.loaded().has_adaptable_experts = true;
        let (experts, matrix) = weight.shape().split_at(weight.last_dim() - 1);
        let matrices = experts.iter().fold(fused, |matrices, &count| matrices.saturating_mul(count));
        // Every name is asked, so that each target that it matches counts as found.
        let matches: Vec<bool> = names.iter().map(|name| self.at(name).is_target(name, true)).collect();
        let adapter = self.at(submodule).new_adapter(matches.contains(&true), matrices, matrix[1], matrix[0]);
        AdaptedParameter { weight, adapter }
    }

    /// The adapter of the linear layer at this scope, if the job targets it.
    pub(super) fn adapter(&self, name: &'static str, in_features: u64, out_features: u64) -> Option<Adapter> {
        self.new_adapter(self.is_target(name, true), 1, in_features, out_features)
    }

    /// The same for the head, which `all-linear` leaves out.
    pub(super) fn lm_head_adapter(
        &self,
        name: &'static str,
        in_features: u64,
        out_features: u64,
    ) -> Option<Adapter> {
        self.new_adapter(self.is_target(name, false), 1, in_features, out_features)
    }

    /// Whether this is in a module that peft trains whole beside the adapters.
    pub(super) fn is_saved_module(&self) -> bool {
        let mut names = self.options.lora.iter().flat_map(|lora| &lora.modules_to_save);
        names.any(|name| self.path.ends_with(name.as_str()) || self.path.contains(&format!("{name}.")))
    }

    /// peft's `ModulesToSaveWrapper` trains a copy, and keeps the `original` too.
    pub(super) fn saved_copy(&self, name: &str, original: &Tensor) -> Tensor {
        let is_half = self.options.lora.is_some_and(|lora| lora.is_half);
        let cast = self.options.trained_dtype.or(is_half.then_some(self.options.lora_dtype));
        self.at("modules_to_save").new_parameter(
            name,
            original.shape(),
            cast.unwrap_or(original.dtype()),
            true,
        )
    }

    /// As in peft, a target names the end of a module's path, or is an expression for all of it.
    fn is_target(&self, name: &'static str, is_in_all_linear: bool) -> bool {
        let Some(lora) = self.options.lora.filter(|_| !self.is_frozen_tower()) else { return false };
        let matches = |target: &str| match self.path.strip_suffix(target) {
            Some(start) => start.is_empty() || start.ends_with('.'),
            None if target == ALL_LINEAR => is_in_all_linear,
            None => {
                lora.expression.as_ref().is_some_and(|expression| expression.is_match(self.path.as_bytes()))
            }
        };
        let mut loaded = self.loaded();
        loaded.lora_modules.extend(name.rsplit('.').next());
        let mut is_target = false;
        for (index, _) in lora.targets.iter().enumerate().filter(|(_, target)| matches(target)) {
            loaded.lora_targets_found.insert(index);
            is_target = true;
        }
        is_target
    }

    /// One adapter for so many `matrices`, each of which gets the job's rank.
    fn new_adapter(
        &self,
        is_target: bool,
        matrices: u64,
        in_features: u64,
        out_features: u64,
    ) -> Option<Adapter> {
        if !is_target {
            return None;
        }
        let lora = self.options.lora?;
        let rank = lora.rank.saturating_mul(matrices);
        let dtype = self.options.lora_dtype;
        Some(Adapter {
            dropout: lora.dropout,
            is_fused: lora.is_fused,
            lora_a: self.new_parameter("lora_A.weight", &[rank, in_features], dtype, true),
            lora_b: self.new_parameter("lora_B.weight", &[out_features, rank], dtype, true),
        })
    }
}
