//! Posting lists of work requests.

use std::ffi::c_int;
use std::ptr::with_exposed_provenance;

use emu_core::work::total_length;
use emu_verbs::{
    QKey, Qpn, QueuePair, RemoteAddress, Rkey, SendBatch, SendRequest, Service, Sge, WindowType,
};

use smallvec::SmallVec;

use super::address::Ah;
use super::ordering;
use super::qp::Qp;
use super::srq::Srq;
use super::window::bind_from_c;
use crate::abi::*;
use crate::boundary::*;

/// # Safety
/// As for [`list`].
pub unsafe fn sges<'a>(start: *const ibv_sge, count: impl TryInto<usize>) -> Outcome<&'a [Sge]> {
    const { assert!(size_of::<Sge>() == size_of::<ibv_sge>()) };
    // SAFETY: the two structs have the same fields, and `start` points to `count` of them.
    unsafe { list(start.cast(), count) }
}

pub fn remote(address: u64, rkey: u32) -> RemoteAddress {
    RemoteAddress { address, rkey: Rkey(rkey) }
}

#[inline]
pub fn with_flags(mut request: SendRequest<'_>, flags: u32) -> Outcome<SendRequest<'_>> {
    if flags & !(IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE) != 0 {
        return Err(invalid(
            "send_flags has a flag other than FENCE, SIGNALED, SOLICITED and INLINE",
        ));
    }
    if flags & IBV_SEND_SIGNALED == 0 {
        request = request.unsignaled();
    }
    if flags & IBV_SEND_FENCE != 0 {
        request = request.fence();
    }
    Ok(if flags & IBV_SEND_SOLICITED != 0 { request.solicited() } else { request })
}

/// # Safety
/// `c` must be a live QP, and `wr` a valid request whose SGEs and objects are valid too.
/// Only the fields that its opcode uses are read.
unsafe fn push_send(
    (c, qp): (*mut ibv_qp, &QueuePair),
    batch: &mut SendBatch<'_>,
    wr: *const ibv_send_wr,
) -> Outcome {
    // SAFETY: the QP is live, and the request and all that it points to are valid. Inline data is readable, whatever its lkey.
    unsafe {
        let (id, opcode, flags) = ((*wr).wr_id, (*wr).opcode, (*wr).send_flags);
        let rdma = || remote((*wr).wr.rdma.remote_addr, (*wr).wr.rdma.rkey);
        let word = || remote((*wr).wr.atomic.remote_addr, (*wr).wr.atomic.rkey);
        let mut request = match opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => SendRequest::send(id),
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => SendRequest::write(id, rdma()),
            IBV_WR_RDMA_READ => SendRequest::read(id, rdma()),
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                SendRequest::fetch_add(id, word(), (*wr).wr.atomic.compare_add)
            }
            IBV_WR_ATOMIC_CMP_AND_SWP => SendRequest::compare_swap(
                id,
                word(),
                (*wr).wr.atomic.compare_add,
                (*wr).wr.atomic.swap,
            ),
            IBV_WR_SEND_WITH_INV => SendRequest::send(id).invalidating(Rkey((*wr).imm_data)),
            IBV_WR_LOCAL_INV => SendRequest::invalidate(id, Rkey((*wr).imm_data)),
            IBV_WR_BIND_MW => {
                let send_wr_bind_mw { mw, rkey, bind_info } = (*wr).bind_mw;
                SendRequest::bind(id, bind_from_c(c, (mw, WindowType::Two), rkey, &bind_info)?)
            }
            _ => {
                return Err(invalid(
                    "the opcode is not one that ibv_post_send takes on this device",
                ));
            }
        };
        if matches!(opcode, IBV_WR_LOCAL_INV | IBV_WR_BIND_MW) {
            return Ok(batch.push(&with_flags(request, flags)?)?);
        }
        if qp.service() == Service::Xrc {
            request = request.to_srq((*wr).qp_type.xrc.remote_srqn);
        }
        if matches!(opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM) {
            request = request.immediate(u32::from_be((*wr).imm_data));
        }
        if qp.service() == Service::Ud && matches!(opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM) {
            let send_wr_ud { ah, remote_qpn, remote_qkey } = (*wr).wr.ud;
            request = request.to(Ah::trusted(ah)?, Qpn::new(remote_qpn), QKey(remote_qkey));
        }
        let (request, sges) = (with_flags(request, flags)?, sges((*wr).sg_list, (*wr).num_sge)?);
        if matches!(opcode, IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP) {
            let is_sound = total_length(sges) >= 8 && word().address.is_multiple_of(8);
            ensure(
                is_sound || !Qp::trusted(c)?.quirks.soft_roce_errors,
                invalid(
                    "an atomic needs a local buffer of 8 bytes, and an address that is a multiple of 8",
                ),
            )?;
        }
        if flags & IBV_SEND_INLINE == 0 {
            return Ok(batch.push(&request.sges(sges))?);
        }
        qp.check_size(sges.len(), total_length(sges) as usize)?;
        let mut gathered = SmallVec::<[u8; 1024]>::new();
        for sge in sges {
            gathered.extend_from_slice(list(
                with_exposed_provenance(sge.address as usize),
                sge.length,
            )?);
        }
        Ok(batch.push(&request.inline(&gathered))?)
    }
}

/// Calls `post` on each request of a chain, up to the first that fails, which goes to `bad`.
///
/// # Safety
/// `bad` must be null or valid to write.
unsafe fn walk<W>(
    mut wr: *mut W,
    bad: *mut *mut W,
    mut post: impl FnMut(*mut W) -> Outcome<*mut W>,
) -> Outcome {
    while !wr.is_null() {
        // SAFETY: `bad` is null or valid to write.
        wr = post(wr).inspect_err(|_| _ = unsafe { answer(bad, wr) })?;
    }
    Ok(())
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `wr` and `bad` to be valid during the call.
    status(fast("ibv_post_send", || unsafe {
        let qp = (qp, &*Qp::trusted(qp)?.pair);
        ordering::posting(qp.1.qpn());
        let mut batch = qp.1.batch();
        let outcome = walk(wr, bad, |wr| push_send(qp, &mut batch, wr).map(|()| (*wr).next));
        batch.post();
        outcome.map_err(|error| error.on(qp.1.qpn()))
    }))
}

/// # Safety
/// `wr` must be null or a valid list of requests, and `bad` null or writable.
unsafe fn post_receives(
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
    post: impl Fn(u64, &[Sge]) -> emu_verbs::Result<()>,
) -> Outcome {
    // SAFETY: each request of the list is valid, with its SGEs, and `bad` is null or writable.
    unsafe {
        walk(wr, bad, |wr| {
            post((*wr).wr_id, sges((*wr).sg_list, (*wr).num_sge)?)?;
            Ok((*wr).next)
        })
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `wr` and `bad` to be valid during the call.
    status(fast("ibv_post_recv", || unsafe {
        let qp = &Qp::trusted(qp)?.pair;
        ordering::posting(qp.qpn());
        post_receives(wr, bad, |id, sges| qp.post_receive(id, sges))
            .map_err(|error| error.on(qp.qpn()))
    }))
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: libibverbs requires `srq` to be live, and `wr` and `bad` to be valid during the call.
    status(fast("ibv_post_srq_recv", || unsafe {
        let srq = &Srq::trusted(srq)?.queue;
        ordering::posting_to_srq();
        post_receives(wr, bad, |id, sges| srq.post_receive(id, sges))
    }))
}
