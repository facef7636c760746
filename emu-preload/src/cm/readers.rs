//! Destroying an identifier while another thread reads events.
//!
//! A destroy drops unread events. A thread that has just polled the channel would then block in
//! `rdma_get_cm_event`, perhaps for ever. Linux leaves about a microsecond for that, but here both
//! calls travel to the host. So the reader gets a moment to take its event first.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emu_core::cm::{Action, Outcome as Answer};

use super::{File, host};
use crate::boundary::Outcome;

const GRACE: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_micros(200);

/// Whether a thread has taken an event since a destroy last waited in vain.
static SOME_THREAD_READS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static THIS_THREAD_READS: Cell<bool> = const { Cell::new(false) };
}

pub fn note_a_read() {
    SOME_THREAD_READS.store(true, Relaxed);
    THIS_THREAD_READS.set(true);
}

pub fn destroy(file: File, id: u32) -> Outcome<Answer> {
    if SOME_THREAD_READS.load(Relaxed) && !THIS_THREAD_READS.get() {
        let end = Instant::now() + GRACE * host()?.fabric().view().info.debugging.timeout_scale;
        while Instant::now() < end {
            match file.act(id, Action::DestroyUnlessUnread)? {
                Answer::Unread => std::thread::sleep(PAUSE),
                answer => return Ok(answer),
            }
        }
        SOME_THREAD_READS.store(false, Relaxed);
    }
    file.act(id, Action::Destroy)
}
