//! Saying why `rdma_destroy_id` hangs.
//!
//! librdmacm counts acknowledgements itself, and waits until it has one for each event that we have
//! reported. An identifier's tag is the address of librdmacm's record of it, which holds that count.
//! The record is private, so it is trusted only if the identifier's number is where it should be.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use emu_core::cm::Reported;

use super::{events, host};
use crate::boundary::Outcome;

/// A call that waits for acknowledgements.
#[derive(Clone, Copy)]
pub enum Waiter {
    Destroy,
    Migrate,
    Leave,
}

/// The start of librdmacm's `cma_id_private`.
#[repr(C)]
struct IdRecord {
    /// `struct rdma_cm_id`, which has the event that a synchronous identifier holds.
    _before_event: [usize; 44],
    held_event: usize,
    _after_event: [usize; 7],
    _device_and_private_data: [usize; 3],
    acknowledged: u32,
    _flags: [c_int; 2],
    _condition: libc::pthread_cond_t,
    _mutex: libc::pthread_mutex_t,
    number: u32,
}

/// The start of its `cma_multicast`.
#[repr(C)]
struct MembershipRecord {
    _links: [usize; 3],
    acknowledged: u32,
    _condition: libc::pthread_cond_t,
    number: u32,
}

/// Copies one of the two records from an address that may be no address at all.
fn peek<T>(address: u64) -> Option<T> {
    let (mut record, iov_len) = (MaybeUninit::<T>::zeroed(), size_of::<T>());
    let to = libc::iovec { iov_base: record.as_mut_ptr().cast(), iov_len };
    let from =
        libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len };
    // SAFETY: the kernel checks the source, `to` describes a local, and any bytes make a valid record.
    unsafe {
        let copied = libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0);
        (copied == iov_len as isize).then(|| record.assume_init())
    }
}

impl Waiter {
    /// How many events are acknowledged, or will be by librdmacm itself.
    fn acknowledged(self, id: u32, tag: u64) -> Option<u32> {
        let (number, count) = match self {
            Self::Leave => peek(tag).map(|it: MembershipRecord| (it.number, it.acknowledged)),
            _ => peek(tag).map(|it: IdRecord| {
                (it.number, it.acknowledged.wrapping_add((it.held_event != 0).into()))
            }),
        }?;
        (number == id).then_some(count)
    }

    /// Explains the events that the call is about to wait for. Under the check it fails, and does not hang,
    /// once no thread can be expected to acknowledge them.
    pub fn explain(self, id: u32, reported: Reported) -> Outcome {
        let Reported { count, last: Some(last), tag: Some(tag) } = reported else { return Ok(()) };
        let owed = move || self.acknowledged(id, tag).map_or(0, |done| count.saturating_sub(done));
        let call = match self {
            Self::Destroy => "rdma_destroy_id",
            Self::Migrate => "rdma_migrate_id",
            Self::Leave => "rdma_leave_multicast",
        };
        let message = move |owed: u32| {
            format!(
                "{call} blocks on unacknowledged events, {owed} in all; the identifier's last was {}\n\
                 first call rdma_ack_cm_event for each rdma_get_cm_event",
                events::name(last)
            )
        };
        crate::acks::check(&host()?, "called", owed, message)
    }
}
