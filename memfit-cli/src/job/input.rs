//! Gives each try of a job the same standard input.
//!
//! A file is wound back. A pipe cannot be, so a process of its own passes it on and keeps a copy. That one
//! outlives memfit, and takes from the pipe only what the job has read, since the rest may be somebody else's.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};

use crate::{descriptors, machine, signal_mask};

/// So much of a pipe is kept, in a temporary file.
const MOST_KEPT: u64 = 1 << 30;
/// The least that a pipe can hold. A full one is writable again exactly when the job has read it all.
const PIECE: usize = 4096;

pub(crate) enum Input {
    /// A terminal or a device, which the job gets as it is.
    Direct,
    File {
        file: File,
        start: u64,
    },
    Stream {
        copy: Option<File>,
        feeder: Option<Child>,
    },
}

impl Input {
    pub(crate) fn of_this_process() -> Self {
        let Ok(mut file) = own(io::stdin().as_fd()) else { return Self::Direct };
        match file.metadata().map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_socket() => {
                Self::Stream { copy: tempfile::tempfile().ok(), feeder: None }
            }
            Ok(kind) if kind.is_file() => {
                file.stream_position().map_or(Self::Direct, |start| Self::File { file, start })
            }
            _ => Self::Direct,
        }
    }

    /// What the next try reads, if not our own standard input.
    pub(super) fn next(&mut self) -> io::Result<Option<Stdio>> {
        let Self::Stream { copy: Some(copy), feeder } = self else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        let mut command = machine::memfit_again();
        // A child gets only three streams, so the copy travels as its standard error.
        command.arg(Feeder::NAME).stdout(writer).stderr(copy.try_clone()?).process_group(0);
        *feeder = Some(signal_mask::with_all_blocked(|| command.spawn())?);
        Ok(Some(reader.into()))
    }

    /// Call it once a try's processes are gone. It returns when the pipe holds just what they did not read.
    pub(crate) fn settle(&mut self) {
        if let Self::Stream { feeder: Some(feeder), .. } = self {
            let _ = feeder.wait();
        }
    }

    /// Call it once the last try's processes are gone. False if the next could not read what that one did.
    pub(crate) fn rewind(&mut self) -> bool {
        match self {
            Self::Direct => true,
            Self::File { file, start } => file.seek(SeekFrom::Start(*start)).is_ok(),
            Self::Stream { feeder, .. } => {
                feeder.take().is_some_and(|mut feeder| feeder.wait().is_ok_and(|status| status.success()))
            }
        }
    }
}

/// The process that passes a pipe on.
pub(crate) struct Feeder;

impl Feeder {
    /// The hidden command.
    pub(crate) const NAME: &str = "__feed";

    /// Returns whether the copy has all that the job has read.
    pub(crate) fn run() -> io::Result<bool> {
        let _ = rustix::thread::set_name(c"job-input");
        let _ = descriptors::let_go_of_all();
        let (mut from, mut to) = (own(io::stdin().as_fd())?, own(io::stdout().as_fd())?);
        let mut copy = own(io::stderr().as_fd())?;
        fcntl_setpipe_size(&to, PIECE)?;
        copy.rewind()?;
        let mut buffer = [0; PIECE];
        while let length @ 1.. = copy.read(&mut buffer)? {
            if to.write_all(&buffer[..length]).is_err() {
                return Ok(true);
            }
        }

        let mut room = Some(MOST_KEPT.saturating_sub(copy.stream_position()?));
        let mut is_read = wait_until_read(&to)?;
        while is_read && let length @ 1.. = show(&from, &mut to, &mut buffer)? {
            is_read = wait_until_read(&to)?;
            let taken = &mut buffer[..length - ioctl_fionread(&to)? as usize];
            from.read_exact(taken)?;
            room = room.and_then(|room| room.checked_sub(taken.len() as u64));
            room = room.filter(|_| copy.write_all(taken).is_ok());
        }
        Ok(room.is_some())
    }
}

fn own(stream: BorrowedFd) -> io::Result<File> {
    stream.try_clone_to_owned().map(File::from)
}

/// False if the job has closed its input first.
fn wait_until_read(to: &File) -> io::Result<bool> {
    loop {
        let mut waits = [PollFd::new(to, PollFlags::OUT)];
        poll(&mut waits, None)?;
        let is_closed = waits[0].revents().contains(PollFlags::ERR);
        if is_closed || ioctl_fionread(to)? == 0 {
            return Ok(!is_closed);
        }
        // The job has enlarged the pipe, so it is writable before it is empty.
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
}

/// Offers the job the next bytes without taking them from their source. Returns 0 when either side has ended.
fn show(from: &File, to: &mut File, buffer: &mut [u8]) -> io::Result<usize> {
    let mut waits = [PollFd::new(from, PollFlags::IN), PollFd::new(to, PollFlags::empty())];
    poll(&mut waits, None)?;
    if waits[1].revents().contains(PollFlags::ERR) {
        return Ok(0);
    }
    match tee(from, &*to, buffer.len(), SpliceFlags::empty()) {
        Err(Errno::PIPE) => Ok(0),
        // Only a pipe can be teed, and only a socket peeked at.
        Err(Errno::INVAL) => {
            let (length, _) = recv(from, &mut *buffer, RecvFlags::PEEK)?;
            Ok(to.write_all(&buffer[..length]).map_or(0, |()| length))
        }
        result => Ok(result?),
    }
}
