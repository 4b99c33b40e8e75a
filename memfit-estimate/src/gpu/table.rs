//! The built-in cards of `data/gpus.json`, and the size that PyTorch sees of each.
//!
//! Every size has its source beside it in that file. Of several figures, the lowest is kept.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Gpu;

const MIB: u64 = 1 << 20;

/// The cards under one heading.
#[derive(Deserialize)]
pub(super) struct Kind {
    pub(super) title: &'static str,
    pub(super) cards: Vec<Row>,
}

/// A card.
#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) name: &'static str,
    /// Other names. One that several cards share is refused, with those cards as the choices.
    #[serde(default)]
    pub(super) aliases: Vec<&'static str>,
    capability: Option<(u8, u8)>,
    multiprocessors: Option<u16>,
    /// The size that the card is sold under.
    pub(super) nominal_gb: u64,
    nvidia_smi_mib: Option<u64>,
    torch_mib: Option<u64>,
    #[serde(default)]
    unified: bool,
    #[serde(default)]
    pub(super) recommended: bool,
    #[serde(default)]
    pub(super) slices: Vec<Slice>,
}

/// A MIG profile of a card.
#[derive(Deserialize)]
pub(super) struct Slice {
    pub(super) profile: &'static str,
    /// Its name under drivers that round its size down.
    pub(super) alias: Option<&'static str>,
    multiprocessors: u16,
    /// As `nvidia-smi mig -lgip` lists it. The driver's reserve is already off, so PyTorch sees all of it.
    mib: u64,
}

pub(super) fn kinds() -> &'static [Kind] {
    static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
        serde_json::from_str(include_str!("../../data/gpus.json")).expect("the built-in cards are valid")
    });
    &KINDS
}

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    kinds().iter().flat_map(|kind| &kind.cards)
}

impl Row {
    pub(super) fn gpu(&self) -> Gpu {
        Gpu {
            name: Some(self.name.to_owned()),
            capacity_bytes: Some(self.capacity_mib() * MIB),
            taken_bytes: 0,
            compute_capability: self.capability,
            multiprocessors: self.multiprocessors,
            unified_memory: self.unified,
            measured_overhead_bytes: None,
        }
    }

    pub(super) fn slice(&self, slice: &Slice) -> Gpu {
        Gpu {
            name: Some(format!("{}-{}", self.name, slice.profile)),
            // The figures come from different drivers, by which the largest slice can seem to exceed its card.
            capacity_bytes: Some(slice.mib.min(self.capacity_mib()) * MIB),
            multiprocessors: Some(slice.multiprocessors),
            ..self.gpu()
        }
    }

    fn capacity_mib(&self) -> u64 {
        let stated_mib = self.nvidia_smi_mib.unwrap_or(self.nominal_gb * 1024);
        self.torch_mib.unwrap_or_else(|| stated_mib - typical_gap_mib())
    }
}

/// How much less PyTorch sees than `nvidia-smi`: the median over the cards for which both are known.
/// It is an amount and not a share, because the driver keeps nearly as much of a 4 GB card as of a 24 GB one.
fn typical_gap_mib() -> u64 {
    let mut gaps: Vec<u64> = rows().filter_map(|row| Some(row.nvidia_smi_mib? - row.torch_mib?)).collect();
    gaps.sort_unstable();
    gaps[gaps.len() / 2]
}
