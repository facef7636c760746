//! Extended completion queues: `ibv_start_poll` and the calls that follow it.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::context::opened;
use super::cq::{self, Cq, completion_to_c};
use crate::abi::*;
use crate::boundary::*;

macro_rules! reader {
    ($field:ident as $type:ty) => {
        reader!($type, |(wc, _)| wc.$field.into())
    };
    ($type:ty, $read:expr) => {{
        unsafe extern "C" fn read(cq: *mut ibv_cq_ex) -> $type {
            // SAFETY: libibverbs requires `cq` to be live. The caller is inside the batch that it
            // started.
            let current = unsafe { Cq::trusted(cq).ok().and_then(|cq| cq.current.with(|at| *at)) };
            current.map_or(0, $read)
        }
        Some(read as unsafe extern "C" fn(_) -> _)
    }};
}

/// A [`reader`] for a field that the CQ has only if `wc_flags` asked for it.
macro_rules! optional {
    ($wanted:ident, $flag:ident, $($reader:tt)*) => {{
        unsafe extern "C" fn unrequested<T: Default>(_: *mut ibv_cq_ex) -> T {
            crash_for(stringify!($flag));
            T::default()
        }
        if $wanted & $flag != 0 { reader!($($reader)*) } else { Some(unrequested as _) }
    }};
}

/// Real providers leave the function for such a field NULL, so the program's call crashes.
#[cold]
fn crash_for(flag: &str) {
    quietly(|| {
        crate::message::explain(|| {
            format!(
                "the program reads a field of a completion that its CQ was not created for\n\
                 that calls a NULL pointer on every device, so it gets SIGSEGV: add {flag} to wc_flags"
            )
        });
        Some(())
    });
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(libc::SIGSEGV) };
}

/// The time of day at a moment of the device's clock, in nanoseconds. The two clocks are compared
/// once, so that every reading of a completion agrees.
fn time_of_day(timestamp: Duration) -> u64 {
    static OFFSET: AtomicU64 = AtomicU64::new(0);
    let measure = |known| {
        (known == 0).then(|| {
            let [day, device] = [ClockId::Realtime, ClockId::Monotonic]
                .map(|clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default());
            day.saturating_sub(device).as_nanos() as u64
        })
    };
    let _ = OFFSET.fetch_update(Relaxed, Relaxed, measure);
    OFFSET.load(Relaxed) + timestamp.as_nanos() as u64
}

pub unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: libibverbs requires `context` to be live, and `attr` to be valid during the call. An
    // optional field is read only if the mask names it.
    pointer(control("ibv_create_cq_ex", || unsafe {
        ensure(!attr.is_null(), NULL_ARGUMENT)?;
        ensure(
            (*attr).comp_mask & !(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) == 0,
            UNKNOWN_MASK,
        )?;
        let flags =
            if (*attr).comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 { (*attr).flags } else { 0 };
        let parent =
            ((*attr).comp_mask & IBV_CQ_INIT_ATTR_MASK_PD != 0).then(|| (*attr).parent_domain);
        ensure(
            flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0,
            unsupported("the only CQ flag that the device has is SINGLE_THREADED"),
        )?;
        let features = opened(context)?.context.device().features();
        let mut fields = IBV_WC_STANDARD_FLAGS;
        if features.wc_tags {
            fields |= IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG;
        }
        if features.timestamps {
            fields |=
                IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
        }
        ensure(
            (*attr).wc_flags & !fields == 0,
            unsupported(
                "wc_flags asks for tag matching, or for timestamps or tags under a profile that has none",
            ),
        )?;
        let wanted = (*attr).wc_flags;
        let c = ibv_cq_ex {
            context,
            channel: (*attr).channel,
            cq_context: (*attr).cq_context,
            cqe: (*attr).cqe as c_int,
            start_poll: Some(start_poll),
            next_poll: Some(next_poll),
            end_poll: Some(end_poll),
            read_opcode: reader!(opcode as u32),
            read_vendor_err: reader!(vendor_err as u32),
            read_wc_flags: reader!(wc_flags as u32),
            read_byte_len: optional!(wanted, IBV_WC_EX_WITH_BYTE_LEN, byte_len as u32),
            read_imm_data: optional!(wanted, IBV_WC_EX_WITH_IMM, imm_data as u32),
            read_qp_num: optional!(wanted, IBV_WC_EX_WITH_QP_NUM, qp_num as u32),
            read_src_qp: optional!(wanted, IBV_WC_EX_WITH_SRC_QP, src_qp as u32),
            read_slid: optional!(wanted, IBV_WC_EX_WITH_SLID, slid as u32),
            read_sl: optional!(wanted, IBV_WC_EX_WITH_SL, sl as u8),
            read_dlid_path_bits: optional!(
                wanted,
                IBV_WC_EX_WITH_DLID_PATH_BITS,
                dlid_path_bits as u8
            ),
            read_completion_ts: optional!(
                wanted,
                IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
                u64,
                |(_, at)| at.as_nanos() as u64
            ),
            read_completion_wallclock_ns: optional!(
                wanted,
                IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
                u64,
                |(_, at)| time_of_day(at)
            ),
            // No packet has a VLAN, or passes a flow rule.
            read_cvlan: optional!(wanted, IBV_WC_EX_WITH_CVLAN, u16, |_| 0),
            read_flow_tag: optional!(wanted, IBV_WC_EX_WITH_FLOW_TAG, u32, |_| 0),
            ..Default::default()
        };
        cq::create(c, (*attr).comp_vector as c_int, parent)
    }))
}

/// After a failure the program does not call `ibv_end_poll`.
unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    // SAFETY: libibverbs requires `cq` to be live, and `attr` to be valid during the call.
    unsafe {
        let Ok(object) = Cq::trusted(cq) else { return libc::EINVAL };
        if attr.as_ref().is_some_and(|attr| attr.comp_mask != 0) {
            return libc::EINVAL;
        }
        object.current.enter();
        let result = next_poll(cq);
        if result != 0 {
            object.current.leave();
        }
        result
    }
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: libibverbs requires `cq` to be live. The caller is inside the batch that it started.
    status(fast("ibv_next_poll", || unsafe {
        let object = Cq::trusted(cq)?;
        let completion = object.queue.poll()?.ok_or(Errno::bare(libc::ENOENT))?;
        let wc = completion_to_c(&completion, &object.quirks);
        ((*cq).status, (*cq).wr_id) = (wc.status, wc.wr_id);
        object.current.with(|current| *current = (wc, completion.timestamp));
        Ok(())
    }))
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: libibverbs requires `cq` to be live.
    if let Ok(object) = unsafe { Cq::trusted(cq) } {
        object.current.leave();
    }
}
