//! Address handles.

use std::ffi::c_int;

use emu_core::fault::Verb;
use emu_verbs::{AddressHandle, AddressVector, GRH_LEN, Gid, LinkLayer};

use super::context::{inject_fault, opened};
use super::domain::Pd;
use super::object::{Object, new_handle};
use crate::abi::*;
use crate::boundary::*;
use crate::helpers::rates::{ibv_rate_to_mbps, mbps_to_ibv_rate};

pub type Ah = Object<ibv_ah, AddressHandle>;

pub fn path_from_c(attr: &ibv_ah_attr) -> AddressVector {
    let mut path = AddressVector::to_lid(attr.dlid);
    (path.port, path.service_level, path.src_path_bits) =
        (attr.port_num, attr.sl, attr.src_path_bits);
    if attr.is_global != 0 {
        let ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class } = attr.grh;
        // SAFETY: both members of the union are plain bytes.
        (path.global, path.dgid) = (true, Gid(unsafe { dgid.raw }));
        (path.flow_label, path.sgid_index, path.hop_limit, path.traffic_class) =
            (flow_label, sgid_index, hop_limit, traffic_class);
    }
    // An unknown code, as drivers take it, sets no limit.
    path.static_rate_mbps = ibv_rate_to_mbps(attr.static_rate.into()).try_into().unwrap_or(0);
    path
}

pub fn path_to_c(path: &AddressVector) -> ibv_ah_attr {
    let AddressVector { flow_label, sgid_index, hop_limit, traffic_class, .. } = *path;
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: path.dgid.0 },
            flow_label,
            sgid_index,
            hop_limit,
            traffic_class,
        },
        sl: path.service_level,
        is_global: path.global.into(),
        port_num: path.port,
        dlid: path.dlid,
        src_path_bits: path.src_path_bits,
        static_rate: mbps_to_ibv_rate(path.static_rate_mbps as c_int) as u8,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    // SAFETY: libibverbs requires `pd` to be live, and `attr` to be valid during the call.
    pointer(control("ibv_create_ah", || unsafe {
        let handle = Pd::get(pd)?.create_ah(&path_from_c(argument(attr)?))?;
        Ok(Ah::create(ibv_ah { context: (*pd).context, pd, handle: new_handle() }, handle))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut ibv_ah) -> c_int {
    // SAFETY: libibverbs requires `ah` to be live.
    status(control("ibv_destroy_ah", || unsafe {
        Ah::destroy(ah, |ah| inject_fault((*ah.c()).context, Verb::DestroyAh, None))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_init_ah_from_wc(
    context: *mut ibv_context,
    port: u8,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    attr: *mut ibv_ah_attr,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `wc`, `grh` and `attr` to be valid
    // during the call. The header is read as bytes, since a receive buffer need not be aligned.
    minus_one(control("ibv_init_ah_from_wc", || unsafe {
        let (wc, context) = (argument(wc)?, &opened(context)?.context);
        let mut path = match wc.wc_flags & IBV_WC_GRH {
            0 => AddressVector::to_lid(wc.slid),
            _ => context.reply_path(port, argument(grh.cast::<[u8; GRH_LEN]>())?)?,
        };
        ensure(
            path.global || context.query_port(port)?.link_layer == LinkLayer::InfiniBand,
            invalid("the completion has no IBV_WC_GRH, which a reply on RoCE needs"),
        )?;
        (path.port, path.service_level) = (port, if wc.slid == 0 { 0 } else { wc.sl });
        answer(attr, path_to_c(&path))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: *mut ibv_pd,
    wc: *mut ibv_wc,
    grh: *mut ibv_grh,
    port: u8,
) -> *mut ibv_ah {
    let mut attr = ibv_ah_attr::default();
    // SAFETY: libibverbs requires `pd` to be live, and `wc` and `grh` to be valid during the call.
    unsafe {
        let context = pd.as_ref().map_or(std::ptr::null_mut(), |pd| pd.context);
        match ibv_init_ah_from_wc(context, port, wc, grh, &mut attr) {
            0 => ibv_create_ah(pd, &mut attr),
            _ => std::ptr::null_mut(),
        }
    }
}
