//! Finding a Python that can record. A shell script stands in for it; the Python tests run the real one.

use std::os::unix::fs::PermissionsExt;

use crate::Sandbox;

/// An environment with these `packages`, whose Python answers the probe and fails at anything else.
fn with_environment(packages: &[&str], library: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", r#"{"model_type": "whisper"}"#);
    for package in packages {
        sandbox.write(format!("env/site/{package}-1.0.dist-info/METADATA"), "");
    }
    sandbox.write(format!("env/site/torch/lib/{library}"), "");
    let root = sandbox.folder.path().join("env");
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = -c ] || {{ echo 'ImportError: it is broken' >&2; exit 1; }}\necho {0}/bin/python\necho {0}/site\n",
        root.display()
    );
    std::fs::set_permissions(sandbox.write("env/bin/python", &script), PermissionsExt::from_mode(0o755))
        .unwrap();
    sandbox.with("VIRTUAL_ENV", &root.to_string_lossy())
}

#[test]
fn with_no_python_one_line_says_what_to_install() {
    let sandbox = with_environment(&["torch"], "libtorch_cuda.so");
    sandbox.write("timm.json", r#"{"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {}}"#);
    let cases = [
        ("config.json", "pip install torch transformers peft"),
        ("gpt2 --rehearse", "pip install torch transformers peft"),
        ("timm.json", "pip install torch timm"),
        ("sdxl", "pip install torch diffusers"),
        ("config.json --python env", "-m pip install transformers"),
        ("config.json --python nowhere", "--python nowhere: cannot run it"),
        ("gpt2 --rehearse --mode serve", "--rehearse cannot record serving"),
    ];
    for (arguments, words) in cases {
        let got = sandbox.run(&format!("estimate {arguments} --gpu t4"));
        got.assert_error(words);
        assert_eq!(got.stderr.lines().count(), 1, "{got:?}");
    }
}

#[test]
fn pytorch_for_the_cpu_cannot_record() {
    let sandbox = with_environment(&["torch", "transformers"], "libtorch_cpu.so");
    sandbox.run("estimate config.json --gpu t4").assert_error("PyTorch for CUDA");
    sandbox.run("estimate config.json --gpu t4 --python env").assert_error("PyTorch for the CPU alone");
}

#[test]
fn a_python_that_fails_is_quoted_and_nothing_is_remembered() {
    let sandbox =
        with_environment(&["torch", "transformers"], "libtorch_cuda.so").with("MEMFIT_CACHE_DIR", "cache");
    let got = sandbox.run("estimate config.json --gpu t4");
    assert!(got.status == 2 && got.stderr.contains("(ImportError: it is broken)"), "{got:?}");
    assert!(!sandbox.folder.path().join("cache").exists());
}
