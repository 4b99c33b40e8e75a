//! The flags that say how much memory there is.

use std::path::Path;

use memfit_estimate::{Budget, Error, Gpu, Naming, Settings};

use super::units;
use crate::card::Card;
use crate::cli::naming::AsFlags;
use crate::cli::render;
use crate::process::calibrate;

#[derive(clap::Args)]
#[command(next_help_heading = "Card")]
pub(crate) struct CardFlags {
    /// A card from "memfit list gpus", a size such as 24GiB, or "unlimited". A size and "unlimited" run
    /// an A100's kernels [default: what is free on the first GPU here]
    #[arg(long, value_name = "NAME|SIZE", value_parser = gpu)]
    gpu: Vec<Gpu>,

    /// Judge against what is free on this GPU of "memfit probe"
    #[arg(long, value_name = "N", overrides_with = "gpu")]
    device: Option<usize>,

    /// Memory that the CUDA context and libraries take [default: what "memfit calibrate" measured, or 142MiB to 750MiB by
    /// the card's generation; up to 1GiB more on several cards]
    #[arg(long, value_name = "SIZE", value_parser = units::size, allow_hyphen_values = true)]
    overhead: Option<u64>,

    /// The share of the card to keep free, for what an estimate cannot foresee [default: 5%, or none with vLLM]
    #[arg(long, value_name = "PERCENT", value_parser = units::percent, allow_hyphen_values = true)]
    headroom: Option<f64>,
}

impl CardFlags {
    /// `python` is the one that runs the job, if the user has named it.
    pub(crate) fn card(&self, python: Option<&Path>) -> anyhow::Result<Card> {
        let Some(gpu) = self.gpu.last() else {
            let card = Card::of_this_machine(self.device)?;
            return Ok(if self.overhead.is_none() { calibrate::applied(card, python) } else { card });
        };
        // Advice adds a --gpu to a command that has one, so the last counts. But a user may have meant two cards.
        if self.gpu.len() > 1 {
            let used = gpu.name.clone().or_else(|| gpu.capacity_bytes.map(render::size));
            render::progress(&format!(
                "Only the last --gpu counts: {}. For several cards of one kind, use --gpus N.",
                used.as_deref().unwrap_or("unlimited")
            ));
        }
        Ok(Card::described(gpu.clone()))
    }

    /// For `--sbatch`. A login node's card is not the job's, so there is no limit unless the flags name a card.
    pub(crate) fn card_for_slurm(&self, python: Option<&Path>) -> anyhow::Result<Card> {
        if self.gpu.is_empty() && self.device.is_none() {
            return Ok(Card::described(Gpu::unlimited()));
        }
        self.card(python)
    }

    /// The flags' overhead and headroom on a card.
    pub(crate) fn budget_on(&self, gpu: Gpu) -> Budget {
        let mut budget = Budget::new(gpu);
        budget.overhead_bytes = self.overhead;
        budget.headroom_percent = self.headroom.unwrap_or(budget.headroom_percent);
        budget
    }

    /// Records which of the overhead and the headroom the user gave.
    pub(crate) fn add_to(&self, settings: &mut Settings) {
        settings.overhead = self.overhead;
        settings.headroom = self.headroom;
    }

    /// Those of a budget's settings that took their default, as flags.
    pub(crate) fn assumed(&self, budget: &Budget) -> Vec<String> {
        let mut given = Settings::default();
        self.add_to(&mut given);
        let defaults = budget.settings().into_iter().filter(|setting| given.get(setting.field()).is_none());
        defaults.map(|setting| AsFlags.setting(&setting)).collect()
    }
}

fn gpu(text: &str) -> Result<Gpu, String> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(Gpu::unlimited());
    }
    // Before the names, where the 0 of cuda:0 would be taken for a count.
    if let Ok(index @ 0..10) = text.strip_prefix("cuda:").unwrap_or(text).parse::<u8>() {
        return Err(format!(
            "give a name, or a size with a unit; for a GPU of this machine, use --device {index}, and for a \
             count, --gpus N"
        ));
    }
    let unknown = match Gpu::named(text) {
        Ok(gpu) => return Ok(gpu),
        Err(error @ Error::Unknown { .. }) => error,
        Err(error) => return Err(error.message().worded(&AsFlags)),
    };
    if !is_plainly_a_size(text) {
        return Err(format!(
            "{unknown}. Name a card or MIG slice from \"memfit list gpus\", or give a size with a unit in \
             full, such as 24GiB"
        ));
    }
    match units::size(text)? {
        0 => Err("a card's size cannot be 0; for this machine's first GPU, use --device 0".to_owned()),
        bytes => Ok(Gpu::with_capacity(bytes)),
    }
}

/// Cards' names can end like a short unit (980ti, 780M, the MIG slice 1g), so most units must be written in full.
fn is_plainly_a_size(text: &str) -> bool {
    let (number, unit) = units::split_unit(text);
    let Ok(amount) = number.parse::<f64>() else { return false };
    match unit.to_lowercase().as_str() {
        // Huawei's Ascend 310B and 910B are cards.
        "b" => !["310", "910"].contains(&number),
        "kb" | "kib" | "mb" | "mib" => true,
        // "4090gb" is a typo, and not a card of four terabytes.
        "gb" | "gib" | "gi" | "tb" | "tib" => matches!(Gpu::named(number), Err(Error::Unknown { .. })),
        // As Slurm writes it. The 8700G is a processor.
        _ => unit == "G" && amount < 1000.0,
    }
}
