//! Host memory, as the kernel would judge it.
