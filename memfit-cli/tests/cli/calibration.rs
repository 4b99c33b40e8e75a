//! How answers use a stored calibration, with a stand-in NVML. The Python tests make one.

use serde_json::{Value, json};

use crate::Sandbox;
use crate::stand_in::{self, RTX_4090};

const MIB: u64 = 1 << 20;
const FILE: &str = ".cache/memfit/calibration-nvidia-geforce-rtx-4090.json";
const SAMPLE: &str = include_str!("data/calibration-1.json");

/// A card with the sample's calibration, and an environment that answers as a Python with this PyTorch does.
fn machine(driver: &str, torch: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = sandbox.folder.path().to_str().unwrap().to_owned();
    stand_in::build(folder.as_ref(), &[RTX_4090], &[&format!("DRIVER=\"{driver}\"")]);
    sandbox.write(FILE, SAMPLE);
    sandbox.write_program("bin/python3", &format!("echo $0; echo {folder}/packages"));
    sandbox.write(format!("packages/torch-{torch}.dist-info/METADATA"), "");
    sandbox.with("LD_LIBRARY_PATH", &folder).with("CUDA_VISIBLE_DEVICES", "0").with("VIRTUAL_ENV", &folder)
}

/// The overhead in MiB, and the notes.
fn overhead(sandbox: &Sandbox, flags: &str) -> (u64, String) {
    let found: Value = sandbox.run(&format!("estimate smollm2-135m --json{flags}")).json();
    (found["overhead_bytes"].as_u64().unwrap() / MIB, found["notes"].to_string())
}

#[test]
fn a_calibration_is_used_and_named_for_pytorch_on_that_card() {
    let sandbox = machine("580.1", "2.16.0");
    let (measured, notes) = overhead(&sandbox, "");
    assert!(measured == 700 && notes.contains("driver 580.1 and PyTorch 2.16.0"), "{notes}");
    assert_eq!(overhead(&sandbox, " --gpus 2").0, 700 + 1024);
    for (flags, wanted) in
        [(" --overhead 1GiB", 1024), (" --gpu rtx-4090", 476), (" --engine llama.cpp", 476)]
    {
        let (used, notes) = overhead(&sandbox, flags);
        assert!(used == wanted && !notes.contains("calibrate"), "{flags}: {used} {notes}");
    }
}

#[test]
fn another_driver_or_pytorch_ends_it() {
    for (driver, torch) in [("590.2", "2.16.0"), ("580.1", "2.17.0")] {
        let (used, notes) = overhead(&machine(driver, torch), "");
        assert!(
            used == 476 && notes.contains(&format!("now has driver {driver} and PyTorch {torch}")),
            "{notes}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_is_passed_over_with_a_note() {
    let sandbox = machine("580.1", "2.16.0");
    for (text, words) in [
        (SAMPLE[..100].to_owned(), "cannot be read"),
        (json!({"memfit_calibration": 2}).to_string(), "later memfit"),
    ] {
        sandbox.write(FILE, &text);
        let (used, notes) = overhead(&sandbox, "");
        assert!(used == 476 && notes.contains(words), "{notes}");
    }
}

#[test]
fn calibrate_says_what_it_needs() {
    Sandbox::new().run("calibrate").assert_error("needs an NVIDIA GPU");
    machine("580.1", "2.16.0").run("calibrate").assert_error("pip install torch transformers");
}
