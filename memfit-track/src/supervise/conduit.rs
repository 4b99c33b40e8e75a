//! What a job writes to in place of one of our own streams, so that we can read along.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// Our end, and the job's. A job that would have had a terminal gets one, since on a pipe most programs hold
/// their output back and drop their progress bars.
pub(super) fn in_place_of(stream: &File) -> io::Result<(File, OwnedFd)> {
    match stream.is_terminal().then(|| terminal_like(stream)) {
        Some(Ok(ends)) => Ok(ends),
        // A container may have no terminals to give.
        _ => pipe(),
    }
}

pub(super) fn pipe() -> io::Result<(File, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), writer.into()))
}

fn terminal_like(real: &File) -> io::Result<(File, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = File::from(openpt(flags)?);
    unlockpt(&ours)?;
    let theirs = ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = tcgetattr(real)?;
    // The real terminal will turn line ends into its own, and that must happen only once.
    modes.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    follow_size(&ours, real);
    Ok((ours, theirs))
}

/// Does nothing unless both are terminals.
pub(super) fn follow_size(ours: &File, real: &File) {
    let _ = tcgetwinsize(real).and_then(|size| tcsetwinsize(ours, size));
}

/// Whether two streams lead to one place, as after `2>&1`. They then share a conduit, which keeps their order.
pub(super) fn are_one(first: &File, second: &File) -> bool {
    let identity = |stream: &File| stream.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(first).is_some_and(|it| Some(it) == identity(second))
}
