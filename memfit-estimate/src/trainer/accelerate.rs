//! The file of `accelerate launch --config_file`, which TRL's key `accelerate_config` names.

use serde_json::{Value, json};

use super::keys::{Keys, as_size, is_on};
use super::reading::Reading;
use super::tables::ACCELERATE;
use super::{deepspeed, fsdp};
use crate::error::Error;

pub(super) const KEY: &str = "accelerate_config";

pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    // TRL hands this on to the launcher, where it overrules the file.
    let processes = keys.count("num_processes")?;
    keys.take("num_machines");
    if let Some(value) = keys.take(KEY).filter(is_on) {
        let value = value.as_str().and_then(shipped_with_trl).unwrap_or(value);
        read_file(reading.mapping_or_file(KEY, &value)?, reading)?;
    }
    reading.settings.gpus = processes.or(reading.settings.gpus);
    Ok(())
}

/// What matters of the files in TRL's `accelerate_configs`.
fn shipped_with_trl(name: &str) -> Option<Value> {
    let on_eight = |kind: &str, key: &str, config: Value| json!({"distributed_type": kind, "num_processes": 8, "mixed_precision": "bf16", key: config});
    let zero = |stage: u64| on_eight("DEEPSPEED", "deepspeed_config", json!({"zero_stage": stage}));
    let fsdp = |version: u64| on_eight("FSDP", "fsdp_config", json!({"version": version}));
    Some(match name {
        "single_gpu" => json!({"num_processes": 1, "mixed_precision": "bf16"}),
        "multi_gpu" => json!({"num_processes": 8, "mixed_precision": "bf16"}),
        "zero1" => zero(1),
        "zero2" => zero(2),
        "zero3" => zero(3),
        "fsdp1" => fsdp(1),
        "fsdp2" => fsdp(2),
        _ => return None,
    })
}

fn read_file(mut file: Keys, reading: &mut Reading) -> Result<(), Error> {
    reading.settings.gpus = file.count("num_processes")?;
    match file.word("mixed_precision")?.as_deref() {
        Some("bf16") => reading.mixed_precision(Some(true), None),
        Some("fp16") => reading.mixed_precision(None, Some(true)),
        None | Some("no" | "false") => {}
        Some(other) => reading.unknown_value(&file.path("mixed_precision"), other),
    }
    let fsdp_config = file.section("fsdp_config")?;
    let deepspeed_config = file.section("deepspeed_config")?;
    match file.word("distributed_type")?.as_deref() {
        Some("fsdp") => fsdp::read_config(fsdp_config, &[], 1, reading)?,
        Some("deepspeed") => read_deepspeed(deepspeed_config, reading)?,
        None | Some("no" | "false" | "multi_gpu") => {}
        Some(other) => reading.unknown_value(&file.path("distributed_type"), other),
    }
    reading.account_for(&file, &[&ACCELERATE]);
    Ok(())
}

fn read_deepspeed(mut config: Keys, reading: &mut Reading) -> Result<(), Error> {
    const DEFAULT_STAGE: u64 = 2;
    if let Some(file) = config.take("deepspeed_config_file") {
        return deepspeed::read_config(&config.path("deepspeed_config_file"), &file, reading);
    }
    let stage = config.read("zero_stage", as_size, "0, 1, 2 or 3")?.unwrap_or(DEFAULT_STAGE);
    deepspeed::set_stage(&config, "zero_stage", stage, reading)?;
    let optimizer = config.take_as_switch("offload_optimizer_device");
    deepspeed::set_offloads(optimizer, config.take_as_switch("offload_param_device"), reading);
    reading.account_for(&config, &[&ACCELERATE]);
    Ok(())
}
