//! Holding the packets of someone else's implementation to the protocol, for `serve` and `conform`.
//!
//! A [`Judge`] follows one connection from our end. It accepts every choice that the protocol
//! leaves open, and so it says nothing where it cannot be sure.

mod addresses;
mod memory;
mod requester;
mod responder;

use std::time::Duration;

use emu_core::types::{Mtu, Psn};
use emu_core::wire::{Header, Kind, Nak, Syndrome};

pub use addresses::{check_address, check_peer};
use memory::PeerMemory;
use requester::Requester;
use responder::Responder;

macro_rules! offences {
    ($($(#[$doc:meta])* $variant:ident $name:literal $($rule:literal)?)*) => {
        /// A way to break the protocol.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Offence {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Offence {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in the verdict of `serve`, which programs may rely on.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The rule of the conformance suite that looks for it, if there is just one.
            pub fn rule(self) -> Option<&'static str> {
                match self { $(Self::$variant => [$($rule)?].first().copied(),)* }
            }
        }
    };
}

offences! {
    WrongIcrc       "wrong-icrc"       "packet.icrc"
    Malformed       "malformed"
    Misaddressed    "misaddressed"     "packet.addressing"
    Silence         "silence"
    WrongFirstPsn   "wrong-first-psn"  "segmentation.write"
    SkippedPsn      "skipped-psn"      "segmentation.write"
    InvalidRequest  "invalid-request"
    MissingRequest  "missing-request"
    MissingResend   "missing-resend"   "retries.timeout"
    ChangedResend   "changed-resend"   "retries.same-bytes"
    EarlyTimeout    "early-resend"     "retries.timeout"
    EarlyRnrResend  "early-resend"     "rnr.wait"
    ExtraResend     "extra-resend"     "retries.count"
    ExtraRnrResend  "extra-resend"     "rnr.count"
    FalseAck        "false-ack"        "sequence.gap"
    MissingNak      "missing-nak"      "sequence.gap"
    RepeatedNak     "repeated-nak"     "sequence.one-nak"
    WrongMsn        "wrong-msn"        "sequence.msn"
    MissingAnswer   "missing-answer"   "sequence.ack-request"
    RepeatedAtomic  "repeated-atomic"  "atomics.duplicate"
    BadResponse     "bad-response"     "reads.response"
    WrongData       "wrong-data"       "reads.after-write"
}

/// One occasion on which the peer has broken the protocol.
#[derive(Clone, Debug)]
pub struct Breach {
    /// Its kind.
    pub offence: Offence,
    /// What the peer did.
    pub text: String,
}

impl Offence {
    pub(crate) fn because(self, text: String) -> Option<Breach> {
        Some(Breach { offence: self, text })
    }
}

/// What the two ends have agreed on, and the peer's own attributes.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the attributes have their names from libibverbs")]
pub struct Terms {
    /// Of our first request.
    pub own_psn: Psn,
    /// Of the peer's.
    pub peer_psn: Psn,
    pub own_mtu: Mtu,
    pub peer_mtu: Mtu,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
}

/// A packet of the connection.
#[derive(Clone, Copy, Debug)]
pub struct Sighting<'a> {
    /// When we sent it, or when it reached us.
    pub time: Duration,
    /// Its transport headers.
    pub header: &'a Header,
    /// Its data, without padding.
    pub payload: &'a [u8],
}

impl Sighting<'_> {
    fn psn(&self) -> Psn {
        self.header.bth.psn
    }

    fn kind(&self) -> Kind {
        self.header.operation().kind()
    }

    /// The PSN that follows a request, whose responses would be cut at `mtu`.
    fn next_psn(&self, mtu: Mtu) -> Psn {
        let length = if self.kind() == Kind::Read { self.header.reth.length } else { 0 };
        self.psn().plus(mtu.packets(length.min(1 << 30)))
    }
}

/// The time that a `timeout` attribute stands for.
pub fn ack_timeout(code: u8) -> Duration {
    Duration::from_nanos(4096 << code)
}

/// A timer may take this many times its value.
pub const LATEST_TIMER: u32 = 4;

/// The soonest that a timer may fire. Linux rounds one down to its tick, which is 10 ms at most.
fn earliest(wait: Duration) -> Duration {
    wait - (wait / 4).min(Duration::from_millis(10))
}

/// Follows one connection.
pub struct Judge {
    requester: Requester,
    responder: Responder,
    memory: PeerMemory,
    /// A fatal NAK has passed, after which nothing more is owed.
    has_failed: bool,
}

impl Judge {
    /// For a connection on which nothing has been sent.
    pub fn new(terms: Terms) -> Self {
        Self {
            requester: Requester::new(terms),
            responder: Responder::new(terms),
            memory: PeerMemory::new(terms.peer_mtu),
            has_failed: false,
        }
    }

    fn note_failure(&mut self, packet: &Sighting<'_>) {
        self.has_failed |=
            matches!(packet.header.aeth.syndrome, Syndrome::Nak(nak) if nak != Nak::Sequence);
    }

    /// The peer is given work at this time. Its timers are measured from there, so that no delay
    /// of a first packet makes a resend seem early.
    pub fn posted(&mut self, time: Duration) {
        self.requester.posted = Some(time);
    }

    /// A fault has touched the connection, so the peer may have more than one reason to resend.
    pub(crate) fn disturb(&mut self) {
        self.requester.is_disturbed = true;
    }

    /// Takes note of a packet of ours, which may have been lost on purpose.
    pub fn sent(&mut self, packet: Sighting<'_>, arrives: bool) {
        self.note_failure(&packet);
        if !packet.kind().is_response() {
            self.responder.asked(&packet, arrives);
            self.memory.asked(&packet);
        } else if arrives {
            self.requester.answered(&packet);
        }
    }

    /// Judges a packet of the peer's.
    pub fn received(&mut self, packet: Sighting<'_>) -> Option<Breach> {
        self.note_failure(&packet);
        match packet.kind().is_response() {
            true => self.responder.response(&packet).or_else(|| self.memory.response(&packet)),
            false => self.requester.request(&packet),
        }
    }

    /// Whether the peer has made a request, or answered one.
    pub(crate) fn has_evidence(&self) -> bool {
        self.requester.has_sent() || self.responder.has_answered
    }

    /// Whether the peer is free to make its next request.
    pub(crate) fn is_settled(&self, is_reliable: bool) -> bool {
        !is_reliable || !self.has_failed && self.requester.is_acknowledged()
    }

    /// Whether we have written to the peer, and no READ has shown any of it.
    pub(crate) fn has_unread_writes(&self) -> bool {
        self.memory.is_unread()
    }

    /// The longest that the peer's timers may hold back a resend that it owes.
    pub(crate) fn resend_wait(&self) -> Option<Duration> {
        let is_owed = !self.has_failed && self.requester.debt().is_some();
        is_owed.then(|| LATEST_TIMER * self.requester.longest_timer())
    }

    /// What the peer of a reliable connection still owes, now that it has fallen silent.
    pub(crate) fn debts(&self) -> Vec<Breach> {
        let debts = [self.requester.debt()].into_iter().chain(self.responder.debts());
        debts.flatten().filter(|_| !self.has_failed).collect()
    }
}
