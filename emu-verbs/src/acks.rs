//! The `unacked-events` check.
//!
//! Events of this API name their objects by value, and need no acknowledgement. A layer above it that
//! hands out pointers, as libibverbs does, must hold a destroy back until its events are acknowledged.

use std::time::Duration;

use emu_transport::device::checks::waits_in_vain;
use emu_transport::device::survey::{self, Unacknowledged};

use crate::{Check, Error, Host, Result};

/// How long another thread may take to acknowledge before anything is said.
const NOTICE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

impl Host {
    /// Has a [survey](Host::survey) of this process ask `count` for unacknowledged events, until it
    /// gives none.
    pub fn report_unacknowledged(
        &self,
        count: impl Fn() -> Option<Unacknowledged> + Send + 'static,
    ) {
        survey::add_unacknowledged(Box::new(count));
    }

    /// Explains a call that is about to block until `owed` events are acknowledged, if that takes over
    /// a second. `message` is given their count.
    ///
    /// Under [`Check::UnackedEvents`] it waits for them itself, and gives [`Error::Unacknowledged`] once
    /// no thread can be expected to acknowledge them. The finding says that the caller `did` this.
    pub fn check_acknowledged(
        &self,
        did: &str,
        owed: impl Fn() -> u32,
        message: impl Fn(u32) -> String,
    ) -> Result<()> {
        let (view, runtime) = (self.0.host_client.view(), self.0.host_client.runtime());
        let (check, mut explained) = (Check::UnackedEvents, false);
        loop {
            let deadline = runtime.now() + NOTICE;
            while owed() > 0 && runtime.now() < deadline {
                runtime.sleep(POLL_INTERVAL);
            }
            let count @ 1.. = owed() else { return Ok(()) };
            if view.checks(check) && waits_in_vain() && owed() > 0 {
                view.find(check, &[(did, view.site_for(check))], || message(count));
                return Err(Error::Unacknowledged);
            }
            if !std::mem::replace(&mut explained, true) {
                view.explain_mistake(check, &[(did, view.site())], || message(count));
            }
            if !view.checks(check) {
                return Ok(());
            }
        }
    }
}
