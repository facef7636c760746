//! `rdma resource`: the objects of all the host's processes.

use std::collections::HashMap;
use std::net::SocketAddr;

use emu_transport::os::privilege::has_capability;
use emu_verbs::{CmState, CmStatus, QpStatus, Resource, ResourceKind, Service, Survey};
use netlink_packet_core::DefaultNla;
use rustix::thread::CapabilitySet;
use zerocopy::IntoBytes;

use super::attributes::{Attr, Attributes};
use crate::abi::{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_RECV, IBV_QPT_XRC_SEND};
use crate::cm::convert::address_to_c;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pd,
    Cq,
    Qp,
    CmId,
    Mr,
    Context,
    Srq,
}

impl Kind {
    /// In the order of Linux's summary, with their names there.
    pub const ALL: [(Self, &str); 7] = [
        (Self::Pd, "pd"),
        (Self::Cq, "cq"),
        (Self::Qp, "qp"),
        (Self::CmId, "cm_id"),
        (Self::Mr, "mr"),
        (Self::Context, "ctx"),
        (Self::Srq, "srq"),
    ];

    /// The attributes of its table, of an entry there, and of an object's number.
    pub fn attributes(self) -> [Attr; 3] {
        match self {
            Self::Pd => [Attr::ResPd, Attr::ResPdEntry, Attr::ResPdn],
            Self::Cq => [Attr::ResCq, Attr::ResCqEntry, Attr::ResCqn],
            Self::Qp => [Attr::ResQp, Attr::ResQpEntry, Attr::ResLqpn],
            Self::CmId => [Attr::ResCmId, Attr::ResCmIdEntry, Attr::ResCmIdn],
            Self::Mr => [Attr::ResMr, Attr::ResMrEntry, Attr::ResMrn],
            Self::Context => [Attr::ResCtx, Attr::ResCtxEntry, Attr::ResCtxn],
            Self::Srq => [Attr::ResSrq, Attr::ResSrqEntry, Attr::ResSrqn],
        }
    }
}

/// One object.
pub struct Entry {
    pub kind: Kind,
    pub number: u32,
    pub port: Option<u8>,
    pub attributes: Attributes,
}

impl Entry {
    fn new(
        kind: Kind,
        (number, process, port): (u32, u32, Option<u8>),
        details: impl IntoIterator<Item = Option<DefaultNla>>,
    ) -> Self {
        let mut attributes = vec![kind.attributes()[2].u32(number), Attr::ResPid.u32(process)];
        attributes.extend(port.map(|port| Attr::PortIndex.u32(port.into())));
        attributes.extend(details.into_iter().flatten());
        Self { kind, number, port, attributes }
    }
}

/// `enum ib_qp_type`, which has the same numbers as the verbs.
fn qp_type(service: Service, receives_xrc: bool) -> DefaultNla {
    let qp_type = match service {
        Service::Rc => IBV_QPT_RC,
        Service::Uc => IBV_QPT_UC,
        Service::Ud => IBV_QPT_UD,
        _ if receives_xrc => IBV_QPT_XRC_RECV,
        _ => IBV_QPT_XRC_SEND,
    };
    Attr::ResType.with([qp_type as u8])
}

fn qp(qp: &QpStatus) -> Entry {
    let (attr, is_connected) = (&qp.attr, matches!(qp.service, Service::Rc | Service::Uc));
    let details = [
        is_connected.then(|| Attr::ResRqpn.u32(attr.dest_qpn.get())),
        is_connected.then(|| Attr::ResRqPsn.u32(attr.rq_psn.get())),
        Some(Attr::ResSqPsn.u32(attr.sq_psn.get())),
        (qp.service != Service::Ud)
            .then(|| Attr::ResPathMigState.with([attr.path_mig_state as u8])),
        Some(qp_type(qp.service, qp.parts.pd.is_none())),
        Some(Attr::ResState.with([attr.state as u8])),
        qp.parts.pd.map(|pd| Attr::ResPdn.u32(pd)),
    ];
    Entry::new(
        Kind::Qp,
        (qp.qpn.get(), qp.process, Some(attr.port).filter(|&port| port != 0)),
        details,
    )
}

/// `struct __kernel_sockaddr_storage`
fn socket_address(attribute: Attr, address: SocketAddr) -> DefaultNla {
    let c = address_to_c(address);
    let mut bytes = [
        c.sin6_family.as_bytes(),
        c.sin6_port.as_bytes(),
        c.sin6_flowinfo.as_bytes(),
        &c.sin6_addr,
        c.sin6_scope_id.as_bytes(),
    ]
    .concat();
    bytes.resize(size_of::<libc::sockaddr_storage>(), 0);
    attribute.with(bytes)
}

/// Linux's `enum rdma_cm_state`, which is coarser than ours. It stays at CONNECT from the request on.
fn cm_state(state: CmState) -> u8 {
    match state {
        CmState::Idle => 0,
        CmState::AddressQuery => 1,
        CmState::AddressResolved => 2,
        CmState::RouteResolved => 4,
        CmState::DisconnectReceived | CmState::Timewait | CmState::Disconnected => 6,
        CmState::Bound => 7,
        CmState::Listening => 8,
        _ => 5,
    }
}

fn identifier(id: &CmStatus) -> Entry {
    // A bind to a device's address gives the peer its family, and nothing more.
    let no_peer = id.local.filter(|_| id.place.is_some()).map(|local| match local {
        SocketAddr::V4(_) => SocketAddr::from(([0; 4], 0)),
        SocketAddr::V6(_) => SocketAddr::from(([0_u8; 16], 0)),
    });
    let details = [
        id.qpn.map(|qpn| Attr::ResLqpn.u32(qpn.get())),
        id.qpn.map(|_| qp_type(if id.datagram { Service::Ud } else { Service::Rc }, false)),
        Some(Attr::ResPs.u32(id.space as u32)),
        Some(Attr::ResState.with([cm_state(id.state)])),
        id.local.map(|local| socket_address(Attr::ResSrcAddr, local)),
        id.peer.or(no_peer).map(|peer| socket_address(Attr::ResDstAddr, peer)),
    ];
    Entry::new(Kind::CmId, (id.id.0, id.process, id.place.map(|place| place.port)), details)
}

/// How many objects rest on each PD and CQ. A QP counts once for each of its two queues.
fn users(survey: &Survey) -> HashMap<u32, u64> {
    let of_qps = survey.qps.iter().flat_map(|qp| [qp.parts.pd, qp.parts.cqs[0], qp.parts.cqs[1]]);
    let of_others = survey.resources.iter().flat_map(|resource| match resource.kind {
        ResourceKind::Mr { pd, .. } => [pd, None],
        ResourceKind::Srq { pd, cq } => [pd, cq],
        _ => [None; 2],
    });
    let mut users = HashMap::new();
    for number in of_qps.chain(of_others).flatten() {
        *users.entry(number).or_default() += 1;
    }
    users
}

/// The numbers of an SRQ's QPs, as ranges.
fn qps_of_srq(survey: &Survey, srq: u32) -> DefaultNla {
    /// An attribute's length has 16 bits, and a reader's buffer a page.
    const MOST_RANGES: usize = 128;
    let qps = survey.qps.iter().filter(|qp| qp.parts.srq == Some(srq));
    let numbers: Vec<_> = qps.map(|qp| qp.qpn.get()).collect();
    let ranges = numbers.chunk_by(|first, next| first + 1 == *next).take(MOST_RANGES);
    Attr::ResQp.nest(ranges.map(|range| match *range {
        [first, .., last] => {
            Attr::ResQpEntry.nest([Attr::MinRange.u32(first), Attr::MaxRange.u32(last)])
        }
        _ => Attr::ResQpEntry.nest([Attr::ResLqpn.u32(range[0])]),
    }))
}

/// Every object of the device with this index.
pub fn entries(survey: &Survey, device: usize) -> Vec<Entry> {
    // Linux shows keys only to those who administer the network.
    let (users, shows_keys) = (users(survey), has_capability(CapabilitySet::NET_ADMIN));
    let other = |&Resource { process, context, number, kind, .. }: &Resource| {
        let (used, context) = (
            Some(Attr::ResUsecnt.u64(users.get(&number).copied().unwrap_or(0))),
            Some(Attr::ResCtxn.u32(context)),
        );
        let key = |attribute: Attr, key| shows_keys.then(|| attribute.u32(key));
        let domain = |pd: Option<u32>| pd.map(|pd| Attr::ResPdn.u32(pd));
        let (kind, details) = match kind {
            ResourceKind::Context => (Kind::Context, vec![]),
            ResourceKind::Pd => (Kind::Pd, vec![key(Attr::ResLocalDmaLkey, 0), used, context]),
            ResourceKind::Cq(cq) => (
                Kind::Cq,
                vec![
                    Some(Attr::ResCqe.u32(cq.capacity)),
                    used,
                    Some(Attr::DevDim.with([0])),
                    context,
                ],
            ),
            ResourceKind::Mr { pd, length, lkey, rkey } => (
                Kind::Mr,
                vec![
                    key(Attr::ResRkey, rkey.0),
                    key(Attr::ResLkey, lkey.0),
                    Some(Attr::ResMrlen.u64(length)),
                    domain(pd),
                ],
            ),
            ResourceKind::Srq { pd, cq } => {
                let (kind, cq) =
                    (Attr::ResType.with([cq.is_some().into()]), cq.map(|cq| Attr::ResCqn.u32(cq)));
                (Kind::Srq, vec![Some(kind), domain(pd), cq, Some(qps_of_srq(survey, number))])
            }
            _ => return None,
        };
        Some(Entry::new(kind, (number, process, None), details))
    };
    // A wildcard listener is on every device. Any other identifier with no port is on none.
    let is_here = |id: &&CmStatus| {
        id.place.map_or(id.state == CmState::Listening, |place| place.device == device)
    };
    let others =
        survey.resources.iter().filter(|resource| resource.device == device).filter_map(other);
    let qps = survey.qps.iter().filter(|qp| qp.device == device).map(qp);
    others.chain(qps).chain(survey.identifiers.iter().filter(is_here).map(identifier)).collect()
}

pub fn summary(entries: &[Entry]) -> DefaultNla {
    Attr::ResSummary.nest(Kind::ALL.map(|(kind, name)| {
        let count = entries.iter().filter(|entry| entry.kind == kind).count();
        Attr::ResSummaryEntry.nest([
            Attr::ResSummaryEntryName.text(name),
            Attr::ResSummaryEntryCurr.u64(count as u64),
        ])
    }))
}
