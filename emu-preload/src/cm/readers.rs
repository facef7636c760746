//! Destroying an identifier while another thread reads events.
//!
//! A destroy drops unread events. A thread that has just polled the channel would then block in
//! `rdma_get_cm_event`, perhaps for ever. Linux leaves about a microsecond for that, but here both
//! calls travel to the host. So the reader gets a moment to take its event first.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use emu_core::cm::{Action, ChannelId, Outcome as Answer};
use emu_transport::fork::Lock;
use rustix::thread::{Pid, gettid};

use super::{File, host};
use crate::boundary::Outcome;

/// On a busy machine the reader may have to wait for a core.
const GRACE: Duration = Duration::from_millis(200);
/// The most that `--timeout-scale` makes of it.
const LONGEST_GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_micros(200);
/// After so many, the process's readers are taken not to poll, and no destroy waits again.
const MOST_VAIN_WAITS: u32 = 3;

static VAIN_WAITS: AtomicU32 = AtomicU32::new(0);
/// The thread that last took an event from each descriptor. Keyed so, closed channels do not pile up.
static READERS: Lock<BTreeMap<RawFd, (ChannelId, Pid)>> = Lock::new(BTreeMap::new());

pub fn note_a_read(File(fd, channel): File) {
    READERS.lock().insert(fd.as_raw_fd(), (channel, gettid()));
}

fn another_thread_reads(File(fd, channel): File) -> bool {
    let last = READERS.lock().get(&fd.as_raw_fd()).copied();
    last.is_some_and(|(read, reader)| read == channel && reader != gettid())
}

pub fn destroy(file: File, id: u32) -> Outcome<Answer> {
    if VAIN_WAITS.load(Relaxed) < MOST_VAIN_WAITS && another_thread_reads(file) {
        let scale = host()?.fabric().view().info.debugging.timeout_scale;
        let end = Instant::now() + LONGEST_GRACE.min(GRACE * scale);
        while Instant::now() < end {
            match file.act(id, Action::DestroyUnlessUnread)? {
                Answer::Unread => std::thread::sleep(PAUSE),
                answer => return Ok(answer),
            }
        }
        VAIN_WAITS.fetch_add(1, Relaxed);
    }
    file.act(id, Action::Destroy)
}
