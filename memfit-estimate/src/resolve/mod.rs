//! Makes a [`Plan`] of a job, its model and its card. Each default that depends on those is given here, and nowhere else.

mod checks;
mod serving;

use crate::choice::Objective;
use crate::choice::{Head, Loss, Mode, Optimizer, Parallel};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, Job};
use crate::model::{Images, Model};
use crate::plan::{ALL_LINEAR, Lora, Plan, Server, Task, Training};

const DEFAULT_SEQ: u64 = 1024;
const DEFAULT_CONTEXT: u64 = 4096;
const DEFAULT_NEW_TOKENS: u64 = 64;
/// A compute capability.
const FIRST_WITH_FP8: (u8, u8) = (8, 9);
const LARGEST_SIDE: u64 = 1 << 16;

pub(crate) struct Resolved {
    /// The job with the defaults that apply to it written in, as an estimate reports it.
    pub(crate) job: Job,
    pub(crate) plan: Plan,
}

pub(crate) fn resolve(job: &Job, model: &Model, gpu: &Gpu) -> Result<Resolved, Error> {
    checks::check_settings(job)?;
    serving::check(job, model)?;
    checks::check_cards(job)?;
    let head = model.head(job.head)?;
    checks::check_model(job, model, head)?;

    let description = model.description();
    let mut job = Job { head: Some(head), expandable_segments: job.has_expandable_segments(), ..job.clone() };
    let mut plan = Plan {
        task: task(&mut job, model, head),
        head,
        classes: match head.objective() {
            Objective::Class => *job.classes.get_or_insert(description.classes),
            Objective::NextToken
            | Objective::EachToken
            | Objective::Span
            | Objective::Embedding
            | Objective::Maps => 0,
        },
        batch: job.batch,
        seq: 0,
        image: description.images.map_or(Ok([0; 2]), |images| image(&mut job, images))?,
        padded: job.padded,
        precision: job.precision,
        attention: None,
        lora: lora(&mut job),
        quantize: job.quantize,
        gpus: job.gpus,
        expandable_segments: job.expandable_segments,
        // A card that is given by its size alone is of no particular generation.
        has_fp8_kernels: gpu.name.is_none() || gpu.compute_capability.is_none_or(|own| own >= FIRST_WITH_FP8),
    };
    if description.is_transformer && model.has_config() && plan.runs_in_transformers() {
        job.attention = Some(model.attention(job.attention)?);
        plan.attention = job.attention;
    }
    if let Some(positions) = description.text {
        let usual = if job.mode == Mode::Serve { DEFAULT_CONTEXT } else { DEFAULT_SEQ };
        plan.seq = *job.seq.get_or_insert(positions.room_before(plan.tokens_fed_back()).clamp(1, usual));
        positions.check(&plan)?;
    }
    checks::check_card(&plan, gpu)?;
    Ok(Resolved { job, plan })
}

fn task(job: &mut Job, model: &Model, head: Head) -> Task {
    match job.mode {
        Mode::Train => Task::Train(training(job, head)),
        Mode::Infer => Task::Infer,
        Mode::Generate => Task::Generate { new_tokens: *job.new_tokens.get_or_insert(DEFAULT_NEW_TOKENS) },
        Mode::Serve => {
            if job.gpus > 1 {
                job.parallel = Some(Parallel::Tensor);
            }
            let engine = serving::engine(job, model);
            job.engine = Some(engine);
            Task::Serve(Server { engine, cache_dtype: job.cache_dtype })
        }
    }
}

fn training(job: &mut Job, head: Head) -> Training {
    if job.gpus > 1 {
        job.parallel.get_or_insert(Parallel::Ddp);
    }
    let loss = job.loss.unwrap_or(Loss::Full);
    // Only this head has a choice to report.
    job.loss = (head == Head::CausalLm).then_some(loss);
    // A SLEAP model names its trainer: sleap-nn, whose Lightning loop keeps only the loss.
    let has_trainer = head.is_sleap();
    Training {
        optimizer: *job.optimizer.get_or_insert(Optimizer::AdamW),
        loss,
        checkpointing: job.checkpointing,
        accumulate: job.accumulate,
        keep_outputs: *job.keep_outputs.get_or_insert(!has_trainer),
        parallel: job.parallel,
        offload_optimizer: job.offload_optimizer,
        sync_batchnorm: job.sync_batchnorm,
    }
}

fn lora(job: &mut Job) -> Option<Lora> {
    let rank = job.lora_rank?;
    if job.lora_targets.is_empty() {
        job.lora_targets.push(ALL_LINEAR.to_owned());
    }
    Some(Lora { rank, targets: job.lora_targets.clone() })
}

fn image(job: &mut Job, images: Images) -> Result<[u64; 2], Error> {
    let size = *job.image.get_or_insert(images.size);
    if images.is_fixed && size != images.size {
        let [height, width] = images.size;
        let problem = format!(
            "must be {height}x{width} for this model; for another size, give a config.json with that \"image_size\""
        );
        return Err(Error::setting(Field::Image, problem));
    }
    if size.iter().any(|side| !(1..=LARGEST_SIDE).contains(side)) {
        let problem = format!("has a side of 0 or above {LARGEST_SIDE}; give its size in pixels");
        return Err(Error::setting(Field::Image, problem));
    }
    Ok(size)
}
