//! A cache on disk that many processes share.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Key};
use super::store::Cache;
use crate::error::Error;

const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Header {
    memfit_cache: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    memfit_cache: u64,
    entries: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    #[serde(flatten)]
    key: Key,
    #[serde(flatten)]
    entry: Entry,
}

/// A [`Cache`] as a versioned JSON file.
///
/// Each change reads the file under a lock and replaces it whole, so neither a parallel run nor a kill
/// loses an entry. A damaged file is renamed and counts as empty. On Unix, only its user can read what it makes.
#[derive(Debug)]
pub struct CacheFile {
    path: PathBuf,
    set_aside: Option<PathBuf>,
}

impl CacheFile {
    /// The file need not exist, nor its folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), set_aside: None }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it holds now.
    ///
    /// # Errors
    /// If it cannot be read, or a later release wrote it.
    pub fn load(&mut self) -> Result<Cache, Error> {
        match self.read()? {
            Some(cache) => Ok(cache),
            None => self.lock().and_then(|_lock| self.read_or_set_aside()),
        }
    }

    /// Applies `change` to what it holds now, and stores the result.
    ///
    /// # Errors
    /// As [`load`](Self::load), or if it cannot be written.
    pub fn update(&mut self, change: impl FnOnce(&Cache)) -> Result<(), Error> {
        let _lock = self.lock()?;
        let cache = self.read_or_set_aside()?;
        change(&cache);
        let entries = cache.entries().into_iter().map(|(key, entry)| Row { key, entry }).collect();
        let replace = || {
            let draft = self.beside("new");
            // One that a killed writer has left may have another mode.
            let _ = fs::remove_file(&draft);
            let mut file = private().write(true).create_new(true).open(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&Stored { memfit_cache: VERSION, entries })?)?;
            file.sync_all()?;
            fs::rename(draft, &self.path)
        };
        replace().map_err(|error| self.failure(error))
    }

    /// The new name of a file that was found damaged since the last call. The user should be told.
    pub fn take_set_aside(&mut self) -> Option<PathBuf> {
        self.set_aside.take()
    }

    /// `None` if it is damaged.
    fn read(&self) -> Result<Option<Cache>, Error> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(Cache::new())),
            result => result.map_err(|error| self.failure(error))?,
        };
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Ok(None);
        }
        if let Ok(Header { memfit_cache: version }) = serde_json::from_str(&text)
            && version > VERSION
        {
            return Err(Error::LaterCache { path: self.path.clone(), version });
        }
        let stored = serde_json::from_str::<Stored>(&text).ok();
        let rows =
            stored.map(|stored| stored.entries).filter(|rows| rows.iter().all(|row| row.entry.batch > 0));
        Ok(rows.map(|rows| Cache::of(rows.into_iter().map(|row| (row.key, row.entry)))))
    }

    /// Only for the holder of the lock.
    fn read_or_set_aside(&mut self) -> Result<Cache, Error> {
        if let Some(cache) = self.read()? {
            return Ok(cache);
        }
        let mut names = (1u32..).map(|number| self.beside(&format!("damaged-{number}")));
        let name = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(&self.path, &name).map_err(|error| self.failure(error))?;
        self.set_aside = Some(name);
        Ok(Cache::new())
    }

    /// The lock is on a file of its own, because the cache's is replaced.
    fn lock(&self) -> Result<File, Error> {
        let lock = || {
            self.path.parent().map(make_private_folder).transpose()?;
            let file = private().create(true).append(true).open(self.beside("lock"))?;
            file.lock()?;
            Ok(file)
        };
        lock().map_err(|error| self.failure(error))
    }

    fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_added_extension(extension)
    }

    fn failure(&self, source: io::Error) -> Error {
        Error::Cache { path: self.path.clone(), source }
    }
}

fn private() -> fs::OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// A folder that exists is left as it is, and those above it are made as usual.
fn make_private_folder(folder: &Path) -> io::Result<()> {
    folder.parent().map(fs::create_dir_all).transpose()?;
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}
