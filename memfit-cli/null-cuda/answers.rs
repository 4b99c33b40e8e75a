//! The answers that most calls get, and a record of those that hide something.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// Every library's status is a C enum in which 0 is success.
pub(crate) type Status = c_int;
pub(crate) type Pointer = *mut c_void;
pub(crate) const SUCCESS: Status = 0;

/// Functions that do nothing, and return this status.
macro_rules! returning {
    ($status:expr => $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $crate::answers::Status {
            $status
        }
    )+};
}

macro_rules! succeeding {
    ($($name:ident)+) => { returning! { $crate::answers::SUCCESS => $($name)+ } };
}

/// Functions that store a value through the pointer that follows the ignored parameters.
macro_rules! storing {
    (@one ($($ignored:tt)*) $type:ty, $value:expr, $name:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($ignored: usize,)* out: *mut $type) -> $crate::answers::Status {
            $crate::answers::store(out, $value)
        }
    };
    ($ignored:tt $type:ty = $value:expr => $($name:ident)+) => {
        $(storing! { @one $ignored $type, $value, $name })+
    };
}

/// Functions that hand out a handle through their first parameter.
macro_rules! creating {
    ($($name:ident)+) => { storing! { () usize = $crate::answers::new_handle() => $($name)+ } };
}

/// Writes a result, unless the caller has not asked for it.
pub(crate) unsafe fn store<T>(out: *mut T, value: T) -> Status {
    if !out.is_null() {
        out.write_unaligned(value);
    }
    SUCCESS
}

/// Nothing looks behind a handle, but they must differ: the allocator keeps a pool for each stream.
pub(crate) fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1 << 20);
    NEXT.fetch_add(64, Relaxed)
}

/// Memory that a real library would have sized by rules of its own. `runtime.py` has a note for each bit.
#[derive(Clone, Copy)]
pub(crate) enum Unmeasured {
    ConvolutionWorkspace = 1,
    RnnBuffers = 2,
    FftWorkspace = 4,
    ManagedMemory = 8,
    SolverWorkspace = 16,
    SparseWorkspace = 32,
}

static UNMEASURED: AtomicU32 = AtomicU32::new(0);

impl Unmeasured {
    pub(crate) fn admit(self) {
        UNMEASURED.fetch_or(self as u32, Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn memfit_unmeasured() -> u32 {
    UNMEASURED.load(Relaxed)
}
