//! Options that cannot be measured here, held against the arithmetic of their libraries.

use memfit_estimate::{Attention, Estimate, Job, Loss, Model, Optimizer, Parallel, Precision};

use crate::{MIB, assert_says, unlimited};

fn llama(job: &Job) -> Estimate {
    unlimited(&Model::builtin("llama-3.1-8b").unwrap(), job).unwrap()
}

fn bf16() -> Job {
    Job::train().seq(64).precision(Precision::Bf16).optimizer(Optimizer::AdamWFused)
}

#[test]
fn each_zero_stage_shards_more() {
    let stages = [Parallel::Zero1, Parallel::Zero2, Parallel::Zero3]
        .map(|stage| llama(&bf16().gpus(8).parallel(stage)));
    assert!(stages.is_sorted_by(|a, b| a.peak_allocated_bytes > b.peak_allocated_bytes));
    for stage in stages {
        // An fp32 copy of the weights, and Adam's two moments.
        assert!(stage.breakdown.optimizer_state_bytes.abs_diff(stage.params * 12 / 8) < 50 * MIB);
        assert!(stage.approximate && stage.host_bytes.is_none());
        assert_eq!(stage.overhead_bytes, (750 + 1024) * MIB);
    }
}

#[test]
fn an_offloaded_optimizer_moves_to_the_host() {
    let got = llama(&bf16().gpus(4).parallel(Parallel::Zero2).offload_optimizer(true));
    assert_eq!(got.breakdown.optimizer_state_bytes, 0);
    assert!((16..=18).contains(&(got.host_bytes.unwrap() / got.params)));
}

#[test]
fn a_chunked_loss_never_has_all_logits() {
    let job = bf16().seq(8192).lora_rank(8).checkpointing(true);
    let full = llama(&job);
    let chunked = llama(&job.loss(Loss::Chunked));
    let logits = 8192 * 128_256 * 2;
    assert!(full.breakdown.logits_bytes > logits && chunked.breakdown.logits_bytes < logits / 4);
}

#[test]
fn flash_attention_needs_no_mask_for_padding() {
    let job = bf16().batch(2).seq(8192).lora_rank(8).padded(true);
    let activations = |job: &Job| llama(job).breakdown.activations_bytes;
    assert!(activations(&job) > activations(&job.clone().attention(Attention::Flash)) + 32 * 2 * 8192 * 8192);
}

#[test]
fn only_synchronized_batch_norms_need_more_on_more_cards() {
    let model = Model::torchvision("resnet18").unwrap();
    let levels = |gpus, is_synchronized| {
        let job = Job::train().batch(2).image([64, 64]).gpus(gpus).sync_batchnorm(is_synchronized);
        unlimited(&model, &job).unwrap().curve.iter().map(|point| point.allocated_bytes).sum::<u64>()
    };
    // Each norm gathers the statistics of every card.
    assert!(levels(4096, true) > levels(2, true));
    assert_eq!(levels(4096, false), levels(2, false));
}

#[test]
fn settings_that_clash_are_refused_with_a_fix() {
    let model = Model::builtin("gpt2").unwrap();
    let cases = [
        (Job::train().parallel(Parallel::Fsdp), "add `gpus`"),
        (Job::train().gpus(2).offload_optimizer(true), "add `parallel` zero2"),
        (Job::train().gpus(2).sync_batchnorm(true), "finds no batch norm"),
        (Job::train().attention(Attention::Flash), "needs 16 bits"),
    ];
    cases.iter().for_each(|(job, words)| assert_says(&unlimited(&model, job).unwrap_err(), words));
}
