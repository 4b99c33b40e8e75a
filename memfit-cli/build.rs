//! Prepares what the binary embeds: two shared libraries, which Cargo cannot yet depend on, and the Python package.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    // Under the driver's name, it also answers whoever loads the driver.
    compile("null-cuda", "libcuda.so.1");
    compile("preload", "libmemfit.so");
    list_python();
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
        return std::fs::write(library, []).expect("OUT_DIR is writable");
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

/// Writes a Rust expression with each module's path and text. Bytecode that lies beside them is left out.
fn list_python() {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("python");
    let mut rows = String::new();
    for folder in ["hook", "memfit"] {
        println!("cargo::rerun-if-changed=python/{folder}");
        for entry in walkdir::WalkDir::new(root.join(folder)).sort_by_file_name() {
            let path = entry.expect("the Python package is readable").into_path();
            if path.extension().is_some_and(|extension| extension == "py") {
                let name = path.strip_prefix(&root).expect("it was found there");
                rows += &format!("({name:?}, include_str!({path:?})),\n");
            }
        }
    }
    let list = PathBuf::from(variable("OUT_DIR")).join("python.rs");
    std::fs::write(list, format!("&[{rows}]")).expect("OUT_DIR is writable");
}
