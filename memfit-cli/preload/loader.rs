//! `dlopen`, for libraries that a trial compiles itself, as Triton does.
//!
//! glibc finds out from the return address whose search path and `$ORIGIN` apply. So this `dlopen` must jump
//! to glibc's and not call it, and only assembly can promise that.

use std::arch::naked_asm;
use std::ffi::{CStr, c_int};

use crate::glibc::*;
use crate::route::target;

/// Returned in two registers.
#[repr(C)]
struct Jump {
    path: Text,
    function: Pointer,
}

unsafe extern "C" fn prepare(path: Text) -> Jump {
    let is_path = !path.is_null() && CStr::from_ptr(path).to_bytes().contains(&b'/');
    let found = is_path.then(|| target(path).read()?.ok()).flatten().filter(|found| found.diverted);
    // Nothing runs after the jump that could free the new path.
    let path = found.map_or(path, |found| text_of(&found.place.actual()).into_raw());
    Jump { path, function: next_address!(dlopen) }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlopen(path: Text, flags: c_int) -> Pointer {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rsi", "call {}", "pop rsi", "mov rdi, rax", "jmp rdx", sym prepare);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x1, x30, [sp, #-16]!", "bl {}", "mov x16, x1", "ldp x1, x30, [sp], #16", "br x16",
        sym prepare
    );
}
