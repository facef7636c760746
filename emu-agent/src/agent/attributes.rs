//! A QP's attributes, between the protocol and `ibv_qp_attr`.

use std::io;
use std::net::IpAddr;

use emu_abi::*;
use emu_core::types::{Gid, Mtu};

use super::device::Device;
use super::libraries::check;
use crate::protocol::{Attributes, Right, State};

/// A QP that lives until the next reset.
#[derive(Clone, Copy)]
pub struct Qp {
    pub device: &'static Device,
    pub raw: *mut ibv_qp,
    pub number: u32,
}

impl Device {
    pub fn path_to(&self, peer: IpAddr, traffic_class: u8) -> ibv_ah_attr {
        let (dgid, sgid_index) = (ibv_gid { raw: Gid::from(peer).0 }, self.gid_index);
        let grh =
            ibv_global_route { dgid, flow_label: 0, sgid_index, hop_limit: 64, traffic_class };
        ibv_ah_attr { grh, is_global: 1, port_num: self.port, ..Default::default() }
    }
}

impl Qp {
    pub fn apply(self, attr: &mut ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: the QP is live.
        check(unsafe { (self.device.verbs.ibv_modify_qp)(self.raw, attr, mask as i32) })
    }

    pub fn modify(self, given: &Attributes) -> io::Result<()> {
        let (mut attr, mut mask) = (ibv_qp_attr::default(), 0);
        macro_rules! set {
            ($($bit:ident $field:ident = $value:expr;)*) => {$(
                if let Some(value) = $value {
                    (attr.$field, mask) = (value, mask | $bit);
                }
            )*};
        }
        let code = |bytes| Mtu::from_bytes(bytes).map_or(0, Mtu::code);
        let path = |peer| self.device.path_to(peer, given.traffic_class.unwrap_or(0));
        set! {
            IBV_QP_STATE qp_state = given.state.map(|state| state as u32);
            IBV_QP_PORT port_num = given.port.map(|_| self.device.port);
            IBV_QP_PKEY_INDEX pkey_index = given.pkey_index;
            IBV_QP_ACCESS_FLAGS qp_access_flags = given.access.as_deref().map(Right::bits);
            IBV_QP_QKEY qkey = given.qkey;
            IBV_QP_AV ah_attr = given.peer.map(path);
            IBV_QP_PATH_MTU path_mtu = given.path_mtu.map(code);
            IBV_QP_DEST_QPN dest_qp_num = given.dest_qpn;
            IBV_QP_RQ_PSN rq_psn = given.rq_psn;
            IBV_QP_MAX_DEST_RD_ATOMIC max_dest_rd_atomic = given.max_dest_rd_atomic;
            IBV_QP_MIN_RNR_TIMER min_rnr_timer = given.min_rnr_timer;
            IBV_QP_SQ_PSN sq_psn = given.sq_psn;
            IBV_QP_TIMEOUT timeout = given.timeout;
            IBV_QP_RETRY_CNT retry_cnt = given.retry_cnt;
            IBV_QP_RNR_RETRY rnr_retry = given.rnr_retry;
            IBV_QP_MAX_QP_RD_ATOMIC max_rd_atomic = given.max_rd_atomic;
            IBV_QP_EN_SQD_ASYNC_NOTIFY en_sqd_async_notify = given.en_sqd_async_notify.map(u8::from);
        }
        self.apply(&mut attr, mask)
    }

    pub fn query(self) -> io::Result<Attributes> {
        let (mut attr, mut init) = (ibv_qp_attr::default(), ibv_qp_init_attr::default());
        let all = (2 * IBV_QP_DEST_QPN - 1) as i32;
        // SAFETY: the QP is live, both answers have room, and any bytes are a GID.
        let peer = unsafe {
            check((self.device.verbs.ibv_query_qp)(self.raw, &mut attr, all, &mut init))?;
            Gid(attr.ah_attr.grh.dgid.raw).ip()
        };
        Ok(Attributes {
            state: State::from_code(attr.qp_state),
            access: Some(Right::among(attr.qp_access_flags)),
            peer: Some(peer),
            path_mtu: Mtu::from_code(attr.path_mtu).map(Mtu::bytes),
            dest_qpn: Some(attr.dest_qp_num),
            max_dest_rd_atomic: Some(attr.max_dest_rd_atomic),
            min_rnr_timer: Some(attr.min_rnr_timer),
            timeout: Some(attr.timeout),
            retry_cnt: Some(attr.retry_cnt),
            rnr_retry: Some(attr.rnr_retry),
            max_rd_atomic: Some(attr.max_rd_atomic),
            ..Attributes::default()
        })
    }
}
