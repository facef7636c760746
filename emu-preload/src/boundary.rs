//! Crossing from C to Rust and back: no panic gets out, and no cancellation gets in.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use emu_transport::os::thread::NoCancel;
use emu_transport::os::tsan;
use rustix::fs::{OFlags, fcntl_getfl};

use crate::errno;
pub use crate::errno::{Errno, NULL_ARGUMENT, Outcome, UNKNOWN_MASK, ensure, invalid, unsupported};

/// Runs work that reaches no cancellation point, and turns a panic into a failure.
#[inline]
pub fn contain<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let broken = |_| Err(Errno::new(libc::EIO, "this is a bug in rdma-emu"));
    let _ignoring = tsan::Ignoring::begin();
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(broken)
}

/// Runs a verb of the data path, which reaches no cancellation point. A failure is explained, and
/// sets `errno`.
#[inline]
pub fn fast<T>(name: &str, verb: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    contain(verb).inspect_err(|error| {
        error.explain(name);
        errno::set(error.code);
    })
}

/// Runs any other verb. Cancellation waits for its end. A success leaves `errno` as it was, because
/// callers such as librdmacm clean up after a failure before they return its `errno`.
pub fn control<T>(name: &str, verb: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let (_no_cancel, before) = (NoCancel::begin(), errno::get());
    fast(name, verb).inspect(|_| errno::set(before))
}

/// Does work of our own inside a call of the program's, and leaves `errno` as it was.
pub fn quietly<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    let before = errno::get();
    let result = control("a call of the C library", || Ok(work()));
    errno::set(before);
    result.ok()?
}

/// Whether a read of this descriptor may sleep.
pub fn blocks(fd: impl AsFd) -> bool {
    fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
}

/// Goes on with a wait whose descriptor another thread has closed. The kernel would hold the file
/// open for it, so one that `blocks` ends only by a signal or cancellation. Sets `errno`.
pub fn wait_in_vain(blocks: bool) {
    unsafe extern "C-unwind" {
        // Unlike `pause`, it obeys `SA_RESTART`.
        fn sem_wait(semaphore: *mut libc::sem_t) -> c_int;
    }
    if !blocks {
        return errno::set(libc::EBADF);
    }
    let mut never = MaybeUninit::uninit();
    // SAFETY: the semaphore is a local, and is set up before its use.
    unsafe {
        libc::sem_init(never.as_mut_ptr(), 0, 0);
        sem_wait(never.as_mut_ptr());
    }
}

/// For verbs that return 0 or the error number.
pub fn status(outcome: Outcome) -> c_int {
    outcome.map_or_else(|error| error.code, |()| 0)
}

/// For verbs that return 0 or -1.
pub fn minus_one(outcome: Outcome) -> c_int {
    outcome.map_or(-1, |()| 0)
}

/// For verbs that return an object or null.
pub fn pointer<T>(outcome: Outcome<*mut T>) -> *mut T {
    outcome.unwrap_or(std::ptr::null_mut())
}

/// # Safety
/// `pointer` must be null or valid to read for `'a`.
pub unsafe fn argument<'a, T>(pointer: *const T) -> Outcome<&'a T> {
    // SAFETY: the pointer is null, which gives `None`, or valid to read.
    unsafe { pointer.as_ref() }.ok_or(NULL_ARGUMENT)
}

/// # Safety
/// `pointer` must be null or valid to write.
pub unsafe fn answer<T>(pointer: *mut T, value: T) -> Outcome {
    // SAFETY: the pointer is null or has room for a `T`.
    unsafe { answer_sized(pointer, size_of::<T>(), value) }
}

/// Writes a struct that grows with releases: what fits, and zeros for fields newer than ours.
///
/// # Safety
/// `pointer` must be null or valid to write for `size` bytes.
pub unsafe fn answer_sized<T>(pointer: *mut T, size: usize, value: T) -> Outcome {
    ensure(!pointer.is_null(), NULL_ARGUMENT)?;
    let (out, known) = (pointer.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: neither call goes past `size` bytes, and the copy stays within `value`.
    unsafe {
        out.copy_from_nonoverlapping((&raw const value).cast(), known);
        out.add(known).write_bytes(0, size - known);
    }
    Ok(())
}

/// # Safety
/// Unless `count` is zero or negative, `pointer` must be null or valid for that many values.
pub unsafe fn list<'a, T>(pointer: *const T, count: impl TryInto<usize>) -> Outcome<&'a [T]> {
    match count.try_into().map_err(|_| invalid("the length of a list is negative"))? {
        0 => Ok(&[]),
        // SAFETY: a pointer that is not null has `count` values behind it.
        count => ensure(
            !pointer.is_null(),
            invalid("a list or a buffer is NULL, and its length is not 0"),
        )
        .map(|()| unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}
