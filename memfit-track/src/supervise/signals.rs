//! Signals reach the job as they would without memfit, and end memfit only by ending the job.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use libc::{
    SIGABRT, SIGALRM, SIGHUP, SIGINT, SIGIO, SIGKILL, SIGPIPE, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1,
    SIGUSR2, SIGVTALRM, SIGXCPU, SIGXFSZ,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::emulate_default_handler;

use super::threads;
use crate::ticker::lock;

/// Those by which a person, a timer or a scheduler asks for the end.
pub(super) const ENDING_SIGNALS: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGXCPU];
/// The others that would end memfit, and mean whatever the job makes of them. The real-time signals are such too.
const OTHER_SIGNALS: [i32; 7] = [SIGUSR1, SIGUSR2, SIGABRT, SIGVTALRM, SIGPROF, SIGIO, SIGPWR];

/// A signal that this process has caught.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    pub(super) number: i32,
    pub(super) arrival: Instant,
    pub(super) is_from_keyboard: bool,
}

/// Takes a signal for a job. It returns false if that job is over.
type Recipient = Box<dyn Fn(Signal) -> bool + Send>;

/// `None` until the first job, when listening starts.
static LATEST_JOB: Mutex<Option<Recipient>> = Mutex::new(None);
/// Set in the handler itself, so that it is known before the listening thread has woken.
static INTERRUPTION: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on, signals go to this job.
pub(super) fn send_to(job: impl Fn(Signal) -> bool + Send + 'static) -> io::Result<()> {
    let mut latest = lock(&LATEST_JOB);
    if latest.is_none() {
        listen()?;
    }
    *latest = Some(Box::new(job));
    Ok(())
}

/// The signal that has asked this process to end since its first supervisor was made, if any. No job starts after it.
pub fn interruption() -> Option<i32> {
    Some(INTERRUPTION.load(Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
}

/// The signals that a process has been sent, and blocks.
pub(super) fn pending_signals(pid: u32) -> Vec<i32> {
    signal_set(pid, "ShdPnd:")
}

/// The signals in one of the sets that `/proc/PID/status` lists.
fn signal_set(pid: u32, set: &str) -> Vec<i32> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix(set)?.trim(), 16).ok());
    (1..=libc::SIGRTMAX()).filter(|signal| mask.unwrap_or(0) >> (signal - 1) & 1 == 1).collect()
}

fn listen() -> io::Result<()> {
    // The thread comes first: a signal that is caught, and that nobody acts on, would be lost.
    let listener = threads::standby(pass_to_latest_job)?;
    // What we were told to ignore, as by `nohup`, is left alone, so that jobs inherit that.
    let ignored = signal_set(std::process::id(), "SigIgn:");
    let all = ENDING_SIGNALS
        .into_iter()
        .chain(OTHER_SIGNALS)
        .chain([SIGXFSZ])
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    let signals = SignalsInfo::<WithRawSiginfo>::new([0; 0])?;
    for signal in all.filter(|signal| !ignored.contains(signal)) {
        // Our own processor time running out is no reason to end a job, so that signal is judged first.
        if ENDING_SIGNALS.contains(&signal) && signal != SIGXCPU {
            signal_hook::flag::register_usize(signal, INTERRUPTION.clone(), signal as usize)?;
        }
        // An emulator or a debugger may keep one for itself.
        let _ = signals.add_signal(signal);
    }
    listener.begin(signals);
    Ok(())
}

fn pass_to_latest_job(mut signals: SignalsInfo<WithRawSiginfo>) {
    let mut is_ending = false;
    for info in signals.forever() {
        let number = info.si_signo;
        let is_from_kernel = info.si_code > 0;
        // These are about memfit's own limits. A write that outgrows `ulimit -f` reports that itself.
        if number == SIGXFSZ || number == SIGXCPU && is_from_kernel {
            continue;
        }
        if number == SIGXCPU {
            INTERRUPTION.store(number as usize, Ordering::SeqCst);
        }
        let is_from_keyboard = matches!(number, SIGINT | SIGQUIT) && is_from_kernel;
        let signal = Signal { number, arrival: Instant::now(), is_from_keyboard };
        let has_job = lock(&LATEST_JOB).as_ref().is_some_and(|send| send(signal));
        // With no job left, this process is writing its summary. If that is stuck, asking twice ends it.
        if ENDING_SIGNALS.contains(&number) && !has_job {
            if is_ending {
                std::process::exit(die_as(number).into());
            }
            is_ending = true;
        }
    }
}

/// Ends this process by the signal that ended the job, since a shell leaves a loop on Ctrl-C only if its
/// command died of it. For a signal that would dump our core beside the job's, it returns a shell's status.
pub fn die_as(signal: i32) -> u8 {
    if matches!(signal, SIGHUP | SIGINT | SIGTERM | SIGKILL | SIGPIPE | SIGUSR1 | SIGUSR2 | SIGALRM) {
        let _ = emulate_default_handler(signal);
    }
    (128 + signal) as u8
}
