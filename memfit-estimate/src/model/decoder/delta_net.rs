//! Gated delta net, a recurrence with a state of fixed size. After `Qwen3_5GatedDeltaNet`, as transformers runs it
//! in plain PyTorch.

use super::delta_rule::{self, Sequence};
use super::layer::{LoadedMixer, Mixer};
use crate::arithmetic::product;
use crate::error::Error;
use crate::model::blocks::{Context, RmsNorm, RmsNormKind, Rope};
use crate::model::config::Config;
use crate::nn::{CacheLayer, CacheSlot, Linear, Scope, Span};
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct GatedDeltaNet {
    hidden_size: u64,
    key_heads: u64,
    key_head_dim: u64,
    pub(in crate::model) value_heads: u64,
    pub(in crate::model) value_head_dim: u64,
    pub(in crate::model) conv_kernel: u64,
    asks_for_fp32: bool,
}

impl GatedDeltaNet {
    pub(in crate::model) fn read(config: &Config, hidden_size: u64) -> Result<Self, Error> {
        let [key_heads, key_head_dim, value_heads, value_head_dim, conv_kernel] = config.sizes_or([
            ("linear_num_key_heads", 16),
            ("linear_key_head_dim", 128),
            ("linear_num_value_heads", 32),
            ("linear_value_head_dim", 128),
            ("linear_conv_kernel_dim", 4),
        ])?;
        if !value_heads.is_multiple_of(key_heads) {
            let problem = format!("is {key_heads}; it must divide the {value_heads} value heads");
            return Err(Error::Config { field: "linear_num_key_heads", problem });
        }
        let asks_for_fp32 = config.text("mamba_ssm_dtype")? == Some("float32");
        Ok(Self {
            hidden_size,
            key_heads,
            key_head_dim,
            value_heads,
            value_head_dim,
            conv_kernel,
            asks_for_fp32,
        })
    }

    fn key_size(&self) -> u64 {
        self.key_heads * self.key_head_dim
    }

    pub(in crate::model) fn value_size(&self) -> u64 {
        self.value_heads * self.value_head_dim
    }

    /// Queries, keys and values all go through the convolution.
    pub(in crate::model) fn conv_channels(&self) -> u64 {
        2 * self.key_size() + self.value_size()
    }

    pub(in crate::model) fn cache_layer(&self) -> CacheLayer {
        CacheLayer::State {
            conv_channels: self.conv_channels(),
            conv_kernel: self.conv_kernel,
            state_size: product(&[self.value_heads, self.key_head_dim, self.value_head_dim]),
            asks_for_fp32: self.asks_for_fp32,
        }
    }
}

impl Mixer for GatedDeltaNet {
    fn load(&self, layer: &Scope) -> LoadedMixer {
        let Self { hidden_size, value_heads, .. } = *self;
        let scope = layer.at("linear_attn");
        let loaded = Loaded {
            spec: *self,
            conv1d: scope.at("conv1d").parameter("weight", &[self.conv_channels(), 1, self.conv_kernel]),
            norm: RmsNorm::load(&scope.at("norm"), self.value_head_dim, RmsNormKind::CastThenScale),
            out_proj: scope.linear("out_proj", self.value_size(), hidden_size, false),
            in_proj_qkv: scope.linear("in_proj_qkv", hidden_size, self.conv_channels(), false),
            in_proj_z: scope.linear("in_proj_z", hidden_size, self.value_size(), false),
            in_proj_b: scope.linear("in_proj_b", hidden_size, value_heads, false),
            in_proj_a: scope.linear("in_proj_a", hidden_size, value_heads, false),
            dt_bias: scope.parameter("dt_bias", &[value_heads]),
            a_log: scope.parameter("A_log", &[value_heads]),
            cache: scope.cache(self.cache_layer()),
        };
        Box::new(move |x, context| (loaded.forward(x, context), None))
    }

    fn mask(&self) -> Option<Span> {
        None
    }

    fn rope(&self) -> Option<Rope> {
        None
    }
}

struct Loaded {
    spec: GatedDeltaNet,
    conv1d: Tensor,
    norm: RmsNorm,
    out_proj: Linear,
    in_proj_qkv: Linear,
    in_proj_z: Linear,
    in_proj_b: Linear,
    in_proj_a: Linear,
    dt_bias: Tensor,
    a_log: Tensor,
    cache: CacheSlot,
}

impl Loaded {
    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let spec = self.spec;
        let [batch, tokens, _] = x.dims();
        // Padding is set to zero, in place of a mask.
        let x = if context.is_padded && tokens > 1 { x * Scalar } else { x.clone() };
        let mut mixed_qkv = self.in_proj_qkv.forward(&x).transpose(1, 2);
        let z = self.in_proj_z.forward(&x);
        let b = self.in_proj_b.forward(&x);
        let a = self.in_proj_a.forward(&x);
        mixed_qkv = self.convolve(&mixed_qkv).transpose(1, 2);

        let [query, key, value] =
            mixed_qkv.split_columns([spec.key_size(), spec.key_size(), spec.value_size()]);
        let softplus = (a.to(DType::F32) + &self.dt_bias).then(Tensor::activation_saving_input);
        let sequence = Sequence {
            query: query.reshape(&[batch, tokens, spec.key_heads, spec.key_head_dim]),
            key: key.reshape(&[batch, tokens, spec.key_heads, spec.key_head_dim]),
            value: value.reshape(&[batch, tokens, spec.value_heads, spec.value_head_dim]),
            beta: b.sigmoid(),
            decay: self.a_log.to(DType::F32).exp() * softplus,
        };
        let is_decoding = tokens == 1 && context.cache.is_some();
        let (chunked, state) =
            if is_decoding { delta_rule::one_token(&sequence) } else { delta_rule::in_chunks(&sequence) };
        let _returned_state = context.cache.is_some().then(|| state.clone());
        let state_shape = state.shape().to_vec();
        drop(state);
        let mut output = Tensor::cat(&[&chunked], 1);
        if let Some(cache) = &context.cache {
            let conv_state = || mixed_qkv.new_empty(&[batch, spec.conv_channels(), spec.conv_kernel]);
            cache.keep_state(self.cache, || {
                [conv_state(), Tensor::empty(x.device(), &state_shape, DType::F32)]
            });
        }

        let by_head = [batch * tokens * spec.value_heads, spec.value_head_dim];
        output = self.norm.gated(&output.reshape(&by_head), &z.reshape(&by_head));
        self.out_proj.forward(&output.reshape(z.shape()))
    }

    /// `causal_conv1d_fn`.
    fn convolve(&self, x: &Tensor) -> Tensor {
        let tokens = x.columns();
        let padded = tokens + self.spec.conv_kernel - 1;
        let mut output = x.to(self.conv1d.dtype()).then(|x| x.conv1d(&self.conv1d, padded)).slice(2, tokens);
        output = output.activation_saving_input();
        output.to(x.dtype())
    }
}
