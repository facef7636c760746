//! Making regions, changing them, and advising on their pages.

use std::sync::Arc;

use emu_core::fault::Verb;
use emu_core::memory::{Backing, Keys, Region};
use emu_transport::os::fork::Generation;
use emu_transport::os::pinning::{Pin, check_pages};

use super::allocation::{Allocation, Bytes};
use super::pin::Charge;
use crate::context::Object;
use crate::error::require;
use crate::{Access, Error, MemoryRegion, ProtectionDomain, Result, Sge};

/// An iova keeps its address's offset within a page of this size, as Linux demands.
const PAGE: usize = 4096;

/// What to do for pages that work is about to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Fault them in for reading.
    Prefetch,
    /// Fault them in for writing.
    PrefetchWrite,
    /// Take those that are present. Ours keeps no page table, so it only checks the keys.
    PrefetchNoFault,
}

impl ProtectionDomain {
    /// Makes a region of `length` zeros, aligned for atomics, that owns its memory.
    pub fn register(&self, length: usize, access: Access) -> Result<MemoryRegion> {
        self.check_access(access)?;
        // It is charged as if it began a page, so that where the allocator puts it makes no difference.
        let charge = self.charge(Bytes { address: 0, length }, access)?;
        let memory = Allocation::new(length)?;
        // SAFETY: the region keeps the memory until it is deregistered, and lends it to no one.
        let mut region = unsafe { self.add_region(memory.bytes, None, access, Backing::Owned) }?;
        region.owner = Some(Arc::new(memory));
        region.charge = charge;
        Ok(region)
    }

    /// Registers the program's own memory. Work requests and peers call its first byte `iova`,
    /// which is usually its address.
    ///
    /// With [`Access::ON_DEMAND`] it need not be mapped, and work that reaches a hole fails. A null
    /// `start` and a `length` of `usize::MAX` then cover all of the program's memory.
    ///
    /// # Safety
    /// While the region lives, the memory must stay mapped, and writable if `access` allows
    /// writing; on demand, only while work uses it. No reference to bytes that the device may be
    /// using can be live.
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
    /// let mut bytes = [0; 2];
    /// let start = bytes.as_mut_ptr();
    /// // SAFETY: the bytes outlive the region, and are not touched while it lives.
    /// let region = unsafe { pd.register_raw(start, 2, start.addr() as u64, Access::FULL) }?;
    /// a.post_send(&SendRequest::write(1, region.remote(0)).inline(b"hi"))?;
    /// cq.wait(Duration::from_secs(60))?.check()?;
    /// drop(region);
    /// assert_eq!(&bytes, b"hi");
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub unsafe fn register_raw(
        &self,
        start: *mut u8,
        length: usize,
        iova: u64,
        access: Access,
    ) -> Result<MemoryRegion> {
        let bytes = Bytes { address: start.expose_provenance(), length };
        self.check_raw(bytes, iova, access)?;
        let (charge, pin) = self.pin(bytes, access)?.unzip();
        // SAFETY: the memory stays mapped and unborrowed while the region lives, and the region keeps its pin.
        let mut region = unsafe { self.add_region(bytes, Some(iova), access, backing(&pin)) }?;
        (region.pin, region.charge) = (pin, charge);
        Ok(region)
    }

    /// Makes a region with nothing behind it, for local work only. At any address it reads as zeros,
    /// and loses what is stored.
    pub fn register_null(&self) -> Result<MemoryRegion> {
        self.context().offers(|has| has.null_mr, "null regions")?;
        self.register_nothing(Access::LOCAL_WRITE)
    }

    /// The same, but peers may write and read it too. No NIC has such a region: it is for the bulk flows of
    /// a simulation, which then need no memory.
    pub fn register_sink(&self) -> Result<MemoryRegion> {
        self.register_nothing(Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_READ)
    }

    fn register_nothing(&self, access: Access) -> Result<MemoryRegion> {
        // SAFETY: no access to such a region touches memory.
        unsafe {
            self.add_region(
                Bytes { address: 0, length: usize::MAX },
                Some(0),
                access,
                Backing::Null,
            )
        }
    }

    fn check_access(&self, access: Access) -> Result<()> {
        let stores = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        require(
            !stores || access.contains(Access::LOCAL_WRITE),
            "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too",
        )?;
        let features = self.context().traits().features;
        let optional = [
            (Access::ON_DEMAND, features.on_demand_paging, "on-demand paging"),
            (Access::FLUSH, features.flush, "FLUSH or ATOMIC WRITE"),
            (Access::ZERO_BASED, features.zero_based_mr, "zero-based regions"),
        ];
        let lacking =
            optional.iter().find(|(flags, offered, _)| access.intersects(*flags) && !offered);
        lacking.map_or(Ok(()), |(.., name)| Err(Error::Unsupported(name)))
    }

    fn check_raw(&self, Bytes { address, length }: Bytes, iova: u64, access: Access) -> Result<()> {
        require(
            address.checked_add(length).is_some() && iova.checked_add(length as u64).is_some(),
            "the region runs past the last address",
        )?;
        require(
            access.contains(Access::ZERO_BASED) || iova as usize % PAGE == address % PAGE,
            "an iova must have the same offset in its page as the address",
        )?;
        self.check_access(access)
    }

    fn charge(&self, bytes: Bytes, access: Access) -> Result<Option<Charge>> {
        let locked_memory = &self.context().device().host.locked_memory;
        (!access.contains(Access::ON_DEMAND)).then(|| locked_memory.charge(bytes)).transpose()
    }

    /// Pins the program's pages, after the checks that Linux makes, in its order. On-demand memory
    /// follows the program's mappings, and is not pinned.
    fn pin(&self, bytes: Bytes, access: Access) -> Result<Option<(Charge, Arc<Pin>)>> {
        let Some(charge) = self.charge(bytes, access)? else { return Ok(None) };
        require(bytes.pages() > 0, "the region is empty: its length is 0")?;
        let range = bytes.address..bytes.address + bytes.length;
        check_pages(range.clone(), is_writable(access))?;
        let site = self.context().transport.view().site();
        Ok(Some((charge, Pin::new(range, site)?)))
    }

    /// # Safety
    /// As for [`ProtectionDomain::register_raw`].
    pub(super) unsafe fn add_region(
        &self,
        bytes: Bytes,
        iova: Option<u64>,
        access: Access,
        backing: Backing,
    ) -> Result<MemoryRegion> {
        self.context().inject_fault(Verb::RegMr, None)?;
        self.check_access(access)?;
        // An address from the allocator would make each run's packets differ.
        let iova =
            |keys: Keys| first_address(iova.unwrap_or(u64::from(keys.lkey().0) << 24), access);
        let (ticket, pd) = (self.context().admit(Object::Mr)?, self.0.id);
        let describe = |keys| Region {
            keys,
            pd,
            access,
            iova: iova(keys),
            base: bytes.address,
            length: bytes.length,
            backing,
            inherited: false,
        };
        // SAFETY: the memory stays mapped and unborrowed while the region lives, and dropping the region deregisters it.
        let region = unsafe { ticket.context.transport.register(describe) };
        let (pd, generation) = (self.0.clone(), Generation::current());
        let mut region = MemoryRegion {
            region,
            ticket,
            pd,
            owner: None,
            pin: None,
            charge: None,
            generation,
            pinned_writable: is_writable(access),
            destroy_log: self.context().transport.destroy_log(),
        };
        region.list();
        Ok(region)
    }

    /// Prepares pages of the domain's on-demand regions, and returns when that is done.
    pub fn advise(&self, advice: Advice, sges: &[Sge]) -> Result<()> {
        if !self.context().traits().features.on_demand_paging {
            return Err(Error::Unsupported("on-demand paging"));
        }
        let writes = advice == Advice::PrefetchWrite;
        let needed = Access::ON_DEMAND | if writes { Access::LOCAL_WRITE } else { Access::empty() };
        for sge in sges {
            let span = self.context().transport.locate(self.0.id, sge, needed)?;
            if advice != Advice::PrefetchNoFault {
                check_pages(span.address()..span.address() + span.length(), writes)?;
            }
        }
        Ok(())
    }
}

/// Whether a region with these rights is pinned for writing. A window may later allow that.
fn is_writable(access: Access) -> bool {
    access.intersects(Access::LOCAL_WRITE | Access::MW_BIND)
}

fn backing(pin: &Option<Arc<Pin>>) -> Backing {
    pin.as_ref().map_or(Backing::OnDemand, Pin::backing)
}

fn first_address(iova: u64, access: Access) -> u64 {
    if access.contains(Access::ZERO_BASED) { 0 } else { iova }
}

impl MemoryRegion {
    /// Moves it to a domain and gives it rights. Its keys stay. As on Linux, a region that was made
    /// with no right to write cannot gain one.
    pub fn reregister(&mut self, pd: &ProtectionDomain, access: Access) -> Result<()> {
        require(
            self.owner.is_some(),
            "a region of the program's own memory needs `reregister_raw`",
        )?;
        // SAFETY: the memory is the region's own, and is writable.
        unsafe { self.reregister_raw(pd, None, access) }
    }

    /// The same, for any region. `memory` moves it to other bytes, which are named by their address.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::register_raw`], with the new rights.
    pub unsafe fn reregister_raw(
        &mut self,
        pd: &ProtectionDomain,
        memory: Option<*mut [u8]>,
        access: Access,
    ) -> Result<()> {
        self.ticket.context.inject_fault(Verb::ReregMr, None)?;
        self.ticket.context.offers(|has| has.rereg_mr, "re-registration")?;
        self.ticket.context.check_same(pd.context())?;
        require(self.region.backing != Backing::Null, "a null region cannot be changed")?;
        require(!self.is_in_use(), "a window is bound to the region")?;
        let bytes = memory.map_or(self.bytes(), |memory| Bytes {
            address: memory.expose_provenance(),
            length: memory.len(),
        });
        pd.check_raw(bytes, bytes.address as u64, access)?;
        let changed = self.access() ^ access;
        require(
            self.owner.is_none()
                || memory.is_some()
                || !changed.intersects(Access::ZERO_BASED | Access::ON_DEMAND),
            "a region that owns its memory keeps ZERO_BASED and ON_DEMAND as they are",
        )?;
        // Other pages are charged before the old ones are given back, as on mlx5.
        let mut pin = self.pin.clone();
        if memory.is_some() || changed.contains(Access::ON_DEMAND) {
            (self.charge, pin) = pd.pin(bytes, access)?.unzip();
            (self.generation, self.pinned_writable) = (Generation::current(), is_writable(access));
        } else if is_writable(access) && !self.pinned_writable {
            return Err(Error::PinnedReadOnly);
        }
        let moves = memory.is_some() || changed.contains(Access::ZERO_BASED);
        let iova =
            first_address(if moves { bytes.address as u64 } else { self.region.iova }, access);
        let keeps_owner = self.owner.is_some() && memory.is_none();
        self.region = Region {
            pd: pd.0.id,
            access,
            iova,
            base: bytes.address,
            length: bytes.length,
            backing: if keeps_owner { Backing::Owned } else { backing(&pin) },
            inherited: self.generation.is_inherited(),
            ..self.region
        };
        // SAFETY: the memory stays mapped and unborrowed while the region lives, and the old pin lasts until this returns.
        unsafe { self.ticket.context.transport.reregister(self.region) };
        (self.pd, self.owner, self.pin) =
            (pd.0.clone(), self.owner.take().filter(|_| keeps_owner), pin);
        self.list();
        Ok(())
    }
}
