//! A run's results, in the forms that machines read.

pub mod github;
pub mod json;
pub mod junit;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use emu_verbs::Message;

use crate::hosts::Hosts;
use crate::message::Failure;

/// Why a run has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Command,
    Timeout,
    Findings,
    Traffic,
}

impl Reason {
    fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Timeout => "timeout",
            Self::Findings => "findings",
            Self::Traffic => "expect-traffic",
        }
    }
}

/// How a run has ended.
pub struct Ending {
    /// The run's own, which may differ from its command's.
    pub status: ExitStatus,
    pub failures: Vec<(Reason, String)>,
    /// Hints at their causes.
    pub notes: Vec<String>,
}

impl Ending {
    pub fn not_started(failure: &Failure) -> Self {
        Self {
            status: ExitStatus::from_raw(i32::from(failure.code()) << 8),
            failures: vec![(Reason::Command, failure.to_string())],
            notes: Vec::new(),
        }
    }

    /// As a shell gives it.
    fn exit_code(&self) -> Option<i32> {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal))
    }
}

/// What a report is about.
#[derive(Clone)]
pub struct Report {
    pub hosts: Hosts,
    pub command: Vec<String>,
    /// The directory of a run that has joined the host, and reports only on its own processes.
    pub only_run: Option<String>,
}

/// A report's messages at one moment.
struct Messages {
    shown: Vec<Message>,
    suppressed: u64,
    /// Those that the host had no room for.
    omitted: u64,
}

impl Report {
    /// Whether the message is of one of the processes that this is about.
    pub fn covers(&self, message: &Message) -> bool {
        self.only_run.is_none() || message.run == self.only_run
    }

    fn messages(&self) -> Messages {
        let (mut shown, omitted) = self.hosts.messages();
        shown.retain(|message| self.covers(message));
        let suppressed =
            shown.extract_if(.., |message| message.suppressed).map(|message| message.count).sum();
        Messages { shown, suppressed, omitted }
    }
}
