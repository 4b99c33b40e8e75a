//! A trainer's job in that trainer's words: advice as lines for its config, and what was read from it.

use memfit_estimate::{
    Advice, Assumption, Change, Field, Head, Inputs, Job, Method, Mode, Naming, Setting, Trainer,
};

use super::context::{Context, TrainerContext};
use super::{DIM, GOOD, WIDTH, labelled, paint, size, words, wrap};
use crate::cli::naming::{self, AsFlags};
use crate::shell::quoted;

/// What to paste into the config. What no config holds is said in comments.
pub(super) fn advice(suggestion: &Advice, job: &Job, trainer: &TrainerContext) -> Vec<String> {
    let settings = suggestion.settings(job);
    let costs: Vec<&str> = suggestion.changes.iter().map(Change::cost).collect();
    let mut comment = match suggestion.saving_bytes {
        _ if suggestion.changes.iter().any(|change| matches!(change, Change::Card(_))) => String::new(),
        0 => "Leaves smaller gaps: ".to_owned(),
        bytes => format!("Saves {}: ", size(bytes)),
    } + &costs.join("; ");
    let on_cards: Vec<Setting> =
        settings.iter().filter(|it| matches!(it, Setting::Gpu(_) | Setting::Gpus(_))).cloned().collect();
    if !on_cards.is_empty() {
        comment += &format!(" ({})", naming::flags(&on_cards).join(" "));
    }
    if suggestion.job.effective_batch() != job.effective_batch() {
        comment += &format!(
            ". The effective batch goes from {} to {}",
            job.effective_batch(),
            suggestion.job.effective_batch()
        );
    }
    let lines = trainer.config.lines_to_set(&settings, job);
    let starts_to_shard = suggestion.job.parallel != job.parallel
        && lines.iter().any(|line| line.starts_with("fsdp") || line.starts_with("deepspeed"));
    if starts_to_shard {
        comment += match trainer.config.trainer() {
            Trainer::Axolotl => ". `axolotl fetch deepspeed_configs` gets the file",
            Trainer::LlamaFactory => ". Start it with FORCE_TORCHRUN=1",
            Trainer::Transformers | Trainer::Trl => ". Start it with accelerate launch",
        };
    }
    // A flag would overrule the lines.
    let is_overruled = |it: &&Setting| trainer.flags.get(it.field()).is_some() && !on_cards.contains(it);
    let overruled: Vec<String> =
        settings.iter().filter(is_overruled).map(|it| AsFlags.field(it.field())).collect();
    if trainer.file.is_some() && !overruled.is_empty() {
        comment += &format!(". Leave out {} when you ask again", overruled.join(" and "));
    }
    comment[..1].make_ascii_uppercase();

    let comment =
        wrap(comment.split(' '), " ", WIDTH - 2).into_iter().map(|line| paint(DIM, format!("# {line}")));
    let lines = lines.into_iter().map(|line| paint(GOOD, words::harmless(&line)));
    [String::new()].into_iter().chain(comment).chain(lines).collect()
}

/// The trainer with its release, and the keys that count.
pub(super) fn facts(job: &Job, context: &Context) -> Vec<String> {
    let Some(TrainerContext { config, .. }) = &context.trainer else {
        const HINT: &str = "None, and trainers have other defaults. Give a config of TRL, axolotl, LLaMA-Factory or the Trainer as MODEL, or add --trainer.";
        let trains_text = job.mode == Mode::Train && job.seq.is_some() && job.head != Some(Head::None);
        return if trains_text { labelled("Trainer", DIM, HINT.split(' '), " ") } else { Vec::new() };
    };
    let method = job.method.unwrap_or(Method::Sft);
    let mut lines = labelled(
        "Trainer",
        DIM,
        [format!("{}, {method}", config.trainer().release()).as_str()].into_iter(),
        " ",
    );
    lines.extend(labelled("Config", DIM, config.modelled_lines().iter().map(String::as_str), ", "));
    lines
}

/// The same without what the config has given, and without the defaults that its user cannot name.
pub(super) fn own_inputs(inputs: &Inputs, context: &Context) -> Inputs {
    let mut inputs = inputs.clone();
    if let Some(trainer) = &context.trainer {
        let is_packed = inputs.given.contains(&Setting::Packing(true));
        // LLaMA-Factory trains adapters unless it is told otherwise.
        let rank = inputs.given.iter().find(|setting| setting.field() == Field::LoraRank);
        if trainer.flags.lora_rank.is_none() && trainer.config.key_of(Field::LoraRank).is_none() {
            inputs.assumed.splice(..0, rank.cloned().map(Assumption::Default));
        }
        inputs.given.retain(|setting| trainer.flags.get(setting.field()).is_some());
        inputs.assumed.retain(|assumption| match assumption {
            // These follow from the trainer itself, or from another setting.
            Assumption::Default(Setting::Mode(_) | Setting::Method(_)) => false,
            Assumption::Default(Setting::Padded(_)) if is_packed => false,
            Assumption::Default(Setting::Precision(_))
                if trainer.file.is_some() && trainer.config.trainer() == Trainer::Axolotl =>
            {
                false
            }
            Assumption::Default(setting) => naming::has_flag(setting.field()),
            _ => true,
        });
    }
    inputs
}

/// How the trainer is started on its config. `None` for one that the user's own script starts.
pub(super) fn command(job: &Job, context: &Context) -> Option<String> {
    let TrainerContext { config, file, .. } = context.trainer.as_ref().filter(|it| !it.is_unsaved)?;
    let file = quoted([file.as_ref()?]);
    match config.trainer() {
        Trainer::Transformers => None,
        Trainer::Trl => Some(format!("trl {} --config {file}", job.method.unwrap_or(Method::Sft))),
        Trainer::Axolotl => Some(format!("axolotl train {file}")),
        Trainer::LlamaFactory => Some(format!("llamafactory-cli train {file}")),
    }
}
