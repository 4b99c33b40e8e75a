//! A command with a place for the batch.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use memchr::memmem;

const PLACEHOLDER: &str = "{batch}";
const VARIABLE: &str = "MEMFIT_BATCH";
/// So much of a file is searched for the variable's name. An argument may be a data set.
const MOST_READ: u64 = 64 << 20;

pub(super) struct Template<'a>(&'a [OsString]);

impl<'a> Template<'a> {
    /// Refuses a command that would run the same whatever the batch, since any answer would be wrong.
    pub(super) fn new(words: &'a [OsString]) -> Result<Self> {
        let says =
            |text: &str| words.iter().any(|word| memmem::find(word.as_bytes(), text.as_bytes()).is_some());
        // A shell line names its script among other words.
        let parts = words.iter().filter_map(|word| word.to_str()).flat_map(str::split_whitespace);
        let mut files = words
            .iter()
            .map(PathBuf::from)
            .chain(parts.map(PathBuf::from))
            .chain(words.first().and_then(|program| on_path(program)));
        if !says(PLACEHOLDER) && !says(VARIABLE) && !files.any(|path| mentions_variable(&path)) {
            bail!(
                "the command has no {PLACEHOLDER}, and neither it nor a file that it names reads ${VARIABLE}. Put {PLACEHOLDER} \
                 where the batch goes, as in: python train.py --batch {PLACEHOLDER}. If a module of yours reads the \
                 variable, begin the command with: env {VARIABLE}={PLACEHOLDER}"
            );
        }
        Ok(Self(words))
    }

    pub(super) fn words(&self, batch: u64) -> Vec<OsString> {
        let fill = |word: &OsString| {
            let mut filled = Vec::new();
            let mut rest = word.as_bytes();
            while let Some(place) = memmem::find(rest, PLACEHOLDER.as_bytes()) {
                filled.extend([&rest[..place], batch.to_string().as_bytes()].concat());
                rest = &rest[place + PLACEHOLDER.len()..];
            }
            OsString::from_vec([&filled, rest].concat())
        };
        self.0.iter().map(fill).collect()
    }

    pub(super) fn variable(batch: u64) -> (&'static str, OsString) {
        (VARIABLE, batch.to_string().into())
    }
}

fn on_path(program: &OsStr) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn mentions_variable(path: &Path) -> bool {
    let mut bytes = Vec::new();
    path.is_file()
        && File::open(path).and_then(|file| file.take(MOST_READ).read_to_end(&mut bytes)).is_ok()
        && memmem::find(&bytes, VARIABLE.as_bytes()).is_some()
}
