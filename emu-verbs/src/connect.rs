//! The usual way from RESET to RTS, in one call.

use crate::error::require;
use crate::setters::setters;
use crate::{Access, Gid, Mtu, Psn, QKey, QpChange, QpState, Qpn, QueuePair, Result, Service};

/// What a peer needs to know to connect to a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// The QP's port.
    pub gid: Gid,
    /// Its number.
    pub qpn: Qpn,
    /// The first PSN that it sends.
    pub psn: Psn,
}

impl Endpoint {
    /// The endpoint of a QP elsewhere.
    pub fn new(gid: Gid, qpn: Qpn, psn: Psn) -> Self {
        Self { gid, qpn, psn }
    }
}

/// The attributes that [`QueuePair::connect_with`] sets. [`QpAttr`](crate::QpAttr) explains them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The default is the port's active MTU.
    pub path_mtu: Option<Mtu>,
    /// The default is the one in [`QueuePair::endpoint`].
    pub sq_psn: Option<Psn>,
    /// The default allows everything.
    pub access: Access,
    /// The default is 14: 67 ms.
    pub timeout: u8,
    /// The default is 7.
    pub retry_cnt: u8,
    /// The default is 7: no limit.
    pub rnr_retry: u8,
    /// The default is 12: 0.64 ms.
    pub min_rnr_timer: u8,
    /// The default is 16, or less if that would leave the device too few for 16 QPs: 1 under `ionic`.
    pub max_rd_atomic: Option<u8>,
    /// The default is the same.
    pub max_dest_rd_atomic: Option<u8>,
    /// The DSCP and ECN fields of its packets. The top three bits are their priority.
    pub traffic_class: u8,
    /// On a simulated topology this picks one of several equal paths. With 0, the QP numbers do.
    pub flow_label: u32,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            path_mtu: None,
            sq_psn: None,
            access: Access::FULL,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            max_rd_atomic: None,
            max_dest_rd_atomic: None,
            traffic_class: 0,
            flow_label: 0,
        }
    }
}

impl ConnectOptions {
    setters! {
        path_mtu: Mtu => Some,
        sq_psn: Psn => Some,
        access: Access,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        min_rnr_timer: u8,
        max_rd_atomic: u8 => Some,
        max_dest_rd_atomic: u8 => Some,
    }
}

impl QueuePair {
    /// What to tell its peer before [`QueuePair::connect`].
    pub fn endpoint(&self) -> Endpoint {
        // Scattered, so that two connections seldom share a run of PSNs.
        Endpoint::new(
            self.ticket.context.transport.device().ports()[0].best_gid().1,
            self.qpn,
            Psn::new(self.qpn.get().wrapping_mul(0x9e_3779)),
        )
    }

    /// Takes a connected QP from RESET or INIT to RTS, on port 1, with the default [`ConnectOptions`].
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// The same, with other attributes. After an error the QP is in the last state that it reached.
    ///
    /// ```
    /// use emu_verbs::{ConnectOptions, Mtu};
    ///
    /// # let context = emu_verbs::Host::start()?.open(0)?;
    /// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    /// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
    /// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
    /// a.connect_with(&b.endpoint(), &ConnectOptions::default().path_mtu(Mtu::Mtu1024).rnr_retry(0))?;
    /// assert_eq!(a.query()?.path_mtu, Mtu::Mtu1024);
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn connect_with(&self, peer: &Endpoint, with: &ConnectOptions) -> Result<()> {
        require(self.service != Service::Ud, "a UD QP has no peer: use `activate`")?;
        let device = self.ticket.context.transport.device();
        let limits = self.ticket.context.limits();
        let fetches = limits.max_rd_atomic.min((limits.max_res_rd_atomic / 16).clamp(1, 16) as u8);
        let mut path = device.path_to(1, peer.gid).unwrap_or_default();
        (path.traffic_class, path.flow_label) = (with.traffic_class, with.flow_label);
        let mut rtr = QpChange::to(QpState::Rtr)
            .path(path)
            .path_mtu(with.path_mtu.unwrap_or(device.ports()[0].active_mtu))
            .dest_qpn(peer.qpn)
            .rq_psn(peer.psn);
        let mut rts = QpChange::to(QpState::Rts).sq_psn(with.sq_psn.unwrap_or(self.endpoint().psn));
        if self.service == Service::Rc || self.xrc.is_some() {
            rtr = rtr
                .max_dest_rd_atomic(with.max_dest_rd_atomic.unwrap_or(fetches))
                .min_rnr_timer(with.min_rnr_timer);
            rts = rts.timeout(with.timeout);
        }
        if self.service.is_reliable() && self.xrc.is_none() {
            rts = rts
                .timeout(with.timeout)
                .retry_cnt(with.retry_cnt)
                .rnr_retry(with.rnr_retry)
                .max_rd_atomic(with.max_rd_atomic.unwrap_or(fetches));
        }
        let init = QpChange::to(QpState::Init).port(1).pkey_index(0).access(with.access);
        [init, rtr, rts].iter().try_for_each(|change| self.modify(change))
    }

    /// Takes a UD QP from RESET or INIT to RTS, on port 1.
    pub fn activate(&self, qkey: QKey) -> Result<()> {
        require(self.service == Service::Ud, "an RC or UC QP needs a peer: use `connect`")?;
        let init = QpChange::to(QpState::Init).port(1).pkey_index(0).qkey(qkey);
        let rts = QpChange::to(QpState::Rts).sq_psn(self.endpoint().psn);
        [init, QpChange::to(QpState::Rtr), rts].iter().try_for_each(|change| self.modify(change))
    }
}
