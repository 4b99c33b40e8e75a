//! Leads a C call through the merged view, or past it while there are no stand-ins.
//!
//! The way past it allocates nothing and costs one system call.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, io, ptr};

use crate::change::{Change, is_refusal};
use crate::glibc::*;
use crate::layout::Layout;
use crate::place::{Place, Walk};
use crate::raw_rename;

/// The layout, and its `files` as C wants it. Until they are set, every call goes straight on.
static LAYOUT: OnceLock<(Layout, CString)> = OnceLock::new();
static HAS_STAND_INS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Set while the view is at work. Its calls to std come back to this library, and must go straight on.
    static IN_VIEW: Cell<bool> = const { Cell::new(false) };
}

/// Since this allocates, malloc has set itself up before any call can reach the view.
pub(crate) fn start() {
    if let Some(layout) = keeping_errno(Layout::from_environment) {
        let files = text_of(&layout.files);
        LAYOUT.get_or_init(|| (layout, files));
    }
}

fn has_stand_ins() -> bool {
    const F_OK: c_int = 0;
    let exist = || LAYOUT.get().is_some_and(|(_, files)| keeping_errno(|| real_access(files, F_OK).is_ok()));
    if !HAS_STAND_INS.load(Relaxed) && exist() {
        HAS_STAND_INS.store(true, Relaxed);
    }
    HAS_STAND_INS.load(Relaxed)
}

/// Runs `work` on the view, unless there is none or the call comes from it.
pub(crate) fn in_view<T>(work: impl FnOnce(&'static Layout) -> Option<T>) -> Option<T> {
    let (layout, _) = LAYOUT.get()?;
    if IN_VIEW.replace(true) {
        return None;
    }
    let result = keeping_errno(|| work(layout));
    IN_VIEW.set(false);
    result
}

/// Makes a change as it was asked for, if that can settle it, and otherwise in the view.
fn attempt<R: Outcome>(
    call: impl Fn() -> R,
    work: impl FnOnce(&'static Layout) -> Option<io::Result<R>>,
) -> R {
    let first = (!has_stand_ins()).then(|| keeping_errno(|| call().checked()));
    match first {
        Some(result) if !is_refusal(&result) => R::of(result),
        _ => in_view(work).or(first).map_or_else(call, R::of),
    }
}

/// A path as a C call gives it.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    folder: c_int,
    path: Text,
    follow: bool,
}

/// A path whose last link is followed.
pub(crate) fn target(path: Text) -> Name {
    at(AT_FDCWD, path, 0)
}

/// A path whose last link is itself meant.
pub(crate) fn entry(path: Text) -> Name {
    entry_at(AT_FDCWD, path)
}

pub(crate) fn entry_at(folder: c_int, path: Text) -> Name {
    at(folder, path, AT_SYMLINK_NOFOLLOW)
}

pub(crate) fn at(folder: c_int, path: Text, flags: c_int) -> Name {
    Name { folder, path, follow: flags & AT_SYMLINK_NOFOLLOW == 0 }
}

impl Name {
    unsafe fn bytes(&self) -> &[u8] {
        if self.path.is_null() { b"" } else { CStr::from_ptr(self.path).to_bytes() }
    }

    /// `None` if the call is the kernel's to answer: it names no path, or the real files lead nowhere.
    unsafe fn find(self, layout: &'static Layout) -> Option<io::Result<Found>> {
        let mut walk = Walk::new(layout);
        let result = self.walk(&mut walk);
        (result.is_ok() || walk.diverted).then_some(result)
    }

    unsafe fn walk(self, walk: &mut Walk) -> io::Result<Found> {
        let folder = match self.bytes() {
            [] => return error(ENOENT),
            [b'/', ..] => PathBuf::new(),
            _ if self.folder == AT_FDCWD => env::current_dir()?,
            _ => fs::read_link(descriptor_path(self.folder))?,
        };
        // Rust's paths drop these endings, which ask for a folder.
        let ending = ["/", "/."].into_iter().find(|ending| self.bytes().ends_with(ending.as_bytes()));
        let place = walk.to(&folder.join(path_of(self.path)), self.follow || ending.is_some())?;
        match (ending, place.kind()) {
            (Some(_), Some(kind)) if !kind.is_dir() => error(ENOTDIR),
            (Some("/."), None) => error(ENOENT),
            _ => Ok(Found {
                place,
                diverted: walk.diverted,
                ending: ending.unwrap_or_default(),
                given: self.path,
            }),
        }
    }

    /// Where the name leads, if stand-ins could matter to reading it.
    pub(crate) unsafe fn read(self) -> Option<io::Result<Found>> {
        // Allocators read these two while they hold their own locks.
        let is_kernels = self.bytes().starts_with(b"/proc/") || self.bytes().starts_with(b"/sys/");
        if is_kernels || !has_stand_ins() { None } else { in_view(|layout| self.find(layout)) }
    }

    /// For a call that changes nothing. It runs outside the view, as `exec` after `vfork` never returns.
    pub(crate) unsafe fn look<R: Outcome>(self, call: impl FnOnce(Text) -> R) -> R {
        self.look_at(|path, _| call(path))
    }

    unsafe fn look_at<R: Outcome>(self, call: impl FnOnce(Text, Option<&Place>) -> R) -> R {
        match self.read() {
            None => call(self.path, None),
            Some(Ok(found)) => found.with_text(&found.place.actual(), |path| call(path, Some(&found.place))),
            Some(Err(error)) => R::failure(code_of(&error)),
        }
    }

    /// For a call that fills in a status, with the time of the last change at `modified`.
    pub(crate) unsafe fn status(self, modified: *mut [i64; 2], call: impl FnOnce(Text) -> c_int) -> c_int {
        self.look_at(|path, place| {
            let result = call(path);
            // Python looks for new modules in a folder only when this time has moved.
            if let Some(place) = place.filter(|place| result == 0 && place.is_merged()) {
                use std::os::unix::fs::MetadataExt;
                let stand_in = in_view(|_| fs::metadata(place.stand_in_path()).ok());
                *modified = stand_in.map_or(*modified, |it| [it.mtime(), it.mtime_nsec()].max(*modified));
            }
            result
        })
    }

    /// For `access`, which should not call a folder read-only that takes stand-ins.
    pub(crate) unsafe fn access(self, call: impl FnOnce(Text) -> c_int) -> c_int {
        let takes_stand_ins = |layout| self.find(layout)?.ok().filter(|found| !found.place.is_special());
        match keeping_errno(|| self.look(call).checked()) {
            Err(error) if code_of(&error) == EROFS && in_view(takes_stand_ins).is_some() => 0,
            result => c_int::of(result),
        }
    }

    pub(crate) unsafe fn change<R: Outcome>(self, change: Change, call: impl Fn(Text) -> R) -> R {
        attempt(
            || call(self.path),
            |layout| Some(self.find(layout)?.and_then(|found| found.change(change, &call))),
        )
    }

    pub(crate) unsafe fn create<R: Outcome>(self, call: impl Fn(Text) -> R) -> R {
        self.change(Change::Create, call)
    }

    pub(crate) unsafe fn open<R: Outcome>(self, flags: c_int, call: impl Fn(Text) -> R) -> R {
        let has = |wanted| flags & wanted != 0;
        let is_new = has(O_CREAT) && has(O_EXCL);
        let name = Self { follow: !has(O_NOFOLLOW) && !is_new, ..self };
        if has(O_DIRECTORY | O_PATH) || !has(O_WRONLY | O_RDWR | O_CREAT | O_TRUNC) {
            name.look(call)
        } else if is_new {
            let result = name.create(call);
            let is_temporary = |name: &[u8]| name.starts_with(raw_rename::PREFIX);
            if self.bytes().rsplit(|byte| *byte == b'/').next().is_some_and(is_temporary) && has_stand_ins() {
                in_view(|_| raw_rename::catch_callers());
            }
            result
        } else {
            name.change(Change::Write { create: has(O_CREAT), truncate: has(O_TRUNC) }, call)
        }
    }

    /// For a change that Landlock would let through, and which so must not be tried first.
    pub(crate) unsafe fn adjust(self, call: impl Fn(Text) -> c_int) -> c_int {
        let under_landlock = |layout: &'static Layout| {
            let mut walk = Walk::new(layout);
            match layout.is_landlock().then(|| self.walk(&mut walk))? {
                // It may be a file that is open but deleted, which only the kernel can reach.
                Err(error) if code_of(&error) == ENOENT && !walk.diverted => None,
                Ok(Found { place, .. })
                    if place.kind().is_some() && place.is_special() && place.is_real() =>
                {
                    Some(Ok(0))
                }
                found => Some(found.and_then(|found| found.change(Change::Adjust, &call))),
            }
        };
        in_view(under_landlock).map_or_else(|| self.change(Change::Adjust, &call), c_int::of)
    }

    pub(crate) unsafe fn remove(self, folder: bool, call: impl Fn() -> c_int) -> c_int {
        attempt(call, |layout| {
            Some(self.find(layout)?.and_then(|found| found.place.remove(folder)).map(|()| 0))
        })
    }

    /// For `rename` and `link`.
    pub(crate) unsafe fn pair(
        self,
        to: Self,
        work: impl FnOnce(&Place, &Place) -> io::Result<()>,
        call: impl Fn() -> c_int,
    ) -> c_int {
        attempt(&call, |layout| {
            let (from, to) = match (self.walk(&mut Walk::new(layout)), to.walk(&mut Walk::new(layout))) {
                (Ok(from), Ok(to)) => (from, to),
                _ => return [self, to].iter().find_map(|name| name.find(layout)?.err()).map(Err),
            };
            let is_untouched = |found: &Found| !found.diverted && found.place.stand_in.is_none();
            let result =
                if is_untouched(&from) && is_untouched(&to) { call().checked() } else { error(EXDEV) };
            Some(if is_refusal(&result) { work(&from.place, &to.place).map(|()| 0) } else { result })
        })
    }
}

/// A name, resolved.
pub(crate) struct Found {
    pub(crate) place: Place,
    pub(crate) diverted: bool,
    ending: &'static str,
    given: Text,
}

impl Found {
    /// Spells one of the place's two paths for the kernel: as the program did, wherever that means the same.
    fn with_text<R>(&self, path: &Path, call: impl FnOnce(Text) -> R) -> R {
        if !self.diverted && path == self.place.path {
            return call(self.given);
        }
        let mut path = path.as_os_str().to_owned();
        path.push(self.ending);
        call(text_of(path.as_ref()).as_ptr())
    }

    fn change<R: Outcome>(&self, change: Change, call: impl Fn(Text) -> R) -> io::Result<R> {
        self.place.change(change, |path| self.with_text(path, |path| call(path).checked()))
    }
}

fn descriptor_path(descriptor: c_int) -> PathBuf {
    format!("/proc/self/fd/{descriptor}").into()
}

/// Like `Name::adjust`, for an open file. One that was opened only for reading may be the real one.
pub(crate) unsafe fn adjust_open(descriptor: c_int, call: impl Fn(c_int) -> c_int) -> c_int {
    let Some(link) = in_view(|_| Some(text_of(&descriptor_path(descriptor)))) else {
        return call(descriptor);
    };
    target(link.as_ptr()).adjust(|path| {
        if path == link.as_ptr() {
            return call(descriptor);
        }
        c_int::of(File::open(path_of(path)).and_then(|stand_in| call(stand_in.as_raw_fd()).checked()))
    })
}

/// Rewrites a path from the kernel, which may be a stand-in's, to the one that the trial knows.
pub(crate) unsafe fn as_known(text: *mut c_char) -> *mut c_char {
    if !text.is_null() && has_stand_ins() {
        let path = path_of(text);
        let known = in_view(|layout| layout.stands_in_for(path)).map(|known| text_of(&known));
        if let Some(known) = known.filter(|known| known.count_bytes() <= path.as_os_str().as_bytes().len()) {
            ptr::copy_nonoverlapping(known.as_ptr(), text, known.count_bytes() + 1);
        }
    }
    text
}
