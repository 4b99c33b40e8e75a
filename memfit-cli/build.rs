//! Prepares what the binary embeds: two shared libraries, which Cargo cannot yet depend on, and the Python package.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    // Under the driver's name, it also answers whoever loads the driver.
    compile("null-cuda", "libcuda.so.1");
    compile("preload", "libmemfit.so");
    stage_python();
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn compile(folder: &str, name: &str) {
    println!("cargo::rerun-if-changed={folder}");
    let library = PathBuf::from(variable("OUT_DIR")).join(name);
    // PyTorch's CUDA wheels are for glibc on 64-bit Linux. Elsewhere the file is empty.
    let target =
        ["CARGO_CFG_TARGET_OS", "CARGO_CFG_TARGET_ENV", "CARGO_CFG_TARGET_POINTER_WIDTH"].map(variable);
    if target != ["linux", "gnu", "64"] {
        return fs::write(library, []).expect("OUT_DIR is writable");
    }

    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(format!("{folder}/lib.rs")).arg(format!("--crate-name={}", folder.replace('-', "_")));
    rustc.args(["--crate-type=cdylib", "--edition=2024", "--cap-lints=warn"]);
    rustc.args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg(format!("-Clink-arg=-Wl,-soname,{name}"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.args(["--target", &variable("TARGET"), "-o"]).arg(library).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "rustc failed on {folder}: {status:?}");
}

/// Copies the Python sources to where `include_dir!` embeds them. That macro has no filter, so on the real folder it
/// would embed `__pycache__` too, and it does not notice a new file.
fn stage_python() {
    let staged = PathBuf::from(variable("OUT_DIR")).join("python");
    // A module that has been removed must not stay behind.
    let _ = fs::remove_dir_all(&staged);
    for folder in ["python/hook", "python/memfit"] {
        println!("cargo::rerun-if-changed={folder}");
        for entry in walkdir::WalkDir::new(folder) {
            let source = entry.expect("the Python package is readable").into_path();
            if source.extension().is_some_and(|extension| extension == "py") {
                let copy = staged.join(source.strip_prefix("python").expect("it was found there"));
                fs::create_dir_all(copy.parent().expect("it is in a package")).expect("OUT_DIR is writable");
                fs::copy(&source, copy).expect("OUT_DIR is writable");
            }
        }
    }
}
