//! Helpers for scoped threads.

use std::thread::ScopedJoinHandle;

/// A thread's result. If it panicked, the panic continues in this thread.
pub(crate) fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
