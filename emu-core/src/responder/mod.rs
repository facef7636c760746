//! The responder: checks requests, executes them in order, and owes their answers.

mod execute;
mod placement;
mod receive_queue;
mod reliable;
mod reply;
mod unreliable;

use std::collections::VecDeque;

use crate::memory::PdId;
use crate::nic::Nic;
use crate::qp::{Context, QpEvent, QpState};
use crate::reason::Refusal;
use crate::types::{Msn, Psn};
use crate::wire::{IpHeader, Packet, Reth, Service, Syndrome};
use receive_queue::HeldReceive;
use reply::Record;

/// The message whose first packets have been executed.
#[derive(Clone, Copy, Debug, Default)]
enum Message {
    #[default]
    None,
    Send {
        received: u32,
    },
    Write {
        reth: Reth,
        received: u32,
    },
}

/// Why a request was not executed.
#[derive(Debug)]
enum Halt {
    NoReceive,
    Refused(Refusal),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Responder {
    expected: Psn,
    msn: Msn,
    message: Message,
    receive: HeldReceive,
    /// A request has arrived since the QP left RESET.
    established: bool,
    /// The expected PSN has been NAKed, so later ones are dropped in silence until it comes.
    nak_sent: bool,
    /// The latest READs and atomics, oldest first, kept to answer and to answer again.
    records: VecDeque<Record>,
    /// The ACK or NAK to send once the records are answered. A newer one replaces it.
    owed: Option<(Psn, Syndrome)>,
}

impl Responder {
    pub fn start(&mut self, psn: Psn) {
        self.expected = psn;
    }

    /// Whose keys the current request may use: on XRC, its SRQ's.
    fn domain(&self, qp: &Context) -> PdId {
        self.receive.srq.map_or(qp.setup.pd, |(_, pd)| pd)
    }

    /// Whether it has executed nothing since it began at `first`.
    pub fn is_untouched(&self, first: Psn) -> bool {
        self.expected == first && self.msn == Msn::default()
    }

    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// Handles a request. An error means that the QP must fail.
    pub fn receive(
        &mut self,
        qp: &Context,
        ip: &IpHeader,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let first =
            !std::mem::replace(&mut self.established, true) && qp.setup.quirks.established_event;
        if first && qp.attr.state == QpState::Rtr && qp.setup.service != Service::Ud {
            nic.raise(QpEvent::Established);
        }
        match qp.setup.service {
            Service::Rc | Service::Xrc => self.receive_reliable(qp, packet, nic),
            Service::Uc => self.receive_connected(qp, packet, nic),
            Service::Ud => self.receive_datagram(qp, ip, packet, nic),
        }
    }

    /// Forgets the answers that have not been sent.
    pub fn abandon(&mut self) {
        self.records.clear();
        self.owed = None;
    }

    pub fn holds_receive(&self) -> bool {
        self.receive.is_held()
    }

    /// Ends the receive that a refused request had taken. Returns whether a completion reports the refusal.
    pub fn report(&mut self, qp: &Context, refusal: Refusal, nic: &mut impl Nic) -> bool {
        matches!(refusal, Refusal::Receive(_)) || self.receive.fail_for(qp, refusal, nic)
    }

    pub fn flush(&mut self, qp: &Context, nic: &mut impl Nic) {
        self.receive.flush(qp, nic);
    }
}
