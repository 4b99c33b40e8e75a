//! How a model is put on the card.

use regex::bytes::Regex;

use super::quantized::Schemes;
use crate::choice::Head;
use crate::plan::Lora;
use crate::tensor::DType;

#[derive(Clone, Copy)]
pub(crate) struct LoadOptions<'a> {
    /// The path of the model under its head, such as `model` or `transformer`.
    pub(crate) base_model_prefix: &'static str,
    pub(crate) head: Head,
    /// The outputs of a classification head.
    pub(crate) classes: u64,
    /// The type of the weights that are not quantized.
    pub(crate) dtype: DType,
    /// The type that the weights are loaded in, if some are cast to their own only once all are on the card.
    pub(crate) cast_from: Option<DType>,
    /// The type that a weight has as it is quantized, and that its layer computes in.
    pub(crate) quantized_dtype: DType,
    /// The type of those of the model's own weights that are trained, if they are cast.
    pub(crate) trained_dtype: Option<DType>,
    /// Parts of the names of parameters that are in fp32 in any case.
    pub(crate) fp32_names: &'a [&'static str],
    pub(crate) storage: Storage<'a>,
    /// Whether the model's own weights need gradients. Adapters always do.
    pub(crate) requires_grad: bool,
    /// With any, only the parameters that one of these matches need gradients.
    pub(crate) train_only: &'a [Regex],
    /// Whether the encoders for images and sound get neither gradients nor adapters.
    pub(crate) freezes_tower: bool,
    pub(crate) lora: Option<&'a Lora>,
    pub(crate) lora_dtype: DType,
    pub(crate) liger: bool,
    pub(crate) sharding: Sharding,
    /// Whether the shards are in the host's memory.
    pub(crate) is_offloaded: bool,
    /// Over how many cards a batch norm gathers its statistics.
    pub(crate) batch_norm_gpus: u64,
}

/// Which matrices are quantized, and how.
#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    Unquantized,
    /// bitsandbytes quantizes each `nn.Linear` but the head as it moves to the card.
    Nf4OnLoad {
        double_quant: bool,
    },
    /// The same in 8 bits.
    Int8OnLoad,
    /// As a quantized checkpoint holds them.
    Checkpoint(&'a Schemes),
}

/// Which of FSDP's shards are in fp32, under mixed precision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fp32Shards {
    None,
    /// accelerate upcasts these.
    Trained,
    All,
}

/// How each parameter is shared out among cards.
#[derive(Clone, Copy)]
pub(crate) enum Sharding {
    None,
    /// FSDP cuts along the first dimension. Its first version cuts each flattened layer, which comes to the same.
    Rows {
        gpus: u64,
        in_fp32: Fp32Shards,
    },
    /// ZeRO 3 cuts the flattened parameter.
    Flat {
        gpus: u64,
    },
}
