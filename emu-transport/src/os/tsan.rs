//! Telling ThreadSanitizer what it cannot see, in a program that is built with it.
//!
//! It sees the calls that we make to the C library, but none of our atomics, so it would take our own
//! work for races. Nor would it know that a completion comes after its post.

#![allow(unsafe_code, reason = "it calls the sanitizer's runtime")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

type Annotation = unsafe extern "C" fn(*const c_char, c_int);
type Synchronization = unsafe extern "C" fn(*const c_void);

struct Runtime {
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
    acquire: Synchronization,
    release: Synchronization,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// Looks for the sanitizer. Until then, and without it, the rest of this module does nothing.
pub fn detect() {
    /// # Safety
    /// `F` must be the type of the function with that name.
    unsafe fn find<F>(name: &CStr) -> Option<F> {
        // SAFETY: the name is a C string, and `F` is the type of the function with that name.
        unsafe {
            let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            if address.is_null() {
                // The program must not find our failure there.
                libc::dlerror();
            }
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
    // SAFETY: these are the signatures of the sanitizer's public interface.
    let runtime = || unsafe {
        Some(Runtime {
            acquire: find(c"__tsan_acquire")?,
            release: find(c"__tsan_release")?,
            begin_ignoring: find(c"AnnotateIgnoreReadsBegin")?,
            end_ignoring: find(c"AnnotateIgnoreReadsEnd")?,
        })
    };
    if let Some(runtime) = runtime() {
        let _ = RUNTIME.set(runtime);
    }
}

/// While it lives, the sanitizer ignores this thread's reads and writes.
pub struct Ignoring(Option<&'static Runtime>);

impl Ignoring {
    /// Begins to.
    #[inline]
    pub fn begin() -> Self {
        // SAFETY: the arguments only name a place in the source.
        Self(RUNTIME.get().inspect(|runtime| unsafe { (runtime.begin_ignoring)(c"".as_ptr(), 0) }))
    }
}

impl Drop for Ignoring {
    #[inline]
    fn drop(&mut self) {
        if let Some(runtime) = self.0 {
            // SAFETY: as in `begin`.
            unsafe { (runtime.end_ignoring)(c"".as_ptr(), 0) };
        }
    }
}

/// Whether the program has the sanitizer.
#[inline]
pub fn is_present() -> bool {
    RUNTIME.get().is_some()
}

/// Orders what this thread has done before any later [`acquire`] of the same object.
pub fn release<T>(object: *const T) {
    // SAFETY: the sanitizer uses the address only as a name.
    RUNTIME.get().inspect(|runtime| unsafe { (runtime.release)(object.cast()) });
}

/// The other half of [`release`].
pub fn acquire<T>(object: *const T) {
    // SAFETY: as in `release`.
    RUNTIME.get().inspect(|runtime| unsafe { (runtime.acquire)(object.cast()) });
}
