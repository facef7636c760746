//! Charging regions to the locked-memory limit, as Linux's `ib_umem_get` does.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use emu_transport::device::host_client::HostClient;
use emu_transport::os::ROOT_VARIABLE;
use emu_transport::os::fork::{Generation, Lock};
use emu_transport::os::pinning::memlock::{self, Store};

use super::allocation::Bytes;
use crate::{ADDRESS_VARIABLE, Error, Result};

/// The pages that this process has registered with one host, over all its contexts.
pub(crate) struct LockedMemory {
    host_limit: u64,
    /// Where the process's own limit is, if the host is that of the surrounding run.
    store: Option<Store>,
    /// A forked child starts again from zero.
    pages: Lock<(Generation, u64)>,
}

/// Some of those pages. Dropping it gives them back.
pub(super) struct Charge {
    locked_memory: Arc<LockedMemory>,
    pages: u64,
    generation: Generation,
}

impl LockedMemory {
    /// A process that joins a host twice gets the same count.
    pub fn of(host_client: &dyn HostClient) -> Arc<Self> {
        static JOINED: Lock<BTreeMap<u64, Weak<LockedMemory>>> = Lock::new(BTreeMap::new());

        let info = &host_client.view().info;
        let address = info.devices[0].ports[0].address;
        let new = |store| {
            let pages = Lock::new((Generation::current(), 0));
            Arc::new(Self { host_limit: info.memlock, store, pages })
        };
        let is_runs_host = std::env::var_os(ROOT_VARIABLE).is_some()
            && std::env::var(ADDRESS_VARIABLE).is_ok_and(|text| text.parse() == Ok(address));
        let mut joined = JOINED.lock();
        joined.retain(|_, locked_memory| locked_memory.strong_count() > 0);
        let known = joined.entry(info.id).or_default();
        let locked_memory =
            known.upgrade().unwrap_or_else(|| new(Store::of_run().filter(|_| is_runs_host)));
        *known = Arc::downgrade(&locked_memory);
        locked_memory
    }

    /// Counts every page that the bytes touch, even if another region has it too.
    pub(super) fn charge(self: &Arc<Self>, bytes: Bytes) -> Result<Charge> {
        let (page, pages) = (page_size(), bytes.pages());
        let limit = self.store.map_or(self.host_limit, Store::limit);
        let mut count = self.pages.lock();
        if count.0.is_inherited() {
            *count = (Generation::current(), 0);
        }
        let (generation, locked) = *count;
        if (limit == 0 || locked.saturating_add(pages) > limit / page) && !memlock::is_exempt() {
            return Err(Error::LockedMemory {
                limit,
                locked: locked * page,
                wanted: pages.saturating_mul(page),
            });
        }
        count.1 += pages;
        Ok(Charge { locked_memory: self.clone(), pages, generation })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            self.locked_memory.pages.lock().1 -= self.pages;
        }
    }
}

impl Bytes {
    /// How many pages they touch. No bytes in the middle of a page count as that page, as in Linux.
    pub fn pages(self) -> u64 {
        let (start, page) = (self.address as u64, page_size());
        start.saturating_add(self.length as u64).div_ceil(page) - start / page
    }
}

fn page_size() -> u64 {
    rustix::param::page_size() as u64
}
