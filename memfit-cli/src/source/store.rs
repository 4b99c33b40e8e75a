//! A model's files, in a folder or on the hub.

use std::fs::File;
use std::io::{Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use memfit_estimate::{Error, Weights};

use super::Source;
use crate::hub::{Client, Missing, Ranged};

/// Requests at a time.
const THREADS: usize = 16;

pub(super) enum Store {
    Folder(PathBuf),
    Hub(Client),
}

impl Store {
    /// Reads a small file. `None` if there is none.
    pub(super) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(Box<dyn Read>) -> Result<T, Error>,
    ) -> Result<Option<T>> {
        let opened: Result<Box<dyn Read>> = match self {
            Self::Folder(folder) => open(&folder.join(name)).map(|file| Box::new(file) as _),
            Self::Hub(client) => client.whole(name).map(|bytes| Box::new(Cursor::new(bytes)) as _),
        };
        self.named(name, opened.and_then(|file| Ok(parse(file)?)))
    }

    /// `None` if there is no such file.
    pub(super) fn header(&self, name: &str) -> Result<Option<Weights>> {
        let read = match self {
            Self::Folder(folder) => open(&folder.join(name)).and_then(|file| Ok(Weights::read(file)?)),
            Self::Hub(client) => Ranged::open(client, name).and_then(|file| Ok(Weights::read(file)?)),
        };
        self.named(name, read)
    }

    /// The sum of shards, all of which must be there.
    pub(super) fn shards(&self, names: &[String]) -> Result<Weights> {
        let missing =
            |name| format!("{}: this shard is missing; download it into the same folder", self.label(name));
        let headers = in_parallel(names, |name| self.header(name)?.with_context(|| missing(name)))?;
        Ok(headers.into_iter().fold(Weights::default(), Weights::and))
    }

    /// All files, down to one folder deep, where repositories keep the parts of large GGUFs.
    pub(super) fn list(&self) -> Result<Vec<String>> {
        let names_in = |folder: &Path| -> Vec<String> {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
        };
        match self {
            Self::Hub(client) => client.list().with_context(|| client.repo().to_string()),
            Self::Folder(folder) => {
                let with_inner = |name: String| {
                    let inner: Vec<String> =
                        names_in(&folder.join(&name)).iter().map(|file| format!("{name}/{file}")).collect();
                    inner.into_iter().chain([name])
                };
                Ok(names_in(folder).into_iter().flat_map(with_inner).collect())
            }
        }
    }

    pub(super) fn label(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(name).display().to_string(),
            Self::Hub(client) => format!("{}/{name}", client.repo()),
        }
    }

    pub(super) fn source(&self) -> Source {
        match self {
            Self::Folder(_) => Source::File,
            Self::Hub(_) => Source::Hub,
        }
    }

    /// How llama.cpp is told of a GGUF here. It finds a repository's projector by itself.
    pub(super) fn gguf_arguments(&self, name: &str, projector: Option<&str>) -> Vec<String> {
        let arguments = match self {
            Self::Folder(_) => {
                [Some(("--model", self.label(name))), projector.map(|it| ("--mmproj", self.label(it)))]
            }
            Self::Hub(client) => {
                [Some(("--hf-repo", client.repo().to_string())), Some(("--hf-file", name.to_owned()))]
            }
        };
        arguments.into_iter().flatten().flat_map(|(flag, value)| [flag.to_owned(), value]).collect()
    }

    fn named<T>(&self, name: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Missing>() => Ok(None),
            result => result.map(Some).with_context(|| self.label(name)),
        }
    }
}

fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Missing(error.to_string()).into(),
        _ => Error::Read(error).into(),
    })
}

/// The results in order. After a failure, no further item is started.
pub(super) fn in_parallel<'a, I: Sync, T: Send>(
    items: &'a [I],
    work: impl Fn(&'a I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&place| place < items.len());
        let run = |place: usize| {
            (place, work(&items[place]).inspect_err(|_| next.store(items.len(), Ordering::Relaxed)))
        };
        std::iter::from_fn(take).map(run).collect::<Vec<_>>()
    };
    let mut results = std::thread::scope(|scope| {
        let others: Vec<_> = (1..items.len().min(THREADS)).map(|_| scope.spawn(worker)).collect();
        let mut results = worker();
        results.extend(others.into_iter().flat_map(crate::threads::joined));
        results
    });
    results.sort_by_key(|&(place, _)| place);
    results.into_iter().map(|(_, result)| result).collect()
}
