//! The families, by their `model_type`. Each file reads one family's config, with the defaults that
//! transformers has for it, and holds whatever of its forward pass is its own. Each names the file that it mirrors, in
//! transformers' `models/`.

mod bert;
mod deepseek;
mod gemma;
mod gemma2;
mod gemma4;
mod gpt2;
mod gpt_neox;
mod gpt_oss;
mod llama;
mod modernbert;
mod moe;
mod multimodal;
mod olmo2;
mod opt;
mod outlined;
mod phi3;
mod qwen;
mod qwen3_5;
mod t5;
mod vit;

use self::outlined::{deberta, dense, llama4, mamba, qwen3_next};
use super::config::Config;
use super::description::Description;
use crate::error::Error;
use crate::job::{Field, Setting};
use crate::message::message;

type Describe = fn(&Config) -> Result<Description, Error>;

const FAMILIES: &[(&str, Describe)] = &[
    ("llama", llama::llama),
    ("mistral", llama::mistral),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("phi3", phi3::phi3),
    ("olmo2", olmo2::olmo2),
    ("gemma", gemma::gemma),
    ("gemma2", gemma2::gemma2),
    ("gemma3_text", gemma2::gemma3_text),
    ("gpt2", gpt2::gpt2),
    ("gpt_neox", gpt_neox::gpt_neox),
    ("opt", opt::opt),
    ("mixtral", moe::mixtral),
    ("qwen3_moe", moe::qwen3_moe),
    ("bert", bert::bert),
    ("roberta", bert::roberta),
    ("xlm-roberta", bert::xlm_roberta),
    ("distilbert", bert::distilbert),
    ("t5", t5::t5),
    ("vit", vit::vit),
    ("resnet", super::vision::resnet::transformers),
    ("ministral3", llama::ministral3),
    ("gemma4_text", gemma4::text),
    ("qwen3_5_text", qwen3_5::text),
    ("qwen3_5_moe_text", qwen3_5::moe_text),
    ("gpt_oss", gpt_oss::gpt_oss),
    ("deepseek_v2", deepseek::v2),
    ("deepseek_v3", deepseek::v3),
    ("modernbert", modernbert::modernbert),
    ("gemma3", multimodal::gemma3),
    ("gemma4", multimodal::gemma4),
    ("mistral3", multimodal::mistral3),
    ("qwen2_vl", multimodal::qwen2_vl),
    ("qwen2_5_vl", multimodal::qwen2_5_vl),
    ("qwen3_vl", multimodal::qwen3_vl),
    ("qwen3_vl_moe", multimodal::qwen3_vl_moe),
    ("qwen3_5", multimodal::qwen3_5),
    ("qwen3_5_moe", multimodal::qwen3_5_moe),
    // The rest are outlines: their weights and their cache alone.
    ("falcon", dense::falcon),
    ("starcoder2", dense::starcoder2),
    ("glm4", dense::glm4),
    ("llama4", llama4::llama4),
    ("llama4_text", llama4::llama4_text),
    ("qwen3_next", qwen3_next::qwen3_next),
    ("mamba", mamba::mamba),
    ("nemotron_h", mamba::nemotron_h),
    ("deberta-v2", deberta::deberta_v2),
];

/// Describes a config by its `model_type` alone: a family that merely looks alike may differ a lot.
pub(super) fn describe(config: &Config) -> Result<(&'static str, Description), Error> {
    let Some(name) = config.text("model_type")? else {
        return Err(match config.get("base_model_name_or_path").and_then(|base| base.as_str()) {
            Some(base) => {
                let rank = config.optional_size("r")?;
                Error::NotAConfig(message![
                    format!("it describes an adapter; give its base model, {base}, with "),
                    rank.map_or(message![Field::LoraRank], |rank| message![Setting::LoraRank(rank)]),
                ])
            }
            None if config.get("_class_name").is_some() => Error::NotAConfig(
                "it is one part of a diffusers pipeline; give the folder that has model_index.json".into(),
            ),
            None => config.missing("model_type"),
        });
    };
    match FAMILIES.iter().find(|&&(family, _)| family == name) {
        Some((family, describe)) => Ok((family, describe(config)?)),
        None => {
            Err(Error::unknown_family(name, FAMILIES.iter().map(|&(family, _)| family.to_owned()).collect()))
        }
    }
}
