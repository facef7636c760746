//! Finishing the device's work before the process ends, or becomes another program.
//!
//! A program may leave straight after a post, or as soon as it sees a WRITE in its memory and before
//! the ACK has gone. It may do so from a signal handler that has interrupted anything. So the leaving
//! thread only waits, and the pipelines' own threads do the work.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::device::pipeline::{EXIT_POLL_INTERVAL, Pipeline};
use crate::os::fork::{self, Lock};

/// A pipeline that takes no turn for this long is waiting for a lock that the leaving thread holds.
const MAX_SILENCE: Duration = Duration::from_secs(2);

static PIPELINES: Lock<Vec<Arc<Pipeline>>> = Lock::new(Vec::new());
/// Most processes of a run never open a device, and need not wait for that lock.
static ANY_LISTED: AtomicBool = AtomicBool::new(false);

/// Keeps a pipeline among those that an exit waits for, while it lives.
pub(crate) struct Listing(Arc<Pipeline>);

impl Drop for Listing {
    fn drop(&mut self) {
        PIPELINES.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

pub(crate) fn list(pipeline: &Arc<Pipeline>) -> Listing {
    let mut pipelines = PIPELINES.lock();
    // An ancestor's pipelines may have been in mid-change, and so are never dropped.
    pipelines.extract_if(.., |other| other.is_inherited()).for_each(std::mem::forget);
    pipelines.push(pipeline.clone());
    ANY_LISTED.store(true, Relaxed);
    Listing(pipeline.clone())
}

/// Returns once every pipeline has sent what a NIC would have sent by now.
pub fn finish_sending() {
    if !ANY_LISTED.load(Relaxed) || fork::is_vfork_child() {
        return;
    }
    let Some(pipelines) = PIPELINES.lock_within(MAX_SILENCE) else { return };
    let own = || pipelines.iter().filter(|pipeline| !pipeline.is_inherited());
    own().for_each(|pipeline| pipeline.announce_exit());
    for pipeline in own() {
        let (mut seen, mut since) = (None, Instant::now());
        while let progress @ Some(_) = pipeline.exit_progress() {
            if std::mem::replace(&mut seen, progress) != progress {
                since = Instant::now();
            }
            if since.elapsed() > MAX_SILENCE || !pipeline.wake() {
                break;
            }
            crate::os::thread::sleep(EXIT_POLL_INTERVAL);
        }
    }
}

/// This runs after the program's exit handlers, which may themselves post.
#[used]
#[allow(unsafe_code, reason = "std has no exit handlers")]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn finish() {
        finish_sending();
    }
    finish
};
