//! What this library needs of the C library, and the way to the functions that it hides.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io::{self, Error};
use std::iter::once;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

pub(crate) type Text = *const c_char;
/// Something that is only passed on.
pub(crate) type Pointer = *mut c_void;

const RTLD_DEFAULT: Pointer = null_mut();
const RTLD_NEXT: Pointer = usize::MAX as Pointer;

pub(crate) const AT_FDCWD: c_int = -100;
pub(crate) const AT_SYMLINK_NOFOLLOW: c_int = 0x100;
pub(crate) const AT_REMOVEDIR: c_int = 0x200;
pub(crate) const AT_SYMLINK_FOLLOW: c_int = 0x400;
pub(crate) const AT_EMPTY_PATH: c_int = 0x1000;

pub(crate) const O_WRONLY: c_int = 0o1;
pub(crate) const O_RDWR: c_int = 0o2;
pub(crate) const O_CREAT: c_int = 0o100;
pub(crate) const O_EXCL: c_int = 0o200;
pub(crate) const O_TRUNC: c_int = 0o1000;
pub(crate) const O_DIRECTORY: c_int = if cfg!(target_arch = "aarch64") { 0o40000 } else { 0o200000 };
pub(crate) const O_NOFOLLOW: c_int = if cfg!(target_arch = "aarch64") { 0o100000 } else { 0o400000 };
pub(crate) const O_CLOEXEC: c_int = 0o2000000;
pub(crate) const O_PATH: c_int = 0o10000000;

pub(crate) const EPERM: c_int = 1;
pub(crate) const ENOENT: c_int = 2;
pub(crate) const EACCES: c_int = 13;
pub(crate) const EEXIST: c_int = 17;
pub(crate) const EXDEV: c_int = 18;
pub(crate) const ENOTDIR: c_int = 20;
pub(crate) const EISDIR: c_int = 21;
pub(crate) const EINVAL: c_int = 22;
pub(crate) const EROFS: c_int = 30;
pub(crate) const ENOSYS: c_int = 38;
pub(crate) const ENOTEMPTY: c_int = 39;
pub(crate) const ELOOP: c_int = 40;
pub(crate) const EOVERFLOW: c_int = 75;

unsafe extern "C" {
    fn dlsym(handle: Pointer, name: Text) -> Pointer;
    fn dlvsym(handle: Pointer, name: Text, version: Text) -> Pointer;
    safe fn dlerror() -> Text;
    safe fn __errno_location() -> *mut c_int;
    pub(crate) safe fn geteuid() -> u32;
}

/// Runs a block when the library is loaded.
macro_rules! at_load {
    ($body:block) => {
        const _: () = {
            unsafe extern "C" fn at_load() $body
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: unsafe extern "C" fn() = at_load;
        };
    };
}

macro_rules! c_name {
    ($name:ident) => {
        concat!(stringify!($name), "\0").as_ptr().cast()
    };
}

/// The address of the function that the program would have called without this library.
macro_rules! next_address {
    ($name:ident) => {{
        use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
        static ADDRESS: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
        unsafe fn address() -> $crate::glibc::Pointer {
            if ADDRESS.load(Relaxed).is_null() {
                ADDRESS.store($crate::glibc::next_symbol(c_name!($name)), Relaxed);
            }
            ADDRESS.load(Relaxed)
        }
        // Later, dlsym could wait for a thread that is inside dlopen, or clear the program's dlerror.
        at_load!({
            address();
        });
        address()
    }};
}

/// Calls that function.
macro_rules! next {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = Option<unsafe extern "C" fn($($type),*) -> $result>;
        match std::mem::transmute::<$crate::glibc::Pointer, Function>(next_address!($name)) {
            Some(function) => function($($argument),*),
            None => <$result as $crate::glibc::Outcome>::failure($crate::glibc::ENOSYS),
        }
    }};
}

/// Exports C functions, each under all of its names.
///
/// In `[a, b](x: X) -> R = |next| body;`, `next(x)` calls the hidden function of the same name.
macro_rules! export {
    ($([$($name:ident),+] $parameters:tt -> $result:ty = |$next:pat_param| $body:expr;)+) => {
        $($(export!(@one $name $parameters $result, $next, $body);)+)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, $next:pat_param, $body:expr) => {
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let $next = |$($argument: $type),*| next!($name($($argument: $type),*) -> $result);
            $body
        }
    };
}

/// Looks a symbol up in the whole process.
pub(crate) unsafe fn symbol(name: Text) -> Pointer {
    quietly(|| dlsym(RTLD_DEFAULT, name))
}

/// Looks a symbol up behind this library. Some releases of glibc have `__xstat` only under its first version.
pub(crate) unsafe fn next_symbol(name: Text) -> Pointer {
    let versions = [c"GLIBC_2.2.5", c"GLIBC_2.4", c"GLIBC_2.17"].into_iter();
    let old = versions.map(|version| dlvsym(RTLD_NEXT, name, version.as_ptr()));
    quietly(|| once(dlsym(RTLD_NEXT, name)).chain(old).find(|address| !address.is_null()).unwrap_or_default())
}

/// Leaves no error behind for the program to find in errno or `dlerror`.
fn quietly(look_up: impl FnOnce() -> Pointer) -> Pointer {
    keeping_errno(|| {
        let address = look_up();
        dlerror();
        address
    })
}

pub(crate) fn errno() -> c_int {
    // SAFETY: glibc gives each thread a valid place.
    unsafe { *__errno_location() }
}

pub(crate) fn set_errno(code: c_int) {
    // SAFETY: As above.
    unsafe { *__errno_location() = code }
}

pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = work();
    set_errno(before);
    result
}

pub(crate) fn error<T>(code: c_int) -> io::Result<T> {
    Err(Error::from_raw_os_error(code))
}

pub(crate) fn code_of(error: &Error) -> c_int {
    error.raw_os_error().unwrap_or(EINVAL)
}

pub(crate) unsafe fn path_of<'a>(text: Text) -> &'a Path {
    Path::new(OsStr::from_bytes(CStr::from_ptr(text).to_bytes()))
}

pub(crate) fn text_of(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

/// Asks the kernel about a real path. Neither Landlock nor the stand-ins affect the answer.
pub(crate) fn real_access(path: &CStr, mode: c_int) -> io::Result<()> {
    let path = path.as_ptr();
    // SAFETY: The path ends in a zero.
    unsafe { next!(access(path: Text, mode: c_int) -> c_int) }.checked().map(drop)
}

/// What a C function returns, and how that tells of a failure.
pub(crate) trait Outcome: Copy + PartialEq {
    const FAILED: Self;

    fn failure(code: c_int) -> Self {
        set_errno(code);
        Self::FAILED
    }

    fn checked(self) -> io::Result<Self> {
        if self == Self::FAILED { error(errno()) } else { Ok(self) }
    }

    fn of(result: io::Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self::failure(code_of(&error)))
    }
}

impl Outcome for c_int {
    const FAILED: Self = -1;
}

impl Outcome for isize {
    const FAILED: Self = -1;
}

impl<T> Outcome for *mut T {
    const FAILED: Self = null_mut();
}

impl Outcome for () {
    const FAILED: Self = ();
}
