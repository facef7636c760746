//! Reaching a host that may be slow to answer.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::message::say;

/// Joins a host, and says so if that is slow. It may be stopped, and will answer when it is continued.
pub fn reach<T>(join: impl FnOnce() -> T) -> T {
    let (joining, joined) = mpsc::channel::<()>();
    let remark = move || {
        if joined.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            say("waiting for the host to answer: is it stopped?");
        }
    };
    std::thread::scope(|scope| {
        // With no thread there is only no remark.
        let _ = std::thread::Builder::new().spawn_scoped(scope, remark);
        let _joining = joining;
        join()
    })
}
