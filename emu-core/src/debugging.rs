//! What a host does to show its programs' mistakes.

use serde::{Deserialize, Serialize};

use crate::suppression::Suppression;
use crate::types::choices;

choices! {
    /// A kind of mistake that a host can look for.
    Check, "a check" {
        /// A send's buffer changes before its completion.
        BufferReuse => "buffer-reuse",
        /// A region is deregistered while posted work refers to it.
        EarlyDereg => "early-dereg",
        /// Registered memory is used after it was unmapped.
        StaleMemory => "stale-memory",
        /// A send queue fills with unsignaled requests.
        Unsignaled => "unsignaled",
        /// A completion queue overruns.
        CqOverrun => "cq-overrun",
        /// A program waits on a channel for completions that have come already.
        LostWakeup => "lost-wakeup",
        /// A program destroys an object whose events it has not acknowledged.
        UnackedEvents => "unacked-events",
        /// A program exits with objects left. This is only a warning.
        Leaks => "leaks",
        /// A program connects to `localhost`, which Linux refuses on RoCE. This is only a warning.
        Localhost => "localhost",
    }
}

choices! {
    /// What an explanation is about, where no check is.
    Topic, "a topic" {
        /// A call has failed.
        FailedCall => "failed-call",
        /// A QP's work has failed, been refused, or waited for long.
        FailedWork => "failed-work",
        /// A message was dropped, or never left.
        DroppedMessage => "dropped-message",
        /// An rdma_cm connection could not be made.
        Connection => "connection",
        /// The device has failed, or lost an object.
        Device => "device",
    }
}

/// A host's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Debugging {
    /// Failures are explained on standard error.
    pub explain: bool,
    /// The mistakes to look for.
    pub checks: Vec<Check>,
    /// The device is as awkward as the specification allows.
    pub chaos: bool,
    /// Waits for a peer are this many times as long.
    pub timeout_scale: u32,
    /// Explanations have stacks, even with no check and no suppression.
    pub stacks: bool,
    /// Its capture also has what QPs do, and is gathered by the command that draws it.
    pub tracing: bool,
    /// The messages to leave out.
    pub suppressions: Vec<Suppression>,
}

impl Default for Debugging {
    fn default() -> Self {
        Self {
            explain: false,
            checks: Vec::new(),
            chaos: false,
            timeout_scale: 1,
            stacks: false,
            tracing: false,
            suppressions: Vec::new(),
        }
    }
}

impl Debugging {
    /// Whether it looks for this mistake.
    pub fn checks(&self, check: Check) -> bool {
        self.checks.contains(&check)
    }

    /// Whether explanations have stacks. A plain run never walks the program's.
    pub fn takes_stacks(&self) -> bool {
        self.stacks || !self.checks.is_empty() || !self.suppressions.is_empty()
    }

    /// Whether a record of each posted request is needed.
    pub fn audits_work(&self) -> bool {
        [Check::BufferReuse, Check::EarlyDereg].into_iter().any(|check| self.checks(check))
    }
}
