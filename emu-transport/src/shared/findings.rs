//! Telling the user of failures and mistakes, as the host's settings ask.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use emu_core::debugging::Check;

use super::view::HostView;
use crate::os::call_site::Site;
use crate::os::log;

impl HostView {
    /// Says why something failed, unless the host is quiet.
    pub fn explain(&self, message: impl FnOnce() -> String) {
        if self.info.debugging.explain {
            log::say(message());
        }
    }

    /// Whether the host looks for this mistake.
    pub fn checks(&self, check: Check) -> bool {
        self.info.debugging.checks(check)
    }

    /// The caller's place in the program, if the host looks for this mistake.
    pub fn site_for(&self, check: Check) -> Option<Site> {
        self.checks(check).then(Site::here)
    }

    /// Reports a mistake if the host looks for it, and returns whether it does. Each place comes
    /// with what happened there, and the same mistake at the same places is shown once.
    pub fn find(
        &self,
        check: Check,
        places: &[(&str, Option<Site>)],
        message: impl FnOnce() -> String,
    ) -> bool {
        let message = || {
            let places = places
                .iter()
                .filter_map(|(what, site)| Some(format!("\n{what} {}", site.as_ref()?.describe())));
            format!("check {check}: {}{}", message(), places.collect::<String>())
        };
        if self.checks(check) {
            // The count comes first, since the program may exit while this thread reads its symbols.
            self.shared_memory.host_state().findings.fetch_add(1, AcqRel);
            log::tell((check, places), (), message);
        }
        self.checks(check)
    }

    /// As [`HostView::find`], for a mistake that deserves an explanation with the check off too.
    pub fn find_or_explain(
        &self,
        check: Check,
        places: &[(&str, Option<Site>)],
        message: impl Fn() -> String,
    ) -> bool {
        let found = self.find(check, places, &message);
        if !found {
            self.explain(message);
        }
        found
    }

    /// How many mistakes have been found, in all the host's processes.
    pub fn findings(&self) -> u64 {
        self.shared_memory.host_state().findings.load(Acquire)
    }
}
