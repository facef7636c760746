//! Memory that only the device's objects reach.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::with_exposed_provenance_mut;

use emu_transport::os::pinning::access::{Fault, Op};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::Result;
use crate::error::in_range;

/// Bytes that a peer may be changing, and so are only ever copied.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    pub address: usize,
    pub length: usize,
}

impl Bytes {
    /// The address of some of them.
    pub fn locate(self, offset: usize, length: usize) -> Result<usize> {
        in_range("the end of the copy", offset.saturating_add(length), 0, self.length as u64)?;
        Ok(self.address + offset)
    }

    /// # Safety
    /// The bytes must be writable, and not borrowed.
    pub unsafe fn write(self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is inside, and no reference to it is live.
        unsafe { Op::Write(bytes).at(self.locate(offset, bytes.len())?) }.map_err(unreachable_bytes)
    }

    /// # Safety
    /// The bytes must be readable, and not mutably borrowed.
    pub unsafe fn read(self, offset: usize, into: &mut [u8]) -> Result<()> {
        let address = self.locate(offset, into.len())?;
        // SAFETY: the range is inside, and no reference to it is live.
        unsafe { Op::Read(into).at(address) }.map_err(unreachable_bytes)
    }
}

fn unreachable_bytes(_: Fault) -> crate::Error {
    io::Error::from_raw_os_error(libc::EFAULT).into()
}

/// Zeroed memory, aligned for atomics.
pub(super) struct Allocation {
    pub bytes: Bytes,
    layout: Layout,
}

impl Allocation {
    pub fn new(length: usize) -> Result<Self> {
        let no_memory = || io::Error::from_raw_os_error(libc::ENOMEM);
        let layout =
            Layout::from_size_align(length.max(1), align_of::<u64>()).map_err(|_| no_memory())?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
        Ok((address != 0)
            .then(|| Self { bytes: Bytes { address, length }, layout })
            .ok_or_else(no_memory)?)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is what was allocated, and its regions have been deregistered.
        unsafe { alloc::dealloc(with_exposed_provenance_mut(self.bytes.address), self.layout) }
    }
}

/// Zeroed memory that a forked child shares, as it shares a device's.
pub(super) struct SharedPages(pub Bytes);

impl SharedPages {
    pub fn new(length: usize) -> Result<Self> {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), length, rights, MapFlags::SHARED) };
        Ok(Self(Bytes { address: start.map_err(io::Error::from)?.expose_provenance(), length }))
    }
}

impl Drop for SharedPages {
    fn drop(&mut self) {
        // SAFETY: this is what was mapped, and its regions have been deregistered.
        let _ = unsafe { munmap(with_exposed_provenance_mut(self.0.address), self.0.length) };
    }
}
