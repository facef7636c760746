//! Calls that block until the program has acknowledged an object's events.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use emu_verbs::{Host, Unacknowledged};

use crate::boundary::{Errno, Outcome};

/// As [`Host::check_acknowledged`]. Surveys show the call for as long as it blocks.
pub fn check(
    host: &Host,
    did: &str,
    owed: impl Fn() -> u32 + Clone + Send + 'static,
    message: impl Fn(u32) -> String + Clone + Send + 'static,
) -> Outcome {
    if owed() == 0 {
        return Ok(());
    }
    let has_failed = Arc::new(AtomicBool::new(false));
    let (count, explain, is_over) = (owed.clone(), message.clone(), has_failed.clone());
    host.report_unacknowledged(move || match count() {
        count @ 1.. if !is_over.load(Relaxed) => Some(Unacknowledged::BlockedCall(explain(count))),
        _ => None,
    });
    host.check_acknowledged(did, owed, message).map_err(|error| {
        has_failed.store(true, Relaxed);
        Errno::bare(error.errno())
    })
}
