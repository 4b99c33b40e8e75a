//! The type that `llama-quantize` gives each tensor (`llama_tensor_get_type` in `src/llama-quant.cpp`).
//!
//! A name such as Q4_K_M stands for a mix: a usual type, and more bits where they matter most. An importance matrix
//! changes a few of the choices, and is assumed only for the mixes that cannot be made without one.

use crate::choice::Quantization::{self, *};
use crate::weights::GgmlType::{
    self, F16, IQ1_M, IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4_NL, IQ4_XS, MXFP4, Q2_K, Q3_K, Q4_K,
    Q5_K, Q6_K,
};

/// What a tensor is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Norms, biases, routers and convolutions, which are always in fp32.
    Small,
    /// A matrix that stays as it was converted.
    Unquantized,
    Embeddings,
    Head,
    Query,
    Key,
    Value,
    Qkv,
    AttentionOutput,
    /// An MLP's gate or its first matrix.
    Up,
    Down,
    Other,
}

impl Role {
    pub(super) fn makes_values(self) -> bool {
        matches!(self, Self::Value | Self::Qkv)
    }
}

/// A quantization on its way through one model.
pub(super) struct Mix {
    pub(super) quantization: Quantization,
    pub(super) usual: GgmlType,
    pub(super) layers: u64,
    /// Those whose role makes values, and how many of them have had their turn.
    pub(super) value_matrices: u64,
    pub(super) values_seen: u64,
    /// Shared experts give a layer two.
    pub(super) downs_seen: u64,
    /// Whether the embeddings serve as the head.
    pub(super) is_tied: bool,
    pub(super) experts: u64,
    /// The query heads for each key head.
    pub(super) groups: u64,
    pub(super) is_falcon: bool,
    pub(super) is_70b: bool,
}

impl Mix {
    /// `None` for a quantization that is not llama.cpp's.
    pub(super) fn usual_type(quantization: Quantization) -> Option<GgmlType> {
        Some(match quantization {
            Nf4 | Int8 | Fp8 => return None,
            Q8_0 => GgmlType::Q8_0,
            Q6K => Q6_K,
            Q5KM | Q5KS => Q5_K,
            Q5_1 => GgmlType::Q5_1,
            Q5_0 => GgmlType::Q5_0,
            Q4KM | Q4KS => Q4_K,
            Q4_1 => GgmlType::Q4_1,
            Q4_0 => GgmlType::Q4_0,
            Mxfp4Moe => MXFP4,
            Iq4Nl => IQ4_NL,
            Iq4Xs => IQ4_XS,
            Q3KL | Q3KM | Q3KS => Q3_K,
            Iq3M | Iq3S | Iq3Xs => IQ3_S,
            Iq3Xxs => IQ3_XXS,
            Q2K | Q2KS => Q2_K,
            Iq2M => IQ2_S,
            Iq2S | Iq2Xs => IQ2_XS,
            Iq2Xxs => IQ2_XXS,
            Iq1M => IQ1_M,
            Iq1S => IQ1_S,
        })
    }

    /// Tensors must come in the order of their layers. `row` is the number of a matrix's inputs.
    pub(super) fn next_type(&mut self, role: Role, layer: u64, row: u64, is_expert: bool) -> GgmlType {
        let wanted = match (role, self.quantization) {
            (Role::Head, _) => self.head(row),
            (Role::Embeddings, _) if self.is_tied => self.head(row),
            (_, Mxfp4Moe) if !is_expert => GgmlType::Q8_0,
            (_, Mxfp4Moe) => MXFP4,
            (Role::Embeddings, Iq1S | Iq1M | Iq2Xxs | Iq2Xs) => Q2_K,
            (Role::Embeddings, Iq2S | Iq2M | Iq3Xxs) => IQ3_S,
            (_, Iq1S | Iq1M | Iq2Xxs | Iq2Xs | Iq2S | Iq2M) => self.under_three_bits(role),
            (Role::Value | Role::Qkv | Role::Key, _) if self.experts == 8 => GgmlType::Q8_0,
            (Role::Value | Role::Qkv, _) => self.values(),
            (Role::Query | Role::Key, Iq3Xs) => IQ3_XXS,
            (Role::Query | Role::Key, Iq3Xxs) => IQ2_S,
            (Role::AttentionOutput, _) => self.attention_output(),
            (Role::Up, Iq3Xs) if (self.layers / 8..7 * self.layers / 8).contains(&layer) => IQ3_XXS,
            (Role::Down, _) => self.down(layer),
            _ => self.usual,
        };
        self.values_seen += u64::from(role.makes_values());
        self.downs_seen += u64::from(role == Role::Down);
        for_row(wanted, row)
    }

    fn head(&self, row: u64) -> GgmlType {
        match self.quantization {
            Q8_0 | Mxfp4Moe => GgmlType::Q8_0,
            _ if self.is_falcon || !self.usual.can_store(row) => GgmlType::Q8_0,
            Iq1S | Iq1M | Iq2Xxs | Iq2Xs | Iq2S | Iq2M | Iq3Xxs => Q5_K,
            _ => Q6_K,
        }
    }

    fn under_three_bits(&self, role: Role) -> GgmlType {
        let better = if matches!(self.quantization, Iq2S | Iq2M) { IQ3_S } else { Q2_K };
        match (role, self.quantization) {
            (Role::Value | Role::Qkv, _) if self.groups >= 4 || self.experts >= 4 => Q4_K,
            (Role::Value | Role::Qkv, _) => better,
            (Role::Key, _) if self.experts == 8 => Q4_K,
            (Role::Down, _) if self.downs_seen < self.layers / 8 => better,
            (Role::AttentionOutput, _) if self.experts == 8 => Q5_K,
            (Role::AttentionOutput, Iq1S | Iq1M) => IQ2_XXS,
            (Role::AttentionOutput, Iq2S | Iq2M) => IQ3_S,
            _ => self.usual,
        }
    }

    fn values(&self) -> GgmlType {
        let is_grouped = self.groups >= 4;
        let wanted = match self.quantization {
            Q2K | Q2KS | Iq3Xxs | Iq3Xs | Iq3S if is_grouped => Q4_K,
            Q2K => Q3_K,
            Q3KM if self.values_seen < 2 => Q5_K,
            Q3KM | Iq3M => Q4_K,
            Q3KL => Q5_K,
            Iq4Nl | Iq4Xs if is_grouped => Q5_K,
            Q4KS if self.values_seen < 4 => Q5_K,
            Q4KM | Q5KM if gets_more_bits(self.values_seen, self.value_matrices) => Q6_K,
            _ => self.usual,
        };
        if self.is_70b && matches!(wanted, Q3_K | Q4_K) { Q5_K } else { wanted }
    }

    fn attention_output(&self) -> GgmlType {
        match self.quantization {
            Q3KL if self.is_falcon => Q4_K,
            _ if self.is_falcon => self.usual,
            Q2K | Q3KS | Q3KM | Q4KS | Q4KM | Iq3Xxs | Iq3Xs | Iq3S | Iq3M | Iq4Nl | Iq4Xs
                if self.experts == 8 =>
            {
                Q5_K
            }
            _ if self.experts == 8 => self.usual,
            Q2K => Q3_K,
            Iq3Xxs => IQ3_S,
            Q3KM | Iq3M => Q4_K,
            Q3KL => Q5_K,
            _ => self.usual,
        }
    }

    fn down(&self, layer: u64) -> GgmlType {
        let is_early = layer < self.layers / 8;
        let is_earliest = layer < self.layers / 16;
        let has_more_bits = gets_more_bits(layer, self.layers);
        match self.quantization {
            Q2K => Q3_K,
            Q2KS | Iq3M if is_early => Q4_K,
            Iq3M if self.experts == 8 && has_more_bits => Q4_K,
            Q3KM if is_earliest => Q5_K,
            Q3KM if !self.is_falcon || has_more_bits => Q4_K,
            Q3KL if self.is_falcon => Q4_K,
            Q3KL => Q5_K,
            Q4KM if self.is_falcon && !is_earliest && has_more_bits => Q5_K,
            Q4KM | Q5KM if has_more_bits => Q6_K,
            Iq4Nl | Iq4Xs if is_early => Q5_K,
            Q4KS if is_early && !self.is_falcon => Q5_K,
            _ => self.usual,
        }
    }
}

/// The first and the last eighth, and every third one between them.
fn gets_more_bits(place: u64, count: u64) -> bool {
    place < count / 8 || place >= 7 * count / 8 || (place - count / 8) % 3 == 2
}

/// A row that is not whole blocks of 256 gets a type with blocks of 32, and failing that is not quantized.
fn for_row(wanted: GgmlType, row: u64) -> GgmlType {
    let smaller_blocks = match wanted {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => IQ4_NL,
        Q2_K | Q3_K => GgmlType::Q4_0,
        Q4_K => GgmlType::Q5_0,
        Q5_K => GgmlType::Q5_1,
        Q6_K => GgmlType::Q8_0,
        _ => wanted,
    };
    [wanted, smaller_blocks].into_iter().find(|kind| kind.can_store(row)).unwrap_or(F16)
}
