//! `memfit estimate`.

mod advice;
mod settle;
mod sweep;
mod variants;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use memfit_estimate::sleap::{Formula, Training};
use memfit_estimate::{Error, Estimate, Gpu, Model, Precision, Verdict, estimate, required_bytes};
use serde::Serialize;

pub(crate) use self::advice::Suggestion;
pub(crate) use self::sweep::{Over, Point, Sweep};
pub(crate) use self::variants::{Comparison, Row};
use super::{Answer, status_of};
use crate::card::Device;
use crate::flags::{CardFlags, JobFlags, SleapFlags, in_terms_of_flags};
use crate::largest::{self, Largest};
use crate::source::{self, Source, Subject};
use crate::{joined, machine, render};

const CARDS_TO_SUGGEST: usize = 3;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  LoRA on one card:
    memfit estimate llama-3.2-3b --seq 2048 --precision bf16 --lora-rank 16 --gpu rtx-4090
  QLoRA on any 16 GiB card:
    memfit estimate mistral-7b --precision bf16 --quantize nf4 --lora-rank 16 --gpu 16GiB
  A model from the hub, on this machine's GPU:
    memfit estimate HuggingFaceTB/SmolLM2-135M-Instruct --batch 8 --seq 1024
  Sharded over eight cards, at each sequence length:
    memfit estimate llama-3.1-8b --precision bf16 --gpus 8 --parallel fsdp --sweep seq --gpu h100
  A SLEAP model, or one of torchvision's:
    memfit estimate sleap:unet --head bottom-up --image 768x1024 --output-stride 2 --gpu 12GiB
    memfit estimate torchvision:resnet50 --batch 64 --image 224 --gpu 12GiB
  Serving, from a checkpoint or from a repository of GGUF files:
    memfit estimate llama-3.1-8b --mode serve --engine vllm --seq 32k --gpu rtx-4090
    memfit estimate unsloth/Qwen3-8B-GGUF --mode serve --gpu 12GiB
  Generation, for a script:
    memfit estimate qwen3-8b --mode generate --seq 8k --precision bf16 --gpu l4 --json

Exit status: 0 if the job fits or is tight, or there is no card to judge by; 1 if it does not fit; 2 on an error; \
3 if it is unknown, since something is not modelled or the GPU cannot be read."
)]
pub(crate) struct Args {
    /// A name from "memfit list models"; a config.json, a weights file or their folder; a hub id as OWNER/NAME;
    /// or SLEAP's training config or labels file
    model: PathBuf,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Print only the largest batch that fits with the headroom
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,

    /// List changes that save memory, even if the job fits
    #[arg(long, conflicts_with_all = ["quiet", "formula"])]
    advise: bool,

    /// Show what the job needs at other sizes
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["quiet", "formula"])]
    sweep: Option<Over>,

    #[command(flatten)]
    job: JobFlags,

    #[command(flatten)]
    card: CardFlags,

    #[command(flatten)]
    sleap: SleapFlags,
}

/// All that the command found. This is its JSON, and what its text is made from.
#[derive(Serialize)]
pub(crate) struct Findings {
    pub(crate) model: FoundModel,
    pub(crate) device: Option<Device>,
    pub(crate) sleap: Option<Sleap>,
    pub(crate) required_bytes: u64,
    #[serde(flatten)]
    pub(crate) largest: Largest,
    /// Only looked for if there is no card, or the job does not fit it.
    pub(crate) smallest_gpus: Option<Vec<Gpu>>,
    /// Their place is taken by these for a lower bound: no smaller card will do, and these may not either.
    pub(crate) gpus_not_ruled_out: Option<Vec<Gpu>>,
    /// Why this machine's GPU cannot be read.
    pub(crate) unreadable_gpu: Option<String>,
    /// A command that would tell what this estimate cannot.
    pub(crate) settle_with: Option<String>,
    /// Only looked for on request, or if the job does not fit with its headroom.
    pub(crate) advice: Option<Vec<Suggestion>>,
    pub(crate) sweep: Option<Sweep>,
    /// The settings that the user gave, as flags.
    #[serde(skip)]
    pub(crate) given: Vec<String>,
    /// Those that took their default.
    pub(crate) assumed: Vec<String>,
    #[serde(flatten)]
    pub(crate) estimate: Estimate,
}

#[derive(Serialize)]
pub(crate) struct Sleap {
    #[serde(flatten)]
    pub(crate) training: Training,
    /// `None` if only the crop's size is known, and not the frames'.
    pub(crate) formula: Option<Formula>,
}

#[derive(Serialize)]
pub(crate) struct FoundModel {
    pub(crate) name: String,
    pub(crate) family: String,
    pub(crate) source: Source,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let (subject, source) = source::find(&args.model, args.job.mode(), args.job.engine)?;
    let mut training = None;
    let ram = || machine::probe().host().available.bytes();
    let model = match subject {
        Subject::Model(_) | Subject::Variants(_) if args.sleap.is_any_given() => {
            bail!("the SLEAP flags need a SLEAP model: sleap:BACKBONE, a training config or a .slp file")
        }
        Subject::Variants(variants) => return variants::run(args, variants),
        Subject::Model(model) => model,
        Subject::Sleap(read) => {
            let training = training.insert(args.sleap.apply(*read, &args.job)?);
            if args.sleap.formula {
                return only_the_formula(&training.formula(ram())?, args.json);
            }
            training.model()?
        }
    };
    let mut job = args.job.job_for(&model);
    if let Some(training) = &training {
        // The network gets its input only after cropping, scaling and padding.
        (job.batch, job.image, job.classes) = (training.job().batch, None, None);
    }
    let name = args.model.display().to_string();
    let card = args.card.card()?;
    let budget = args.card.budget_on(card.gpu.clone());
    let mut estimate = match estimate(&model, &job, &budget) {
        Err(error @ Error::Config { .. }) => return Err(error).context(name),
        result => result?,
    };
    estimate.notes =
        card.notes.iter().cloned().chain(estimate.notes.iter().map(|note| in_terms_of_flags(note))).collect();

    estimate.not_modelled.iter_mut().for_each(|gap| gap.what = in_terms_of_flags(&gap.what));
    estimate.verdict = card.qualify(estimate.verdict);
    let settle_with = settle::command(&name, &estimate, &card);
    if args.quiet {
        let open = render::open_question(&estimate, card.unreadable.as_deref(), settle_with.as_deref());
        return only_the_batch(largest::find(&model, &estimate, &budget), estimate.verdict, &open);
    }
    let wants_card = estimate.verdict == Verdict::DoesNotFit || budget.gpu.capacity_bytes.is_none();
    let wants_advice = args.advise || matches!(estimate.verdict, Verdict::Tight | Verdict::DoesNotFit);
    // The searches are independent, and each takes ten estimates or more.
    let (advice, largest, required, cards) = std::thread::scope(|scope| {
        let advice = scope.spawn(|| {
            wants_advice.then(|| advice::suggestions(&model, &estimate, &budget, training.as_ref()))
        });
        let largest = scope.spawn(|| largest::find(&model, &estimate, &budget));
        let required = required_bytes(&model, &job, &budget);
        let smallest = wants_card.then(|| smallest_cards(&model, &estimate, &args.card)).flatten();
        (joined(advice), joined(largest), required, smallest)
    });

    let mut settings = args.job.settings(&estimate.job);
    if let Some(own) = training.as_ref().map(SleapFlags::settings) {
        let name = |(flag, _): &(String, bool)| flag.split(' ').next().map(str::to_owned);
        settings.retain(|setting| {
            name(setting).is_none_or(|name| name != "--image")
                && own.iter().all(|other| name(other) != name(setting))
        });
        settings.splice(..0, own);
    }
    settings.extend(args.card.settings(&budget, estimate.overhead_bytes));
    let [given, assumed] = given_and_assumed(&settings);
    let sweep = args.sweep.map(|over| sweep::sweep(over, &model, &estimate.job, &budget, training.as_ref()));
    let (smallest_gpus, gpus_not_ruled_out) =
        if estimate.lower_bound { (None, cards) } else { (cards, None) };
    let findings = Findings {
        model: FoundModel { name, family: model.family().to_owned(), source },
        device: card.device,
        sleap: training.map(|it| Sleap { formula: it.formula(ram()).ok(), training: it.resolved() }),
        required_bytes: required?,
        largest,
        smallest_gpus,
        gpus_not_ruled_out,
        unreadable_gpu: card.unreadable,
        settle_with,
        advice: advice.transpose()?,
        sweep: sweep.transpose()?,
        given,
        assumed,
        estimate,
    };
    let text = if args.json { serde_json::to_string_pretty(&findings)? } else { render::estimate(&findings) };
    Ok(Answer { text, status: status_of(findings.estimate.verdict) })
}

fn given_and_assumed(settings: &[(String, bool)]) -> [Vec<String>; 2] {
    [true, false].map(|wanted| {
        settings.iter().filter(|(_, given)| *given == wanted).map(|(flag, _)| flag.clone()).collect()
    })
}

fn only_the_formula(formula: &Formula, as_json: bool) -> Result<Answer> {
    let mut fields = serde_json::to_value(formula)?;
    fields["schema"] = 1.into();
    let caveat = "This is sleap-nn's rule of thumb. For the real network's memory, leave out --formula.";
    Ok(Answer {
        text: if as_json { format!("{fields:#}") } else { format!("{formula}\n\n{caveat}") },
        status: 0,
    })
}

/// `open` says why there may be no grounds for a batch.
fn only_the_batch(largest: Largest, verdict: Verdict, open: &[String]) -> Result<Answer> {
    match largest.recommended_batch {
        None if verdict == Verdict::NoCard => {
            bail!("--quiet prints the largest batch, which needs a card of known size; name one with --gpu")
        }
        None => {
            render::progress(&format!("memfit: the largest batch is unknown. {}", open.join(" ")));
            Ok(Answer::silent(status_of(Verdict::Unknown)))
        }
        Some(0) => {
            render::progress("memfit: not even batch 1 fits with the headroom");
            Ok(Answer::silent(1))
        }
        Some(batch) => Ok(Answer { text: batch.to_string(), status: 0 }),
    }
}

/// Each card is simulated, because its generation decides the kernels. Cards that would have to
/// emulate the job's bf16 are no recommendation. `None` if the need is bounded on neither side.
fn smallest_cards(model: &Model, known: &Estimate, card: &CardFlags) -> Option<Vec<Gpu>> {
    if !known.not_modelled.is_empty() && !known.lower_bound && !known.upper_bound {
        return None;
    }
    let wants_bf16 = matches!(known.job.precision, Precision::Bf16 | Precision::AmpBf16);
    let is_candidate = |gpu: &Gpu| {
        let lacks_bf16 = gpu.predates_ampere();
        // The known peak is too high a bar if it comes from quadratic attention on an old card.
        let least = known.peak_allocated_bytes
            - known.breakdown.activations_bytes
            - known.breakdown.temporaries_bytes;
        gpu.capacity_bytes >= Some(least) && !(wants_bf16 && lacks_bf16)
    };
    let fits = |gpu: &Gpu| {
        estimate(model, &known.job, &card.budget_on(gpu.clone())).is_ok_and(|on| {
            on.verdict == Verdict::Fits
                || known.lower_bound && on.lower_bound && on.verdict == Verdict::Unknown
        })
    };
    Some(Gpu::recommended().into_iter().filter(is_candidate).filter(fits).take(CARDS_TO_SUGGEST).collect())
}
