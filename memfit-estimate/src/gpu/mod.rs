//! Cards: the built-in ones, and those that a caller describes.

mod lookup;
mod spelling;
mod table;

use serde::{Deserialize, Serialize};

use self::table::Row;
use crate::error::Error;
use crate::tensor::Chip;

/// A card, as PyTorch sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The card's name, unless it is only a size.
    pub name: Option<String>,
    /// The memory that PyTorch reports, which is less than `nvidia-smi` does. `None` is unlimited.
    pub capacity_bytes: Option<u64>,
    /// What other processes hold of it, beside that capacity. vLLM takes its share of the two together.
    #[serde(default)]
    pub taken_bytes: u64,
    /// CUDA compute capability, major and minor. A card without one behaves as an A100.
    pub compute_capability: Option<(u8, u8)>,
    /// Streaming multiprocessors, by which some kernels size their workspace. Default: an A100's.
    pub multiprocessors: Option<u16>,
    /// Whether the host shares this memory.
    pub unified_memory: bool,
    /// What a PyTorch process was measured to hold on this very card, outside its allocator. It replaces the
    /// default overhead of the card's generation.
    #[serde(skip)]
    pub measured_overhead_bytes: Option<u64>,
}

impl Gpu {
    /// A built-in card or MIG slice, as people, `nvidia-smi` or Slurm write it: `rtx-4090`, `4090`,
    /// `NVIDIA GeForce RTX 4090` and `gpu:rtx_4090:1` are the same.
    ///
    /// A slice that several cards offer, such as `1g.10gb`, is the smallest of them unless its card is
    /// named too: `h100-1g.10gb`.
    ///
    /// # Errors
    /// [`Error::AmbiguousGpu`] for a name such as `a100`, [`Error::GpuCount`] for one such as `2xh100`,
    /// and otherwise [`Error::Unknown`].
    pub fn named(name: &str) -> Result<Self, Error> {
        lookup::find(name)
    }

    /// All built-in cards and MIG slices, smallest first.
    pub fn builtins() -> Vec<Self> {
        smallest_first(Self::builtins_by_kind().into_iter().flat_map(|(_, gpus)| gpus).collect())
    }

    /// The same under headings such as "Laptop", in the order of a catalogue.
    pub fn builtins_by_kind() -> Vec<(&'static str, Vec<Self>)> {
        let cards = table::kinds().iter().map(|kind| (kind.title, kind.cards.iter().map(Row::gpu).collect()));
        let slices = table::rows().flat_map(|row| row.slices.iter().map(|slice| row.slice(slice)));
        cards.chain([("MIG slice", slices.collect())]).collect()
    }

    /// The built-in cards that are worth suggesting to someone who needs one, smallest first: those that
    /// are commonly rented or bought. No laptop chip, MIG slice or rare variant is among them.
    pub fn recommended() -> Vec<Self> {
        smallest_first(table::rows().filter(|row| row.recommended).map(Row::gpu).collect())
    }

    /// An A100 of this size.
    pub fn with_capacity(bytes: u64) -> Self {
        Self { capacity_bytes: Some(bytes), ..Self::unlimited() }
    }

    /// An A100 that never runs out.
    pub fn unlimited() -> Self {
        Self {
            name: None,
            capacity_bytes: None,
            taken_bytes: 0,
            compute_capability: Some(Chip::A100.capability),
            multiprocessors: None,
            unified_memory: false,
            measured_overhead_bytes: None,
        }
    }

    /// Sets the compute capability, which decides the attention kernel and cuBLAS's workspace.
    #[must_use]
    pub fn compute_capability(mut self, major: u8, minor: u8) -> Self {
        self.compute_capability = Some((major, minor));
        self
    }

    /// Whether its compute capability is below 8, so that it lacks bf16 and flash attention.
    pub fn predates_ampere(&self) -> bool {
        self.chip().predates_ampere()
    }

    pub(crate) fn is_apples(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.to_lowercase().starts_with("apple"))
    }

    /// Whether several such cards are joined by a switch, for which NCCL and vLLM keep large buffers.
    pub(crate) fn has_nvswitch(&self) -> bool {
        !matches!(self.compute_capability, Some((7, 5) | (8, 6 | 9) | (12, _)))
    }

    /// Whether it can multiply in fp8. A card that is given by its size alone is of no particular generation.
    pub(crate) fn has_fp8(&self) -> bool {
        self.name.is_none() || self.compute_capability.is_none_or(|own| own >= (8, 9))
    }

    /// Whether a job that was sized on `other` would run the same kernels here, or better ones. Cards from before
    /// Ampere lack bf16 and flash attention, so a newer card's figures say nothing of them.
    pub fn can_replace(&self, other: &Self) -> bool {
        self.compute_capability >= other.compute_capability.min(Some(Chip::A100.capability))
    }

    pub(crate) fn chip(&self) -> Chip {
        let Some(capability) = self.compute_capability else { return Chip::A100 };
        Chip {
            capability,
            multiprocessors: self.multiprocessors.map_or(Chip::A100.multiprocessors, u64::from),
        }
    }
}

fn smallest_first(mut gpus: Vec<Gpu>) -> Vec<Gpu> {
    gpus.sort_by_key(|gpu| gpu.capacity_bytes);
    gpus
}
