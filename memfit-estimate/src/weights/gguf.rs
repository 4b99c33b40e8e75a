//! GGUF, versions 2 and 3: typed metadata, an entry for each tensor, and then the aligned data.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};

use super::ggml::GgmlType;
use super::places::{Place, Places};
use super::{LARGEST_HEADER, Weights, architectures, cut_short, problem, values_in};
use crate::Error;

const MOST_KEYS: u64 = 1 << 14;
const MOST_TENSORS: u64 = 1 << 20;
/// Longer strings and lists are the tokenizer's, and are skipped.
const LONGEST_KEPT: u64 = 1024;
const DEEPEST_LIST: u32 = 4;
const STRING: u32 = 8;
const LIST: u32 = 9;

#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    pub(crate) architecture: Option<String>,
    /// Whole numbers and flags, alone or in short lists.
    pub(crate) numbers: BTreeMap<String, Vec<u64>>,
    /// The rows of the token embeddings.
    pub(crate) vocabulary: Option<u64>,
    pub(crate) files: u64,
    /// Its `general.type`, such as `model`, `adapter` or `imatrix`.
    kind: Option<String>,
    pub(crate) places: Places,
}

impl Header {
    pub(super) fn and(mut self, other: Self) -> Self {
        self.numbers.extend(other.numbers);
        Self {
            architecture: self.architecture.or(other.architecture),
            numbers: self.numbers,
            vocabulary: self.vocabulary.or(other.vocabulary),
            files: self.files + other.files,
            kind: self.kind.or(other.kind),
            places: self.places.and(other.places),
        }
    }

    /// A draft that was cut from a model has that model's metadata, but only the layers after its last.
    pub(super) fn is_companion(&self) -> bool {
        self.kind.as_deref().is_some_and(|kind| ["adapter", "imatrix", "mmproj"].contains(&kind))
            || self.architecture.as_deref().is_none_or(architectures::is_companion)
            || self.places.layers().min() > Some(0)
    }
}

pub(super) fn read(reader: impl Read, length: u64) -> Result<Weights, Error> {
    let mut file = Cursor { reader, position: 0, length };
    let (_magic, version) = (file.u32()?, file.u32()?);
    if !(2..=3).contains(&version) {
        return problem(format!(
            "it is GGUF of version {version}, and only 2 and 3 in little-endian are read; convert it again"
        ));
    }
    let (tensors, keys) = (file.count("tensors", MOST_TENSORS)?, file.count("keys", MOST_KEYS)?);
    let mut header = Header { files: 1, ..Header::default() };
    for _ in 0..keys {
        match (file.string()?, file.u32()?) {
            (key, STRING) if key == "general.architecture" => header.architecture = Some(file.string()?),
            (key, STRING) if key == "general.type" => header.kind = Some(file.string()?),
            (key, kind) => header.numbers.extend(file.value(kind, 0)?.map(|numbers| (key, numbers))),
        }
    }
    let (mut weights, mut end) = (Weights::default(), 0);
    for _ in 0..tensors {
        let (name, rank) = (file.string()?, file.u32()?);
        if rank > 8 {
            return problem(format!("its tensor {name:.80} claims {rank} dimensions; download it again"));
        }
        let shape = (0..rank).map(|_| file.u64()).collect::<Result<Vec<_>, _>>()?;
        let (number, offset, values) = (file.u32()?, file.u64()?, values_in(&name, &shape)?);
        let Some(kind) = GgmlType::from_number(number) else {
            return problem(format!(
                "its tensor {name:.80} has the type {number}, which this memfit does not know; try another quantization"
            ));
        };
        let bytes = kind.bytes(values);
        weights.add(kind.name(), bytes, values);
        end = offset.saturating_add(bytes).max(end);
        header.places.add(Place::of(&name), bytes);
        if name == "token_embd.weight" {
            header.vocabulary = shape.get(1).copied();
        }
    }
    let alignment = header
        .numbers
        .get("general.alignment")
        .and_then(|it| it.first())
        .map_or(32, |&it| it.clamp(1, 1 << 32));
    let needed = file.position.next_multiple_of(alignment).saturating_add(end.max(weights.bytes()));
    if tensors > 0 && needed > length {
        return cut_short(length, needed);
    }
    Ok(Weights { gguf: Some(header), ..weights })
}

struct Cursor<R> {
    reader: R,
    position: u64,
    length: u64,
}

impl<R: Read> Cursor<R> {
    /// Checks that so many more bytes can be in the header, before anything is done for each.
    fn expect(&self, bytes: u64) -> Result<(), Error> {
        match self.position.saturating_add(bytes) {
            end if end > LARGEST_HEADER => problem(format!(
                "at byte {} it claims a header of more than 100 MB; download it again",
                self.position
            )),
            end if end > self.length => cut_short(self.length, end),
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.expect(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).or_else(|error| match error.kind() {
            ErrorKind::UnexpectedEof => problem("it ends within its header; download it again"),
            _ => Err(Error::Read(error)),
        })
    }

    fn skip(&mut self, bytes: u64) -> Result<(), Error> {
        self.expect(bytes)?;
        let mut scrap = [0; 64];
        (0..bytes)
            .step_by(scrap.len())
            .try_for_each(|done| self.fill(&mut scrap[..(bytes - done).min(64) as usize]))
    }

    fn number(&mut self, size: u64) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..size as usize])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn u32(&mut self) -> Result<u32, Error> {
        Ok(self.number(4)? as u32)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.number(8)
    }

    fn count(&mut self, what: &str, most: u64) -> Result<u64, Error> {
        match self.u64()? {
            count if count > most => {
                problem(format!("it claims {count} {what}, and {most} is the most; download it again"))
            }
            count => Ok(count),
        }
    }

    fn string(&mut self) -> Result<String, Error> {
        let mut bytes = vec![0; self.count("bytes in a name", LONGEST_KEPT)? as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).replace(char::is_control, "?"))
    }

    /// Returns whole numbers, and skips all else.
    fn value(&mut self, kind: u32, depth: u32) -> Result<Option<Vec<u64>>, Error> {
        match (kind, scalar(kind)) {
            (_, Some((size, is_whole))) => self.number(size).map(|number| is_whole.then(|| vec![number])),
            (STRING, _) => self.u64().and_then(|size| self.skip(size)).map(|()| None),
            (LIST, _) if depth < DEEPEST_LIST => match (self.u32()?, self.u64()?) {
                (kind, count) if let Some((size, is_whole)) = scalar(kind) => {
                    if !is_whole || count > LONGEST_KEPT {
                        return self.skip(count.saturating_mul(size)).map(|()| None);
                    }
                    (0..count).map(|_| self.number(size).map(Some)).collect()
                }
                (kind, count) => {
                    self.expect(count.saturating_mul(8))?;
                    (0..count).try_for_each(|_| self.value(kind, depth + 1).map(drop)).map(|()| None)
                }
            },
            _ => problem(format!(
                "at byte {} it has a value of no known type, or lists nested too deep; download it again",
                self.position
            )),
        }
    }
}

/// The bytes of a metadata type that has a fixed size, and whether it is a whole number.
fn scalar(kind: u32) -> Option<(u64, bool)> {
    match kind {
        0 | 1 | 7 => Some((1, true)),
        2 | 3 => Some((2, true)),
        4..=6 => Some((4, kind != 6)),
        10..=12 => Some((8, kind != 12)),
        _ => None,
    }
}
