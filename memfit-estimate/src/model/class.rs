//! The class that a config's `architectures` names, and whether transformers has it for the family.

use super::caveat::When;
use super::config::Config;
use super::description::Description;
use crate::choice::Head;
use crate::error::Error;
use crate::gap::{Gap, config_field, printable};
use crate::suggest::plain;

/// How the names of transformers' classes end, with the head if it is supported. The first that matches counts.
const ENDINGS: [(&str, Option<Head>); 17] = [
    ("ForCausalLM", Some(Head::CausalLm)),
    // T5's older name.
    ("WithLMHeadModel", Some(Head::Seq2SeqLm)),
    ("LMHeadModel", Some(Head::CausalLm)),
    ("DoubleHeadsModel", Some(Head::CausalLm)),
    ("ForMaskedLM", Some(Head::MaskedLm)),
    (CONDITIONAL, Some(Head::Seq2SeqLm)),
    ("ForSequenceClassification", Some(Head::TextClassification)),
    ("ForQuestionAnswering", Some(Head::QuestionAnswering)),
    ("ForImageClassification", Some(Head::ImageClassification)),
    ("ForTokenClassification", None),
    ("ForMultipleChoice", None),
    ("ForNextSentencePrediction", None),
    ("ForPreTraining", None),
    ("ForMaskedImageModeling", None),
    ("Backbone", None),
    ("EncoderModel", Some(Head::None)),
    ("Model", Some(Head::None)),
];

const CONDITIONAL: &str = "ForConditionalGeneration";

/// Names that transformers has, or had, for one network. Checkpoints mix them freely.
const SAME_NETWORK: [&[&str]; 5] = [
    &["llama", "mistral"],
    &["bert", "roberta", "xlmroberta", "camembert"],
    &["t5", "mt5"],
    &["falcon", "rw"],
    &["debertav2", "deberta"],
];

/// Words in the names of fields that set up an encoder for another medium.
const OTHER_MEDIA: [&str; 8] = ["mm", "vision", "visual", "image", "video", "audio", "speech", "projector"];

pub(super) fn named_in(config: &Config) -> Result<Option<&str>, Error> {
    Ok(config.texts("architectures")?.and_then(|names| names.first().copied()))
}

/// The head that the config's `class` names, if the description supports it.
pub(super) fn head_of(class: Option<&str>, description: &Description) -> Option<Head> {
    let Some(class) = class else { return Some(description.heads[0]) };
    suggested_head(class, description).filter(|head| description.heads.contains(head))
}

fn suggested_head(class: &str, description: &Description) -> Option<Head> {
    let head = ENDINGS.iter().find(|(ending, _)| class.ends_with(ending))?.1?;
    // A decoder behind an image encoder is "for conditional generation" too.
    Some(if head == Head::Seq2SeqLm && description.heads[0].predicts_next_token() {
        description.heads[0]
    } else {
        head
    })
}

/// A class that is not the family's is other code, which may add anything to the family's network.
pub(super) fn note_foreign(config: &Config, family: &str, description: &Description) -> Result<(), Error> {
    let Some(class) = named_in(config)? else { return Ok(()) };
    let has_encoder = description.heads.contains(&Head::Seq2SeqLm)
        || family.ends_with("_text")
        || config.was_asked_for("vision_config");
    if is_the_familys(class, family) && (has_encoder || !class.ends_with(CONDITIONAL)) {
        return Ok(());
    }
    // To ask for another head is to load one of the family's classes instead, unless there is more than a head to it.
    let when = if config.unread().any(sets_up_another_medium) {
        When::Always
    } else {
        let Some(head) = suggested_head(class, description) else { return Ok(()) };
        When::Head(head)
    };
    let what = format!("the class that {} names ({})", config_field("architectures"), printable(class));
    config.not_modelled(Gap::more(what), when);
    Ok(())
}

fn is_the_familys(class: &str, family: &str) -> bool {
    let Some(stem) = ENDINGS.iter().find_map(|(ending, _)| class.strip_suffix(ending)) else { return false };
    let stem = ["TF", "Flax"].iter().find_map(|framework| stem.strip_prefix(framework)).unwrap_or(stem);
    let [stem, family] = [stem.trim_end_matches("Text"), family.trim_end_matches("_text")].map(plain);
    stem == family || SAME_NETWORK.iter().any(|names| names.contains(&&*stem) && names.contains(&&*family))
}

/// A token's number is only part of the vocabulary.
fn sets_up_another_medium(field: &str) -> bool {
    !field.ends_with("_id") && field.split('_').any(|word| OTHER_MEDIA.contains(&word))
}
