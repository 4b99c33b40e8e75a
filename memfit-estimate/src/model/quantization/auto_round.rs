//! Intel AutoRound's checkpoints, after vLLM's `layers/quantization/inc`.

use serde_json::Value;

use super::methods::{CALIBRATION, Reader};
use super::rules::Rules;
use crate::error::Error;
use crate::model::config::Config;
use crate::nn::{MatrixKind, Scheme};

/// What a layer has unless its own entry in `extra_config` says otherwise.
#[derive(Clone, Copy)]
struct Format<'a> {
    bits: u64,
    group: u64,
    data_type: &'a str,
}

impl Reader {
    pub(super) fn auto_round(&mut self, section: &Config) -> Result<Rules, Error> {
        let usual = Format { bits: 4, group: 128, data_type: "int" }.with(section)?;
        let mut rules = Rules::new(self.auto_round_scheme(usual));
        let blocks =
            ["block_name_to_quantize", "to_quant_block_names"].map(|key| section.get(key).map(names));
        let blocks = blocks.into_iter().flatten().find(|names| !names.is_empty());
        rules.only = blocks.map(|names| names.into_iter().collect());
        // It reaches the head, which has no scheme unless `extra_config` gives it one.
        rules.reaches =
            if rules.only.is_some() { |_| true } else { |matrix| matrix.kind != MatrixKind::Tower };
        for (path, layer) in section.part("extra_config")?.parts() {
            let Some(layer) = layer else { continue };
            rules.name_layer(path, self.auto_round_scheme(usual.with(&layer)?));
            self.note_unread(&layer, CALIBRATION);
        }
        Ok(rules)
    }

    fn auto_round_scheme(&mut self, Format { bits, group, data_type }: Format) -> Option<Scheme> {
        let group_size = (group > 0).then_some(group);
        match data_type {
            _ if bits >= 16 => None,
            "int" => {
                Some(Scheme::Grouped { bits, group_size, scale_bits: 16, has_zeros: true, has_g_idx: false })
            }
            _ if data_type.starts_with("mx_fp") || data_type.starts_with("nv_fp") => {
                Some(Scheme::Grouped { bits, group_size, scale_bits: 8, has_zeros: false, has_g_idx: false })
            }
            _ => {
                self.unfollowed.push("data_type".to_owned());
                None
            }
        }
    }
}

impl<'a> Format<'a> {
    fn with(self, config: &'a Config) -> Result<Self, Error> {
        Ok(Self {
            bits: config.size_or("bits", self.bits)?,
            group: config.count_or("group_size", self.group)?,
            data_type: config.text("data_type")?.unwrap_or(self.data_type),
        })
    }
}

/// A list of paths, or of lists of them, or one text with commas.
fn names(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.split(',').map(str::trim).collect(),
        Value::Array(items) => items.iter().flat_map(names).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::Object(_) => Vec::new(),
    }
}
