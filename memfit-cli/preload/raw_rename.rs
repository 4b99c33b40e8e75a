//! Catches the one common call that goes around the C library.
//!
//! Rust's `tempfile`, through which safetensors saves, creates its file with `open` and then renames it with
//! a system call of its own. The kernel would not find a stand-in. So once a library has made such a file, a
//! seccomp filter turns the renames from that library's code into a signal, whose handler asks the view.
//!
//! A filter outlives `exec` and the handler does not. That is why the filter covers so few addresses.

use std::cell::Cell;
use std::ffi::{c_int, c_ulong};
use std::fs;
use std::ops::Range;
use std::ptr::null_mut;

use crate::calls::{renameat, renameat2};
use crate::glibc::*;

/// How `tempfile` starts its names.
pub(crate) const PREFIX: &[u8] = b".tmp";

/// The calls' numbers, and the words of `ucontext_t` that hold their arguments and their result.
#[cfg(target_arch = "x86_64")]
mod processor {
    pub(super) const RENAMEAT: u32 = 264;
    pub(super) const RENAMEAT2: u32 = 316;
    pub(super) const ARGUMENTS: [usize; 5] = [13, 14, 17, 7, 5];
    pub(super) const RESULT: usize = 18;
}
#[cfg(target_arch = "aarch64")]
mod processor {
    pub(super) const RENAMEAT: u32 = 38;
    pub(super) const RENAMEAT2: u32 = 276;
    pub(super) const ARGUMENTS: [usize; 5] = [23, 24, 25, 26, 27];
    pub(super) const RESULT: usize = 23;
}
use processor::*;

/// `struct sock_filter`: an operation, how many instructions to skip if it is true and if not, and a value.
#[repr(C)]
struct Instruction(u16, u8, u8, u32);

/// `struct sock_fprog`.
#[repr(C)]
struct Filter(u16, *const Instruction);

/// `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

unsafe extern "C" {
    fn backtrace(frames: *mut usize, room: c_int) -> c_int;
    fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn prctl(option: c_int, a: c_ulong, ...) -> c_int;
}

thread_local! {
    /// Where the code starts that this thread's last filter covers.
    static COVERED: Cell<usize> = const { Cell::new(0) };
}

/// Sends this thread's renames from the calling library to the view.
pub(crate) unsafe fn catch_callers() -> Option<()> {
    const SIGSYS: c_int = 31;
    const SA_SIGINFO: c_int = 4;
    const PR_SET_SECCOMP: c_int = 22;
    const PR_SET_NO_NEW_PRIVS: c_int = 38;
    const SECCOMP_MODE_FILTER: c_ulong = 2;

    // A program at a fixed, low address shares that address with the programs that it starts.
    let code =
        callers_code().filter(|code| code.start >> 32 != 0 && COVERED.replace(code.start) != code.start)?;
    let ours = Action { handler: on_rename as *const () as usize, flags: SA_SIGINFO, ..Action::default() };
    let mut current = Action::default();
    sigaction(SIGSYS, std::ptr::null(), &mut current);
    // The program's own use of the signal comes first.
    [0, ours.handler].contains(&current.handler).then(|| sigaction(SIGSYS, &ours, null_mut()))?;
    let filter = filter(code);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0_u64, 0_u64, 0_u64);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &Filter(filter.len() as u16, filter.as_ptr()));
    Some(())
}

/// The mapping that holds the nearest caller outside this library.
unsafe fn callers_code() -> Option<Range<usize>> {
    let mut frames = [0; 32];
    backtrace(frames.as_mut_ptr(), frames.len() as c_int);
    let mappings = fs::read("/proc/self/maps").ok()?;
    let mappings = String::from_utf8_lossy(&mappings);
    let mapping_of = |address: &usize| {
        let range = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
        };
        mappings.lines().filter_map(range).find(|range| range.contains(address))
    };
    let ours = mapping_of(&frames[0])?;
    mapping_of(frames.iter().find(|frame| !ours.contains(frame))?)
}

fn filter(code: Range<usize>) -> [Instruction; 10] {
    const LOAD: u16 = 0x20;
    const IS: u16 = 0x15;
    const IS_AT_LEAST: u16 = 0x35;
    const RETURN: u16 = 0x06;
    const TRAP: u32 = 0x0003_0000;
    const ALLOW: u32 = 0x7fff_0000;
    let (number, address_low, address_high) = (0, 8, 12);
    [
        Instruction(LOAD, 0, 0, number),
        Instruction(IS, 1, 0, RENAMEAT),
        Instruction(IS, 0, 5, RENAMEAT2),
        Instruction(LOAD, 0, 0, address_high),
        Instruction(IS, 0, 3, (code.start >> 32) as u32),
        Instruction(LOAD, 0, 0, address_low),
        Instruction(IS_AT_LEAST, 0, 1, code.start as u32),
        Instruction(IS_AT_LEAST, 0, 1, (code.start as u32).saturating_add(code.len() as u32)),
        Instruction(RETURN, 0, 0, ALLOW),
        Instruction(RETURN, 0, 0, TRAP),
    ]
}

/// The signal comes at the call itself, so this may do all that `rename` may.
unsafe extern "C" fn on_rename(_signal: c_int, information: *const [u32; 7], context: *mut isize) {
    let [.., number] = *information;
    let [old, from, new, to, flags] = ARGUMENTS.map(|word| *context.add(word));
    let (old, from, new, to) = (old as c_int, from as Text, new as c_int, to as Text);
    let result = keeping_errno(|| match number {
        RENAMEAT => Some(renameat(old, from, new, to).checked()),
        RENAMEAT2 => Some(renameat2(old, from, new, to, flags as u32).checked()),
        _ => None,
    });
    if let Some(result) = result {
        *context.add(RESULT) = result.unwrap_or_else(|error| -code_of(&error)) as isize;
    }
}
