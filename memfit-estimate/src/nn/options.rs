//! How a model is put on the card.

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
    pub(crate) storage: Storage<'a>,
    /// Whether the model's own weights need gradients. Adapters always do.
    pub(crate) requires_grad: bool,
    pub(crate) lora: Option<&'a Lora>,
    pub(crate) lora_dtype: DType,
    pub(crate) sharding: Sharding,
    /// Over how many cards a batch norm gathers its statistics.
    pub(crate) batch_norm_gpus: u64,
}

/// Which matrices are quantized, and how.
#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    Unquantized,
    /// bitsandbytes quantizes each `nn.Linear` but the head as it moves to the card.
    Nf4OnLoad,
    /// As a quantized checkpoint holds them.
    Checkpoint(&'a Schemes),
}

/// How each parameter is shared out among cards.
#[derive(Clone, Copy)]
pub(crate) enum Sharding {
    None,
    /// FSDP cuts along the first dimension. Under mixed precision it keeps its shards in fp32.
    Rows {
        gpus: u64,
        in_fp32: bool,
    },
    /// ZeRO 3 cuts the flattened parameter.
    Flat {
        gpus: u64,
    },
}
