//! A queue pair: its state, and the requester and responder that it steers.

mod attr;
mod check;
mod transition;

pub use attr::{AddressVector, AttrMask, MigrationState, QpAttr, QpChange, QpState};
pub use check::{ModifyError, check_path};

use crate::device::Device;
use crate::memory::PdId;
use crate::nic::{Nic, Paused, Wire};
use crate::reason::{Dropped, Note, Refusal};
use crate::requester::Requester;
use crate::responder::Responder;
use crate::types::{Gid, PKey, Psn, Qpn, Time};
use crate::wire::{Header, IpHeader, Nak, Operation, Packet, Service};

/// An asynchronous event on a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpEvent {
    /// The QP failed because a completion queue could not take its completion.
    Fatal,
    /// The QP failed on a peer's invalid request.
    RequestError(Refusal),
    /// The QP failed on a peer's request for memory that it may not use.
    AccessError(Refusal),
    /// The first request arrived while the QP was in RTR.
    Established,
    /// The send queue has drained, in SQD.
    Drained,
    /// The QP is in ERR, and will take no more receives from its SRQ.
    LastWqeReached,
}

/// What is fixed when a queue pair is created.
#[derive(Clone, Copy, Debug)]
pub struct QpSetup {
    /// Its number.
    pub qpn: Qpn,
    /// Its transport service.
    pub service: Service,
    /// Its protection domain.
    pub pd: PdId,
    /// The protection domain of its SRQ, if it has one.
    pub srq_pd: Option<PdId>,
}

/// What both halves of a QP read.
#[derive(Debug)]
pub(crate) struct Context {
    pub setup: QpSetup,
    pub attr: QpAttr,
    pkey: PKey,
}

impl Context {
    /// A header addressed to the QP's peer.
    pub fn header(&self, operation: Operation, psn: Psn) -> Header {
        let mut header = Header::new(self.setup.service, operation, self.attr.dest_qpn, psn);
        header.bth.pkey = self.pkey;
        header.bth.migrated = self.attr.path_mig_state == MigrationState::Migrated;
        header
    }

    pub fn is_reliable(&self) -> bool {
        self.setup.service == Service::Rc
    }
}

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// An acknowledgement, until this time.
    Ack(Time),
    /// The end of the wait that an RNR NAK asked for.
    Rnr(Time),
}

impl Timer {
    /// When it fires.
    pub const fn deadline(self) -> Time {
        match self {
            Self::Ack(time) | Self::Rnr(time) => time,
        }
    }
}

/// One queue pair. After any call, the driver calls [`QueuePair::respond`] and
/// [`QueuePair::request`] until they are idle, and looks at [`QueuePair::timer`].
#[derive(Debug)]
pub struct QueuePair {
    context: Context,
    requester: Requester,
    responder: Responder,
}

impl QueuePair {
    /// A queue pair in RESET.
    pub fn new(setup: QpSetup) -> Self {
        Self {
            context: Context { setup, attr: QpAttr::default(), pkey: PKey(0) },
            requester: Requester::default(),
            responder: Responder::default(),
        }
    }

    /// What it was created with.
    pub fn setup(&self) -> &QpSetup {
        &self.context.setup
    }

    /// Its state.
    pub fn state(&self) -> QpState {
        self.context.attr.state
    }

    /// Its port, or 0 in RESET.
    pub fn port(&self) -> u8 {
        self.context.attr.port
    }

    /// Its attributes, with the PSNs that it has reached.
    pub fn attr(&self) -> QpAttr {
        let (sq_psn, rq_psn) = (self.requester.next_psn(), self.responder.expected_psn());
        QpAttr { sq_psn, rq_psn, ..self.context.attr }
    }

    /// Applies all of a change, or none of it. After a move to RESET the driver discards the
    /// work that is still posted.
    pub fn modify(
        &mut self,
        device: &Device,
        change: &QpChange,
        nic: &mut impl Nic,
    ) -> Result<(), ModifyError> {
        let (from, service) = (self.state(), self.context.setup.service);
        let (mut attr, port) = check::changed(device, service, &self.context.attr, change)?;
        let Some(port) = port else {
            *self = Self::new(self.context.setup);
            return Ok(());
        };
        match (from, attr.state) {
            (_, QpState::Error) => {
                self.responder.abandon();
                self.fail(nic);
                return Ok(());
            }
            (QpState::Init, QpState::Rtr) => self.responder.start(attr.rq_psn),
            (QpState::Rtr, QpState::Rts) => self.requester.start(attr.sq_psn),
            _ => {}
        }
        if service == Service::Ud {
            attr.path_mtu = port.active_mtu;
        }
        attr.en_sqd_async_notify &= attr.state == QpState::Sqd;
        attr.sq_draining = (from, attr.state) == (QpState::Rts, QpState::Sqd);
        self.context.attr = attr;
        self.context.pkey = port.pkeys[usize::from(attr.pkey_index)];
        self.check_drained(nic);
        Ok(())
    }

    /// Moves the QP to ERR and flushes its work. Responses that it owes are still sent.
    pub fn fail(&mut self, nic: &mut impl Nic) {
        if self.state() != QpState::Error {
            self.enter(QpState::Error, nic);
            if self.context.setup.srq_pd.is_some() {
                nic.raise(QpEvent::LastWqeReached);
            }
        }
    }

    fn enter(&mut self, state: QpState, nic: &mut impl Nic) {
        self.context.attr.state = state;
        self.context.attr.sq_draining = false;
        self.flush(nic);
    }

    /// Completes, as flushed, the work that the state forbids.
    fn flush(&mut self, nic: &mut impl Nic) {
        if matches!(self.state(), QpState::Error | QpState::Sqe) {
            self.requester.flush(&self.context, nic);
        }
        if self.state() == QpState::Error {
            self.responder.flush(&self.context, nic);
        }
    }

    fn send_failed(&mut self, nic: &mut impl Nic) {
        match self.context.is_reliable() {
            true => self.fail(nic),
            false => self.enter(QpState::Sqe, nic),
        }
    }

    fn responder_failed(&mut self, refusal: Refusal, nic: &mut impl Nic) {
        match refusal {
            // The receive's completion has reported it.
            Refusal::Receive(_) => {}
            _ if refusal.nak() == Nak::RemoteAccess => nic.raise(QpEvent::AccessError(refusal)),
            _ => nic.raise(QpEvent::RequestError(refusal)),
        }
        self.fail(nic);
    }

    fn check_drained(&mut self, nic: &mut impl Nic) {
        let attr = &mut self.context.attr;
        if attr.sq_draining && self.requester.is_idle() {
            attr.sq_draining = false;
            if attr.en_sqd_async_notify {
                nic.raise(QpEvent::Drained);
            }
        }
    }

    fn admit(&self, ip: &IpHeader, header: &Header) -> Result<(), Dropped> {
        let Context { setup, attr, pkey } = &self.context;
        let source = Gid::from(ip.source);
        if header.bth.opcode.service != setup.service {
            Err(Dropped::Service)
        } else if !attr.state.takes_packets() {
            Err(Dropped::State(attr.state))
        } else if !pkey.admits(header.bth.pkey) {
            Err(Dropped::PKey(header.bth.pkey))
        } else if setup.service != Service::Ud && source != attr.path.dgid {
            Err(Dropped::Stranger(source))
        } else if setup.service == Service::Ud && header.deth.qkey != attr.qkey {
            Err(Dropped::QKey(header.deth.qkey))
        } else {
            Ok(())
        }
    }

    /// Processes a packet whose ICRC has passed.
    pub fn receive(&mut self, ip: &IpHeader, packet: &Packet<'_>, nic: &mut impl Nic) {
        if let Err(dropped) = self.admit(ip, &packet.header) {
            return nic.note(Note::Dropped(dropped));
        }
        if packet.header.operation().kind().is_response() {
            match self.requester.receive(&self.context, packet, nic) {
                Ok(()) => self.check_drained(nic),
                Err(_) => self.send_failed(nic),
            }
        } else if let Err(refusal) = self.responder.receive(&self.context, ip, packet, nic) {
            self.responder_failed(refusal, nic);
        }
    }

    /// Whether the responder holds a receive that it has taken from the queue.
    pub fn holds_receive(&self) -> bool {
        self.responder.holds_receive()
    }

    /// Whether the requester has sends that it started and has not completed.
    pub fn has_unfinished_sends(&self) -> bool {
        !self.requester.is_idle()
    }

    /// Sends up to `budget` packets, or runs, of what the responder owes, and lowers the budget.
    pub fn respond(
        &mut self,
        budget: &mut u32,
        nic: &mut impl Nic,
        wire: &mut impl Wire,
    ) -> Progress {
        while *budget > 0 {
            match self.responder.transmit(&self.context, nic, wire) {
                Ok(()) => *budget -= 1,
                Err(Stop::Idle) => return Progress::Idle,
                Err(Stop::Paused) => return Progress::Paused,
                Err(Stop::Failed(refusal)) => self.responder_failed(refusal, nic),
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
            match self.requester.transmit(&self.context, nic, wire) {
                Ok(()) => *budget -= 1,
                Err(Stop::Idle) => break Progress::Idle,
                Err(Stop::Paused) => break Progress::Paused,
                Err(Stop::Failed(_)) => {
                    self.send_failed(nic);
                    break Progress::Idle;
                }
            }
        };
        self.check_drained(nic);
        progress
    }

    /// The timer that is running, if any.
    pub fn timer(&self) -> Option<Timer> {
        self.requester.timer()
    }

    /// Acts on the timer if its time has come.
    pub fn expire(&mut self, nic: &mut impl Nic) {
        if self.requester.expire(&self.context, nic).is_err() {
            self.send_failed(nic);
        }
    }

    /// Starts a running ACK timer afresh, because the peer has had no chance to answer.
    pub fn postpone(&mut self, now: Time) {
        self.requester.restart_ack_timer(&self.context, now);
    }
}
