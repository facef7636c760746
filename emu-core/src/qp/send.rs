//! What a QP's driver calls to have it send, and to run its timers.

use super::{QpState, QueuePair};
use crate::flow_control::Flight;
use crate::nic::{Nic, Paused, Wire};
use crate::reason::Note;
use crate::types::{Gid, Psn, Time};
use crate::wire::{Header, Operation, Service};

/// Why one half of a QP stopped sending.
#[derive(Debug)]
pub(crate) enum Stop<E> {
    Idle,
    Paused,
    Failed(E),
}

impl<E> From<Paused> for Stop<E> {
    fn from(_: Paused) -> Self {
        Self::Paused
    }
}

/// How a call to send ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing more can be sent until a post, a packet or a timer.
    Idle,
    /// The budget ran out first.
    More,
    /// The link had no room.
    Paused,
}

/// What a queue pair is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Timer {
    /// An acknowledgement, until this time.
    Ack(Time),
    /// The end of the wait that an RNR NAK asked for.
    Rnr(Time),
    /// The time at which its rate allows the next packet.
    Pace(Time),
}

impl Timer {
    /// When it fires.
    pub const fn deadline(self) -> Time {
        match self {
            Self::Ack(time) | Self::Rnr(time) | Self::Pace(time) => time,
        }
    }
}

impl QueuePair {
    /// Whether a CNP is waiting for [`QueuePair::respond`].
    pub fn owes_cnp(&self) -> bool {
        self.notifier.owed
    }

    fn notify(&mut self, nic: &mut impl Nic, wire: &mut impl Wire) -> Result<(), Paused> {
        let mut header =
            Header::new(Service::Rc, Operation::Cnp, self.context.attr.dest_qpn, Psn::new(0));
        (header.bth.becn, header.bth.pkey) = (true, self.context.route.pkey);
        wire.start(&self.context.attr.path, &header, 0)?;
        wire.commit();
        self.notifier.owed = false;
        nic.note(Note::CnpSent);
        Ok(())
    }

    /// Whether the responder holds a receive that it has taken from the queue.
    pub fn holds_receive(&self) -> bool {
        self.responder.holds_receive()
    }

    /// Whether the requester has sends that it started and has not completed.
    pub fn has_unfinished_sends(&self) -> bool {
        !self.requester.is_idle()
    }

    /// Whether a send that it has started has packets that have never left.
    pub fn has_unsent_packets(&self) -> bool {
        self.requester.has_unsent_packets()
    }

    /// Sends up to `budget` packets, or runs, of what the responder owes, and lowers the budget.
    pub fn respond(
        &mut self,
        budget: &mut u32,
        nic: &mut impl Nic,
        wire: &mut impl Wire,
    ) -> Progress {
        if self.notifier.owed && self.notify(nic, wire).is_err() {
            return Progress::Paused;
        }
        while *budget > 0 {
            let mut wire = self.pacer.pace(wire, nic.now(), &self.context.setup.dcqcn);
            match self.responder.transmit(&self.context, nic, &mut wire) {
                Ok(()) => *budget -= 1,
                Err(Stop::Idle) => return Progress::Idle,
                Err(Stop::Paused) if wire.held => return Progress::Idle,
                Err(Stop::Paused) => return Progress::Paused,
                Err(Stop::Failed(refusal)) => self.responder_failed(refusal, false, nic),
            }
        }
        Progress::More
    }

    /// Sends up to `budget` packets, or runs, of posted work, and lowers the budget.
    /// In an error state it flushes that work instead.
    pub fn request(
        &mut self,
        budget: &mut u32,
        nic: &mut impl Nic,
        wire: &mut impl Wire,
    ) -> Progress {
        if !matches!(self.state(), QpState::Rts | QpState::Sqd) {
            self.flush(nic);
            return Progress::Idle;
        }
        let progress = loop {
            if *budget == 0 {
                break Progress::More;
            }
            let mut wire = self.pacer.pace(wire, nic.now(), &self.context.setup.dcqcn);
            match self.requester.transmit(&self.context, nic, &mut wire) {
                Ok(()) => *budget -= 1,
                Err(Stop::Idle) => break Progress::Idle,
                Err(Stop::Paused) if wire.held => break Progress::Idle,
                Err(Stop::Paused) => break Progress::Paused,
                Err(Stop::Failed(failed)) => {
                    self.send_failed(failed, nic);
                    break Progress::Idle;
                }
            }
        };
        self.check_drained(nic);
        progress
    }

    /// What its requester has on the way.
    #[inline]
    pub fn flight(&self) -> Flight {
        self.requester.flight()
    }

    /// The address that a connected QP's packets go to.
    #[inline]
    pub fn peer(&self) -> Gid {
        self.context.route.peer
    }

    /// How long its ACK timer runs. It is zero if the QP waits for ever.
    pub fn ack_timeout(&self) -> std::time::Duration {
        match self.context.attr.timeout {
            0 => std::time::Duration::ZERO,
            timeout => self.context.setup.ack_timeout(timeout),
        }
    }

    /// The earliest of the timers that are running.
    pub fn timer(&self) -> Option<Timer> {
        self.requester
            .timer()
            .into_iter()
            .chain(self.pacer.deadline().map(Timer::Pace))
            .min_by_key(|timer| timer.deadline())
    }

    /// Acts on the timer if its time has come.
    pub fn expire(&mut self, nic: &mut impl Nic) {
        self.pacer.expire(nic.now());
        if let Err(failed) = self.requester.expire(&self.context, nic) {
            self.send_failed(failed, nic);
        }
    }

    /// Starts a running ACK timer afresh, because the peer has had no chance to answer.
    pub fn postpone(&mut self, now: Time) {
        self.requester.restart_ack_timer(&self.context, now);
    }
}
