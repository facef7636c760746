//! The list of devices.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr;

use emu_core::fault::Verb;
use emu_transport::os::fork::Lock;
use emu_verbs::{ADDRESS_VARIABLE, Host, sysfs};

use super::object::Object;
use crate::abi::*;
use crate::boundary::{Errno, control, pointer};
use crate::message::explain;

pub struct Listed {
    pub device: emu_verbs::Device,
}

pub type Device = Object<ibv_device, Listed>;

/// The addresses of the [`Device`]s, by their indexes. They are never freed, as contexts outlive the list.
static DEVICES: Lock<BTreeMap<u32, usize>> = Lock::new(BTreeMap::new());

/// A C string in a fixed field.
pub fn text<const N: usize>(value: &str) -> [c_char; N] {
    let mut bytes = value.bytes().take(N - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}

static HOST: Lock<Option<Host>> = Lock::new(None);

/// The host, if a call has needed it already.
pub fn joined() -> Option<Host> {
    HOST.lock().clone()
}

/// The host of the surrounding run, or why there is none.
pub fn host() -> Result<Host, String> {
    let mut known = HOST.lock();
    if known.is_none() {
        *known = Host::from_env().map_err(|error| error.to_string())?;
    }
    known.clone().ok_or_else(|| format!("{ADDRESS_VARIABLE} is not set; `rdma-emu run` sets it"))
}

/// The address of the C form of a device, which is made when it is first listed.
fn listed(device: emu_verbs::Device) -> usize {
    *DEVICES.lock().entry(device.serial()).or_insert_with(|| {
        let uverbs = format!("uverbs{}", device.place());
        let c = ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: text(device.name()),
            dev_name: text(&uverbs),
            dev_path: text(&format!("{}/{uverbs}", sysfs::VERBS)),
            ibdev_path: text(&format!("{}/{}", sysfs::DEVICES, device.name())),
            ..Default::default()
        };
        Device::create(c, Listed { device }).expose_provenance()
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device {
    pointer(control("ibv_get_device_list", || {
        let host = host().inspect_err(|reason| explain(|| format!("no devices: {reason}"))).ok();
        let devices: Vec<_> = host.iter().flat_map(Host::devices).map(listed).collect();
        host.map(|host| host.inject_fault(Verb::GetDeviceList)).transpose()?;
        // SAFETY: the list has room for every device and a null, and `count` is null or writable.
        unsafe {
            let list =
                libc::calloc(devices.len() + 1, size_of::<usize>()).cast::<*mut ibv_device>();
            crate::boundary::ensure(!list.is_null(), Errno::bare(libc::ENOMEM))?;
            for (index, &device) in devices.iter().enumerate() {
                list.add(index).write(ptr::with_exposed_provenance_mut(device));
            }
            if let Some(count) = count.as_mut() {
                *count = devices.len() as c_int;
            }
            Ok(list)
        }
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_free_device_list(list: *mut *mut ibv_device) {
    // SAFETY: libibverbs requires a list from `ibv_get_device_list`, which used `calloc`.
    unsafe { libc::free(list.cast()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    // As in libibverbs, any struct will do: programs keep copies, and tests make their own.
    if device.is_null() {
        return ptr::null();
    }
    // SAFETY: it points to an `ibv_device`, which is not read.
    unsafe { (&raw const (*device).name).cast() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    // SAFETY: libibverbs requires `device` to be live.
    unsafe { Device::get(device) }.map_or(0, |listed| listed.device.guid().to_be())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_index(device: *mut ibv_device) -> c_int {
    // SAFETY: libibverbs requires `device` to be live.
    unsafe { Device::get(device) }.map_or(-1, |listed| listed.device.serial().cast_signed())
}
