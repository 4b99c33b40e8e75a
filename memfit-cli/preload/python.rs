//! Runs `$MEMFIT_HOOK` just before CPython's main program, even where PYTHONPATH is replaced or ignored.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::glibc::symbol;

type Object = *mut c_void;

/// Calls a function of the interpreter, or returns `None` from the caller if the process has none.
macro_rules! python {
    ($name:ident($($value:expr => $type:ty),*) $(-> $result:ty)?) => {{
        type Function = Option<unsafe extern "C" fn($($type),*) $(-> $result)?>;
        std::mem::transmute::<*mut c_void, Function>(symbol(c_name!($name)))?($($value),*)
    }};
}

static PROGRAM: OnceLock<CString> = OnceLock::new();
static STARTED: AtomicBool = AtomicBool::new(false);

pub(crate) unsafe fn start() -> Option<()> {
    type Hook = unsafe extern "C" fn(*const c_char, Object, *mut c_void) -> c_int;
    let hook = std::env::var_os("MEMFIT_HOOK").filter(|hook| !hook.is_empty())?;
    // This is the one function of Python's that is meant to be called before the interpreter exists.
    python!(PySys_AddAuditHook(on_event => Hook, null_mut() => *mut c_void) -> c_int);
    let path: String = hook.as_bytes().iter().map(|byte| format!("\\x{byte:02x}")).collect();
    let program = format!(
        "import os\n\
         __name__, __file__ = '_memfit_start', os.fsdecode(b'{path}')\n\
         with open(__file__, 'rb') as _source: _code = compile(_source.read(), __file__, 'exec')\n\
         exec(_code)"
    );
    PROGRAM.set(CString::new(program).ok()?).ok()
}

unsafe extern "C" fn on_event(event: *const c_char, _arguments: Object, _data: *mut c_void) -> c_int {
    match CStr::from_ptr(event).to_bytes().strip_prefix(b"cpython.") {
        Some(b"run_file" | b"run_module" | b"run_command" | b"run_stdin") if !STARTED.swap(true, Relaxed) => {
            run()
        }
        Some(b"_PySys_ClearAuditHooks") => skip_next_free(),
        _ => None,
    };
    0
}

unsafe fn run() -> Option<()> {
    const PY_FILE_INPUT: c_int = 257;
    let program = PROGRAM.get()?.as_ptr();
    // The globals are never released, because functions that the file defines may outlive it.
    let globals = python!(PyDict_New() -> Object);
    python!(PyRun_StringFlags(
        program => *const c_char, PY_FILE_INPUT => c_int,
        globals => Object, globals => Object, null_mut() => Object
    ) -> Object);
    python!(PyErr_Clear());
    Some(())
}

/// `PyMemAllocatorEx`: a context, `malloc`, `calloc`, `realloc` and `free`.
type Allocator = [usize; 5];
const PYMEM_DOMAIN_RAW: c_int = 0;
static ALLOCATOR: OnceLock<Allocator> = OnceLock::new();

/// Python is about to free our entry in its list of hooks. Under `-X dev` or PYTHONMALLOC it has changed
/// allocators since it made the entry, and would abort.
unsafe fn skip_next_free() -> Option<()> {
    unsafe extern "C" fn skip(_context: *mut c_void, _entry: *mut c_void) {
        ALLOCATOR.get().and_then(|allocator| set_allocator(allocator));
    }
    let mut allocator = Allocator::default();
    python!(PyMem_GetAllocator(PYMEM_DOMAIN_RAW => c_int, &mut allocator => *mut Allocator));
    ALLOCATOR.set(allocator).ok()?;
    allocator[4] = skip as *const () as usize;
    set_allocator(&allocator)
}

unsafe fn set_allocator(allocator: &Allocator) -> Option<()> {
    python!(PyMem_SetAllocator(PYMEM_DOMAIN_RAW => c_int, allocator => *const Allocator));
    Some(())
}
