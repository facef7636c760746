//! Ports, GIDs and P_Keys.

use std::ffi::c_int;
use std::mem::offset_of;

use emu_verbs::{Context, Counter};

use super::context::opened;
use crate::abi::*;
use crate::boundary::*;

const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
const PHYS_LINK_UP: u8 = 5;
/// `ibv_query_gid_type` numbers the types as sysfs does, not as `ibv_gid_entry` does.
const SYSFS_GID_TYPE_ROCE_V2: u32 = 1;

/// The symbol that programs call with the struct as it was before it grew.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: the contract.
    unsafe { query_port(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe {
        answer_sized(attr, size, describe(&opened(context)?.context, port)?)
    }))
}

fn describe(context: &Context, port: u8) -> Outcome<ibv_port_attr> {
    let (attr, counters) = (context.port(port)?, context.device().port_counters(port)?);
    // PortInfo's counters stop at 16 bits.
    let violations = |counter| counters[counter].min(0xffff) as u32;
    Ok(ibv_port_attr {
        state: attr.port_state as u32,
        max_mtu: attr.max_mtu.code(),
        active_mtu: attr.active_mtu.code(),
        gid_tbl_len: attr.gid_tbl_len as c_int,
        port_cap_flags: IBV_PORT_IP_BASED_GIDS,
        max_msg_sz: attr.max_msg_sz,
        bad_pkey_cntr: violations(Counter::PKeyViolations),
        qkey_viol_cntr: violations(Counter::QKeyViolations),
        pkey_tbl_len: attr.pkey_tbl_len,
        max_vl_num: 1,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        phys_state: PHYS_LINK_UP,
        link_layer: IBV_LINK_LAYER_ETHERNET,
        flags: IBV_QPF_GRH_REQUIRED,
        active_speed_ex: SPEED_EDR.into(),
        ..Default::default()
    })
}

fn gid_entry(context: &Context, port_num: u32, gid_index: u32) -> Outcome<Option<ibv_gid_entry>> {
    let port = u8::try_from(port_num).map_err(|_| INVALID)?;
    let ndev_ifindex = context.port(port)?.interface;
    let entry = |gid: emu_verbs::Gid| ibv_gid_entry {
        gid: ibv_gid { raw: gid.0 },
        gid_index,
        port_num,
        gid_type: IBV_GID_TYPE_ROCE_V2,
        ndev_ifindex,
    };
    Ok(context.gid(port, gid_index)?.map(entry))
}

/// An empty entry reads as zeros.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    // SAFETY: the contract.
    minus_one(control(|| unsafe {
        answer(
            gid,
            gid_entry(&opened(context)?.context, port.into(), index as u32)?
                .unwrap_or_default()
                .gid,
        )
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    // SAFETY: the contract.
    status(control(|| unsafe {
        ensure(flags == 0 && size >= size_of::<ibv_gid_entry>(), INVALID)?;
        answer_sized(
            entry,
            size,
            gid_entry(&opened(context)?.context, port, index)?.ok_or(Errno(libc::ENODATA))?,
        )
    }))
}

/// Returns how many entries there are, or the error number negated.
#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    most: usize,
    flags: u32,
    size: usize,
) -> isize {
    // SAFETY: the contract.
    let outcome = control(|| unsafe {
        ensure(flags == 0 && size >= size_of::<ibv_gid_entry>() && !entries.is_null(), INVALID)?;
        let (context, mut count) = (&opened(context)?.context, 0);
        for port in 1..=context.device().port_count() {
            for index in 0..context.port(port)?.gid_tbl_len {
                let Some(entry) = gid_entry(context, port.into(), index)? else { continue };
                ensure(count < most, INVALID)?;
                answer_sized(entries.byte_add(count * size), size, entry)?;
                count += 1;
            }
        }
        Ok(count as isize)
    });
    outcome.unwrap_or_else(|error| -error.0 as isize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    gid_type: *mut u32,
) -> c_int {
    // SAFETY: the contract.
    minus_one(control(|| unsafe {
        let gid = opened(context)?.context.gid(port, index)?;
        answer(gid_type, gid.map_or(0, |_| SYSFS_GID_TYPE_ROCE_V2))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: the contract.
    minus_one(control(|| unsafe {
        answer(pkey, opened(context)?.context.pkey(port, index as u32)?.0.to_be())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_pkey_index(context: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    let outcome = control(|| {
        // SAFETY: the contract.
        let context = &unsafe { opened(context) }?.context;
        let matches = |&index: &u16| {
            context.pkey(port, index.into()).is_ok_and(|entry| entry.0.to_be() == pkey)
        };
        (0..context.port(port)?.pkey_tbl_len).find(matches).ok_or(Errno(libc::ENOENT))
    });
    outcome.map_or(-1, c_int::from)
}
