//! The properties of a GPU that kernels look at: a part of `cudaDeviceProp`.

/// What kernels ask of a card when they choose a method or size a workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Chip {
    /// CUDA compute capability: major and minor.
    pub(crate) capability: (u8, u8),
    pub(crate) multiprocessors: u64,
}

impl Chip {
    /// What a card behaves as where nothing else is known.
    pub(crate) const A100: Self = Self { capability: (8, 0), multiprocessors: 108 };

    pub(crate) fn predates_ampere(self) -> bool {
        self.capability < (8, 0)
    }

    /// cuBLAS's workspace. PyTorch takes it from the caching allocator around each product.
    pub(crate) fn cublas_workspace(self) -> u64 {
        if self.capability >= (9, 0) { 32 << 20 } else { (8 << 20) + (128 << 10) }
    }

    /// Whether this is an A100, H100 or B200 rather than their cut-down siblings, which have less
    /// shared memory and run fewer threads.
    pub(super) fn is_full_size(self) -> bool {
        matches!(self.capability, (7..=10, 0) | (10, _))
    }

    pub(super) fn threads_per_multiprocessor(self) -> u64 {
        match self.capability {
            (7, 5) => 1024,
            _ if self.is_full_size() => 2048,
            _ => 1536,
        }
    }
}
