//! Files that commands write. A bad path fails before the work, and no log is lost by accident.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memfit_track::LogReader;
#[cfg(target_os = "linux")]
use memfit_track::supervise::with_signals_blocked;

use crate::folders;

/// Refuses two names for one file, of which only the last written would be left.
pub(crate) fn ensure_distinct<const N: usize>(paths: [&Option<PathBuf>; N]) -> Result<()> {
    let files: Vec<&PathBuf> = paths.into_iter().flatten().filter(|path| !is_special(path)).collect();
    for (place, path) in files.iter().enumerate() {
        let is_same = |other: &&PathBuf| {
            folders::resolved(path) == folders::resolved(other)
                || same_file::is_same_file(path, other).unwrap_or(false)
        };
        if files[..place].iter().any(is_same) {
            bail!("{} is named for two outputs; give each its own file", path.display());
        }
    }
    Ok(())
}

/// A pipe, a device or one of our own streams is written to, not replaced.
fn is_special(path: &Path) -> bool {
    let is_stream =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    is_stream || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// A file that is replaced whole, so that no reader ever sees half of it. It keeps its mode, owner and links.
pub(crate) struct Output {
    flag: &'static str,
    path: PathBuf,
}

impl Output {
    /// Checks that the file can be written, and leaves it as it is.
    pub(crate) fn new(flag: &'static str, path: PathBuf) -> Result<Self> {
        let shown = path.display();
        if path.as_os_str() == "-" {
            bail!("{flag} -: give a file's name, or /dev/stdout");
        }
        if path.is_dir() {
            bail!("{flag} {shown}: that is a folder; give a file's name");
        }
        if path.is_file() && File::open(&path).is_ok_and(|file| LogReader::new(file.take(4 << 20)).is_ok()) {
            bail!("{flag} {shown}: that file is a run's log; give another name");
        }
        let output = Self { flag, path };
        if !is_special(&output.path) {
            output.check().with_context(|| output.failure())?;
        }
        Ok(output)
    }

    pub(crate) fn write(&self, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut writer = BufWriter::new(file);
            content(&mut writer)?;
            anyhow::Ok(writer.flush()?)
        };
        let written = if is_special(&self.path) {
            File::options().append(true).open(&self.path).map_err(Into::into).and_then(|file| fill(&file))
        } else {
            // The slow part goes to a file with no name, which Ctrl-C cannot leave behind.
            let target = folders::resolved(&self.path);
            let unnamed = tempfile::tempfile_in(folder_of(&target)).or_else(|_| tempfile::tempfile());
            unnamed.map_err(Into::into).and_then(|mut content| {
                fill(&content)?;
                content.rewind()?;
                Ok(with_signals_blocked(|| replace(&target, &mut content))?)
            })
        };
        written.with_context(|| self.failure())
    }

    pub(crate) fn write_text(&self, text: &str) -> Result<()> {
        self.write(|file| Ok(writeln!(file, "{text}")?))
    }

    fn check(&self) -> io::Result<()> {
        let target = folders::resolved(&self.path);
        if target.exists() {
            File::options().append(true).open(target).map(drop)
        } else {
            tempfile::tempfile_in(folder_of(&target)).map(drop)
        }
    }

    fn failure(&self) -> String {
        format!(
            "{} {}: cannot write there; check that its folder exists, is writable and has room",
            self.flag,
            self.path.display()
        )
    }
}

#[cfg(not(target_os = "linux"))]
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    work()
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

fn replace(target: &Path, content: &mut File) -> io::Result<()> {
    // Made as any file is, since a temporary one would be readable by its owner alone.
    let draft =
        tempfile::Builder::new().prefix(".memfit-").make_in(folder_of(target), |path| File::create_new(path));
    let draft = match (draft, target.metadata()) {
        (draft, Err(_)) => Some(draft?),
        (draft, Ok(old)) => draft.ok().filter(|draft| can_take_over(draft.as_file(), &old)),
    };
    match draft {
        Some(mut draft) => {
            io::copy(content, draft.as_file_mut())?;
            Ok(draft.persist(target).map(drop)?)
        }
        None => io::copy(content, &mut File::create(target)?).map(drop),
    }
}

/// Gives a new file the mode and owner of an old one. False if replacing that would still show.
fn can_take_over(new: &File, old: &Metadata) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        if old.nlink() > 1 || fchown(new, Some(old.uid()), Some(old.gid())).is_err() {
            return false;
        }
    }
    new.set_permissions(old.permissions()).is_ok()
}
