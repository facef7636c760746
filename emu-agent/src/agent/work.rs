//! Posting and polling, which libibverbs does through a context's table.

use std::io;
use std::ptr::null_mut;

use emu_abi::*;

use super::libraries::{check, made, offered};
use super::objects::{Objects, no_such};
use crate::protocol::{Completion, Flag, Opcode, Right, Sge, Status, WcOpcode, Work};

fn entries(list: &[Sge]) -> Vec<ibv_sge> {
    list.iter()
        .map(|&Sge { address, length, lkey }| ibv_sge { addr: address, length, lkey })
        .collect()
}

fn completion(wc: &ibv_wc) -> Completion {
    let status = Status::from_code(wc.status).unwrap_or(Status::General);
    let (plain, has) = (Completion::new(wc.wr_id, status), |flag| wc.wc_flags & flag != 0);
    if status != Status::Success {
        return plain;
    }
    Completion {
        opcode: WcOpcode::from_code(wc.opcode),
        byte_len: Some(wc.byte_len),
        immediate: has(IBV_WC_WITH_IMM).then_some(u32::from_be(wc.imm_data)),
        invalidated_rkey: has(IBV_WC_WITH_INV).then_some(wc.imm_data),
        src_qp: has(IBV_WC_GRH).then_some(wc.src_qp),
        ..plain
    }
}

impl Objects {
    /// Binds the window to the bytes of the request's one entry, and returns its new key.
    fn bind(&mut self, qp: *mut ibv_qp, work: &Work, mut wr: ibv_send_wr) -> io::Result<u32> {
        let mw = self.window.ok_or_else(|| no_such("window"))?;
        let &Sge { address, length, lkey } =
            work.sg_list.first().ok_or_else(|| no_such("entry"))?;
        let mr = made(self.region(lkey)?.mr).map_err(|_| no_such("region"))?;
        let mw_access_flags = Right::bits(work.access.as_deref().unwrap_or_default());
        let bind_info =
            ibv_mw_bind_info { mr, addr: address, length: length.into(), mw_access_flags };
        // SAFETY: the QP, the window and the region are live.
        unsafe {
            if (*mw).r#type == 1 {
                let mut bind =
                    ibv_mw_bind { wr_id: wr.wr_id, send_flags: wr.send_flags, bind_info };
                check(offered(self.ops().bind_mw)?(qp, mw, &mut bind))?;
            } else {
                let rkey = (*mw).rkey & !0xff | (*mw).rkey.wrapping_add(1) & 0xff;
                (wr.bind_mw, wr.num_sge) = (send_wr_bind_mw { mw, rkey, bind_info }, 0);
                check(offered(self.ops().post_send)?(qp, &mut wr, &mut null_mut()))?;
                (*mw).rkey = rkey;
            }
            Ok((*mw).rkey)
        }
    }

    /// Returns the window's new key, if the request is a bind.
    pub fn post_send(&mut self, qpn: u32, work: &Work) -> io::Result<Option<u32>> {
        let (qp, mut list) = (self.qp(qpn)?.raw, entries(&work.sg_list));
        // The library reads inline data itself, and checks no key.
        if work.flags.contains(&Flag::Inline)
            && !work.sg_list.iter().all(|sge| self.holds(sge.lkey, sge.address, sge.length))
        {
            return Err(no_such("place in the region"));
        }
        let mut wr = ibv_send_wr {
            wr_id: work.wr_id,
            sg_list: list.as_mut_ptr(),
            num_sge: list.len() as i32,
            opcode: work.opcode as u32,
            send_flags: work.flags.iter().fold(0, |bits, &flag| bits | flag as u32),
            imm_data: work.immediate.unwrap_or(0).to_be(),
            ..Default::default()
        };
        let (remote_addr, rkey) = (work.remote_address.unwrap_or(0), work.rkey.unwrap_or(0));
        match work.opcode {
            Opcode::Bind => return self.bind(qp, work, wr).map(Some),
            Opcode::Invalidate | Opcode::SendInvalidate => wr.imm_data = rkey,
            Opcode::CompareSwap | Opcode::FetchAdd => {
                let (compare_add, swap) = (work.compare_add.unwrap_or(0), work.swap.unwrap_or(0));
                wr.wr.atomic = send_wr_atomic { remote_addr, compare_add, swap, rkey };
            }
            _ => wr.wr.rdma = send_wr_rdma { remote_addr, rkey },
        }
        // SAFETY: the QP and the PD are live, and the list outlives the call.
        unsafe {
            if (*qp).qp_type == IBV_QPT_UD {
                let mut path = self.device.path_to(work.peer.ok_or_else(|| no_such("peer"))?, 0);
                let ah = made((self.device.verbs.ibv_create_ah)(self.pds[0], &mut path))?;
                self.address_handles.push(ah);
                let [remote_qpn, remote_qkey] =
                    [work.remote_qpn, work.remote_qkey].map(Option::unwrap_or_default);
                wr.wr.ud = send_wr_ud { ah, remote_qpn, remote_qkey };
            }
            check(offered(self.ops().post_send)?(qp, &mut wr, &mut null_mut())).map(|()| None)
        }
    }

    pub fn post_recv(&self, qpn: Option<u32>, wr_id: u64, list: &[Sge]) -> io::Result<()> {
        let (mut list, ops, mut bad) = (entries(list), self.ops(), null_mut());
        let (sg_list, num_sge) = (list.as_mut_ptr(), list.len() as i32);
        let mut wr = ibv_recv_wr { wr_id, next: null_mut(), sg_list, num_sge };
        // SAFETY: the queue is live, and the list outlives the call.
        check(unsafe {
            match qpn {
                Some(qpn) => offered(ops.post_recv)?(self.qp(qpn)?.raw, &mut wr, &mut bad),
                None => {
                    let srq = self.srq.ok_or_else(|| no_such("SRQ"))?;
                    offered(ops.post_srq_recv)?(srq, &mut wr, &mut bad)
                }
            }
        })
    }

    pub fn poll(&self) -> io::Result<Vec<Completion>> {
        let mut found = [ibv_wc::default(); 64];
        // SAFETY: the CQ is live, and there is room for as many as are asked for.
        let count = unsafe { offered(self.ops().poll_cq)?(self.cq, 64, found.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("ibv_poll_cq fails"))?;
        Ok(found[..count].iter().map(completion).collect())
    }
}
