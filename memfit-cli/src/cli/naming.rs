//! How the command line names the libraries' fields: as flags.

use memfit_estimate::{Assumption, Field, Naming, Setting};
use memfit_track::Size;

/// The field `lora_rank` is the flag `--lora-rank`.
pub(crate) struct AsFlags;

impl Naming for AsFlags {
    fn field(&self, field: Field) -> String {
        format!("--{}", long_name(field.name()))
    }

    fn setting(&self, setting: &Setting) -> String {
        let field = setting.field();
        match setting.as_switch() {
            Some(true) => self.field(field),
            Some(false) if has_negation(field) => format!("--no-{}", long_name(field.name())),
            Some(false) => format!("no {}", self.field(field)),
            None => format!("{} {}", self.field(field), value(setting)),
        }
    }
}

/// A budget's flags take units. All other values are written as memfit-estimate reads them.
fn value(setting: &Setting) -> String {
    if let Setting::Overhead(bytes) = setting {
        Size(Some(*bytes)).to_string().replace(".00", "").replace(' ', "")
    } else if let Setting::Headroom(percent) = setting {
        format!("{percent}%")
    } else {
        setting.value()
    }
}

pub(crate) fn flags(settings: &[Setting]) -> Vec<String> {
    settings.iter().map(|setting| AsFlags.setting(setting)).collect()
}

pub(crate) fn assumptions(assumed: &[Assumption], naming: &dyn Naming) -> Vec<String> {
    assumed.iter().map(|assumption| assumption.message().worded(naming)).collect()
}

/// A flag's name without its dashes in front.
pub(crate) fn long_name(field: &str) -> String {
    field.replace('_', "-")
}

/// Whether a switch is on by default, so that its flag with `no-` is the one that people need.
pub(crate) fn has_negation(field: Field) -> bool {
    matches!(field, Field::KeepOutputs | Field::DoubleQuant)
}

/// False for the fields that only a trainer or its config sets.
pub(crate) fn has_flag(field: Field) -> bool {
    use Field::{
        ContextParallel, HalfAdapters, KeepGathered, LoraKernels, PrecomputeReference, UpcastNorms,
        UpcastTrained, ZeroSizes,
    };
    !matches!(
        field,
        ContextParallel
            | HalfAdapters
            | KeepGathered
            | LoraKernels
            | PrecomputeReference
            | UpcastNorms
            | UpcastTrained
            | ZeroSizes
    )
}

/// An error with its causes. Only what a library marks as a field becomes a flag, and never text from a file.
pub(crate) fn error_text(error: &anyhow::Error) -> String {
    let words = error.chain().map(|cause| match (cause.downcast_ref(), cause.downcast_ref()) {
        (Some(error), _) => memfit_estimate::Error::message(error).worded(&AsFlags),
        (_, Some(memfit_search::Error::Setting(wrong))) => {
            wrong.worded(|name| format!("--{}", long_name(name)))
        }
        _ => cause.to_string(),
    });
    words.collect::<Vec<_>>().join(": ")
}
