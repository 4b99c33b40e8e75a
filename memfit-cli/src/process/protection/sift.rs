//! Takes what is worth keeping out of a trial's changes. Nothing that exists is ever replaced or removed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use memfit_track::supervise::{Heir, PrivateFolder};
use walkdir::WalkDir;

use super::caches::{Caches, Fate, TrialEnd};
use super::hub_cache;
use super::scratch::Layout;

const ROOT: &str = "/";

/// Sifts the trials of one command.
pub(super) struct Sieve {
    pub(super) caches: Caches,
    /// What earlier trials have handed on. It was judged by how they went, and a later trial does not change that.
    carried: RefCell<BTreeSet<PathBuf>>,
    kept: RefCell<BTreeSet<PathBuf>>,
}

impl Sieve {
    pub(super) fn new(caches: Caches) -> Self {
        Self { caches, carried: RefCell::default(), kept: RefCell::default() }
    }

    /// What has come of each `--keep`, which shows up a typo or a folder that holds more than downloads.
    pub(super) fn notes(&self) -> Vec<String> {
        let kept = self.kept.borrow();
        let note = |folder: &PathBuf| match kept.iter().filter(|file| file.starts_with(folder)).count() {
            0 => format!("No new file was kept in {}.", folder.display()),
            1 => format!("1 new file was kept in {}.", folder.display()),
            count => format!("{count} new files were kept in {}.", folder.display()),
        };
        self.caches.named.iter().map(note).collect()
    }

    /// Returns what could not be kept, which only costs the next trial a download.
    pub(super) fn sift(&self, layout: Layout, end: &TrialEnd, heir: &Heir) -> Vec<anyhow::Error> {
        // Gathered first, so that a new folder reaches the cache whole or not at all.
        let gains = layout.trial().join("gains");
        for (changes, waiting) in layout.changes() {
            if let Err(error) = self.sort(&changes, end, &gains, &waiting) {
                return vec![anyhow::Error::new(error).context("cannot keep this trial's downloads")];
            }
        }
        let mut results = Vec::new();
        if gains.exists() {
            merge(&gains, Path::new(ROOT), heir, &mut results);
        }
        results.into_iter().filter_map(Result::err).collect()
    }

    fn sort(&self, changes: &Path, end: &TrialEnd, gains: &Path, waiting: &Path) -> io::Result<()> {
        let mut carried = self.carried.borrow_mut();
        let files: Vec<PathBuf> = new_files(changes).collect();
        let spoiled: BTreeSet<PathBuf> =
            files.iter().flat_map(|file| hub_cache::spoiled_by(&changes.join(file))).collect();
        let fate = |file: &Path| match changes.join(file) {
            written if written.ancestors().any(|path| spoiled.contains(path)) => Fate::Discarded,
            _ if carried.contains(file) => Fate::Carried,
            written => self.caches.fate(&Path::new(ROOT).join(file), &written, end),
        };
        // One file's fate can depend on another, so none moves before all are judged.
        let judged: Vec<(Fate, PathBuf)> = files.into_iter().map(|file| (fate(&file), file)).collect();
        for (fate, file) in judged {
            match fate {
                Fate::Kept => {
                    shift(&file, changes, gains)?;
                    self.kept.borrow_mut().insert(Path::new(ROOT).join(file));
                }
                Fate::Carried => {
                    shift(&file, changes, waiting)?;
                    carried.insert(file);
                }
                Fate::Discarded => {}
            }
        }
        Ok(())
    }
}

/// The files and links in a tree of changes that the real tree lacks, relative to both.
fn new_files(changes: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(changes).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink());
    let files = files.filter_map(move |entry| Some(entry.path().strip_prefix(changes).ok()?.to_owned()));
    files.filter(|file| is_missing(&Path::new(ROOT).join(file)))
}

fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// Moves a file from one tree to the same place in another, under folders of the same modes.
fn shift(file: &Path, from: &Path, to: &Path) -> io::Result<()> {
    let missing: Vec<&Path> =
        file.ancestors().skip(1).take_while(|folder| !to.join(folder).exists()).collect();
    for folder in missing.into_iter().rev() {
        DirBuilder::new().mode(from.join(folder).metadata()?.mode() | 0o700).create(to.join(folder))?;
    }
    fs::rename(from.join(file), to.join(file))
}

fn merge(from: &Path, to: &Path, heir: &Heir, results: &mut Vec<anyhow::Result<()>>) {
    if is_missing(to) {
        return results.push(add(from, to, heir).with_context(|| format!("cannot keep {}", to.display())));
    }
    // If the script has replaced a link by a folder, what it put there is not meant for the link's target.
    if !to.is_symlink() && to.is_dir() && !from.is_symlink() {
        for entry in fs::read_dir(from).into_iter().flatten().flatten() {
            merge(&entry.path(), &to.join(entry.file_name()), heir, results);
        }
    }
}

/// From another file system, it is first copied to beside its place.
fn add(from: &Path, to: &Path, heir: &Heir) -> io::Result<()> {
    match put(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let beside = PrivateFolder::new_in(to.parent().unwrap_or(to))?;
            heir.add_folder(beside.path());
            let draft = beside.path().join("draft");
            copy(from, &draft)?;
            put(&draft, to)
        }
        result => result,
    }
}

/// Neither call replaces what another program has made meanwhile, and network file systems have both.
fn put(from: &Path, to: &Path) -> io::Result<()> {
    let result =
        if from.symlink_metadata()?.is_dir() { fs::rename(from, to) } else { fs::hard_link(from, to) };
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty) => {
            Ok(())
        }
        result => result,
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if kind.is_dir() {
        fs::create_dir(to)?;
        fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        })
    } else {
        fs::copy(from, to).map(drop)
    }
}
