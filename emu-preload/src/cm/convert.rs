//! Between the connection manager's values and the kernel's structs.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use emu_core::cm::{CmParams, Description, Offer};
use emu_core::port::LinkLayer;
use emu_verbs::{AddressVector, Host, QKey, QpChange, Qpn};

use crate::abi::*;
use crate::boundary::Outcome;
use crate::helpers::rates::mbps_to_ibv_rate;

/// A path record's way to say that a value is exact.
const EXACTLY: u8 = 2;

/// None for any family but IPv4 and IPv6.
pub fn address_from_c(address: &sockaddr_in6) -> Option<SocketAddr> {
    let port = u16::from_be(address.sin6_port);
    match address.sin6_family.into() {
        libc::AF_INET => Some((address.sin6_flowinfo.to_ne_bytes(), port).into()),
        libc::AF_INET6 => {
            Some(SocketAddrV6::new(address.sin6_addr.into(), port, 0, address.sin6_scope_id).into())
        }
        _ => None,
    }
}

pub fn address_to_c(address: SocketAddr) -> sockaddr_in6 {
    let mut c = sockaddr_in6 { sin6_port: address.port().to_be(), ..Default::default() };
    match address.ip() {
        IpAddr::V4(ip) => {
            (c.sin6_family, c.sin6_flowinfo) =
                (libc::AF_INET as u16, u32::from_ne_bytes(ip.octets()))
        }
        IpAddr::V6(ip) => (c.sin6_family, c.sin6_addr) = (libc::AF_INET6 as u16, ip.octets()),
    }
    if let SocketAddr::V6(address) = address {
        c.sin6_scope_id = address.scope_id();
    }
    c
}

pub fn offer_from_c(c: &rdma_ucm_conn_param) -> Option<Offer> {
    let mut params = CmParams::with_data(&c.private_data[..c.private_data_len.into()]);
    (params.responder_resources, params.initiator_depth) =
        (c.responder_resources, c.initiator_depth);
    (params.retry_count, params.rnr_retry_count) = (c.retry_count, c.rnr_retry_count);
    (c.valid != 0).then_some(Offer {
        qpn: Qpn::new(c.qp_num),
        qkey: QKey(c.qkey),
        srq: c.srq != 0,
        flow_control: c.flow_control != 0,
        params,
    })
}

/// `path` is given for UD.
pub fn offer_to_c(offer: &Offer, path: Option<AddressVector>) -> event_param {
    let CmParams {
        ref private_data,
        responder_resources,
        initiator_depth,
        retry_count,
        rnr_retry_count,
        ..
    } = offer.params;
    let (qp_num, qkey, private_data_len) =
        (offer.qpn.get(), offer.qkey.0, private_data.len() as u8);
    let private_data = std::array::from_fn(|index| private_data.get(index).copied().unwrap_or(0));
    let (mut param, srq, flow_control) =
        (event_param::default(), offer.srq.into(), offer.flow_control.into());
    match path {
        Some(path) => {
            param.ud = rdma_ucm_ud_param {
                qp_num,
                qkey,
                ah_attr: path_to_c(&path),
                private_data,
                private_data_len,
                reserved: [0; 7],
            }
        }
        None => {
            param.conn = rdma_ucm_conn_param {
                qp_num,
                qkey,
                private_data,
                private_data_len,
                srq,
                responder_resources,
                initiator_depth,
                flow_control,
                retry_count,
                rnr_retry_count,
                valid: 0,
            }
        }
    }
    param
}

fn path_to_c(path: &AddressVector) -> ib_uverbs_ah_attr {
    let AddressVector { flow_label, sgid_index, hop_limit, traffic_class, dlid, .. } = *path;
    let grh = ib_uverbs_global_route {
        dgid: path.dgid.0,
        flow_label,
        sgid_index,
        hop_limit,
        traffic_class,
        reserved: 0,
    };
    ib_uverbs_ah_attr {
        grh,
        dlid,
        is_global: path.global.into(),
        port_num: path.port,
        ..Default::default()
    }
}

pub fn change_to_c(change: &QpChange) -> ib_uverbs_qp_attr {
    let (mask, attr) = change.parts();
    ib_uverbs_qp_attr {
        qp_attr_mask: mask.bits(),
        qp_state: attr.state as u32,
        path_mtu: attr.path_mtu.code(),
        qkey: attr.qkey.0,
        rq_psn: attr.rq_psn.get(),
        sq_psn: attr.sq_psn.get(),
        dest_qp_num: attr.dest_qpn.get(),
        qp_access_flags: attr.access.bits(),
        ah_attr: path_to_c(&attr.path),
        pkey_index: attr.pkey_index,
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port,
        timeout: attr.timeout,
        retry_cnt: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        ..Default::default()
    }
}

pub fn route_to_c(host: &Host, about: &Description) -> Outcome<rdma_ucm_query_route_resp> {
    let [src_addr, dst_addr] =
        [about.local, about.peer].map(|address| address.map(address_to_c).unwrap_or_default());
    let mut c = rdma_ucm_query_route_resp {
        src_addr,
        dst_addr,
        num_paths: about.is_routed().into(),
        ..Default::default()
    };
    if about.peer.is_none() {
        c.dst_addr.sin6_family = c.src_addr.sin6_family;
    }
    let Some(place) = about.place else { return Ok(c) };
    let device = &host.places()[place.device];
    let port = device.port(place.port)?;
    let attr = port.attr();
    (c.node_guid, c.port_num, c.ibdev_index) = (device.guid().to_be(), place.port, device.serial());
    let record = &mut c.ib_route[0];
    (record.sgid, record.slid, record.pkey) =
        (port.best_gid().0, attr.lid.to_be(), port.pkeys()[0].0.to_be());
    if let Some(route) = about.route {
        (record.dgid, record.dlid, record.pkey) =
            (route.path.dgid.0, route.path.dlid.to_be(), route.pkey.0.to_be());
        (record.flow_label, record.hop_limit, record.traffic_class) =
            (route.path.flow_label.to_be(), route.path.hop_limit, route.path.traffic_class);
        (record.reversible, record.numb_path, record.mtu) = (1, 1, route.mtu.code());
        // On RoCE it stays 0, which means the port's own.
        if attr.link_layer == LinkLayer::InfiniBand {
            record.rate =
                mbps_to_ibv_rate(attr.active_speed.nominal_mbps(attr.active_width) as _) as u8;
        }
        record.packet_life_time = route.packet_lifetime;
        (record.mtu_selector, record.rate_selector, record.packet_life_time_selector) =
            (EXACTLY, EXACTLY, EXACTLY);
    }
    Ok(c)
}
