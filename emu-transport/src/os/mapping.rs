//! Memory that other processes may change at any moment.

#![allow(unsafe_code, reason = "it maps shared memory")]

use std::io;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use rustix::mm::{self, MapFlags, ProtFlags};

const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A type that can live in a [`Mapping`].
///
/// # Safety
/// It must consist of atomic integers alone, so that any bytes are a valid value and a change by
/// another process is no data race.
pub(crate) unsafe trait Atomics: Sync {}

macro_rules! atomics {
    ($($type:ty),*) => {$(
        // SAFETY: the type is an atomic integer.
        unsafe impl Atomics for $type {}
    )*};
}

atomics!(AtomicU8, AtomicU32, AtomicU64, AtomicUsize);

// SAFETY: an array holds nothing but its elements.
unsafe impl<T: Atomics, const N: usize> Atomics for [T; N] {}

/// Pages that start as zeros, and are unmapped when this is dropped.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the pages belong to no thread, and are reached only as `Atomics`.
unsafe impl Send for Mapping {}
// SAFETY: `Atomics` may be shared between threads.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps all of a file.
    pub fn of_file(file: impl AsFd) -> io::Result<Self> {
        let length = rustix::fs::fstat(&file)?.st_size as usize;
        Self::of_part(file, 0, length)
    }

    /// Maps some of a file, from a multiple of the page size on. A core dump leaves it out.
    pub fn of_part(file: impl AsFd, offset: u64, length: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks an address that nothing else uses, and the advice changes no byte.
        unsafe {
            let start = mm::mmap(ptr::null_mut(), length, RIGHTS, MapFlags::SHARED, file, offset)?;
            let _ = mm::madvise(start, length, mm::Advice::LinuxDontDump);
            Self::new(start, length)
        }
    }

    /// Maps new pages. With [`MapFlags::SHARED`], forked children share them.
    pub fn anonymous(length: usize, flags: MapFlags) -> io::Result<Self> {
        debug_assert!(flags == MapFlags::SHARED || flags == MapFlags::PRIVATE);
        // SAFETY: the kernel picks an address that nothing else uses.
        Self::new(unsafe { mm::mmap_anonymous(ptr::null_mut(), length, RIGHTS, flags) }?, length)
    }

    fn new(start: *mut std::ffi::c_void, length: usize) -> io::Result<Self> {
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, length })
    }

    /// As many values as fit from a byte offset on. The offset must be aligned for them.
    #[inline]
    pub fn slice<T: Atomics>(&self, offset: usize) -> &[T] {
        const { assert!(align_of::<T>() <= 4096) };
        assert!(offset.is_multiple_of(align_of::<T>()) && offset <= self.length);
        let count = (self.length - offset) / size_of::<T>();
        // SAFETY: the values are aligned and lie within the mapping, which outlives the result. Any
        // bytes are valid for them.
        unsafe { std::slice::from_raw_parts(self.start.add(offset).cast().as_ptr(), count) }
    }

    /// The one value at a byte offset, which must be aligned for it.
    #[inline]
    pub fn value<T: Atomics>(&self, offset: usize) -> &T {
        const { assert!(align_of::<T>() <= 4096) };
        assert!(offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the value is aligned and lies within the mapping. Any bytes are valid for it.
        unsafe { self.bytes(offset, size_of::<T>()).cast().as_ref() }
    }

    /// Some of its bytes, which must lie within it. Whoever reads or writes them must own them.
    #[inline]
    pub fn bytes(&self, offset: usize, length: usize) -> NonNull<[u8]> {
        assert!(offset <= self.length && length <= self.length - offset);
        // SAFETY: the offset is within the mapping.
        NonNull::slice_from_raw_parts(unsafe { self.start.add(offset) }, length)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference to it outlives `self`.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length) };
    }
}
