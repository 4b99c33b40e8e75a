//! The process between a supervisor and its job. It adopts orphans, and reaps with `wait4`, which still
//! knows a process's peak when `/proc` no longer does. It is the subreaper, so that a program that uses this
//! library does not become one.
//!
//! It is a fork that never runs `exec`, so it may only make calls that are safe in a signal handler: it
//! neither allocates nor locks nor unwinds.
#![allow(unsafe_code)]

use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::fs::{Mode, OFlags, RawDir};

/// The first report has the job's id. Each later one tells of an exit.
pub(super) struct Report {
    pub(super) pid: u32,
    pub(super) status: i32,
    /// The largest resident size of the process, or of any descendant that it reaped.
    pub(super) peak_bytes: u64,
    /// The page faults of them all.
    pub(super) faults: u64,
}

impl Report {
    pub(super) const SIZE: usize = size_of::<[u64; 4]>();

    pub(super) fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let [pid, status, peak_bytes, faults] = std::array::from_fn(|word| {
            u64::from_ne_bytes(std::array::from_fn(|byte| bytes[word * 8 + byte]))
        });
        Self { pid: pid as u32, status: status as i32, peak_bytes, faults }
    }

    /// If the supervisor is gone, this fails and the job carries on.
    fn send(self, pipe: RawFd) {
        let words = [self.pid.into(), self.status as u64, self.peak_bytes, self.faults];
        // SAFETY: the buffer has that many bytes. A write this short is all or nothing.
        unsafe { libc::write(pipe, words.as_ptr().cast(), Self::SIZE) };
    }
}

/// Starts `command` under a keeper. The child that is returned is the keeper, with the job's streams.
pub(super) fn spawn(command: &mut Command) -> io::Result<(PipeReader, Child)> {
    let (reports, writer) = io::pipe()?;
    let pipe = writer.as_raw_fd();
    // SAFETY: `split` makes only calls that are safe between `fork` and `exec`.
    unsafe { command.pre_exec(move || split(pipe)) };
    Ok((reports, command.spawn()?))
}

/// Sends any signal, a real-time one too.
pub(super) fn signal(pid: u32, number: i32) {
    // 0 and negative ids would mean whole groups.
    if let Ok(pid @ 1..) = libc::pid_t::try_from(pid) {
        // SAFETY: a plain system call, which touches no memory.
        unsafe { libc::kill(pid, number) };
    }
}

/// Forks again. The new process returns, to become the job; this one stays as its keeper.
fn split(pipe: RawFd) -> io::Result<()> {
    // SAFETY: plain system calls on this process's own state, with sets that they fill in themselves.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        let mut before: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        // Whatever is sent to the job's group, the keeper must live to tell how the job took it.
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        // An ignored SIGCHLD would have the kernel throw statuses away.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::signal(libc::SIGCHLD, if on_child == libc::SIG_IGN { on_child } else { libc::SIG_DFL });
                // Until `exec`, the supervisor's handlers would swallow a signal that is meant for the job.
                for signal in 1..=libc::SIGRTMAX() {
                    let mut action: libc::sigaction = std::mem::zeroed();
                    libc::sigaction(signal, std::ptr::null(), &mut action);
                    if ![libc::SIG_IGN, libc::SIG_DFL].contains(&action.sa_sigaction) {
                        libc::signal(signal, libc::SIG_DFL);
                    }
                }
                libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
                Ok(())
            }
            job => keep(job, pipe),
        }
    }
}

/// A number above every open descriptor. The job is not watched until they are closed, and trying all that
/// the limit allows takes long where system calls are slow, as under gVisor.
fn descriptors_end() -> u64 {
    const MOST: u64 = 1 << 20;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY;
    let Ok(folder) = rustix::fs::open(c"/proc/self/fd", flags, Mode::empty()) else { return MOST };
    let mut buffer = [std::mem::MaybeUninit::uninit(); 2048];
    let mut entries = RawDir::new(folder, &mut buffer);
    let mut end = 0;
    while let Some(entry) = entries.next() {
        let Ok(entry) = entry else { return MOST };
        let number = entry.file_name().to_str().ok().and_then(|name| name.parse::<u64>().ok());
        end = number.map_or(end, |number| end.max(number + 1));
    }
    end
}

fn keep(job: libc::pid_t, pipe: RawFd) -> ! {
    // SAFETY: plain system calls. No Rust value uses the descriptors again, since this never returns.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"memfit-keeper".as_ptr(), 0, 0, 0);
        // The keeper must hold none of the job's pipes open, nor the one by which `spawn` learns of `exec`.
        libc::dup2(pipe, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            for descriptor in 1..descriptors_end() {
                libc::close(descriptor as RawFd);
            }
        }
        Report { pid: job as u32, status: 0, peak_bytes: 0, faults: 0 }.send(0);
        let mut status: i32 = 0;
        let mut usage: libc::rusage = std::mem::zeroed();
        while let pid @ 1.. = libc::wait4(-1, &mut status, 0, &mut usage) {
            let peak_bytes = (usage.ru_maxrss as u64) << 10;
            let faults = (usage.ru_minflt + usage.ru_majflt) as u64;
            Report { pid: pid as u32, status, peak_bytes, faults }.send(0);
        }
        libc::_exit(0)
    }
}
