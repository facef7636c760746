//! Ports, GIDs and P_Keys.

use std::ffi::c_int;
use std::mem::offset_of;

use emu_core::fault::Verb;
use emu_verbs::{Context, GidEntry, GidType, LinkLayer, Speed};

use super::context::{inject_fault, opened};
use crate::abi::*;
use crate::boundary::*;

/// The symbol that programs call with the struct as it was before it grew.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call.
    unsafe { query_port(context, port, attr, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call.
    status(control("ibv_query_port", || unsafe {
        inject_fault(context, Verb::QueryPort, None)?;
        answer_sized(attr, size, describe(&opened(context)?.context, port)?)
    }))
}

fn describe(context: &Context, port: u8) -> Outcome<ibv_port_attr> {
    let attr = context.query_port(port)?;
    let ethernet = attr.link_layer == LinkLayer::Ethernet;
    Ok(ibv_port_attr {
        state: attr.port_state as u32,
        max_mtu: attr.max_mtu.code(),
        active_mtu: attr.active_mtu.code(),
        gid_tbl_len: attr.gid_tbl_len as c_int,
        port_cap_flags: attr.capability_mask | if ethernet { IBV_PORT_IP_BASED_GIDS } else { 0 },
        max_msg_sz: attr.max_msg_sz,
        bad_pkey_cntr: attr.bad_pkey_cntr.into(),
        qkey_viol_cntr: attr.qkey_viol_cntr.into(),
        pkey_tbl_len: attr.pkey_tbl_len,
        lid: attr.lid,
        sm_lid: attr.sm_lid,
        lmc: attr.lmc,
        max_vl_num: 1,
        sm_sl: attr.sm_sl,
        subnet_timeout: attr.subnet_timeout,
        init_type_reply: attr.init_type_reply,
        active_width: attr.active_width as u8,
        active_speed: attr.active_speed.min(Speed::Ndr) as u8,
        phys_state: attr.phys_state as u8,
        link_layer: attr.link_layer as u8,
        flags: if ethernet { IBV_QPF_GRH_REQUIRED } else { 0 },
        port_cap_flags2: attr.capability_mask2,
        active_speed_ex: attr.active_speed as u32,
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port_speed(
    context: *mut ibv_context,
    port: u32,
    speed: *mut u64,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `speed` to be valid during the call.
    status(control("ibv_query_port_speed", || unsafe {
        answer(speed, opened(context)?.context.port_speed(port.try_into().unwrap_or(0))?)
    }))
}

fn gid_entry(context: &Context, port_num: u32, gid_index: u32) -> Outcome<Option<ibv_gid_entry>> {
    let port = u8::try_from(port_num).map_err(|_| invalid("the device has no such port"))?;
    let Some(GidEntry { gid, gid_type, .. }) = context.gid(port, gid_index)? else {
        return Ok(None);
    };
    let ndev_ifindex =
        if gid_type == GidType::InfiniBand { 0 } else { context.query_port(port)?.interface };
    Ok(Some(ibv_gid_entry {
        gid: ibv_gid { raw: gid.0 },
        gid_index,
        port_num,
        gid_type: gid_type as u32,
        ndev_ifindex,
    }))
}

/// An empty entry reads as zeros.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut ibv_gid,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `gid` to be valid during the call.
    minus_one(control("ibv_query_gid", || unsafe {
        inject_fault(context, Verb::QueryGid, None)?;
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
    // SAFETY: libibverbs requires `context` to be live, and `entry` to be valid during the call.
    status(control("ibv_query_gid_ex", || unsafe {
        ensure(
            flags == 0 && size >= size_of::<ibv_gid_entry>(),
            invalid("flags is not 0, or the entry is too small"),
        )?;
        inject_fault(context, Verb::QueryGid, None)?;
        answer_sized(
            entry,
            size,
            gid_entry(&opened(context)?.context, port, index)?.ok_or(Errno::bare(libc::ENODATA))?,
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
    // SAFETY: libibverbs requires `context` to be live, and `entries` to be valid during the call.
    let outcome = control("ibv_query_gid_table", || unsafe {
        ensure(
            flags == 0 && size >= size_of::<ibv_gid_entry>() && !entries.is_null(),
            invalid("flags is not 0, or the entries are NULL or too small"),
        )?;
        inject_fault(context, Verb::QueryGid, None)?;
        let (context, mut count) = (&opened(context)?.context, 0);
        for port in 1..=context.device().port_count() {
            for index in 0..context.query_port(port)?.gid_tbl_len {
                let Some(entry) = gid_entry(context, port.into(), index)? else { continue };
                ensure(count < most, invalid("the table has more entries than max_entries"))?;
                answer_sized(entries.byte_add(count * size), size, entry)?;
                count += 1;
            }
        }
        Ok(count as isize)
    });
    outcome.unwrap_or_else(|error| -error.code as isize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    port: u8,
    index: u32,
    gid_type: *mut u32,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `gid_type` to be valid during the call.
    minus_one(control("ibv_query_gid_type", || unsafe {
        let gid = opened(context)?.context.gid(port, index)?;
        // This numbers the types as sysfs does, not as `ibv_gid_entry` does.
        answer(gid_type, gid.is_some_and(|entry| entry.gid_type == GidType::RoceV2).into())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `pkey` to be valid during the call.
    minus_one(control("ibv_query_pkey", || unsafe {
        answer(pkey, opened(context)?.context.pkey(port, index as u32)?.0.to_be())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_pkey_index(context: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    let outcome = control("ibv_get_pkey_index", || {
        // SAFETY: libibverbs requires `context` to be live.
        let context = &unsafe { opened(context) }?.context;
        let matches = |&index: &u16| {
            context.pkey(port, index.into()).is_ok_and(|entry| entry.0.to_be() == pkey)
        };
        (0..context.query_port(port)?.pkey_tbl_len).find(matches).ok_or(Errno::bare(libc::ENOENT))
    });
    outcome.map_or(-1, c_int::from)
}
