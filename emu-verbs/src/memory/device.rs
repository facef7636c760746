//! Device memory.

use std::fmt;
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_core::memory::Backing;

use super::allocation::{Bytes, SharedPages};
use crate::context::{Object, Ticket, limit};
use crate::error::require;
use crate::{Access, Context, Error, MemoryRegion, ProtectionDomain, Result};

/// Memory on the device. A program reaches it by copying, and work requests through a region.
///
/// ```
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// let (memory, mut bytes) = (context.alloc_device_memory(64)?, [0; 4]);
/// memory.write(8, b"word")?;
/// memory.read(8, &mut bytes)?;
/// assert_eq!(&bytes, b"word");
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct DeviceMemory(Arc<Inner>);

struct Inner {
    pages: SharedPages,
    ticket: Ticket,
}

impl Context {
    /// Takes `length` zeros of the context's `max_dm_size`.
    pub fn alloc_device_memory(&self, length: usize) -> Result<DeviceMemory> {
        self.0.inject_fault(Verb::AllocDm, None)?;
        if self.limits().max_dm_size == 0 {
            return Err(Error::Unsupported("device memory"));
        }
        require(length > 0, "device memory has at least one byte")?;
        let amount = length.try_into().unwrap_or(u32::MAX);
        self.0.within("length", amount, limit!(self.0, max_dm_size))?;
        let ticket = self.0.admit_many(Object::DeviceByte, amount)?;
        Ok(DeviceMemory(Arc::new(Inner { pages: SharedPages::new(length)?, ticket })))
    }
}

fn check_words(offset: usize, length: usize) -> Result<()> {
    require(
        (offset | length).is_multiple_of(4),
        "device memory is copied in aligned words of 4 bytes",
    )
}

impl DeviceMemory {
    /// Copies bytes in, as whole aligned words of four.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        check_words(offset, bytes.len())?;
        // SAFETY: the memory is ours, and is never borrowed.
        unsafe { self.0.pages.0.write(offset, bytes) }
    }

    /// Copies bytes out, as whole aligned words of four.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_words(offset, into.len())?;
        // SAFETY: the memory is ours, and is never borrowed.
        unsafe { self.0.pages.0.read(offset, into) }
    }

    /// Whether a region is registered on it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl ProtectionDomain {
    /// Registers some bytes of device memory. `access` must have [`Access::ZERO_BASED`].
    pub fn register_device_memory(
        &self,
        memory: &DeviceMemory,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Result<MemoryRegion> {
        let Inner { pages, ticket } = &*memory.0;
        self.context().check_same(&ticket.context)?;
        require(
            access.contains(Access::ZERO_BASED) && !access.contains(Access::ON_DEMAND),
            "a region of device memory is ZERO_BASED, and not ON_DEMAND",
        )?;

        let bytes = Bytes { address: pages.0.locate(offset, length)?, length };
        // SAFETY: the region keeps the memory until it is deregistered, and no one borrows it.
        let mut region = unsafe { self.add_region(bytes, None, access, Backing::Owned) }?;
        region.owner = Some(memory.0.clone());
        Ok(region)
    }
}

impl fmt::Debug for DeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceMemory({} bytes)", self.0.pages.0.length)
    }
}
