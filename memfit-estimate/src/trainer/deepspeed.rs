//! A DeepSpeed config, as transformers' `integrations/deepspeed.py` fills it in.

use serde_json::{Value, json};

use super::keys::{Keys, as_size, as_switch, is_on};
use super::reading::Reading;
use super::tables::DEEPSPEED;
use crate::choice::{Optimizer, Parallel};
use crate::error::Error;
use crate::gap::{Gap, printable};
use crate::job::ZeroSizes;
use crate::note::Note;

/// The key `deepspeed`, which holds a config or names one.
pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    match keys.take("deepspeed").filter(is_on) {
        Some(value) => read_config("deepspeed", &value, reading),
        None => Ok(()),
    }
}

pub(super) fn read_config(key: &str, value: &Value, reading: &mut Reading) -> Result<(), Error> {
    // A user who names another way to shard need not have the file.
    if reading.given.parallel.is_some_and(|parallel| !parallel.is_deepspeed()) {
        return Ok(());
    }
    let missing_path = value.as_str().filter(|path| (reading.open)(path).is_err());
    let mut config = match missing_path.and_then(|path| Some((path, shipped(path)?))) {
        Some((path, config)) => {
            reading.notes.push(Note::ShippedDeepSpeed(printable(path)));
            reading.mapping_or_file(key, &config)?
        }
        None if missing_path.is_some() && reading.given.parallel.is_some() => return Ok(()),
        None => reading.mapping_or_file(key, value)?,
    };
    let mut is_enabled =
        |key| config.take(key).and_then(|section| as_switch(&section["enabled"])).filter(|&on| on);
    reading.mixed_precision(is_enabled("bf16").or(is_enabled("bfloat16")), is_enabled("fp16"));
    if let Some(name) = config.section("optimizer")?.word("type")? {
        reading.settings.optimizer = Some(Optimizer::AdamWFused);
        if !["adam", "adamw", "fusedadam"].contains(&name.as_str()) {
            reading.unknown_value(&config.path("optimizer.type"), &name);
        }
    }

    let mut zero = config.section("zero_optimization")?.without_start("stage3_");
    let stage = zero.read("stage", as_size, "0, 1, 2 or 3")?.unwrap_or(0);
    set_stage(&zero, "stage", stage, reading)?;
    let mut is_offloaded = |key| zero.take(key).is_some_and(|section| is_on(&section["device"]));
    let [optimizer, params] = [is_offloaded("offload_optimizer"), is_offloaded("offload_param")];
    set_offloads(optimizer | zero.is_true("cpu_offload")?, params, reading);
    reading.settings.zero_sizes = Some(read_sizes(&mut zero)?);
    reading.account_for(&zero, &[&DEEPSPEED]);
    reading.account_for(&config, &[&DEEPSPEED]);
    Ok(())
}

/// What matters of the files that axolotl has in `deepspeed_configs`, and LLaMA-Factory in `examples/deepspeed`.
fn shipped(path: &str) -> Option<Value> {
    let mut names = path.rsplit('/');
    let (name, folder) = (names.next()?.strip_suffix(".json")?, names.next()?);
    let (stage, offloads_optimizer, offloads_params) = match (folder, name) {
        ("deepspeed_configs", "zero1") => (1, false, false),
        ("deepspeed", "ds_z2_config") => (2, false, false),
        ("deepspeed_configs", "zero2") | ("deepspeed", "ds_z2_offload_config") => (2, true, false),
        ("deepspeed_configs", "zero3" | "zero3_bf16") | ("deepspeed", "ds_z3_config") => (3, false, false),
        ("deepspeed_configs", "zero3_bf16_cpuoffload_params") => (3, false, true),
        ("deepspeed_configs", "zero3_bf16_cpuoffload_all") | ("deepspeed", "ds_z3_offload_config") => {
            (3, true, true)
        }
        _ => return None,
    };
    let is_axolotls = folder == "deepspeed_configs";
    let device = |is_offloaded| json!({"device": if is_offloaded { "cpu" } else { "none" }});
    let mut zero = json!({
        "stage": stage,
        "overlap_comm": is_axolotls,
        "offload_optimizer": device(offloads_optimizer),
        "offload_param": device(offloads_params),
    });
    if stage == 3 {
        zero["reduce_bucket_size"] = "auto".into();
        zero["prefetch_bucket_size"] = "auto".into();
    }
    if stage == 3 && is_axolotls {
        for key in ["sub_group_size", "max_live_parameters", "max_reuse_distance"] {
            zero[key] = 0.into();
        }
    }
    Some(json!({"zero_optimization": zero}))
}

pub(super) fn set_stage(keys: &Keys, key: &str, stage: u64, reading: &mut Reading) -> Result<(), Error> {
    reading.settings.parallel = Some(match stage {
        1 => Parallel::Zero1,
        2 => Parallel::Zero2,
        3 => Parallel::Zero3,
        // Each card has all that stage 1 has on one card alone.
        0 => {
            if reading.given.gpus.or(reading.settings.gpus) > Some(1) {
                reading.not_modelled(&keys.path(key), "0", Gap::more);
            }
            Parallel::Zero1
        }
        _ => return Err(keys.wrong(key, &stage.to_string(), "0, 1, 2 or 3")),
    });
    Ok(())
}

/// Only stage 3 offloads weights.
pub(super) fn set_offloads(optimizer: bool, params: bool, reading: &mut Reading) {
    let parallel = reading.given.parallel.or(reading.settings.parallel);
    reading.settings.offload_optimizer =
        (optimizer && parallel.is_some_and(Parallel::is_deepspeed)).then_some(true);
    reading.settings.offload_params = (params && parallel == Some(Parallel::Zero3)).then_some(true);
}

fn read_sizes(zero: &mut Keys) -> Result<ZeroSizes, Error> {
    const WANTED: &str = "a whole number, such as 5e8";
    let own = ZeroSizes::default();
    let size_or_auto = |value: &Value| if value == "auto" { Some(None) } else { as_size(value).map(Some) };
    Ok(ZeroSizes {
        reduce_bucket_size: zero
            .read("reduce_bucket_size", size_or_auto, WANTED)?
            .unwrap_or(own.reduce_bucket_size),
        prefetch_bucket_size: zero
            .read("prefetch_bucket_size", size_or_auto, WANTED)?
            .unwrap_or(own.prefetch_bucket_size),
        overlap_comm: zero.is_true("overlap_comm")?,
        sub_group_size: zero.read("sub_group_size", as_size, WANTED)?.unwrap_or(own.sub_group_size),
        max_live_parameters: zero
            .read("max_live_parameters", as_size, WANTED)?
            .unwrap_or(own.max_live_parameters),
        max_reuse_distance: zero
            .read("max_reuse_distance", as_size, WANTED)?
            .unwrap_or(own.max_reuse_distance),
    })
}
