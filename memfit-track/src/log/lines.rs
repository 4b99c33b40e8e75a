//! Whole lines from a file that may still be growing, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

#[derive(Debug)]
pub(crate) struct Lines<R> {
    reader: BufReader<R>,
    longest: usize,
    /// The line so far. It waits here for its end.
    line: Vec<u8>,
    is_too_long: bool,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(reader: R, longest: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(64 << 10, reader),
            longest,
            line: Vec::new(),
            is_too_long: false,
        }
    }

    #[cfg(all(feature = "supervise", target_os = "linux"))]
    pub(crate) fn source(&self) -> &R {
        self.reader.get_ref()
    }

    /// What `parse` makes of the next line that is not blank: the inner `None` if it fails or the line
    /// is too long, and the outer one if there is no whole line yet.
    pub(crate) fn next<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<Option<T>>> {
        loop {
            let room = self.longest - self.line.len();
            if (&mut self.reader).take(room as u64).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            if self.line.ends_with(b"\n") {
                let parsed = self.rest(&parse);
                if parsed.is_some() {
                    return Ok(parsed);
                }
            } else if self.line.len() == self.longest {
                self.is_too_long = true;
                self.line.clear();
            }
        }
    }

    /// The same for a last line that lacks its newline, once nothing more will be written.
    pub(crate) fn rest<T>(&mut self, parse: impl Fn(&[u8]) -> Option<T>) -> Option<Option<T>> {
        let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&self.line);
        let text = text.trim_ascii();
        let parsed = if std::mem::take(&mut self.is_too_long) || is_malformed {
            Some(None)
        } else {
            (!text.is_empty()).then(|| parse(text.as_bytes()))
        };
        self.line.clear();
        parsed
    }
}
