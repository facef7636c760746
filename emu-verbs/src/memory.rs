//! Memory regions.

#![allow(unsafe_code, reason = "the device reaches registered memory by its address")]

use std::alloc::{self, Layout};
use std::ops::{Bound, Range, RangeBounds};
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::{fmt, io};

use emu_core::memory::{Keys, Region};
use emu_transport::pipeline::{check_mapped, copy};

use crate::context::{Object, Ticket};
use crate::error::{in_range, require};
use crate::{Access, Error, Lkey, ProtectionDomain, RemoteAddress, Result, Rkey, Sge, pd};

/// An iova keeps its address's offset within a page of this size, as Linux demands.
const PAGE: usize = 4096;

/// Zeroed memory that only a region reaches.
struct Allocation {
    address: usize,
    layout: Layout,
}

impl Allocation {
    fn new(length: usize) -> Option<Self> {
        let layout = Layout::from_size_align(length.max(1), align_of::<u64>()).ok()?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) }.expose_provenance();
        (address != 0).then(|| Self { address, layout })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is what was allocated, and its region has been deregistered.
        unsafe { alloc::dealloc(with_exposed_provenance_mut(self.address), self.layout) }
    }
}

/// Memory that the device may use. Dropping it returns once the device has let go.
///
/// A peer can change the bytes at any moment, so they are copied in and out, never borrowed.
pub struct MemoryRegion {
    region: Region,
    ticket: Ticket,
    _pd: Arc<pd::Shared>,
    _memory: Option<Allocation>,
    writable: bool,
}

impl ProtectionDomain {
    /// Makes a region of `length` zeros, aligned for atomics, that owns its memory.
    pub fn register(&self, length: usize, access: Access) -> Result<MemoryRegion> {
        let memory =
            Allocation::new(length).ok_or_else(|| io::Error::from_raw_os_error(libc::ENOMEM))?;
        // SAFETY: the region keeps the memory until it is deregistered, and lends it to no one.
        let mut region = unsafe { self.add_region(memory.address, length, None, access) }?;
        (region._memory, region.writable) = (Some(memory), true);
        Ok(region)
    }

    /// Registers the program's own memory. Work requests and peers call its first byte `iova`,
    /// which is usually its address.
    ///
    /// # Safety
    /// While the region lives, the memory must stay mapped, and writable if `access` allows
    /// writing. No reference to bytes that the device may be using can be live.
    pub unsafe fn register_raw(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion> {
        let address = start.expose_provenance();
        require(
            address.checked_add(length).is_some() && iova.checked_add(length as u64).is_some(),
            "the region runs past the last address",
        )?;
        require(
            iova as usize % PAGE == address % PAGE,
            "an iova must have the same offset in its page as the address",
        )?;
        check_access(access)?;
        check_mapped(address, length, access.contains(Access::LOCAL_WRITE))?;
        // SAFETY: the caller vouches for the memory.
        unsafe { self.add_region(address, length, Some(iova), access) }
    }

    /// # Safety
    /// As for [`ProtectionDomain::register_raw`].
    unsafe fn add_region(
        &self,
        base: usize,
        length: usize,
        iova: Option<u64>,
        access: Access,
    ) -> Result<MemoryRegion> {
        check_access(access)?;
        // An address from the allocator would make each run's packets differ.
        let iova = |keys: Keys| iova.unwrap_or(u64::from(keys.lkey().0) << 24);
        let (ticket, pd) = (self.context().admit(Object::Mr)?, self.0.id);
        // SAFETY: the caller vouches for the memory, and dropping the region deregisters it.
        let region = unsafe {
            ticket.context.adapter.register(|keys| Region {
                keys,
                pd,
                access,
                iova: iova(keys),
                base,
                length,
            })
        };
        Ok(MemoryRegion {
            region,
            ticket,
            _pd: self.0.clone(),
            _memory: None,
            writable: access.contains(Access::LOCAL_WRITE),
        })
    }
}

fn check_access(access: Access) -> Result<()> {
    let stores = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    require(
        !stores || access.contains(Access::LOCAL_WRITE),
        "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too",
    )
}

impl MemoryRegion {
    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.region.length
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The key for local work requests.
    pub fn lkey(&self) -> Lkey {
        self.region.keys.lkey()
    }

    /// The key for peers. It differs from the lkey.
    pub fn rkey(&self) -> Rkey {
        self.region.keys.rkey()
    }

    fn bounds(&self, range: impl RangeBounds<usize>) -> Range<usize> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        start..match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        }
    }

    /// Names some of its bytes for a work request. The device checks the range when it uses it.
    pub fn sge(&self, range: impl RangeBounds<usize>) -> Sge {
        let range = self.bounds(range);
        let length = range.len().try_into().unwrap_or(u32::MAX);
        Sge { address: self.remote(range.start).address, length, lkey: self.lkey() }
    }

    /// Names the byte at `offset` for a peer.
    pub fn remote(&self, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.region.iova.wrapping_add(offset as u64), rkey: self.rkey() }
    }

    fn locate(&self, offset: usize, length: usize) -> Result<*mut u8> {
        in_range("the end of the copy", offset.saturating_add(length), 0, self.len() as u64)?;
        Ok(with_exposed_provenance_mut(self.region.base + offset))
    }

    /// Copies bytes into the region.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if !self.writable {
            return Err(Error::Invalid("the region was registered without LOCAL_WRITE"));
        }
        // SAFETY: the range is inside the region, which is writable and is not borrowed.
        unsafe { copy(bytes.as_ptr(), self.locate(offset, bytes.len())?, bytes.len()) };
        Ok(())
    }

    /// Copies bytes out of the region.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // A loop that waits for a peer's WRITE must load anew each time.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        // SAFETY: the range is inside the region, which is not borrowed.
        unsafe { copy(self.locate(offset, into.len())?, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// A copy of some of its bytes.
    pub fn to_vec(&self, range: impl RangeBounds<usize>) -> Result<Vec<u8>> {
        let range = self.bounds(range);
        self.locate(range.start, range.len())?;
        let mut bytes = vec![0; range.len()];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        self.ticket.context.adapter.deregister(self.region.keys);
    }
}

impl fmt::Debug for MemoryRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "MemoryRegion({:#x}+{}, {:?}, {:?})",
            self.region.iova,
            self.len(),
            self.lkey(),
            self.rkey()
        )
    }
}
