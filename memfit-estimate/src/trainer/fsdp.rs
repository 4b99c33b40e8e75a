//! `fsdp` and `fsdp_config`, as transformers, accelerate and axolotl have them.

use serde_json::Map;

use super::keys::{Keys, as_switch, is_on};
use super::reading::Reading;
use super::tables::FSDP;
use crate::choice::{Parallel, Trainer};
use crate::error::Error;
use crate::gap::Gap;

/// The Trainer's keys, where `fsdp` turns it on.
pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let options = options(keys)?;
    let config = config(keys, reading)?;
    if options.is_empty() {
        return Ok(());
    }
    // The release of transformers that LLaMA-Factory needs has the older default.
    let version = if reading.settings.trainer == Some(Trainer::LlamaFactory) { 1 } else { 2 };
    read_config(config, &options, version, reading)
}

/// In axolotl either key turns it on.
pub(super) fn read_axolotls(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let options = options(keys)?;
    let config = config(keys, reading)?;
    let version = keys.count("fsdp_version")?.unwrap_or(1);
    if options.is_empty() && config.left().is_empty() {
        return Ok(());
    }
    read_config(config, &options, version, reading)
}

/// `true`, or words such as `full_shard auto_wrap`.
fn options(keys: &mut Keys) -> Result<Vec<String>, Error> {
    let is_on = keys.has("fsdp");
    let names = keys.names("fsdp")?;
    let words = names.iter().flat_map(|names| names.split_whitespace()).map(str::to_lowercase);
    Ok(if is_on { words.collect() } else { Vec::new() })
}

fn config(keys: &mut Keys, reading: &Reading) -> Result<Keys, Error> {
    match keys.take("fsdp_config").filter(is_on) {
        Some(value) => reading.mapping_or_file("fsdp_config", &value),
        None => Ok(Keys::new("fsdp_config.", Map::new())),
    }
}

pub(super) fn read_config(
    config: Keys,
    options: &[String],
    usual_version: u64,
    reading: &mut Reading,
) -> Result<(), Error> {
    let mut config = config.without_start("fsdp_");
    let version = config.count("version")?.unwrap_or(usual_version);
    if config.is_true("activation_checkpointing")? && reading.settings.checkpointing != Some(true) {
        reading.settings.checkpointing = Some(true);
        reading.settings.reentrant = Some(false);
    }
    if reading.given.parallel.is_some_and(|parallel| !parallel.is_fsdp()) {
        return Ok(());
    }
    reading.settings.parallel = Some(if version == 1 { Parallel::Fsdp1 } else { Parallel::Fsdp });

    let mut words = options.to_vec();
    words.extend(config.word("sharding_strategy")?);
    let reshard = config.take("reshard_after_forward");
    words.extend(reshard.as_ref().and_then(|value| value.as_str()).map(str::to_lowercase));
    let has = |word: &str| words.iter().any(|own| own == word);
    // accelerate also numbers its strategies, from FULL_SHARD as 1.
    if reshard.as_ref().and_then(as_switch) == Some(false) || has("shard_grad_op") || has("2") {
        reading.settings.keep_gathered = Some(true);
    }
    if config.is_true("offload_params")? | config.is_true("cpu_offload")? | has("offload") {
        reading.settings.offload_params = Some(true);
    }
    // These shard over fewer cards than there are, or gather more than a layer at once.
    for word in
        ["no_shard", "hybrid_shard", "hybrid_shard_zero2", "3", "4", "5"].into_iter().filter(|word| has(word))
    {
        reading.not_modelled(&config.path("sharding_strategy"), word, Gap::more);
    }
    if let Some(policy) = config.word("auto_wrap_policy")?.filter(|policy| policy == "no_wrap") {
        reading.not_modelled(&config.path("auto_wrap_policy"), &policy, Gap::more);
    }
    reading.account_for(&config, &[&FSDP]);
    Ok(())
}
