//! The headers of weights files: safetensors and GGUF. The weights themselves are never read.

pub(crate) mod architectures;
mod ggml;
mod gguf;
mod places;
mod safetensors;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read, Seek, SeekFrom};

use serde::Deserialize;

pub(crate) use self::ggml::GgmlType;
pub(crate) use self::gguf::Header as GgufHeader;
pub(crate) use self::places::{Place, Places};
use crate::text;
use crate::{Error, Precision};

/// The safetensors library's own limit. The largest real GGUF headers, with their vocabulary, have some 20 MB.
const LARGEST_HEADER: u64 = 100_000_000;
const MOST_SHARDS: usize = 4096;

/// What one or more weights files hold.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    /// The bytes of each type.
    types: BTreeMap<&'static str, u64>,
    /// Quantized integers count as the values in them, and their scales do not count.
    params: u64,
    /// Of the layers in safetensors that predict further tokens, which an engine loads only on request.
    draft_bytes: u64,
    gguf: Option<gguf::Header>,
}

impl Weights {
    /// Reads the header of a safetensors or GGUF file, and checks it against the file's length.
    ///
    /// # Errors
    /// If it is neither, is cut short, or claims what cannot be.
    pub fn read(mut reader: impl Read + Seek) -> Result<Self, Error> {
        let length = reader
            .seek(SeekFrom::End(0))
            .and_then(|end| reader.rewind().map(|()| end))
            .map_err(Error::Read)?;
        let mut reader = BufReader::with_capacity(1 << 16, reader);
        let mut start = Vec::new();
        (&mut reader).take(16).read_to_end(&mut start).map_err(Error::Read)?;
        let whole = start.as_slice().chain(reader);
        match start.as_slice() {
            [b'G', b'G', b'U', b'F', ..] => gguf::read(whole, length),
            start if start.starts_with(b"version https://") => {
                problem("it is a Git LFS pointer; run git lfs pull")
            }
            [_, _, _, _, _, _, _, _, b'{', ..] => safetensors::read(whole, length),
            [b'<', ..] => problem("it is a web page; download the raw file instead"),
            start if start.len() < 16 => problem(format!("it has only {length} bytes; download it again")),
            _ => problem("it is neither safetensors nor GGUF; for other formats, give the config.json"),
        }
    }

    /// These with another shard of the same model.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        other.types.into_iter().for_each(|(name, bytes)| self.add(name, bytes, 0));
        self.params = self.params.saturating_add(other.params);
        self.draft_bytes = self.draft_bytes.saturating_add(other.draft_bytes);
        self.gguf = self.gguf.into_iter().chain(other.gguf).reduce(gguf::Header::and);
        self
    }

    /// The files that a `model.safetensors.index.json` names.
    ///
    /// # Errors
    /// If it is no such index, or names a file outside its own folder.
    pub fn shards_in_index(index: impl Read) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let mut bytes = Vec::new();
        index.take(LARGEST_HEADER).read_to_end(&mut bytes).map_err(Error::Read)?;
        let index: Index = serde_json::from_str(&text::decode(&bytes).or_else(problem)?)
            .or_else(|error| problem(format!("it is no index of shards ({error}); download it again")))?;
        let files: BTreeSet<String> = index.weight_map.into_values().collect();
        match files
            .iter()
            .find(|name| name.split(['/', '\\']).any(|part| ["", ".."].contains(&part) || part.contains(':')))
        {
            Some(name) => {
                problem(format!("it names {name:.80?}, which is outside its folder; download it again"))
            }
            None if (1..=MOST_SHARDS).contains(&files.len()) => Ok(files.into_iter().collect()),
            None => problem(format!("it names {} shards, and a model has 1 to {MOST_SHARDS}", files.len())),
        }
    }

    /// All the files of a model, from the name of one: itself, or each of `NAME-00001-of-00003.gguf`.
    pub fn shards_beside(name: &str) -> Vec<String> {
        let all = || {
            let (stem, extension) = name.rsplit_once('.')?;
            let (rest, count) = stem.rsplit_once("-of-")?;
            let (start, place) = rest.rsplit_once('-')?;
            let last = place
                .parse::<usize>()
                .and(count.parse())
                .ok()
                .filter(|count| (1..=MOST_SHARDS).contains(count))?;
            let width = place.len();
            Some((1..=last).map(|place| format!("{start}-{place:0width$}-of-{count}.{extension}")).collect())
        };
        all().unwrap_or_else(|| vec![name.to_owned()])
    }

    /// The bytes of all tensors, without headers and padding.
    pub fn bytes(&self) -> u64 {
        self.types.values().copied().fold(0, u64::saturating_add)
    }

    /// The type that most bytes have, such as `BF16` or `Q4_K`.
    fn main_type(&self) -> Option<&'static str> {
        self.types.iter().max_by_key(|&(_, bytes)| bytes).map(|(&name, _)| name)
    }

    pub(crate) fn gguf_header(&self) -> Option<&GgufHeader> {
        self.gguf.as_ref()
    }

    /// Whether they come from GGUF files.
    pub fn is_gguf(&self) -> bool {
        self.gguf.is_some()
    }

    /// Whether they are a GGUF that only goes with a model: a draft, a projector, an adapter, an importance matrix,
    /// or a vocabulary with no tensors.
    pub fn is_companion(&self) -> bool {
        self.gguf.as_ref().is_some_and(|header| header.is_companion() || self.params == 0)
    }

    pub(crate) fn params(&self) -> u64 {
        self.params
    }

    /// `None` for quantized weights.
    pub(crate) fn precision(&self) -> Option<Precision> {
        if self.is_gguf() { None } else { self.main_type()?.parse().ok() }
    }

    /// Their size once every plain float has `bytes`.
    pub(crate) fn cast_to(&self, bytes: u64) -> u64 {
        let cast = |(&name, &size): (&&str, &u64)| match name {
            "F32" => (size / 4).saturating_mul(bytes),
            "F16" | "BF16" => (size / 2).saturating_mul(bytes),
            _ => size,
        };
        self.types.iter().map(cast).fold(0, u64::saturating_add)
    }

    pub(crate) fn draft_bytes(&self) -> u64 {
        self.draft_bytes
    }

    fn add(&mut self, kind: &'static str, bytes: u64, params: u64) {
        let total = self.types.entry(kind).or_default();
        (*total, self.params) = (total.saturating_add(bytes), self.params.saturating_add(params));
    }
}

fn problem<T>(text: impl Into<String>) -> Result<T, Error> {
    Err(Error::NotWeights(text.into()))
}

fn cut_short<T>(length: u64, needed: u64) -> Result<T, Error> {
    problem(format!(
        "it is cut short: it has {length} bytes, and its header calls for {needed}; download it again"
    ))
}

fn values_in(name: &str, shape: &[u64]) -> Result<u64, Error> {
    let values =
        shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size)).filter(|&count| count < 1 << 56);
    values.map_or_else(
        || problem(format!("its tensor {name:.80} claims an absurd shape; download it again")),
        Ok,
    )
}
