//! The start of a case: a fresh device, some memory and a QP.

use emu_agent::protocol::{Attributes, Feature, Order, QpType, Right, State};
use emu_core::types::{Mtu, Psn, QKey};
use emu_core::wire::Service;
use emu_teach::Happening;
use emu_teach::judge::{Judge, Terms};
use emu_verbs::conformance::Packet;

use super::{Bench, Connection, Outcome, Pending, TESTER};
use crate::rig::Rig;

/// The first PSN of the device's requests, and of the tester's.
pub(crate) const SQ_PSN: u32 = 100;
pub(crate) const RQ_PSN: u32 = 500;
pub(crate) const QKEY: QKey = QKey(0x1111);

/// The QP's attributes, and what it is made with.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub kind: QpType,
    /// The default is the smallest that the device has.
    pub mtu: Mtu,
    pub sq_psn: u32,
    pub rq_psn: u32,
    /// The default is so long that the timer never fires.
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub traffic_class: u8,
    /// What the QP lets its peer do.
    pub access: Vec<Right>,
    /// The rights of the bench's memory.
    pub rights: Vec<Right>,
    /// The PD of an SRQ, if the QP is to use one.
    pub srq: Option<u8>,
}

impl Setup {
    pub(super) fn new(rig: &Rig) -> Self {
        let offered = |&(feature, _): &_| rig.offer.features.contains(&feature);
        let remote = [
            (Feature::Write, Right::RemoteWrite),
            (Feature::Read, Right::RemoteRead),
            (Feature::Atomic, Right::RemoteAtomic),
        ];
        let access: Vec<_> = remote.into_iter().filter(offered).map(|(_, right)| right).collect();
        let depth = rig.offer.max_rd_atomic.min(4);
        Self {
            kind: QpType::Rc,
            mtu: rig.offer.mtus[0],
            sq_psn: SQ_PSN,
            rq_psn: RQ_PSN,
            timeout: rig.pace.endless_timeout(),
            retry_cnt: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            max_rd_atomic: depth,
            max_dest_rd_atomic: depth,
            traffic_class: 0,
            rights: [&[Right::LocalWrite], &access[..]].concat(),
            access,
            srq: None,
        }
    }

    pub(super) fn service(&self) -> Service {
        match self.kind {
            QpType::Rc => Service::Rc,
            QpType::Uc => Service::Uc,
            QpType::Ud => Service::Ud,
        }
    }
}

impl Connection {
    pub(super) fn new(setup: &Setup) -> Self {
        let &Setup { mtu, timeout, retry_cnt, rnr_retry, .. } = setup;
        let [own_psn, peer_psn] = [setup.rq_psn, setup.sq_psn].map(Psn::new);
        let terms =
            Terms { own_psn, peer_psn, own_mtu: mtu, peer_mtu: mtu, timeout, retry_cnt, rnr_retry };
        Self {
            executed: own_psn.previous(),
            ends: Vec::new(),
            awaits_ack: false,
            allowed: Vec::new(),
            judge: (setup.kind != QpType::Ud).then(|| Judge::new(terms)),
        }
    }
}

impl Bench<'_> {
    /// Starts a case, with the QP in RESET.
    pub fn create(&mut self, change: impl FnOnce(&mut Setup)) -> Outcome {
        self.order(Order::Reset)?;
        (self.setup, self.pending) = (Setup::new(self.rig), Pending::default());
        change(&mut self.setup);
        self.happenings.clear();
        self.receives.clear();
        self.mtu = self.setup.mtu.bytes() as usize;
        self.memory = self.register(16 * self.mtu, &self.setup.rights.clone(), 0)?;
        self.setup.srq.map(|pd| self.order(Order::CreateSrq { pd })).transpose()?;
        self.create_qp()
    }

    /// Faces a new QP, in RESET. Packets of the one before are passed over.
    pub fn create_qp(&mut self) -> Outcome {
        let order = Order::CreateQp { r#type: self.setup.kind, srq: self.setup.srq.is_some() };
        self.qpn =
            self.ask(order, "qpn", |reply| reply.qpn.filter(|qpn| (2..0xff_ffff).contains(qpn)))?;
        self.forget_connection();
        Ok(())
    }

    /// Has the tester start again, as another QP.
    pub fn forget_connection(&mut self) {
        self.rig.claimed.end += 1;
        self.connection = Connection::new(&self.setup);
        self.pending.packets.clear();
    }

    /// The changes to INIT, RTR and RTS, each with just the attributes that it needs.
    pub fn steps(&self) -> [Attributes; 3] {
        let (setup, none) = (&self.setup, Attributes::default);
        let (is_connected, is_reliable) = (setup.kind != QpType::Ud, setup.kind == QpType::Rc);
        let init = Attributes {
            state: Some(State::Init),
            port: Some(1),
            pkey_index: Some(0),
            access: is_connected.then(|| setup.access.clone()),
            qkey: (!is_connected).then_some(QKEY.0),
            ..none()
        };
        let rtr = Attributes {
            state: Some(State::Rtr),
            peer: is_connected.then(|| self.tester_address()),
            traffic_class: is_connected.then_some(setup.traffic_class),
            path_mtu: is_connected.then(|| setup.mtu.bytes()),
            dest_qpn: is_connected.then(|| self.peer_qpn().get()),
            rq_psn: is_connected.then_some(setup.rq_psn),
            max_dest_rd_atomic: is_reliable.then_some(setup.max_dest_rd_atomic),
            min_rnr_timer: is_reliable.then_some(setup.min_rnr_timer),
            ..none()
        };
        let rts = Attributes {
            state: Some(State::Rts),
            sq_psn: Some(setup.sq_psn),
            timeout: is_reliable.then_some(setup.timeout),
            retry_cnt: is_reliable.then_some(setup.retry_cnt),
            rnr_retry: is_reliable.then_some(setup.rnr_retry),
            max_rd_atomic: is_reliable.then_some(setup.max_rd_atomic),
            ..none()
        };
        [init, rtr, rts]
    }

    /// Takes the QP from RESET to RTS.
    pub fn bring_up(&mut self) -> Outcome {
        self.steps().into_iter().try_for_each(|step| self.modify(step))?;
        // A requester may wait for its first credits, which a responder gives unasked.
        if self.setup.kind == QpType::Rc
            && self.has(&[Feature::Requester, Feature::Send])
            && !self.rig.is_exact
        {
            let text = "says with a first ACK that it sets no credit limit".into();
            self.happenings.push(Happening::Note(TESTER, self.now(), text));
            self.inject(Packet::ack(Psn::new(self.setup.sq_psn).previous().get()))?;
        }
        Ok(())
    }

    /// Starts a case, with the QP in RTS.
    pub fn with(&mut self, change: impl FnOnce(&mut Setup)) -> Outcome {
        self.create(change)?;
        self.bring_up()
    }

    pub fn rc(&mut self) -> Outcome {
        self.with(|_| {})
    }

    pub fn of(&mut self, kind: QpType) -> Outcome {
        self.with(|setup| setup.kind = kind)
    }
}
