//! NVIDIA ModelOpt's checkpoints, after vLLM's `layers/quantization/modelopt.py`.

use super::methods::Reader;
use super::rules::Rules;
use crate::error::Error;
use crate::model::config::Config;
use crate::nn::{Scheme, WHOLE};

impl Reader {
    pub(super) fn modelopt(&mut self, section: &Config) -> Result<Rules, Error> {
        if section.text("quant_algo")?.is_none_or(|name| !name.eq_ignore_ascii_case("MIXED_PRECISION")) {
            return Ok(Rules::new(self.modelopt_scheme(section)?));
        }
        // Each quantized layer is then listed, the head too. There may be an entry for each expert.
        let mut rules = Rules { reaches: |_| true, ..Rules::new(None) };
        for (path, layer) in section.part("quantized_layers")?.parts() {
            let Some(layer) = layer else { continue };
            rules.name_layer(path, self.modelopt_scheme(&layer)?);
        }
        if rules.special.is_empty() {
            self.unfollowed.push("quantized_layers".to_owned());
        }
        Ok(rules)
    }

    fn modelopt_scheme(&mut self, config: &Config) -> Result<Option<Scheme>, Error> {
        let group = config.optional_size("group_size")?;
        let grouped = |bits, usual_group, scale_bits| Scheme::Grouped {
            bits,
            group_size: Some(group.unwrap_or(usual_group)),
            scale_bits,
            has_zeros: false,
            has_g_idx: false,
        };
        Ok(Some(match config.text("quant_algo")?.unwrap_or_default().to_uppercase().as_str() {
            "FP8" | "W8A16_FP8" => Scheme::EightBit { block: [WHOLE; 2] },
            "FP8_PER_CHANNEL_PER_TOKEN" => Scheme::EightBit { block: [1, WHOLE] },
            "FP8_PB_WO" | "INT8_PB_WO" => Scheme::EightBit { block: [128; 2] },
            "NVFP4" | "W4A16_NVFP4" => grouped(4, 16, 8),
            "MXFP8" => grouped(8, 32, 8),
            _ => {
                self.unfollowed.push("quant_algo".to_owned());
                return Ok(None);
            }
        }))
    }
}
