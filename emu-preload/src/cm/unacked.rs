//! Saying why `rdma_destroy_id` hangs.
//!
//! librdmacm counts acknowledgements itself, and waits until it has one for each event that we have
//! reported. An identifier's tag is the address of librdmacm's record of it, which holds that count.
//! The record is private, so it is trusted only if the identifier's number is where it should be.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use emu_core::cm::Reported;
use emu_core::debugging::Check;

use super::{File, events, host, readers};
use crate::boundary::{Errno, Outcome, ensure};

/// How long another thread may take to acknowledge before anything is said.
const SILENCE: Duration = Duration::from_secs(1);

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

    /// Speaks of events that the call is about to wait for. Under the check it fails, and does not hang.
    pub fn explain(self, file: File, id: u32, reported: Reported) -> Outcome {
        let Reported { count, last: Some(last), tag: Some(tag) } = reported else { return Ok(()) };
        let owed = || self.acknowledged(id, tag).map_or(0, |done| count.saturating_sub(done));
        let start = Instant::now();
        let owed = loop {
            match owed() {
                0 => return Ok(()),
                owed if start.elapsed() >= SILENCE => break owed,
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        };
        let call = match self {
            Self::Destroy => "rdma_destroy_id",
            Self::Migrate => "rdma_migrate_id",
            Self::Leave => "rdma_leave_multicast",
        };
        let message = || {
            format!(
                "{call} blocks on unacknowledged events, {owed} in all; the identifier's last was {}\n\
                 first call rdma_ack_cm_event for each rdma_get_cm_event",
                events::name(last)
            )
        };
        let host = host()?;
        let view = host.fabric().view();
        // Another thread may only be slow to finish with its event.
        if readers::another_thread_reads(file) {
            view.explain(message);
            return Ok(());
        }
        let site = view.site_for(Check::UnackedEvents);
        let found = view.find_or_explain(Check::UnackedEvents, &[("called", site)], message);
        ensure(!found, Errno::bare(libc::EBUSY))
    }
}
