//! `memfit search`: a trial fits only if it did the work, at that batch.

use serde_json::{Value, json};

use crate::batch::{CARD, OOM, curve, search};
use crate::{Outcome, Sandbox};

/// What Python's hook would report.
fn work(fields: &Value) -> String {
    format!("echo '{}' >> $MEMFIT_EVENTS", json!({"work": fields}))
}

/// The messages, whichever way they were wrapped.
fn said(outcome: &Outcome) -> String {
    outcome.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_answer(outcome: &Outcome, status: i32, stdout: &str, words: &str) {
    assert!(
        (outcome.status, outcome.stdout.trim()) == (status, stdout) && said(outcome).contains(words),
        "{outcome:?}"
    );
}

#[test]
fn a_job_that_does_nothing_gets_an_error_with_its_last_words() {
    let sandbox = Sandbox::new();
    let done = sandbox.with_batches("search", "echo already trained");
    assert_answer(&done, 2, "", "the peak did not grow from batch 1 to 65535");
    assert!(done.stderr.contains("already trained"));
    assert_eq!(sandbox.run("cache list --json").json()["entries"], json!([]));

    let idle = format!("{}; echo 'training failed: no data'", work(&json!({"steps": 0})));
    assert_answer(&search("--max 64", &idle), 2, "", "no trial made a step");
}

#[test]
fn a_crash_behind_a_pipe_stops_the_search() {
    let traceback = r#"printf 'Traceback (most recent call last):\n  File "<string>", line 1\nModuleNotFoundError: No module named x\n' | tee log"#;
    let unseen = format!("echo '{}' >> $MEMFIT_EVENTS", json!({"exception": "KeyError: 'label'"}));
    for (script, words) in
        [(traceback, "ModuleNotFoundError"), (&unseen, "KeyError"), ("sh -c nosuchtool | cat", "not found")]
    {
        let done = search("--max 64", script);
        assert_answer(&done, 2, "", "batch 8 crashed, though the command exited with 0");
        assert!(done.stderr.contains(words), "{done:?}");
    }
    let outlived = format!("{unseen}; {}; {}", work(&json!({})), curve("10 * b"));
    assert_eq!(search("", &outlived).stdout, "95\n");
}

#[test]
fn a_healthy_job_may_print_errors_and_speak_of_memory() {
    for words in ["ValueError: bad sample 7, skipped\nepoch done", "The old wizard had run out of memory"] {
        assert_eq!(search("", &format!("{}; echo '{words}'", curve("10 * b"))).stdout, "95\n");
    }
}

#[test]
fn an_oom_behind_a_pipe_is_too_large() {
    assert_answer(&search("", &format!("[ $b -le 10 ] || ({OOM}) | cat")), 0, "10", "pipefail");
}

#[test]
fn a_job_that_falls_back_to_the_cpu_says_nothing_of_the_card() {
    let (told, silent) =
        ("echo 'CUDA is not available, falling back to CPU'", work(&json!({"steps": 3, "on_cpu": true})));
    for script in [told, &silent] {
        assert_answer(&search("", script), 2, "", "ran on the CPU");
    }
    assert_answer(&Sandbox::new().with_batches("search", told), 2, "", "The job found no GPU");
    let above_20 = format!("if [ $b -le 20 ]; then {}; else {silent}; fi", curve("10 * b"));
    assert_answer(&search("", &above_20), 0, "20", "Batch 21 ran on the CPU");
    assert_eq!(search("--limit 1GiB --max 8", &silent).stdout, "8\n");
}

#[test]
fn a_batch_that_caught_an_oom_and_went_on_smaller_is_too_large() {
    let told = "echo CUDA out of memory at batch $b\\; starting over at $((b / 2))";
    for caught in [told, &work(&json!({"met_oom": true}))] {
        let script =
            format!(r#"[ $b -le 20 ] || {caught}; echo '{{"done": true}}' >> $MEMFIT_EVENTS; sleep 60"#);
        assert_answer(&search("--max 128", &script), 0, "20", "The job caught that");
    }
}

#[test]
fn a_data_set_that_is_smaller_than_the_card_ends_the_search() {
    let [stepped, idle] = [3, 0].map(|steps| work(&json!({"steps": steps})));
    let dropped = format!("if [ $b -le 50 ]; then {stepped}; else {idle}; fi; {}", curve("100"));
    assert_answer(&search("", &dropped), 0, "50", "Batch 51 made no optimizer step");

    let whole = search("--json", &curve("100 + 10 * (b < 50 ? b : 50)"));
    assert!(said(&whole).contains("the whole data set"), "{whole:?}");
    assert_eq!((&whole.json()["batch"], &whole.json()["limited_by"]), (&json!(50), &json!("flat_peak")));
}

#[test]
fn a_model_that_cannot_train_on_one_sample_is_got_past() {
    let one = "echo 'ValueError: Expected more than 1 value per channel when training, got input size [1, 3]' >&2; exit 1";
    let up_to =
        |most: u64| search("", &format!("[ $b -le {most} ] || {{ {OOM}; }}; [ $b -gt 1 ] || {{ {one}; }}"));
    assert_answer(&up_to(5), 0, "5", "too small to train on");
    assert_answer(&up_to(1), 1, "", "not even batch 2");
}

#[test]
fn an_answer_that_is_only_the_maximum_says_so_and_keeps_a_better_one() {
    let sandbox = Sandbox::new();
    let run =
        |flags: &str| sandbox.with_batches(&format!("search {CARD} --limit 1GiB {flags}"), &curve("10 * b"));
    assert_eq!(run("--json").json()["limited_by"], "trials");
    assert_answer(&run("--max 16"), 0, "16", "only the most allowed (--max)");
    assert_eq!(run("--max 16 --json").json()["limited_by"], "max");
    assert_eq!(sandbox.run("cache list --json").json()["entries"][0]["entry"]["batch"], 95);
}

#[test]
fn the_default_maximum_is_within_cudas_grid() {
    assert_eq!(search("", &curve("b / 100")).stdout, "65535\n");
}
