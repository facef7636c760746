//! Memory regions.

#![allow(unsafe_code, reason = "the device reaches registered memory by its address")]

mod allocation;
mod device;
mod pin;
mod register;

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use emu_core::memory::{Backing, Region};
use emu_transport::device::destroy_log::{DestroyLog, Destroyed};
use emu_transport::device::inventory::Listed;
use emu_transport::os::fork::Generation;
use emu_transport::os::pinning::Pin;

use allocation::Bytes;
pub use device::DeviceMemory;
use pin::Charge;
pub(crate) use pin::LockedMemory;
pub use register::Advice;

use crate::context::Ticket;
use crate::error::require;
use crate::{Access, Lkey, RemoteAddress, ResourceKind, Result, Rkey, Sge, pd};

/// Memory that the device may use. Dropping it returns once the device has let go.
///
/// A peer can change the bytes at any moment, so they are copied in and out, never borrowed.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Access, SendRequest};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
/// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// # a.connect(&b.endpoint())?;
/// # b.connect(&a.endpoint())?;
/// let theirs = pd.register(64, Access::REMOTE_READ)?;
/// theirs.write(8, b"hello")?;
///
/// let ours = pd.register(5, Access::LOCAL_WRITE)?;
/// a.post_send(&SendRequest::read(1, theirs.remote(8)).sges(&[ours.sge(..)]))?;
/// cq.wait(Duration::from_secs(60))?.check()?;
/// assert_eq!(ours.to_vec(..)?, b"hello");
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct MemoryRegion {
    region: Region,
    ticket: Ticket,
    pd: Arc<pd::PdInner>,
    /// What keeps the memory, unless it is the program's own.
    owner: Option<Arc<dyn Send + Sync>>,
    /// What holds the program's own pages.
    pin: Option<Arc<Pin>>,
    /// Its share of the locked-memory limit, if hardware would pin its pages.
    charge: Option<Charge>,
    /// The process whose pages it is on.
    generation: Generation,
    /// Whether they were pinned for writing.
    pinned_writable: bool,
    /// That of the process which registered it.
    destroy_log: Option<Arc<DestroyLog>>,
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

    pub(crate) fn bounds(&self, range: impl RangeBounds<usize>) -> Range<usize> {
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

    /// Its rights.
    pub fn access(&self) -> Access {
        self.region.access
    }

    /// Whether a window is bound to it.
    pub fn is_in_use(&self) -> bool {
        self.access().contains(Access::MW_BIND)
            && self.ticket.context.transport.has_window_on(self.lkey())
    }

    /// Whether a forked child has deregistered it.
    pub fn is_destroyed(&self) -> bool {
        self.destroy_log.as_ref().is_some_and(|log| log.contains(Destroyed::Region(self.lkey())))
    }

    /// Has surveys show it as it is now.
    fn list(&mut self) {
        let (pd, length) = (self.pd.number(), self.len() as u64);
        let kind = ResourceKind::Mr { pd, length, lkey: self.lkey(), rkey: self.rkey() };
        self.ticket.list(Listed::Plain(kind));
    }

    fn bytes(&self) -> Bytes {
        Bytes { address: self.region.base, length: self.len() }
    }

    fn mapped_bytes(&self) -> Result<Bytes> {
        require(
            self.owner.is_some() || matches!(self.region.backing, Backing::Pinned(_)),
            "the region's memory may not be mapped",
        )
        .map(|()| self.bytes())
    }

    /// Copies bytes into the region.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        require(
            self.owner.is_some() || self.access().contains(Access::LOCAL_WRITE),
            "the region was registered without LOCAL_WRITE",
        )?;
        // SAFETY: the region is writable and is not borrowed.
        unsafe { self.mapped_bytes()?.write(offset, bytes) }
    }

    /// Copies bytes out of the region.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the region is not borrowed.
        unsafe { self.mapped_bytes()?.read(offset, into) }
    }

    /// A copy of some of its bytes.
    pub fn to_vec(&self, range: impl RangeBounds<usize>) -> Result<Vec<u8>> {
        let range = self.bounds(range);
        self.mapped_bytes()?.locate(range.start, range.len())?;
        let mut bytes = vec![0; range.len()];
        self.read(range.start, &mut bytes).map(|()| bytes)
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        self.ticket.context.transport.deregister(self.region.keys);
        if let Some(log) = self.destroy_log.as_ref().filter(|_| self.generation.is_inherited()) {
            log.record(Destroyed::Region(self.lkey()));
        }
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
