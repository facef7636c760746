//! The `ibv_wr_*` calls. They gather requests, and `ibv_wr_complete` posts all of them or none.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use emu_verbs::{Access, Context, QKey, Qpn, Rkey, SendRequest, Service, Sge, WindowType};

use super::address::Ah;
use super::capabilities::only_if;
use super::post::{remote, sges, with_flags};
use super::qp::{Qp, QpParts};
use super::window::bind_from_c;
use crate::abi::*;
use crate::boundary::*;

/// Where a request's data is, in its [`Builder`].
enum Data {
    Sges(Range<usize>),
    Inline(Range<usize>),
}

/// The requests since `ibv_wr_start`. The vectors keep their memory from one batch to the next.
#[derive(Default)]
pub struct Builder {
    requests: Vec<(SendRequest<'static>, Data)>,
    sges: Vec<Sge>,
    inline: Vec<u8>,
    /// The first failure. These calls return nothing, so `ibv_wr_complete` reports it.
    failure: Option<Errno>,
}

impl Builder {
    fn last(&mut self) -> Outcome<&mut (SendRequest<'static>, Data)> {
        self.requests
            .last_mut()
            .ok_or(invalid("an ibv_wr_set call came before the call that starts its request"))
    }

    fn set_sges(&mut self, sges: &[Sge]) -> Outcome {
        let start = self.sges.len();
        self.sges.extend_from_slice(sges);
        self.last()?.1 = Data::Sges(start..start + sges.len());
        Ok(())
    }

    fn post(&mut self, qp: &QpParts) -> Outcome {
        self.failure.take().map_or(Ok(()), Err)?;
        super::ordering::posting(qp.pair.qpn());
        let mut batch = qp.pair.batch();
        for (request, data) in &self.requests {
            batch.push(&match data {
                Data::Sges(range) => request.sges(&self.sges[range.clone()]),
                Data::Inline(range) => request.inline(&self.inline[range.clone()]),
            })?;
        }
        batch.post();
        Ok(())
    }
}

pub fn operations_of(service: Service, context: &Context) -> u64 {
    let windows =
        only_if(context.limits().max_mw > 0, IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV);
    let placements = only_if(
        context.device().features().flush,
        IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE,
    );
    let sends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    let fetches = IBV_QP_EX_WITH_RDMA_READ
        | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
        | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    match service {
        Service::Rc | Service::Xrc => {
            sends | writes | fetches | windows | placements | IBV_QP_EX_WITH_SEND_WITH_INV
        }
        Service::Uc if context.device().quirks().soft_roce_errors => {
            sends | writes | windows & !IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV
        }
        Service::Uc => sends | writes | windows,
        _ => sends,
    }
}

/// # Safety
/// `qp` must be live, and the calling thread must be between a start and an end.
unsafe fn build(
    qp: *mut ibv_qp_ex,
    work: impl FnOnce(&mut Builder, &QpParts) -> Outcome,
) -> Outcome {
    // SAFETY: the QP is live, and this thread owns its builder until the batch ends.
    unsafe {
        let pair: &QpParts = Qp::trusted(qp)?;
        let outcome = pair
            .builder
            .as_ref()
            .ok_or(invalid("the QP was created without send_ops_flags"))?
            .with(|builder| work(builder, pair));
        outcome.unwrap_or_else(|| Err(emu_verbs::Error::Inherited.into()))
    }
}

/// Runs one step of building, and keeps its failure.
///
/// # Safety
/// As for [`build`].
unsafe fn step(qp: *mut ibv_qp_ex, work: impl FnOnce(&mut Builder, &QpParts) -> Outcome) {
    // SAFETY: the QP is live, and this thread is inside a batch.
    let _ = unsafe {
        build(qp, |builder, pair| {
            if let Err(error) = contain(|| work(builder, pair)) {
                builder.failure.get_or_insert(error);
            }
            Ok(())
        })
    };
}

/// Declares the calls that build, each with a body that is given the builder and the QP.
macro_rules! steps {
    ($($name:ident($($argument:ident: $type:ty),*)
        |$builder:pat_param, $pair:pat_param| $body:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            // SAFETY: libibverbs requires `qp` to be live. The caller is inside the batch that it
            // started.
            unsafe { step(qp, |$builder, $pair| $body) };
        }
    )*};
}

/// Declares the calls that begin a request, each with a body that is given its `wr_id`.
macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) |$id:ident| $request:expr;)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            // SAFETY: libibverbs requires `qp` to be live. The caller is inside the batch that it
            // started.
            unsafe {
                step(qp, |builder, _| {
                    let $id = (*qp).wr_id;
                    let request = with_flags($request, (*qp).wr_flags)?;
                    builder.requests.push((request, Data::Sges(0..0)));
                    Ok(())
                })
            };
        }
    )*};
}

operations! {
    send_inv(key: u32) |id| SendRequest::send(id).invalidating(Rkey(key));
    local_inv(key: u32) |id| SendRequest::invalidate(id, Rkey(key));
    atomic_write(rkey: u32, at: u64, word: *const c_void) |id|
        SendRequest::atomic_write(id, remote(at, rkey), u64::from_ne_bytes(*argument(word.cast())?));
    flush(rkey: u32, at: u64, length: usize, placement: u8, level: u8) |id|
        flush_from_c(id, remote(at, rkey), length, placement, level)?;
    send() |id| SendRequest::send(id);
    send_imm(value: u32) |id| SendRequest::send(id).immediate(u32::from_be(value));
    write(rkey: u32, at: u64) |id| SendRequest::write(id, remote(at, rkey));
    write_imm(rkey: u32, at: u64, value: u32)
        |id| SendRequest::write(id, remote(at, rkey)).immediate(u32::from_be(value));
    read(rkey: u32, at: u64) |id| SendRequest::read(id, remote(at, rkey));
    fetch_add(rkey: u32, at: u64, add: u64) |id| SendRequest::fetch_add(id, remote(at, rkey), add);
    compare_swap(rkey: u32, at: u64, compare: u64, swap: u64)
        |id| SendRequest::compare_swap(id, remote(at, rkey), compare, swap);
}

fn flush_from_c(
    id: u64,
    target: emu_verbs::RemoteAddress,
    length: usize,
    placement: u8,
    level: u8,
) -> Outcome<SendRequest<'static>> {
    let length = match level {
        0 => Some(length.try_into().map_err(|_| invalid("a FLUSH covers less than 4 GiB"))?),
        1 => None,
        _ => return Err(invalid("the level of a FLUSH is RANGE or MR")),
    };
    Ok(SendRequest::flush(
        id,
        target,
        length,
        Access::from_bits(u32::from(placement) << 8)
            .ok_or(invalid("the type of a FLUSH is GLOBAL, PERSISTENT or both"))?,
    ))
}

unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp_ex,
    mw: *mut ibv_mw,
    rkey: u32,
    info: *const ibv_mw_bind_info,
) {
    // SAFETY: libibverbs requires `qp` and `mw` to be live, and `info` to be valid during the call.
    // The caller is inside the batch that it started.
    unsafe {
        step(qp, |builder, _| {
            let bind = bind_from_c(qp.cast(), (mw, WindowType::Two), rkey, argument(info)?)?;
            builder.requests.push((
                with_flags(SendRequest::bind((*qp).wr_id, bind), (*qp).wr_flags)?,
                Data::Sges(0..0),
            ));
            Ok(())
        })
    };
}

steps! {
    set_xrc_srqn(number: u32) |builder, _| {
        let (request, _) = builder.last()?;
        *request = request.to_srq(number);
        Ok(())
    };
    set_sge(lkey: u32, address: u64, length: u32) |builder, _| {
        builder.set_sges(&[Sge { address, length, lkey: emu_verbs::Lkey(lkey) }])
    };
    set_sge_list(count: usize, start: *const ibv_sge) |builder, qp| {
        qp.pair.check_size(count, 0)?;
        builder.set_sges(sges(start, count)?)
    };
    set_inline_data_list(count: usize, pieces: *const ibv_data_buf) |builder, qp| {
        let start = builder.inline.len();
        for piece in list(pieces, count)? {
            let length = piece.length.saturating_add(builder.inline.len() - start);
            qp.pair.check_size(0, length)?;
            builder.inline.extend_from_slice(list(piece.addr.cast(), piece.length)?);
        }
        builder.last()?.1 = Data::Inline(start..builder.inline.len());
        Ok(())
    };
    set_ud_addr(ah: *mut ibv_ah, qpn: u32, qkey: u32) |builder, _| {
        let (request, _) = builder.last()?;
        *request = request.to(Ah::trusted(ah)?, Qpn::new(qpn), QKey(qkey));
        Ok(())
    };
}

unsafe extern "C" fn set_inline_data(qp: *mut ibv_qp_ex, addr: *mut c_void, length: usize) {
    // SAFETY: libibverbs requires `qp` to be live, and `addr` to be valid during the call.
    unsafe { set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: libibverbs requires `qp` to be live.
    if let Some(builder) = unsafe { Qp::trusted(qp) }.ok().and_then(|qp| qp.builder.as_ref()) {
        builder.enter();
    }
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: libibverbs requires `qp` to be live. The caller is inside the batch that it started.
    unsafe {
        let Some(section) = Qp::trusted(qp).ok().and_then(|qp| qp.builder.as_ref()) else { return };
        section.with(|builder| {
            builder.requests.clear();
            builder.sges.clear();
            builder.inline.clear();
            builder.failure = None;
        });
        section.leave();
    }
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live. The caller is inside the batch that it started.
    unsafe {
        let outcome = fast("ibv_wr_complete", || {
            build(qp, |builder, pair| {
                builder.post(pair).map_err(|mut error| {
                    if pair.quirks.soft_roce_errors && error.is_lack_of_room() {
                        error.code = libc::ENOSPC;
                    }
                    error.on(pair.pair.qpn())
                })
            })
        });
        abort(qp);
        status(outcome)
    }
}

pub fn extend(qp_base: ibv_qp) -> ibv_qp_ex {
    ibv_qp_ex {
        qp_base,
        wr_atomic_cmp_swp: Some(compare_swap),
        wr_atomic_fetch_add: Some(fetch_add),
        wr_rdma_read: Some(read),
        wr_rdma_write: Some(write),
        wr_rdma_write_imm: Some(write_imm),
        wr_send: Some(send),
        wr_send_imm: Some(send_imm),
        wr_set_ud_addr: Some(set_ud_addr),
        wr_set_inline_data: Some(set_inline_data),
        wr_set_inline_data_list: Some(set_inline_data_list),
        wr_set_sge: Some(set_sge),
        wr_set_sge_list: Some(set_sge_list),
        wr_bind_mw: Some(bind_mw),
        wr_local_inv: Some(local_inv),
        wr_send_inv: Some(send_inv),
        wr_set_xrc_srqn: Some(set_xrc_srqn),
        wr_atomic_write: Some(atomic_write),
        wr_flush: Some(flush),
        wr_start: Some(start),
        wr_complete: Some(complete),
        wr_abort: Some(abort),
        ..Default::default()
    }
}
