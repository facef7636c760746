//! Completion queues and their channels.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use emu_core::fault::Verb;
use emu_verbs::{Arm, Completion, CompletionChannel, CompletionQueue, CqInit, Quirks};

use super::context::{COMP_VECTORS, inject_fault, opened};
use super::domain::Pd;
use super::events::{Key, Target, Targets};
use super::object::{Object, Section, new_handle, unused};
use crate::abi::*;
use crate::boundary::*;

pub struct Watched {
    pub channel: CompletionChannel,
    pub targets: Arc<Targets>,
}

pub type Channel = Object<ibv_comp_channel, Watched>;

pub struct Queue {
    /// First, so that dropping waits for its events to be acknowledged.
    pub target: Target,
    pub queue: CompletionQueue,
    pub quirks: Quirks,
    /// The completion that an extended poll is at, and its timestamp.
    pub current: Section<(ibv_wc, Duration)>,
}

/// Every CQ has room for the extended struct.
pub type Cq = Object<ibv_cq_ex, Queue>;

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    pointer(control("ibv_create_comp_channel", || {
        // SAFETY: libibverbs requires `context` to be live.
        let opened = unsafe { opened(context) }?;
        let channel = opened.context.create_channel()?;
        let c = ibv_comp_channel { context, fd: channel.as_fd().as_raw_fd(), refcnt: 0 };
        Ok(Channel::create(c, Watched { channel, targets: opened.targets.clone() }))
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    // SAFETY: libibverbs requires `channel` to be live.
    status(control("ibv_destroy_comp_channel", || unsafe {
        Channel::destroy(channel, |watched| {
            inject_fault((*watched.c()).context, Verb::DestroyChannel, None)?;
            unused(watched.channel.is_in_use(), "destroy the CQs that are on it")
        })
    }))
}

/// Makes the queue that the first fields of `c` describe.
///
/// # Safety
/// Its context, channel and parent domain must each be null or live.
pub unsafe fn create(
    c: ibv_cq_ex,
    comp_vector: c_int,
    parent: Option<*mut ibv_pd>,
) -> Outcome<*mut ibv_cq_ex> {
    if !(0..COMP_VECTORS).contains(&comp_vector) {
        return Err(Errno::new(
            libc::EINVAL,
            format!("comp_vector is {comp_vector}, but num_comp_vectors is {COMP_VECTORS}"),
        ));
    }
    let mut init = CqInit::new(c.cqe as u32);
    // SAFETY: the context, the channel and the parent domain are each null or live.
    let opened = unsafe {
        init.channel = Channel::optional(c.channel)?.map(|watched| &watched.channel);
        init.parent_domain =
            parent.map(|parent| Pd::get(parent)).transpose()?.map(|parent| &**parent);
        opened(c.context)?
    };
    let queue = opened.context.create_cq_with(&init)?;
    let target = Target::new(&opened.targets, Key::Cq(queue.id()));
    let current = Section::new(Default::default());
    let c = ibv_cq_ex { handle: new_handle(), cqe: queue.capacity() as c_int, ..c };
    let cq =
        Cq::create(c, Queue { target, queue, quirks: opened.context.device().quirks(), current });
    // SAFETY: it was made just now.
    unsafe { Cq::get(cq) }?.target.announce(cq.cast());
    Ok(cq)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: c_int,
) -> *mut ibv_cq {
    let c = ibv_cq_ex { context, channel, cq_context, cqe, ..Default::default() };
    // SAFETY: libibverbs requires `context` and `channel` to be live.
    pointer(control("ibv_create_cq", || unsafe { create(c, comp_vector, None) })).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int {
    // SAFETY: libibverbs requires `cq` to be live.
    status(control("ibv_destroy_cq", || unsafe {
        Cq::destroy(cq, |cq| {
            inject_fault((*cq.c()).context, Verb::DestroyCq, None)?;
            unused(cq.queue.is_in_use(), "destroy the QPs and XRC SRQs that complete on it")?;
            cq.target.check_acknowledged()
        })
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_resize_cq(cq: *mut ibv_cq, cqe: c_int) -> c_int {
    // SAFETY: libibverbs requires `cq` to be live.
    status(control("ibv_resize_cq", || unsafe {
        let queue = &Cq::get(cq)?.queue;
        queue.resize(cqe as u32)?;
        (*cq).cqe = queue.capacity() as c_int;
        Ok(())
    }))
}

pub fn completion_to_c(completion: &Completion, quirks: &Quirks) -> ibv_wc {
    super::ordering::polled(completion);
    let has_grh = completion.sender.map_or(
        quirks.grh_flag_on_all_receives && completion.kind as u32 & IBV_WC_RECV != 0,
        |sender| sender.grh,
    );
    let has_immediate = completion.immediate.is_some()
        || completion.sent_immediate && quirks.immediate_flag_on_sends;
    let flag = |present: bool, flag| if present { flag } else { 0 };
    ibv_wc {
        wr_id: completion.wr_id,
        status: completion.status() as u32,
        opcode: completion.kind as u32,
        byte_len: completion.byte_len,
        imm_data: completion
            .invalidated
            .map_or(completion.immediate.unwrap_or(0).to_be(), |key| key.0),
        qp_num: completion.qpn.get(),
        src_qp: completion.sender.map_or(0, |sender| sender.qpn.get()),
        wc_flags: flag(has_grh, IBV_WC_GRH)
            | flag(has_immediate, IBV_WC_WITH_IMM)
            | flag(completion.invalidated.is_some(), IBV_WC_WITH_INV),
        slid: completion.sender.map_or(0, |sender| sender.lid),
        sl: completion.sender.map_or(0, |sender| match sender.lid {
            0 if quirks.packet_type_in_sl => 2 - u8::from(sender.ipv6),
            _ => sender.service_level,
        }),
        ..Default::default()
    }
}

/// Returns how many completions there were, or the error number negated.
pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, mut wc: *mut ibv_wc) -> c_int {
    // SAFETY: the caller gives `wc` room for `most` completions, and no more are written.
    let outcome = fast("ibv_poll_cq", || unsafe {
        if most < 0 || most > 0 && wc.is_null() {
            return Err(invalid("num_entries is negative, or wc is NULL"));
        }
        let cq = Cq::trusted(cq)?;
        Ok(cq.queue.poll_many(most as usize, |completion| {
            wc.write(completion_to_c(&completion, &cq.quirks));
            wc = wc.add(1);
        })?)
    });
    outcome.map_or_else(|error| -error.code, |count| count as c_int)
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let arm = if solicited_only != 0 { Arm::Solicited } else { Arm::Any };
    // SAFETY: libibverbs requires `cq` to be live.
    status(fast("ibv_req_notify_cq", || Ok(unsafe { Cq::trusted(cq) }?.queue.arm(arm)?)))
}
