//! What a command inherits for the signals that tests send.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Starts the command with each of these signals at its default, but for those in `ignored`. Otherwise it would
/// depend on how the tests were started: a shell's `&` ignores INT and QUIT, and `nohup` HUP.
pub(crate) fn start_ignoring(command: &mut Command, ignored: &'static [i32]) {
    let set = move || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2]
        {
            let action = if ignored.contains(&signal) { libc::SIG_IGN } else { libc::SIG_DFL };
            // SAFETY: neither action is a handler.
            unsafe { libc::signal(signal, action) };
        }
        Ok(())
    };
    // SAFETY: `set` allocates nothing, and `signal` may be called between fork and exec.
    unsafe { command.pre_exec(set) };
}
