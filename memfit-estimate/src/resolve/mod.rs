//! Makes a [`Plan`] of a job, its model and its card. Each default that depends on those is given here, and nowhere else.

mod checks;
mod engines;
mod serving;
mod trainer;
mod training;

use crate::arithmetic::LARGEST_SIZE;
use crate::choice::{Autocast, Engine, Head, Mode, Objective, Precision, Quantization, Torch, Trainer};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, Job};
use crate::model::{Images, Model};
use crate::plan::{Picture, Pipeline, Plan, Task};
use crate::serve::vllm;

const DEFAULT_SEQ: u64 = 1024;
const DEFAULT_CONTEXT: u64 = 4096;
const DEFAULT_NEW_TOKENS: u64 = 64;
/// transformers' example script for speech keeps clips up to this length.
const DEFAULT_AUDIO_SECONDS: u64 = 20;
const LARGEST_SIDE: u64 = 1 << 16;

pub(crate) struct Resolved {
    /// The job with the defaults that apply to it written in, as an estimate reports it.
    pub(crate) job: Job,
    pub(crate) plan: Plan,
}

pub(crate) fn resolve(job: &Job, model: &Model, gpu: &Gpu) -> Result<Resolved, Error> {
    let job = &trainer::with_defaults(job, model)?;
    checks::check_settings(job)?;
    serving::check(job, model, gpu)?;
    checks::check_cards(job)?;
    let head = model.head(job.head)?;
    checks::check_model(job, model, head)?;

    let description = model.description();
    let mut job = Job { head: Some(head), expandable_segments: job.has_expandable_segments(), ..job.clone() };
    if (job.upcast || job.trainer == Some(Trainer::Axolotl)) && !model.is_recorded() {
        job.torch.get_or_insert(Torch::V2_13);
    }
    let (precision, half_autocast) = precision(&job);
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
        images: 0,
        picture: Picture::default(),
        freezes_tower: job.freeze_tower,
        audio_seconds: match model.profile() {
            Some(profile) if profile.reads_sound => *job.audio_seconds.get_or_insert(DEFAULT_AUDIO_SECONDS),
            _ => 0,
        },
        pipeline: Pipeline {
            cache_latents: job.cache_latents,
            offload_models: job.offload_models,
            vae_slicing: job.vae_slicing,
            vae_tiling: job.vae_tiling,
        },
        padded: job.padded,
        precision,
        half_autocast,
        attention: None,
        lora: training::lora(&mut job, model)?,
        quantize: job.quantize,
        double_quant: job.quantize == Some(Quantization::Nf4) && *job.double_quant.get_or_insert(true),
        upcast: job.upcast,
        fp32_names: Vec::new(),
        liger: job.liger && trainer::has_liger_kernels(model),
        train_only: training::train_only(&job)?,
        gpus: job.gpus,
        expandable_segments: job.expandable_segments,
        has_grouped_kernel: job.torch != Some(Torch::V2_13),
        has_fp8_kernels: gpu.has_fp8(),
    };
    if job.engine == Some(Engine::Vllm) {
        plan.precision = vllm::precision(plan.precision, model, gpu);
    }
    if description.is_transformer && model.has_config() && plan.runs_in_transformers() {
        job.attention = Some(model.attention(job.attention)?);
        plan.attention = job.attention;
    }
    plan.padded = trainer::has_mask(&job, model, gpu);
    plan.fp32_names = trainer::fp32_names(&job);
    if model.has_tower() {
        add_images(&mut job, model, &mut plan)?;
    }
    // Each image has a token after it, which tells it from the next.
    let of_images = plan.images.saturating_mul(plan.picture.tokens + 1);
    if let Some(positions) = description.text {
        let usual = if job.mode == Mode::Serve { DEFAULT_CONTEXT } else { DEFAULT_SEQ };
        plan.seq = *job.seq.get_or_insert(
            positions
                .room_before(plan.tokens_fed_back())
                .clamp(1, usual)
                .saturating_add(of_images)
                .min(LARGEST_SIZE),
        );
        if plan.seq < of_images {
            let problem = format!(
                "is {}, and it includes the images, of {} tokens each; use {of_images} or more, or smaller images",
                plan.seq, plan.picture.tokens
            );
            return Err(Error::setting(Field::Seq, problem));
        }
        positions.check(&plan)?;
    }
    checks::check_card(&plan, gpu)?;
    Ok(Resolved { job, plan })
}

/// The plan's precision, and the autocast of weights that are in 16 bits themselves.
fn precision(job: &Job) -> (Precision, Option<Precision>) {
    let has_fp32_weights = job.precision.weight_bytes() == 4;
    match job.autocast {
        None => (job.precision, None),
        Some(Autocast::Off) if has_fp32_weights => (Precision::Fp32, None),
        Some(Autocast::Bf16) if has_fp32_weights => (Precision::AmpBf16, None),
        Some(Autocast::Fp16) if has_fp32_weights => (Precision::AmpFp16, None),
        Some(Autocast::Off) => (job.precision, None),
        Some(Autocast::Bf16) => (job.precision, Some(Precision::Bf16)),
        Some(Autocast::Fp16) => (job.precision, Some(Precision::Fp16)),
    }
}

fn task(job: &mut Job, model: &Model, head: Head) -> Task {
    match job.mode {
        Mode::Train => Task::Train(training::training(job, model, head)),
        Mode::Infer => Task::Infer,
        Mode::Generate if head == Head::Diffusion => Task::Generate { new_tokens: 1 },
        Mode::Generate => Task::Generate { new_tokens: *job.new_tokens.get_or_insert(DEFAULT_NEW_TOKENS) },
        Mode::Serve => Task::Serve(serving::server(job, model)),
    }
}

/// The images in each sequence of a model with a tower.
fn add_images(job: &mut Job, model: &Model, plan: &mut Plan) -> Result<(), Error> {
    if job.image.is_some() {
        job.images.get_or_insert(1);
    }
    plan.images = job.images.unwrap_or(0);
    if plan.images == 0 {
        job.image = None;
        return Ok(());
    }
    let recorded_size = model.profile().and_then(|profile| profile.tower_image);
    let size =
        recorded_size.or(model.processor().map(|processor| processor.usual_size())).unwrap_or_default();
    plan.image = image(job, Images { channels: 3, size, is_fixed: false })?;
    plan.picture = match model.recordings() {
        Some(recordings) => Picture { tokens: recordings.image_tokens(plan.image)?, ..Picture::default() },
        None => model.processor().map(|processor| processor.process(plan.image)).unwrap_or_default(),
    };
    Ok(())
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
