//! safetensors: a length, a JSON object with an entry for each tensor, and then the data.

use std::io::Read;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{LARGEST_HEADER, Weights, cut_short, problem, values_in};
use crate::Error;

/// Each type with its bits.
const TYPES: [(&str, u64); 22] = [
    ("F4", 4),
    ("F6_E2M3", 6),
    ("F6_E3M2", 6),
    ("BOOL", 8),
    ("U8", 8),
    ("I8", 8),
    ("F8_E5M2", 8),
    ("F8_E4M3", 8),
    ("F8_E8M0", 8),
    ("F8_E5M2FNUZ", 8),
    ("F8_E4M3FNUZ", 8),
    ("I16", 16),
    ("U16", 16),
    ("F16", 16),
    ("BF16", 16),
    ("I32", 32),
    ("U32", 32),
    ("F32", 32),
    ("I64", 64),
    ("U64", 64),
    ("F64", 64),
    ("C64", 64),
];
/// What quantized checkpoints keep beside their parameters.
const NO_PARAMETERS: [&str; 10] = [
    "qzeros",
    "scales",
    "g_idx",
    "absmax",
    "quant_map",
    "quant_state",
    "weight_scale",
    "input_scale",
    "zero_point",
    "SCB",
];

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// The entries are summed as they are parsed, so a large header takes no memory.
#[derive(Default)]
struct Sum {
    weights: Weights,
    end: u64,
    /// The 32-bit words of AWQ and GPTQ, and their zeros and scales, whose ratio tells how many values a word holds.
    packed: [u64; 3],
    refusal: Option<Error>,
}

pub(super) fn read(mut reader: impl Read, length: u64) -> Result<Weights, Error> {
    let mut size = [0; 8];
    reader.read_exact(&mut size).map_err(Error::Read)?;
    let size = u64::from_le_bytes(size);
    if size > LARGEST_HEADER {
        return problem(format!(
            "it claims a header of {size} bytes, and 100 MB is the most; download it again"
        ));
    }
    if 8 + size > length {
        return cut_short(length, 8 + size);
    }
    let mut sum = Sum::default();
    let parsed = serde_json::Deserializer::from_reader(reader.take(size)).deserialize_map(&mut sum);
    match (sum.refusal, parsed) {
        (Some(refusal), _) => return Err(refusal),
        (_, Err(error)) if error.is_io() => return Err(Error::Read(error.into())),
        (_, Err(error)) => return problem(format!("its header is broken ({error}); download it again")),
        _ => {}
    }
    let needed = sum.end.max(sum.weights.bytes()).saturating_add(8 + size);
    if needed > length {
        return cut_short(length, needed);
    }
    let [words, zeros, scales] = sum.packed;
    let in_words = (u128::from(words) * u128::from(scales)).checked_div(zeros.into()).unwrap_or(words.into());
    sum.weights.params = sum.weights.params.saturating_add(in_words.try_into().unwrap_or(u64::MAX));
    Ok(sum.weights)
}

impl Sum {
    fn add(
        &mut self,
        name: &str,
        Entry { dtype, shape, data_offsets: [start, end] }: Entry,
    ) -> Result<(), Error> {
        let Some(&(kind, bits)) = TYPES.iter().find(|(kind, _)| *kind == dtype) else {
            return problem(format!(
                "its tensor {name:.80} has the unknown type {dtype:.20}; give the config.json instead"
            ));
        };
        let values = values_in(name, &shape)?;
        let bytes = (values * bits).div_ceil(8);
        if end.checked_sub(start) != Some(bytes) {
            return problem(format!(
                "its tensor {name:.80} has a shape of {bytes} bytes, but lies from {start} to {end}; download it again"
            ));
        }
        if let Some(place) = [".qweight", ".qzeros", ".scales"].iter().position(|end| name.ends_with(end)) {
            self.packed[place] = self.packed[place].saturating_add(values);
        }
        let params = match kind {
            _ if name.ends_with(".qweight") || NO_PARAMETERS.iter().any(|word| name.contains(word)) => 0,
            // bitsandbytes, MXFP4 and compressed-tensors put 4-bit values in these.
            "U8" | "I32" if ["weight", "_blocks", "_packed"].iter().any(|end| name.ends_with(end)) => {
                values * bits / 4
            }
            _ => values,
        };
        self.weights.add(kind, bytes, params);
        if name.split('.').any(|word| word == "mtp") {
            self.weights.draft_bytes = self.weights.draft_bytes.saturating_add(bytes);
        }
        self.end = self.end.max(end);
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Sum {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else if let Err(refusal) = self.add(&name, map.next_value()?) {
                self.refusal = Some(refusal);
                break;
            }
        }
        Ok(())
    }
}
