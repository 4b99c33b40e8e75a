//! The types of elements, and how two of them combine (`c10/core/ScalarType.cpp`).

/// The type of a tensor's elements, in the order in which they promote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DType {
    Bool,
    U8,
    I64,
    F16,
    Bf16,
    F32,
}

impl DType {
    pub(crate) fn bytes(self) -> u64 {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::I64 => 8,
        }
    }

    pub(super) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// `torch.promote_types`. Neither 16-bit type can hold the other.
    pub(crate) fn promote(self, other: Self) -> Self {
        if self != other && self.is_half() && other.is_half() { Self::F32 } else { self.max(other) }
    }
}
