//! The host's packet memory, and the layout of a frame in it.

#![allow(unsafe_code, reason = "frames change owner through a queue")]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::process::{Resource, getrlimit};

use crate::os::fd_guard::LocalFd;
use crate::os::mapping::{Atomics, Mapping};
use crate::ring::frame_queue::PLACE_BITS;
use crate::shared::segments::{SEGMENT, SEGMENTS};

/// A frame starts on a cache line, and its place is that line's number.
pub(super) const LINE: usize = 64;
/// The memory is mapped in pieces of this size, as they come into use.
const REGION: usize = 8 << 20;

const _: () = assert!(SEGMENTS * SEGMENT == LINE << PLACE_BITS);

/// What a frame starts with. A short packet shares its cache line.
#[repr(C)]
pub(super) struct FrameHeader {
    /// The place of the frame before it in its queue.
    pub before: AtomicU32,
    /// How many bytes follow.
    pub length: AtomicU32,
    /// What its sender says of those.
    pub label: AtomicU64,
}

// SAFETY: every field is an atomic integer.
unsafe impl Atomics for FrameHeader {}

pub(super) const HEADER: usize = size_of::<FrameHeader>();

/// The memfd, which takes room only where it has been written.
pub(crate) struct PacketFile {
    file: LocalFd,
    /// Its device and inode.
    identity: (u64, u64),
    segments: u32,
}

impl PacketFile {
    pub fn create() -> io::Result<Arc<Self>> {
        let file = rustix::fs::memfd_create("rdma-emu-packets", MemfdFlags::CLOEXEC)?;
        // Going past `ulimit -f` would raise SIGXFSZ.
        let most = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        rustix::fs::ftruncate(&file, most.min(SEGMENTS as u64 * SEGMENT as u64))?;
        Self::open(file)
    }

    pub fn open(file: OwnedFd) -> io::Result<Arc<Self>> {
        let status = rustix::fs::fstat(&file)?;
        let segments = status.st_size as u64 / SEGMENT as u64;
        Ok(Arc::new(Self {
            file: LocalFd::shared(file),
            identity: (status.st_dev, status.st_ino),
            segments: segments.min(SEGMENTS as u64) as u32,
        }))
    }

    pub fn segments(&self) -> u32 {
        self.segments
    }

    #[cold]
    fn map_region(&self, offset: usize) -> io::Result<Mapping> {
        // A raw system call may have closed it, and the program's own file may have its number now.
        let status = rustix::fs::fstat(self)?;
        if (status.st_dev, status.st_ino) != self.identity {
            return Err(rustix::io::Errno::BADF.into());
        }
        Mapping::of_part(self, offset as u64, REGION)
    }

    /// Gives a segment's pages back to the machine.
    pub fn discard(&self, segment: u32) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let size = SEGMENT as u64;
        // Where this is refused, the pages stay for the segment's next owner.
        let _ = rustix::fs::fallocate(&self.file, flags, u64::from(segment) * size, size);
    }
}

impl AsFd for PacketFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// One reader's or writer's view of it.
pub(super) struct PacketMemory {
    pub file: Arc<PacketFile>,
    regions: Vec<Option<Mapping>>,
}

impl PacketMemory {
    pub fn new(file: Arc<PacketFile>) -> io::Result<Self> {
        let count = (file.segments as usize).div_ceil(REGION / SEGMENT);
        let mut memory = Self { regions: (0..count).map(|_| None).collect(), file };
        memory.map(0)?;
        Ok(memory)
    }

    /// Makes sure that the segment which holds a byte is mapped.
    #[inline]
    pub fn map(&mut self, offset: usize) -> io::Result<()> {
        if offset / SEGMENT >= self.file.segments as usize {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        if let region @ None = &mut self.regions[offset / REGION] {
            *region = Some(self.file.map_region(offset - offset % REGION)?);
        }
        Ok(())
    }

    #[inline]
    fn region(&self, offset: usize) -> &Mapping {
        self.regions[offset / REGION].as_ref().expect("a segment is mapped before it is used")
    }

    /// That of the frame at a byte offset.
    #[inline]
    pub fn header(&self, offset: usize) -> &FrameHeader {
        self.region(offset).value(offset % REGION)
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> NonNull<[u8]> {
        debug_assert!(offset % SEGMENT + length <= SEGMENT);
        self.region(offset).bytes(offset % REGION, length)
    }

    /// # Safety
    /// The bytes must be in a frame that has been queued for the caller, and not consumed.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        // SAFETY: the frame's sender leaves it alone until it is consumed.
        unsafe { self.range(offset, length).as_ref() }
    }

    /// # Safety
    /// The bytes must be in a segment of the caller's, and in no frame that is queued.
    #[inline]
    pub unsafe fn bytes_mut(&mut self, offset: usize, length: usize) -> &mut [u8] {
        // SAFETY: no one else reads or writes such bytes.
        unsafe { self.range(offset, length).as_mut() }
    }
}

/// Fetches a cache line that is about to be written. Its last reader has it, and a store would wait for that.
#[inline]
pub(super) fn prefetch_for_write(byte: *const u8) {
    // SAFETY: a prefetch changes nothing, and does not fault at any address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) byte, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) byte, options(nostack, preserves_flags, readonly));
    }
}
