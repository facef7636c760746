//! A queue pair: its state, and the requester and responder that it steers.

mod attr;
mod check;
pub mod excuses;
mod migration;
mod receive;
mod route;
mod send;
mod transition;
mod vitals;

pub use attr::{
    AddressVector, AlternatePath, AttrMask, MigrationState, PeerCall, QpAttr, QpChange, QpState,
};
pub use check::{ModifyError, check_path};

use route::Route;
pub(crate) use send::Stop;
pub use send::{Progress, Timer};
pub use vitals::{OldestRequest, Retries, Transmitted, Vitals};

use crate::congestion::{Dcqcn, Notifier, Pacer};
use crate::device::Device;
use crate::diagnosis::Card;
use crate::memory::PdId;
use crate::nic::Nic;
use crate::profile::Quirks;
use crate::reason::Refusal;
use crate::requester::{Requester, SendFailed};
use crate::responder::Responder;
use crate::types::{Psn, Qpn};
use crate::wire::{Header, Nak, Operation, Service};

/// An asynchronous event on a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
    /// The connection has moved to its alternate path.
    PathMigrated,
    /// The peer asked to migrate, by another path than the alternate one.
    PathMigrationFailed,
}

/// Names an XRC domain within its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XrcDomainId(pub u64);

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
    /// The domain of an XRC QP that receives. One that has none only sends.
    pub xrc_domain: Option<XrcDomainId>,
    /// How its device behaves.
    pub quirks: Quirks,
    /// Its ACK timeout and its RNR waits are this many times as long.
    pub timeout_scale: u32,
    /// How it answers congestion.
    pub dcqcn: Dcqcn,
}

impl QpSetup {
    /// How long the `timeout` attribute makes it wait.
    pub fn ack_timeout(&self, timeout: u8) -> std::time::Duration {
        std::time::Duration::from_nanos(
            (4096 << timeout.max(self.quirks.min_ack_timeout)) * u64::from(self.timeout_scale),
        )
    }
}

/// What both halves of a QP read.
#[derive(Debug)]
pub(crate) struct Context {
    pub setup: QpSetup,
    pub attr: QpAttr,
    route: Route,
    alternate: Route,
}

impl Context {
    /// A header addressed to the QP's peer.
    pub fn header(&self, operation: Operation, psn: Psn) -> Header {
        let mut header = Header::new(self.setup.service, operation, self.attr.dest_qpn, psn);
        header.bth.pkey = self.route.pkey;
        header.bth.migrated = self.attr.path_mig_state == MigrationState::Migrated;
        header
    }

    pub fn is_reliable(&self) -> bool {
        self.setup.service.is_reliable()
    }
}

/// One queue pair. After any call, the driver calls [`QueuePair::respond`] and
/// [`QueuePair::request`] until they are idle, and looks at [`QueuePair::timer`].
#[derive(Debug)]
pub struct QueuePair {
    context: Context,
    requester: Requester,
    responder: Responder,
    notifier: Notifier,
    pacer: Pacer,
}

impl QueuePair {
    /// A queue pair in RESET.
    pub fn new(setup: QpSetup) -> Self {
        Self {
            context: Context {
                setup,
                attr: QpAttr::default(),
                route: Route::default(),
                alternate: Route::default(),
            },
            requester: Requester::default(),
            responder: Responder::default(),
            notifier: Notifier::default(),
            pacer: Pacer::default(),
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

    /// The first PSN of its requests, or of those that it answers.
    pub fn first_psn(&self, answering: bool) -> Psn {
        if answering { self.context.attr.rq_psn } else { self.context.attr.sq_psn }
    }

    /// Its attributes, with the PSNs that it has reached.
    pub fn attr(&self) -> QpAttr {
        let (sq_psn, rq_psn) = (self.requester.next_psn(), self.responder.expected_psn());
        QpAttr { sq_psn, rq_psn, ..self.context.attr }
    }

    /// How it is connected.
    pub fn card(&self) -> Card {
        let Context { setup, attr, route, .. } = &self.context;
        Card {
            qpn: setup.qpn,
            address: route.local,
            dest_qpn: attr.dest_qpn,
            peer: route.peer,
            first_sent: attr.sq_psn,
            first_expected: self.responder.is_untouched(attr.rq_psn).then_some(attr.rq_psn),
            mtu: attr.path_mtu,
            pkey: route.pkey,
        }
    }

    /// Applies all of a change, or none of it. After a move to RESET the driver discards the
    /// work that is still posted.
    pub fn modify(&mut self, change: &QpChange, nic: &mut impl Nic) -> Result<(), ModifyError> {
        let from = self.state();
        let mut attr =
            check::changed(nic.device(), &self.context.setup, &self.context.attr, change)?;
        match (from, attr.state) {
            (_, QpState::Reset) => {
                *self = Self::new(self.context.setup);
                return Ok(());
            }
            (_, QpState::Error) => {
                self.responder.abandon();
                self.fail(nic);
                return Ok(());
            }
            (QpState::Init, QpState::Rtr) => self.responder.start(attr.rq_psn),
            (QpState::Rtr, QpState::Rts) => self.requester.start(attr.sq_psn),
            _ => {}
        }

        if self.setup().quirks.rounds_sizes_up {
            for limit in [&mut attr.max_rd_atomic, &mut attr.max_dest_rd_atomic] {
                if *limit > 0 {
                    *limit = limit.checked_next_power_of_two().unwrap_or(*limit);
                }
            }
        }
        attr.en_sqd_async_notify &= attr.state == QpState::Sqd;
        attr.sq_draining = (from, attr.state) == (QpState::Rts, QpState::Sqd);
        let migrates = self.context.is_armed() && attr.path_mig_state == MigrationState::Migrated;
        self.context.attr = attr;
        self.follow_ports(nic.device());
        if migrates {
            self.migrate(nic);
        }
        self.check_drained(nic);
        Ok(())
    }

    /// Takes up the state of the device's ports.
    pub fn follow_ports(&mut self, device: &Device) {
        let Context { setup, attr, route, alternate } = &mut self.context;
        let Some(port) = device.port(attr.port) else { return };
        if setup.service == Service::Ud {
            attr.path_mtu = port.active_mtu;
        }
        let AlternatePath { path, pkey_index, .. } = &attr.alternate;
        *route = Route::new(device, attr.port, attr.pkey_index, &attr.path);
        *alternate = Route::new(device, path.port, *pkey_index, path);
        self.pacer.line_rate = port.rate();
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
        if self.state().flushes_sends() {
            self.requester.flush(&self.context, nic);
        }
        if self.state() == QpState::Error {
            self.responder.flush(&self.context, nic);
        }
    }

    fn send_failed(&mut self, failed: SendFailed, nic: &mut impl Nic) {
        match failed {
            SendFailed::PathLost => self.migrate(nic),
            SendFailed::Completed if self.context.is_reliable() || !self.setup().quirks.sqe => {
                self.fail(nic)
            }
            SendFailed::Completed => self.enter(QpState::Sqe, nic),
        }
    }

    /// `is_reported` says that a receive's completion tells of the refusal, so that no event does.
    fn responder_failed(&mut self, refusal: Refusal, is_reported: bool, nic: &mut impl Nic) {
        if !is_reported && self.setup().quirks.responder_events {
            nic.raise(match refusal.nak() {
                Nak::RemoteAccess => QpEvent::AccessError(refusal),
                _ => QpEvent::RequestError(refusal),
            });
        }
        self.fail(nic);
    }

    fn check_drained(&mut self, nic: &mut impl Nic) {
        let attr = &mut self.context.attr;
        if attr.sq_draining && self.requester.is_idle() {
            attr.sq_draining = false;
            if attr.en_sqd_async_notify || self.context.setup.quirks.always_reports_draining {
                nic.raise(QpEvent::Drained);
            }
        }
    }
}
