//! `memfit rehearse` without PyTorch: the null runtime as C sees it, and how a rehearsal fails.

use crate::hog::HOG;
use crate::{Outcome, Sandbox};

fn rehearse(sandbox: &Sandbox, flags: &str, line: &str) -> Outcome {
    let words = flags.split(' ').chain(["--", "/bin/sh", "-c", line]);
    sandbox.command().env("PATH", "/usr/bin:/bin").arg("rehearse").args(words).output().unwrap().into()
}

#[test]
fn a_program_sees_the_chosen_card_and_fills_it() {
    let sandbox = Sandbox::new();
    sandbox.compile("card", include_str!("null_gpu.c"));
    let outcome = rehearse(&sandbox, "--gpu t4 --overhead 913MiB --gpus 2 --bare .", "./card");
    let wanted = "CUDA 12: NVIDIA T4, 14913 MiB, 7.5, 40\nCUDA 13: NVIDIA T4, 14913 MiB, 7.5, 40\n\
                  2 cards by NVML\n14 blocks, then status 2 with 0 MiB free\ncopied 42\nroom again: 0\n";
    assert_eq!(outcome.stdout, wanted, "{outcome:?}");
}

#[test]
fn a_rehearsal_has_a_limit_on_host_memory_and_says_when_it_gets_there() {
    let (sandbox, hog) = (Sandbox::new(), format!("exec {} +200 S", HOG.display()));
    rehearse(&sandbox, "--gpu t4 --protect none --limit 50MiB", &hog).assert_error("ended at 50 MiB");
    let search = sandbox.shell("search --rehearse --gpu t4 --protect none --limit 50MiB", &hog).output();
    Outcome::from(search.unwrap()).assert_error("ended at 50 MiB");
    let files =
        rehearse(&sandbox, "--gpu t4 --limit 50MiB", "head -c 80M /dev/zero > /dev/shm/data; sleep 60");
    assert!(
        files.stderr.contains("ended at 50 MiB") || files.stderr.contains("nothing was run"),
        "{files:?}"
    );
}

#[test]
fn what_goes_wrong_is_named_and_gives_no_verdict() {
    let (sandbox, flags) = (Sandbox::new(), "--gpu t4 --protect none");
    let failed = rehearse(&sandbox, flags, "echo no such data set; exit 3");
    ["failed with status 3", "no such data set"].into_iter().for_each(|words| failed.assert_error(words));
    rehearse(&sandbox, &format!("{flags} --timeout 100ms"), "sleep 600").assert_error("hit --timeout");
    rehearse(&sandbox, &format!("{flags} --timeout 0s"), "touch ran").assert_error("above 0");
    sandbox.run(&format!("rehearse {flags} -- ./missing")).assert_error("cannot run \"./missing\"");
    rehearse(&sandbox, &format!("{flags} --snapshot no/folder"), "touch ran")
        .assert_error("--snapshot no/folder");
    rehearse(&sandbox, &format!("{flags} --snapshot a --summary a"), "touch ran").assert_error("two outputs");
    assert!(!sandbox.folder.path().join("ran").exists());
}

#[test]
fn what_is_no_notebook_to_run_is_refused_with_the_fix() {
    let sandbox = Sandbox::new();
    sandbox.run("rehearse --gpu t4 python train.py").assert_error("as in: -- python …");
    sandbox.run("rehearse train.py").assert_error("as in: -- python train.py");
    sandbox.run("rehearse train.py 100").assert_error("as in: -- python train.py");
    sandbox.run("rehearse missing.ipynb").assert_error("missing.ipynb: cannot read it");
    for (text, words) in [
        ("print(1)", "not JSON"),
        (r#"{"worksheets": []}"#, "nbformat 4"),
        (
            r#"{"cells": [{"cell_type": "code"}], "metadata": {"kernelspec": {"language": "R"}}}"#,
            "only Python",
        ),
        ("\u{feff}{\"cells\": [{\"cell_type\": \"code\"}]}", "pip install torch ipython"),
    ] {
        sandbox.write("a.ipynb", text);
        sandbox.run("rehearse a.ipynb").assert_error(words);
    }
}
