//! Choosing a device and a GID, and finding out what the device offers.

use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::path::PathBuf;
use std::ptr;

use emu_abi::*;
use emu_core::types::{Gid, Mtu};

use super::Error;
use super::libraries::{Verbs, check, made, set_nonblocking};
use super::objects::Objects;
use crate::protocol::{Event, FORMAT, Feature, Hello, MOST_INLINE, MOST_SGES, QpType};

/// Which port an agent drives.
#[derive(Clone, Debug)]
pub struct Choice {
    /// The default is the first.
    pub device: Option<String>,
    /// Counted from 1.
    pub port: u8,
    /// The default is the first RoCEv2 GID with an IPv4 address, or else with a routable IPv6 one.
    pub gid_index: Option<u8>,
}

/// It stays open for as long as the agent runs.
pub struct Device {
    pub verbs: &'static Verbs,
    pub context: *mut ibv_context,
    pub port: u8,
    pub gid_index: u8,
    pub gid: Gid,
    name: String,
    sysfs: PathBuf,
    attributes: ibv_device_attr,
    active_mtu: u32,
}

fn text(characters: &[c_char]) -> String {
    let bytes: Vec<_> = characters.iter().map(|&character| character as u8).collect();
    CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into()
}

fn find(verbs: &Verbs, wanted: Option<&str>) -> Result<*mut ibv_device, Error> {
    let mut count = 0;
    // SAFETY: the list has `count` valid entries, and is never freed.
    let devices: Vec<_> = unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        let count = if list.is_null() { 0 } else { count as usize };
        (0..count).map(|index| *list.add(index)).map(|each| (each, text(&(*each).name))).collect()
    };
    let found = devices.iter().find(|(_, name)| wanted.is_none_or(|wanted| wanted == name));
    found.map(|(device, _)| *device).ok_or_else(|| {
        let names: Vec<_> = devices.iter().map(|(_, name)| name.as_str()).collect();
        Error::Choice(match wanted.filter(|_| !names.is_empty()) {
            Some(wanted) => format!("there is no device {wanted:?}, only {}", names.join(", ")),
            None => {
                "this machine has no RDMA device; `rdma-emu run -- rdma-emu agent` has one".into()
            }
        })
    })
}

impl Device {
    pub fn open(choice: &Choice) -> Result<&'static Self, Error> {
        let verbs = Verbs::load().map_err(|error| {
            Error::Library(std::error::Error::source(&error).unwrap_or(&error).to_string())
        })?;
        let device = find(verbs, choice.device.as_deref())?;
        let (mut attributes, mut port) = (ibv_device_attr::default(), ibv_port_attr::default());
        let failed = |what| move |error| Error::Io(what, error);
        // SAFETY: the device is from the list, and each answer has room.
        let (context, name, sysfs) = unsafe {
            let context =
                made((verbs.ibv_open_device)(device)).map_err(failed("open the device"))?;
            check((verbs.ibv_query_device)(context, &mut attributes))
                .and_then(|()| set_nonblocking((*context).async_fd))
                .map_err(failed("query the device"))?;
            (context, text(&(*device).name), text(&(*device).ibdev_path).into())
        };
        let place = format!("port {} of {name}", choice.port);
        // SAFETY: the context is open, and the answer has room.
        if unsafe { (verbs.ibv_query_port)(context, choice.port, &mut port) } != 0 {
            return Err(Error::Choice(format!("there is no {place}")));
        }
        if port.state != IBV_PORT_ACTIVE {
            return Err(Error::Choice(format!("{place} is not active")));
        }
        let mut device = Self {
            verbs,
            context,
            port: choice.port,
            gid_index: 0,
            gid: Gid::default(),
            name,
            sysfs,
            attributes,
            active_mtu: port.active_mtu,
        };
        let usable = device.usable_gids(port.gid_tbl_len);
        let best = usable.iter().min_by_key(|(_, gid)| !gid.is_ipv4());
        let named = |wanted| usable.iter().find(|(index, _)| *index == wanted);
        (device.gid_index, device.gid) =
            *choice.gid_index.map_or(best, named).ok_or_else(|| {
                let listed: Vec<_> = usable
                    .iter()
                    .map(|(index, gid)| format!("--gid {index} ({})", gid.ip()))
                    .collect();
                Error::Choice(match listed.is_empty() {
                    true => format!(
                        "{place} has no RoCEv2 GID but link-local ones: give it an IP address"
                    ),
                    false => {
                        format!("that is no routable RoCEv2 GID; {place} has {}", listed.join(", "))
                    }
                })
            })?;
        Ok(Box::leak(Box::new(device)))
    }

    /// The RoCEv2 GIDs that are not link-local.
    fn usable_gids(&self, count: i32) -> Vec<(u8, Gid)> {
        let read = |index: u8| {
            let (mut entry, size) = (ibv_gid_entry::default(), size_of::<ibv_gid_entry>());
            let (port, query) = (self.port.into(), self.verbs._ibv_query_gid_ex);
            // SAFETY: the entry has the size that is given, and any bytes are a GID.
            let (result, gid) = unsafe {
                (query(self.context, port, index.into(), &mut entry, 0, size), Gid(entry.gid.raw))
            };
            let is_routable = !gid.0.starts_with(&[0xfe, 0x80]);
            (result == 0 && entry.gid_type == IBV_GID_TYPE_ROCE_V2 && is_routable)
                .then_some((index, gid))
        };
        (0..=u8::MAX).take(count as usize).filter_map(read).collect()
    }

    /// `ibv_query_device_ex` is an inline function, which finds the call in front of the context.
    fn extended_flags(&self) -> u64 {
        let mut attributes = ibv_device_attr_ex::default();
        let needed = size_of::<verbs_context>() - offset_of!(verbs_context, query_device_ex);
        // SAFETY: an extended context is the last member of a `verbs_context`, of which the last
        // `sz` bytes exist.
        unsafe {
            let outer = self.context.wrapping_byte_sub(offset_of!(verbs_context, context));
            let outer = outer.cast::<verbs_context>();
            if (*self.context).abi_compat == VERBS_ABI_IS_EXTENDED
                && (*outer).sz >= needed
                && let Some(query) = (*outer).query_device_ex
            {
                query(self.context, ptr::null(), &mut attributes, size_of_val(&attributes));
            }
        }
        attributes.device_cap_flags_ex
    }

    /// The most entries that a request may have.
    pub fn most_sges(&self) -> u32 {
        MOST_SGES.min(self.attributes.max_sge as u32)
    }

    /// How many READs and atomics a QP may have outstanding, in either direction.
    pub fn max_rd_atomic(&self) -> u8 {
        self.attributes.max_qp_rd_atom.min(self.attributes.max_qp_init_rd_atom).clamp(0, 16) as u8
    }

    /// Says what it is. What no attribute tells is found by trying.
    pub fn hello(&self, objects: &mut Objects, has_manager: bool) -> Hello {
        let flags = self.extended_flags();
        let cnps = self.sysfs.join(format!("ports/{}/hw_counters/np_cnp_sent", self.port));
        let offers = |feature: &&Feature| match feature {
            Feature::Read => self.max_rd_atomic() > 0,
            Feature::Atomic => self.attributes.atomic_cap != IBV_ATOMIC_NONE,
            Feature::Sge => self.most_sges() == MOST_SGES,
            Feature::Inline => objects.inline_room() >= MOST_INLINE,
            Feature::Uc => objects.create_qp(QpType::Uc, false).is_ok(),
            Feature::Ud => objects.create_qp(QpType::Ud, false).is_ok(),
            Feature::Srq => objects.create_srq(0).is_ok(),
            Feature::Windows => objects.alloc_window(2).is_ok(),
            Feature::Flush => flags & IB_UVERBS_DEVICE_FLUSH_GLOBAL != 0,
            Feature::AtomicWrite => flags & IB_UVERBS_DEVICE_ATOMIC_WRITE != 0,
            Feature::Cnp => cnps.exists(),
            Feature::Cm => has_manager,
            _ => true,
        };
        let mtus = Mtu::ALL.into_iter().filter(|mtu| mtu.code() <= self.active_mtu);
        Hello {
            format: FORMAT,
            name: self.name.clone(),
            address: self.gid.ip(),
            mtus: mtus.map(Mtu::bytes).collect(),
            max_rd_atomic: self.max_rd_atomic(),
            features: Feature::ALL.iter().filter(offers).map(Feature::to_string).collect(),
        }
    }

    /// The asynchronous events that wait, but for those that the protocol has no name for.
    pub fn take_events(&self) -> Vec<Event> {
        let (mut events, mut event) = (Vec::new(), ibv_async_event::default());
        // SAFETY: the context is open, and only an event that was given is acknowledged.
        unsafe {
            while (self.verbs.ibv_get_async_event)(self.context, &mut event) == 0 {
                events.extend(Event::from_code(event.event_type));
                (self.verbs.ibv_ack_async_event)(&mut event);
            }
        }
        events
    }
}
