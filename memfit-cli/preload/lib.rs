//! The library that is preloaded into every process of a trial.
//!
//! The kernel keeps a trial from changing files. Where it can only do so by refusing, this library keeps the
//! trial going, by one rule: a change that is refused on memfit's account is made to a *stand-in*, and from
//! then on every process of the trial sees the stand-in at the real path. A program that goes around the C
//! library gets the kernel's refusal, so nothing here is needed to keep files safe, with one exception:
//! Landlock does not guard modes, owners, times and attributes.
//!
//! `layout`, `place` and `change` are that merged view, in safe Rust. All its state is on disk, so it holds
//! no lock that a fork could inherit. `route` leads a C call through it. `calls`, `listing`, `loader` and
//! `shared_memory` are the C functions, and `raw_rename` catches one call that goes around them.
//!
//! Apart from all that, `python` starts memfit's hook in CPython.
//!
//! memfit says what to do in variables, which are read once:
//! - `MEMFIT_STAND_INS`: the folder for stand-ins and deletions. Without it, there are none.
//! - `MEMFIT_SHM`: a folder in RAM for the stand-ins of `/dev/shm`.
//! - `MEMFIT_PROTECTION`: `landlock` or `overlay`.
//! - `MEMFIT_WRITABLE`: the folders in which writes are real, with colons between them.
//! - `MEMFIT_HOOK`: the file that CPython is to run first.
//!
//! `build.rs` compiles this folder with rustc alone, so it has no dependencies.
//!
//! # Safety
//! Each exported function is called from C, on the terms of glibc's header for it. Those that glibc declares
//! as variadic name their optional parameters, which the calling conventions of x86-64 and AArch64 allow.
#![cfg(all(target_os = "linux", target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
#![cfg(target_pointer_width = "64")]
// Most modules are a C interface, and one contract, above, covers every call. The others forbid unsafe code.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

#[macro_use]
mod glibc;
mod calls;
mod change;
mod layout;
mod listing;
mod loader;
mod place;
mod python;
mod raw_rename;
mod route;
mod shared_memory;

// std would load the system's libgcc_s into every process, ahead of a newer one that conda's libraries need.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

at_load!({
    route::start();
    python::start();
});
