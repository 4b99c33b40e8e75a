//! A file on the hub that is read by HTTP ranges, and only as far as its reader goes.

use std::io::{self, Read, Seek, SeekFrom};

use anyhow::Result;

use super::http::{Client, Fetched, Want};

/// This holds most safetensors headers. Each further piece is twice the last, for a GGUF's vocabulary.
const FIRST_PIECE: u64 = 1 << 16;
const LARGEST_PIECE: u64 = 1 << 22;
/// Below this, a round trip costs more than the bytes.
const SECOND_PIECE: u64 = 1 << 19;

pub(crate) struct Ranged<'a> {
    client: &'a Client,
    file: String,
    length: u64,
    position: u64,
    /// The latest piece, and where it starts.
    piece: Vec<u8>,
    start: u64,
}

impl<'a> Ranged<'a> {
    pub(crate) fn open(client: &'a Client, file: &str) -> Result<Self> {
        let Fetched { bytes: piece, length, .. } = client.get(file, Want::Range(0, FIRST_PIECE))?;
        Ok(Self { client, file: file.to_owned(), length, position: 0, piece, start: 0 })
    }
}

impl Read for Ranged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.length {
            return Ok(0);
        }
        if !(self.start..self.start + self.piece.len() as u64).contains(&self.position) {
            let size = (2 * self.piece.len() as u64).clamp(SECOND_PIECE, LARGEST_PIECE);
            self.piece = self
                .client
                .get(&self.file, Want::Range(self.position, size))
                .map_err(io::Error::other)?
                .bytes;
            self.start = self.position;
        }
        let count = (&self.piece[(self.position - self.start) as usize..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Ranged<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.length.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
