//! Gives each try of a job the same standard input.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};

use super::descriptors;
use super::helper::{FEEDER, Helper};

/// So much of a pipe is kept, in a temporary file.
const MOST_KEPT: u64 = 1 << 30;
/// The least that a pipe can hold. A full one is writable again exactly when the job has read it all.
const PIECE: usize = 4096;

/// This process's standard input, for a job that may be started again.
///
/// A file is wound back. A pipe cannot be, so a helper passes it on and keeps a copy of up to 1 GiB. The helper outlives
/// this process, and takes from the pipe only what the job has read, since the rest may be somebody else's.
#[derive(Debug)]
pub struct Input(Kind);

#[derive(Debug)]
enum Kind {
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
    /// Each try will read from where the input stands now.
    pub fn of_this_process() -> Self {
        let Ok(mut file) = own(io::stdin().as_fd()) else { return Self(Kind::Direct) };
        Self(match file.metadata().map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_fifo() || kind.is_socket() => {
                Kind::Stream { copy: tempfile::tempfile().ok(), feeder: None }
            }
            Ok(kind) if kind.is_file() => {
                file.stream_position().map_or(Kind::Direct, |start| Kind::File { file, start })
            }
            _ => Kind::Direct,
        })
    }

    /// Gives it to the next try.
    ///
    /// # Errors
    /// If a pipe or the helper cannot be had.
    pub fn connect(&mut self, command: &mut Command, helper: &Helper) -> io::Result<()> {
        if let Kind::Stream { copy: Some(copy), feeder } = &mut self.0 {
            let (reader, writer) = io::pipe()?;
            // A child gets only three streams, so the copy travels as its standard error.
            *feeder =
                Some(helper.spawn(FEEDER, Stdio::inherit(), writer.into(), copy.try_clone()?.into())?);
            command.stdin(reader);
        }
        Ok(())
    }

    /// Call it once a try's processes are gone. It returns when the pipe holds just what they did not read.
    pub fn settle(&mut self) {
        if let Kind::Stream { feeder: Some(feeder), .. } = &mut self.0 {
            let _ = feeder.wait();
        }
    }

    /// Call it once a try's processes are gone. It returns false if the next try could not read what that one did.
    pub fn rewind(&mut self) -> bool {
        match &mut self.0 {
            Kind::Direct => true,
            Kind::File { file, start } => file.seek(SeekFrom::Start(*start)).is_ok(),
            Kind::Stream { feeder, .. } => {
                feeder.take().is_some_and(|mut feeder| feeder.wait().is_ok_and(|status| status.success()))
            }
        }
    }
}

/// The helper's side: it gives the job the copy, and then the pipe. Returns whether the copy has all that the job has read.
pub(super) fn feed() -> io::Result<bool> {
    let _ = rustix::thread::set_name(c"job-input");
    let _ = descriptors::release_all();
    let mut from = own(io::stdin().as_fd())?;
    let mut to = own(io::stdout().as_fd())?;
    let mut copy = own(io::stderr().as_fd())?;
    fcntl_setpipe_size(&to, PIECE)?;
    copy.rewind()?;
    let mut buffer = [0; PIECE];
    while let length @ 1.. = copy.read(&mut buffer)? {
        if to.write_all(&buffer[..length]).is_err() {
            return Ok(true);
        }
    }

    let mut bytes_read = copy.stream_position()?;
    let mut is_copy_whole = true;
    let mut is_reading = wait_until_read(&to)?;
    while is_reading && let length @ 1.. = offer(&from, &mut to, &mut buffer)? {
        is_reading = wait_until_read(&to)?;
        let taken = &mut buffer[..length - ioctl_fionread(&to)? as usize];
        from.read_exact(taken)?;
        bytes_read += taken.len() as u64;
        is_copy_whole = is_copy_whole && bytes_read <= MOST_KEPT && copy.write_all(taken).is_ok();
    }
    Ok(is_copy_whole)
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
fn offer(from: &File, to: &mut File, buffer: &mut [u8]) -> io::Result<usize> {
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
