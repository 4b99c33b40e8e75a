//! `memfit estimate`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use memfit_estimate::sleap::Formula;
use memfit_estimate::{Engine, Estimate, Field, Gpu, Note, Settings, SweepOver, Verdict};
use memfit_track::Size;

use super::{Answer, Report, sbatch, status_of};
use crate::answer::{self, Findings, JobFindings, Limits, Request, Subject, Wanted};
use crate::card::Card;
use crate::cli::export::notebook;
use crate::cli::flags::{CardFlags, JobFlags};
use crate::cli::naming::{AsFlags, error_text};
use crate::cli::render::{self, Context, TrainerContext};
use crate::source::trainer;
use crate::{machine, source};

const SBATCH_IS_FOR_ONE_FILE: &str = "--sbatch is for one file; give one, or add its type as in :Q4_K_M";

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  A config of axolotl, TRL, LLaMA-Factory or the Trainer:
    memfit estimate qlora.yml --gpu rtx-4090
  A trainer's defaults, with no config:
    memfit estimate qwen3-8b --trainer trl --method dpo --lora-rank 16 --gpu h100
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
  With images, or a diffusers pipeline:
    memfit estimate qwen3-vl-8b --images 2 --image 768 --precision bf16 --lora-rank 16 --gpu h100
    memfit estimate sdxl --lora-rank 16 --image 1024 --checkpointing --precision bf16 --gpu rtx-3060
  Serving, from a checkpoint or from a repository of GGUF files:
    memfit estimate llama-3.1-8b --engine vllm --seq 32k --gpu rtx-4090
    memfit estimate unsloth/Qwen3-8B-GGUF --mode serve --gpu 12GiB
  How much llama.cpp can put on the card, and how much stays in RAM:
    memfit estimate qwen3-30b-a3b --engine llama.cpp --quantize q4_k_m --gpu rtx-4090
  What to ask Slurm for:
    memfit estimate qlora.yml --sbatch
  Generation, for a script:
    memfit estimate qwen3-8b --mode generate --seq 8k --precision bf16 --gpu l4 --json

Exit status: 0 if the job fits or is tight, or there is no card to judge by; 1 if it does not fit; 2 on an error; \
3 if it is unknown, since something is not modelled or the GPU cannot be read."
)]
pub(crate) struct Args {
    /// A config of axolotl, TRL, LLaMA-Factory or the Trainer; a name from "memfit list models"; a config.json, a
    /// weights file or their folder; a diffusers pipeline's folder; a hub id as OWNER/NAME; or SLEAP's training config or labels file
    #[arg(value_name = "MODEL")]
    subject: PathBuf,

    /// The model to train, in place of the one that a trainer's config names
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,

    /// The file that a trainer's job is started with, as by accelerate launch --config_file
    #[arg(long, value_name = "FILE")]
    accelerate_config: Option<PathBuf>,

    /// Keys of a trainer's config to pass over, since you know that they make no difference to memory
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    ignore: Vec<String>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Print only the largest safe batch, which leaves the headroom free
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,

    /// Print the #SBATCH lines that ask Slurm for the job. With no --gpu, they name the smallest card that fits
    #[arg(long, conflicts_with_all = ["json", "quiet", "formula", "advise", "sweep"])]
    sbatch: bool,

    /// What the model's weights take of this machine's card already, in the Python process that asks
    #[arg(long, hide = true)]
    weights_on_card: Option<u64>,

    /// The config is a Python object, so no trainer can be started on its file
    #[arg(long, hide = true)]
    unsaved: bool,

    /// List changes that save memory, even if the job fits
    #[arg(long, conflicts_with_all = ["quiet", "formula"])]
    advise: bool,

    /// Show what the job needs as one size is halved and doubled: batch, seq or image
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["quiet", "formula"])]
    sweep: Option<SweepOver>,

    #[command(flatten)]
    job: JobFlags,

    /// Record the job on the libraries that you have installed, even if the model is described
    #[arg(long, conflicts_with = "formula", help_heading = "Recording")]
    rehearse: bool,

    /// The Python that records, or its environment [default: the first that has the libraries, in the active
    /// environment or on the PATH]
    #[arg(long, value_name = "PATH", help_heading = "Recording")]
    python: Option<PathBuf>,

    /// Record a model with the code in its own repository. That code runs with all your rights
    #[arg(long, help_heading = "Recording")]
    trust_remote_code: bool,

    /// A labels file, for the frames' size and number and the skeleton
    #[arg(long, value_name = "FILE.slp", help_heading = "SLEAP")]
    labels: Option<PathBuf>,

    /// Print only what sleap-nn's own formula says
    #[arg(long, conflicts_with = "quiet", help_heading = "SLEAP")]
    formula: bool,

    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let (findings, context) = args.findings_on(args.card()?)?;
    match findings {
        Findings::Job(mut findings) => {
            findings.estimate.notes.splice(..0, card_notes(&context.card));
            findings.estimate.notes.extend(calibration_note(&findings.estimate, &context.card));
            findings.estimate.notes.extend(host_note(&findings.estimate, &context.card));
            findings.estimate.reword(&context);
            let report = Report {
                json: render::estimate_json(&findings, &context)?,
                text: render::estimate(&findings, &context),
                status: status_of(findings.estimate.verdict),
            };
            if args.sbatch {
                return sbatch::of_estimate(&findings, report, |gpu| args.job_on(gpu));
            }
            let html = |text: &str| notebook::figures(&render::estimate_figures(&findings, &context), text);
            report.illustrated(args.json, html)
        }
        Findings::Files(_) if args.sbatch => bail!("{SBATCH_IS_FOR_ONE_FILE}"),
        Findings::Files(mut comparison) => {
            comparison.notes.splice(..0, card_notes(&context.card));
            let left_out = comparison.left_out.iter().map(|error| format!("Left out: {}", error_text(error)));
            comparison.notes.extend(left_out.map(Note::Text));
            comparison.files.iter_mut().for_each(|file| file.estimate.reword(&AsFlags));
            let report = Report {
                json: render::comparison_json(&comparison, &context)?,
                text: render::comparison(&comparison, &context),
                status: status_of(comparison.verdict),
            };
            report.answer(args.json)
        }
        Findings::LargestBatch(batch, estimate) => only_the_batch(batch, &estimate, &context),
        Findings::Formula(formula) => only_the_formula(&formula, args.json),
    }
}

impl Args {
    fn card(&self) -> Result<Card> {
        // The formula does not depend on a card, so no driver is loaded.
        if self.formula {
            return Ok(Card::described(Gpu::unlimited()));
        }
        let python = self.python.as_deref();
        let mut card =
            if self.sbatch { self.card.card_for_slurm(python)? } else { self.card.card(python)? };
        if let Some(bytes) = self.weights_on_card {
            card.add_own(bytes);
        }
        Ok(card)
    }

    fn findings_on(&self, card: Card) -> Result<(Findings, Context)> {
        let mut settings = self.job.settings();
        self.card.add_to(&mut settings);
        let (subject, context) = self.find(&mut settings, card)?;
        let request = self.request(subject, settings, &context.card)?;
        let findings = answer::answer(request).map_err(|error| in_users_terms(error, &context))?;
        Ok((findings, context))
    }

    fn job_on(&self, gpu: Gpu) -> Result<Box<JobFindings>> {
        match self.findings_on(Card::described(gpu))?.0 {
            Findings::Job(findings) => Ok(findings),
            _ => bail!("{SBATCH_IS_FOR_ONE_FILE}"),
        }
    }

    /// The model. A trainer's config adds to the `settings`.
    fn find(&self, settings: &mut Settings, card: Card) -> Result<(Subject, Context)> {
        let options = source::Options {
            mode: settings.implied_mode(),
            engine: settings.implied_engine(),
            progress: Arc::new(render::progress),
            recording: source::Recording {
                always: self.rehearse,
                python: self.python.clone(),
                trusts_remote_code: self.trust_remote_code,
                head: settings.head,
                gpu: card.gpu.clone(),
                status: Arc::new(render::status),
            },
        };
        let arguments = trainer::Arguments {
            subject: &self.subject,
            model: self.model.as_deref(),
            accelerate_config: self.accelerate_config.as_deref(),
            ignored: &self.ignore,
            given: settings,
        };
        let (found, model, trainer) = match trainer::find(&arguments, &options)? {
            Some(trainer::Trained { config, file, found, model_name }) => {
                let flags = settings.clone();
                let found = found.map(|model| {
                    let (model, with_config) = config.apply(model);
                    *settings = with_config;
                    Subject::from(model)
                });
                (found, model_name, Some(TrainerContext { config, file, is_unsaved: self.unsaved, flags }))
            }
            None => (source::find(&self.subject, &options)?, self.subject.display().to_string(), None),
        };
        let source::Found { model: subject, source, to_record, gguf_arguments } = found;
        if self.rehearse && !matches!(&subject, Subject::Model(model) if model.recorded_with().is_some()) {
            bail!(
                "--rehearse cannot record serving, weights files or SLEAP; leave it out, or use memfit rehearse"
            );
        }
        let trusts_remote_code = self.trust_remote_code;
        Ok((subject, Context { model, source, to_record, gguf_arguments, trusts_remote_code, card, trainer }))
    }

    fn request(&self, subject: Subject, settings: Settings, card: &Card) -> Result<Request> {
        let is_sleap = matches!(subject, Subject::Sleap(_));
        let wanted = if self.formula {
            Wanted::Formula
        } else if self.quiet {
            Wanted::LargestBatch
        } else {
            Wanted::Everything { advice: self.advise, sweep: self.sweep }
        };
        Ok(Request {
            subject,
            settings,
            labels: self.labels.as_deref().map(source::labels).transpose()?,
            budget: self.card.budget_on(card.gpu.clone()),
            is_card_unreadable: card.unreadable.is_some(),
            host_bytes: if is_sleap { machine::probe().host().available.bytes() } else { None },
            wanted,
        })
    }
}

fn card_notes(card: &Card) -> impl Iterator<Item = Note> {
    card.notes.iter().cloned().map(Note::Text)
}

/// vLLM and llama.cpp keep the default overhead.
fn calibration_note(estimate: &Estimate, card: &Card) -> Option<Note> {
    let is_plain_pytorch = matches!(estimate.job.engine, None | Some(Engine::Transformers));
    card.calibration_note.clone().filter(|_| is_plain_pytorch).map(Note::Text)
}

/// For a card of this machine, whose RAM is then the one that matters.
fn host_note(estimate: &Estimate, card: &Card) -> Option<Note> {
    card.device.as_ref()?;
    let own = estimate.llama_cpp()?.host.bytes();
    let split = estimate.best_split().filter(|_| estimate.verdict == Verdict::DoesNotFit);
    let available = machine::probe().host().available.bytes()?;
    (split.map_or(own, |split| split.host_bytes) > available).then(|| {
        let available = Size(Some(available));
        Note::Text(format!("This machine has only {available} of RAM available, so llama.cpp would read weights from disk for each token."))
    })
}

/// Names the flags or the file that an error is about.
fn in_users_terms(error: answer::Error, context: &Context) -> anyhow::Error {
    let file = context.trainer.as_ref().and_then(|trainer| trainer.file.clone());
    match error {
        answer::Error::Estimate(error @ memfit_estimate::Error::Config { .. }) => {
            anyhow!(error).context(context.model.clone())
        }
        answer::Error::Estimate(error @ memfit_estimate::Error::Setting { field: Field::Head, .. })
            if let Some(install) = &context.to_record =>
        {
            anyhow!(
                "{}. Any other head of transformers' is recorded, after: {install}",
                error.message().worded(context)
            )
        }
        answer::Error::Estimate(error) => match file {
            Some(file) => anyhow!("{}", error.message().worded(context)).context(file),
            None => error.into(),
        },
        answer::Error::NotSleap => {
            anyhow!("the SLEAP flags need a SLEAP model: sleap:BACKBONE, a training config or a .slp file")
        }
        answer::Error::SeveralFiles => {
            anyhow!("--quiet, --advise and --sweep are for one file; give one, or add its type as in :Q4_K_M")
        }
        answer::Error::NoUsableFile(error) => error,
    }
}

fn only_the_formula(formula: &Formula, as_json: bool) -> Result<Answer> {
    let text = if as_json {
        let mut fields = serde_json::to_value(formula)?;
        fields["schema"] = 1.into();
        format!("{fields:#}")
    } else {
        format!(
            "{formula}\n\nThis is sleap-nn's rule of thumb. For the real network's memory, leave out --formula."
        )
    };
    Ok(Answer { text, status: 0 })
}

fn only_the_batch(batch: Limits, estimate: &Estimate, context: &Context) -> Result<Answer> {
    match batch.recommended {
        None if estimate.verdict == Verdict::NoCard => {
            bail!("--quiet prints the largest batch, which needs a card of known size; name one with --gpu")
        }
        None => {
            let why = render::open_question(estimate, context).join(" ");
            render::progress(&format!("memfit: the largest batch is unknown. {why}"));
            Ok(Answer::silent(status_of(Verdict::Unknown)))
        }
        Some(0) => {
            render::progress("memfit: not even batch 1 fits with the headroom");
            Ok(Answer::silent(status_of(Verdict::DoesNotFit)))
        }
        Some(batch) => Ok(Answer { text: batch.to_string(), status: 0 }),
    }
}
