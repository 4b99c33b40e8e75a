//! The JSON of `memfit probe`.

use memfit_probe::{DriverReport, Gpu, Gpus, Host, Reading};
use serde_json::{Map, Value, json};

const SCHEMA: u32 = 1;

pub(crate) fn probe(host: &Host, gpus: &Gpus) -> Value {
    json!({
        "schema": SCHEMA,
        "host": host_json(host),
        "gpus": gpus.all.iter().map(gpu_json).collect::<Value>(),
        "unreadable": gpus.unreadable(),
        "drivers": gpus.drivers.iter().map(driver_json).collect::<Value>(),
        "notes": gpus.notes,
    })
}

fn host_json(host: &Host) -> Value {
    let readings = [
        ("total", &host.total),
        ("available", &host.available),
        ("limit", &host.limit),
        ("machine_total", &host.machine_total),
        ("machine_available", &host.machine_available),
        ("swap_total", &host.swap_total),
        ("swap_free", &host.swap_free),
        ("shm_total", &host.shm_total),
        ("shm_free", &host.shm_free),
    ];
    with_readings(json!({}), &readings)
}

fn gpu_json(gpu: &Gpu) -> Value {
    let facts = json!({
        "index": gpu.index,
        "hidden_because": gpu.hidden_because,
        "name": gpu.name,
        "vendor": gpu.vendor,
        "kind": gpu.kind,
        "uuid": gpu.uuid,
        "pci_id": gpu.pci_id,
        "compute_capability": gpu.compute_capability,
        "driver_version": gpu.driver_version,
        "drivers": gpu.drivers,
    });
    let readings =
        [("total", &gpu.total), ("reserved", &gpu.reserved), ("used", &gpu.used), ("free", &gpu.free)];
    let mut object = with_readings(facts, &readings);
    object["processes"] = match &gpu.processes {
        Ok(all) => all
            .iter()
            .map(|process| with_readings(json!({"pid": process.pid}), &[("used", &process.used)]))
            .collect(),
        Err(reason) => {
            object["missing"]["processes"] = reason.to_string().into();
            Value::Null
        }
    };
    object
}

fn driver_json(report: &DriverReport) -> Value {
    let reason = report.devices.as_ref().err();
    json!({
        "name": report.driver,
        "devices": report.devices.as_ref().ok(),
        "failed": matches!(reason, Some(memfit_probe::Error::Failed(_))),
        "reason": reason.map(ToString::to_string),
    })
}

/// Adds each reading as `NAME_bytes`, with its source under `sources` or its reason under `missing`.
fn with_readings(mut object: Value, readings: &[(&str, &Reading)]) -> Value {
    let mut sources = Map::new();
    let mut missing = Map::new();
    for (name, reading) in readings {
        let field = format!("{name}_bytes");
        object[&field] = reading.bytes().into();
        if reading.bytes().is_some() { &mut sources } else { &mut missing }
            .insert(field, reading.origin().into());
    }
    object["sources"] = sources.into();
    object["missing"] = missing.into();
    object
}
