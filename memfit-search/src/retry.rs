//! Runs real work again with half the batch, until it has the memory.

use std::panic::Location;

use backtrace::{Backtrace, BacktraceSymbol};

use crate::cache::{Cache, Entry, Key};
use crate::diagnosis::Diagnoser;

/// Work that failed for good.
#[derive(Debug, thiserror::Error)]
#[error("failed with batch {batch}")]
#[non_exhaustive]
pub struct GaveUp<E> {
    /// The last try's own error.
    pub source: E,
    /// Its batch.
    pub batch: u64,
    /// Whether that ran out of memory at the smallest batch. Otherwise the error is unrelated.
    pub is_out_of_memory: bool,
    /// For a list, how many of its items were done.
    pub done: usize,
}

/// Halves the batch on each out-of-memory error, and begins next time with what worked.
///
/// ```
/// use std::io::{Error, ErrorKind};
///
/// let mut sums = Vec::new();
/// memfit_search::Retry::new(8).cleanup(|| { /* empty the framework's cache */ }).run_slices(&[1; 7], |slice| {
///     if slice.len() > 4 {
///         return Err(Error::from(ErrorKind::OutOfMemory));
///     }
///     Ok(sums.push(slice.iter().sum::<i32>()))
/// })?;
/// assert_eq!(sums, [3, 3, 1]);
/// # Ok::<(), memfit_search::GaveUp<Error>>(())
/// ```
#[must_use]
pub struct Retry<'a, E> {
    start: u64,
    min: u64,
    is_out_of_memory: Box<dyn FnMut(&E) -> bool + 'a>,
    cleanup: Box<dyn FnMut() + 'a>,
    key: Key,
    cache: Option<&'a Cache>,
}

impl<E: std::error::Error + 'static> Retry<'_, E> {
    /// Begins at `start`, and retries what a [`Diagnoser`] finds [worth it](crate::Diagnosis::is_worth_retrying).
    /// The caller's line is the key.
    #[track_caller]
    pub fn new(start: u64) -> Self {
        Self::when(start, |error| Diagnoser::new().error(error).is_worth_retrying)
    }
}

impl<'a, E> Retry<'a, E> {
    /// As [`new`](Self::new), for any type of error: `is_out_of_memory` says which to retry.
    #[track_caller]
    pub fn when(start: u64, is_out_of_memory: impl FnMut(&E) -> bool + 'a) -> Self {
        Self {
            start,
            min: 1,
            is_out_of_memory: Box::new(is_out_of_memory),
            cleanup: Box::new(|| {}),
            key: Key::new(Location::caller().to_string()),
            cache: Some(Cache::global()),
        }
    }

    /// The smallest batch to try. Default: 1.
    pub fn min(self, min: u64) -> Self {
        Self { min: min.max(1), ..self }
    }

    /// Is called between tries, once the error has been dropped.
    pub fn cleanup(self, cleanup: impl FnMut() + 'a) -> Self {
        Self { cleanup: Box::new(cleanup), ..self }
    }

    /// Replaces the whole key.
    pub fn key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// Adds `frames` frames of the call stack to the key, after skipping `skip`; frame 0 is the caller's. This
    /// is for a helper that many places call. It takes milliseconds, and needs a program with its symbols.
    #[inline(never)] // The caller's frame is found as the one after this function's.
    pub fn call_stack(mut self, skip: usize, frames: usize) -> Self {
        let trace = Backtrace::new();
        // A frame has a symbol for each function that was inlined into it.
        let calls = trace.frames().iter().flat_map(|frame| frame.symbols()).map(describe_call);
        let callers = calls.skip_while(|call| !call.contains("::call_stack")).skip(1);
        for caller in callers.skip(skip).take(frames) {
            self.key.name += &format!(" < {caller}");
        }
        self
    }

    /// Adds the memory that is free now to the key, so that a fuller or emptier machine starts afresh.
    pub fn free_memory(self, gpu: Option<u64>, host: Option<u64>) -> Self {
        Self { key: self.key.free_memory(gpu, host), ..self }
    }

    /// Where to remember, if anywhere. Default: [`Cache::global`].
    pub fn cache(self, cache: Option<&'a Cache>) -> Self {
        Self { cache, ..self }
    }

    /// Calls `work` with smaller and smaller batches until it succeeds.
    ///
    /// # Errors
    /// The first error that is not a lack of memory, or that of the smallest batch.
    pub fn run<T>(mut self, mut work: impl FnMut(u64) -> Result<T, E>) -> Result<T, GaveUp<E>> {
        let mut batch = self.first_batch();
        let mut too_large = None;
        loop {
            match work(batch) {
                Ok(value) => {
                    self.remember(batch, too_large);
                    return Ok(value);
                }
                Err(error) => {
                    too_large = Some(batch);
                    batch = self.halve(error, batch, 0)?;
                }
            }
        }
    }

    /// Calls `work` with one slice of `items` after another. After an error it goes on from the slice that
    /// failed, so each item is done once.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn run_slices<I>(
        mut self,
        items: &[I],
        mut work: impl FnMut(&[I]) -> Result<(), E>,
    ) -> Result<(), GaveUp<E>> {
        let mut batch = self.first_batch();
        let mut too_large = None;
        let mut done = 0;
        while done < items.len() {
            let length = batch.min((items.len() - done) as u64);
            match work(&items[done..][..length as usize]) {
                Ok(()) => {
                    done += length as usize;
                    self.remember(length, too_large.take());
                }
                Err(error) => {
                    too_large = Some(length);
                    batch = self.halve(error, length, done)?;
                }
            }
        }
        Ok(())
    }

    fn known(&self) -> Option<Entry> {
        self.cache?.get(&self.key)
    }

    fn first_batch(&self) -> u64 {
        self.known().map_or(self.start, |entry| entry.start_for(self.start)).max(self.min)
    }

    fn halve(&mut self, source: E, batch: u64, done: usize) -> Result<u64, GaveUp<E>> {
        let is_out_of_memory = (self.is_out_of_memory)(&source);
        if !is_out_of_memory || batch <= self.min {
            return Err(GaveUp { source, batch, is_out_of_memory, done });
        }
        // An error can hold on to the very memory that is wanted.
        drop(source);
        (self.cleanup)();
        Ok((batch / 2).max(self.min))
    }

    /// A success that is no larger than a known one teaches nothing.
    fn remember(&self, batch: u64, too_large: Option<u64>) {
        let Some(cache) = self.cache else { return };
        let known = self.known();
        if too_large.is_some() || known.as_ref().is_none_or(|known| known.batch < batch) {
            let too_large =
                too_large.or(known.and_then(|known| known.too_large)).filter(|&limit| limit > batch);
            cache.set(self.key.clone(), Entry { too_large, ..Entry::new(batch) });
        }
    }
}

/// A function's name, with the place of the call if the program has debug information.
fn describe_call(symbol: &BacktraceSymbol) -> String {
    // The alternate form leaves out the hash, which changes from one build to the next.
    let mut text = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
    if let (Some(file), Some(line)) = (symbol.filename(), symbol.lineno()) {
        text += &format!(" ({}:{line}:{})", file.display(), symbol.colno().unwrap_or(0));
    }
    text
}
