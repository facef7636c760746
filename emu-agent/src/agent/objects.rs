//! The objects that orders make, all of which last until the next reset at most.

use std::collections::HashMap;
use std::io;
use std::ptr::{self, null_mut};

use emu_abi::*;
use rustix::mm::{MapFlags, ProtFlags};

use super::attributes::Qp;
use super::device::Device;
use super::libraries::{check, made, offered};
use crate::protocol::{LONGEST_LINE, MOST_INLINE, QUEUE_DEPTH, QpType, Reply, Right, pattern};

/// Memory that a device may change at any time, so no reference to it is ever made.
pub struct Region {
    start: *mut u8,
    length: usize,
    /// Null once it is deregistered. Its bytes can still be loaded.
    pub mr: *mut ibv_mr,
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is the whole of a mapping of our own.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.length) };
    }
}

pub struct Objects {
    pub device: &'static Device,
    pub pds: [*mut ibv_pd; 2],
    pub cq: *mut ibv_cq,
    /// With their lkeys, which a device may use again. The latest holder counts.
    regions: Vec<(u32, Region)>,
    qps: HashMap<u32, Qp>,
    pub srq: Option<*mut ibv_srq>,
    pub window: Option<*mut ibv_mw>,
    pub address_handles: Vec<*mut ibv_ah>,
    inline_room: u32,
}

pub fn no_such(what: &str) -> io::Error {
    io::Error::other(format!("there is no such {what}"))
}

fn create_cq(device: &Device) -> io::Result<*mut ibv_cq> {
    let (create, size) = (device.verbs.ibv_create_cq, 4 * QUEUE_DEPTH as i32);
    // SAFETY: the context is open.
    made(unsafe { create(device.context, size, null_mut(), null_mut(), 0) })
}

impl Objects {
    pub fn new(device: &'static Device) -> io::Result<Self> {
        // SAFETY: the context is open.
        let pd = || made(unsafe { (device.verbs.ibv_alloc_pd)(device.context) });
        let (regions, qps, srq, window, address_handles) = Default::default();
        let (pds, cq, inline_room) = ([pd()?, pd()?], create_cq(device)?, MOST_INLINE);
        let mut objects =
            Self { device, pds, cq, regions, qps, srq, window, address_handles, inline_room };
        if objects.create_qp(QpType::Rc, false).is_err() {
            objects.inline_room = 0;
        }
        Ok(objects)
    }

    pub fn inline_room(&self) -> u32 {
        self.inline_room
    }

    /// Destroys them in an order in which none is in use, and forgets their completions and events.
    pub fn reset(&mut self) -> io::Result<()> {
        let verbs = self.device.verbs;
        if self.window.is_some() {
            self.dealloc_window()?;
        }
        // SAFETY: each object is live, and leaves its list as it is destroyed.
        unsafe {
            self.qps.drain().try_for_each(|(_, qp)| check((verbs.ibv_destroy_qp)(qp.raw)))?;
            self.srq.take().map(|srq| check((verbs.ibv_destroy_srq)(srq))).transpose()?;
            self.address_handles.drain(..).try_for_each(|ah| check((verbs.ibv_destroy_ah)(ah)))?;
            for (_, region) in self.regions.drain(..).filter(|(_, region)| !region.mr.is_null()) {
                check((verbs.ibv_dereg_mr)(region.mr))?;
            }
            let used = std::mem::replace(&mut self.cq, create_cq(self.device)?);
            check((verbs.ibv_destroy_cq)(used))?;
        }
        self.device.take_events();
        Ok(())
    }

    fn pd(&self, index: u8) -> io::Result<*mut ibv_pd> {
        self.pds.get(usize::from(index)).copied().ok_or_else(|| no_such("PD"))
    }

    pub fn region(&mut self, lkey: u32) -> io::Result<&mut Region> {
        let found = self.regions.iter_mut().rfind(|(key, _)| *key == lkey);
        found.map(|(_, region)| region).ok_or_else(|| no_such("region"))
    }

    pub fn qp(&self, qpn: u32) -> io::Result<Qp> {
        self.qps.get(&qpn).copied().ok_or_else(|| no_such("QP"))
    }

    pub fn register(&mut self, length: u32, access: &[Right], pd: u8) -> io::Result<Reply> {
        if !(1..=LONGEST_LINE).contains(&length.into()) {
            return Err(io::Error::other(format!("a region has 1 to {LONGEST_LINE} bytes")));
        }
        let (pd, length, access) = (self.pd(pd)?, length as usize, Right::bits(access) as i32);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the new mapping has `length` bytes, and outlives its registration.
        let (region, ibv_mr { lkey, rkey, .. }) = unsafe {
            let start =
                rustix::mm::mmap_anonymous(null_mut(), length, protection, MapFlags::PRIVATE)?;
            let mut region = Region { start: start.cast(), length, mr: null_mut() };
            region.start.copy_from(pattern(0..length).as_ptr(), length);
            region.mr = made((self.device.verbs.ibv_reg_mr)(pd, start, length, access))?;
            let keys = *region.mr;
            (region, keys)
        };
        let address = Some(region.start as u64);
        self.regions.push((lkey, region));
        Ok(Reply { address, lkey: Some(lkey), rkey: Some(rkey), ..Reply::default() })
    }

    pub fn deregister(&mut self, lkey: u32) -> io::Result<()> {
        let deregister = self.device.verbs.ibv_dereg_mr;
        let region = self.region(lkey).ok().filter(|region| !region.mr.is_null());
        let region = region.ok_or_else(|| no_such("region"))?;
        // SAFETY: it is registered.
        check(unsafe { deregister(region.mr) })?;
        region.mr = null_mut();
        Ok(())
    }

    /// The start of these bytes of a region, if it has them.
    fn place(&mut self, lkey: u32, offset: u32, length: usize) -> io::Result<*mut u8> {
        let (region, offset) = (self.region(lkey)?, offset as usize);
        let place = (offset + length <= region.length).then(|| region.start.wrapping_add(offset));
        place.ok_or_else(|| no_such("place in the region"))
    }

    /// Whether a region has all of these bytes.
    pub fn holds(&mut self, lkey: u32, address: u64, length: u32) -> bool {
        let offset =
            self.region(lkey).ok().and_then(|region| address.checked_sub(region.start as u64));
        let offset = offset.and_then(|offset| offset.try_into().ok());
        offset.is_some_and(|offset| self.place(lkey, offset, length as usize).is_ok())
    }

    pub fn load(&mut self, lkey: u32, offset: u32, length: u32) -> io::Result<Vec<u8>> {
        let start = self.place(lkey, offset, length as usize)?;
        // SAFETY: the region has these bytes.
        Ok((0..length as usize).map(|index| unsafe { start.add(index).read_volatile() }).collect())
    }

    pub fn store(&mut self, lkey: u32, offset: u32, data: &[u8]) -> io::Result<()> {
        let start = self.place(lkey, offset, data.len())?;
        // SAFETY: the region has these bytes.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), start, data.len()) };
        Ok(())
    }

    pub fn create_qp(&mut self, kind: QpType, shares_receives: bool) -> io::Result<u32> {
        let srq =
            if shares_receives { self.srq.ok_or_else(|| no_such("SRQ"))? } else { null_mut() };
        let sges = self.device.most_sges();
        let cap = ibv_qp_cap {
            max_send_wr: QUEUE_DEPTH,
            max_recv_wr: QUEUE_DEPTH,
            max_send_sge: sges,
            max_recv_sge: sges,
            max_inline_data: self.inline_room,
        };
        let (send_cq, recv_cq, qp_type) = (self.cq, self.cq, kind as u32);
        let mut init =
            ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
        // SAFETY: the PD, the CQ and the SRQ are live.
        let (raw, number) = unsafe {
            let raw = made((self.device.verbs.ibv_create_qp)(self.pds[0], &mut init))?;
            (raw, (*raw).qp_num)
        };
        self.qps.insert(number, Qp { device: self.device, raw, number });
        Ok(number)
    }

    pub fn create_srq(&mut self, pd: u8) -> io::Result<()> {
        if self.srq.is_some() {
            return Err(io::Error::other("there is an SRQ already"));
        }
        let attr = ibv_srq_attr { max_wr: QUEUE_DEPTH, max_sge: 1, srq_limit: 0 };
        let (pd, mut init) = (self.pd(pd)?, ibv_srq_init_attr { srq_context: null_mut(), attr });
        // SAFETY: the PD is live.
        self.srq = Some(made(unsafe { (self.device.verbs.ibv_create_srq)(pd, &mut init) })?);
        Ok(())
    }

    pub fn set_srq_limit(&self, srq_limit: u32) -> io::Result<()> {
        let srq = self.srq.ok_or_else(|| no_such("SRQ"))?;
        let mut attr = ibv_srq_attr { srq_limit, ..Default::default() };
        // SAFETY: the SRQ is live.
        check(unsafe { (self.device.verbs.ibv_modify_srq)(srq, &mut attr, IBV_SRQ_LIMIT as i32) })
    }

    /// The calls that libibverbs makes through the context.
    pub fn ops(&self) -> ibv_context_ops {
        // SAFETY: the context is open.
        unsafe { (*self.device.context).ops }
    }

    /// Returns its key.
    pub fn alloc_window(&mut self, kind: u8) -> io::Result<u32> {
        if self.window.is_some() {
            return Err(io::Error::other("there is a window already"));
        }
        // SAFETY: the PD is live, and so is a window that was made.
        unsafe {
            let window = made(offered(self.ops().alloc_mw)?(self.pds[0], kind.into()))?;
            self.window = Some(window);
            Ok((*window).rkey)
        }
    }

    pub fn dealloc_window(&mut self) -> io::Result<()> {
        let window = self.window.take().ok_or_else(|| no_such("window"))?;
        // SAFETY: it is live, and no longer listed.
        check(unsafe { offered(self.ops().dealloc_mw)?(window) })
    }
}
