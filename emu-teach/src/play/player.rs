//! One side of a scenario: a host, and a program on it that uses nothing but verbs.

use std::net::IpAddr;

use emu_verbs::{
    Access, AlternatePath, CompletionQueue, Context, Host, MemoryRegion, MigrationState,
    ProtectionDomain, Psn, QKey, QpChange, QpInit, QpState, Qpn, QueuePair, RemoteAddress,
    SendRequest, Service, Simulation,
};

use crate::scenario::{Attributes, Operation, PortChange, QpPair, Step, Work};
use crate::{Result, Scenario, Side};

/// What one end of a pair tells the other.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Card {
    /// Of its first port, and of its last.
    pub addresses: [IpAddr; 2],
    pub qpn: Qpn,
    pub psn: Psn,
    pub memory: RemoteAddress,
    pub qkey: QKey,
}

pub(super) struct End {
    pub qp: QueuePair,
    pub attributes: Attributes,
    pub cq: CompletionQueue,
    pd: ProtectionDomain,
    /// What the peer's requests reach. It starts as zeros.
    exposed: MemoryRegion,
    /// What is sent and written: each byte is the low byte of its offset.
    source: MemoryRegion,
    /// Where receives, READs and atomics store.
    sink: MemoryRegion,
}

impl End {
    fn new(
        context: &Context,
        pair: &QpPair,
        side: Side,
        work: &[&Work],
    ) -> emu_verbs::Result<Self> {
        let (attributes, pd) = (pair.ends[side as usize], context.alloc_pd()?);
        attributes.udma_mask.map(|mask| pd.set_udma_mask(mask)).transpose()?;
        let depth = work.iter().map(|work| work.count).sum::<u32>().max(1);
        let cq = context.create_cq(depth)?;
        let mut init = QpInit::new(pair.service, &cq);
        (init.capacity.max_send_wr, init.capacity.max_recv_wr) = (depth, depth);
        let qp = pd.create_qp(&init)?;
        let longest = work.iter().map(|work| work.bytes as usize).max().unwrap_or(0).max(8);
        let exposed = pd.register(attributes.memory as usize, attributes.access)?;
        let (source, sink) =
            (pd.register(longest, Access::empty())?, pd.register(longest, Access::LOCAL_WRITE)?);
        source.write(0, &(0..longest).map(|offset| offset as u8).collect::<Vec<_>>())?;
        Ok(Self { qp, attributes, cq, pd, exposed, source, sink })
    }

    /// The first word of its memory.
    pub fn word(&self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.exposed.to_vec(..8).ok()?.try_into().ok()?))
    }
}

pub(super) struct Player {
    pub host: Host,
    pub context: Context,
    pub ends: Vec<End>,
    /// How many work requests it has made.
    pub requests: u64,
}

impl Player {
    pub fn start_host(
        scenario: &Scenario,
        side: Side,
        address: Option<IpAddr>,
        simulation: &Simulation,
    ) -> Result<Host> {
        let setup = &scenario.hosts[side as usize];
        let has_alternate =
            scenario.pairs.iter().flat_map(|pair| pair.ends).any(|end| end.alternate);
        let host = Host::builder()
            .profile(setup.profile)
            .manager(setup.manager)
            .ports(1 + u8::from(has_alternate));
        let host = address.into_iter().fold(host, |host, address| host.address(address));
        let host = setup.faults.iter().cloned().fold(host, |host, rule| host.fault(rule));
        host.start_in(simulation).map_err(|error| setup.origin.blame(error))
    }

    pub fn new(scenario: &Scenario, side: Side, host: Host) -> Result<Self> {
        let context =
            host.open(0).map_err(|error| scenario.hosts[side as usize].origin.blame(error))?;
        let end = |(index, pair): (usize, &QpPair)| {
            let steps =
                scenario.steps.iter().filter(|step| (step.side, step.pair) == (side, index));
            End::new(&context, pair, side, &steps.filter_map(Step::work).collect::<Vec<_>>())
                .map_err(|error| {
                    pair.origin.blame(format!("the {} cannot make its QP: {error}", side.name()))
                })
        };
        let ends = scenario.pairs.iter().enumerate().map(end).collect::<Result<_>>()?;
        Ok(Self { host, context, ends, requests: 0 })
    }

    pub fn cards(&self) -> Vec<Card> {
        let last = self.context.device().ports().last().map(|port| port.address());
        let addresses = [self.host.address(), last.unwrap_or(self.host.address())];
        let card = |End { qp, attributes, exposed, .. }: &End| Card {
            addresses,
            qpn: qp.qpn(),
            psn: attributes.psn,
            memory: exposed.remote(0),
            qkey: attributes.qkey,
        };
        self.ends.iter().map(card).collect()
    }

    /// Moves a QP to a state, with the attributes that the usual way there takes.
    pub fn modify(&self, pair: usize, state: QpState, peer: &Card) -> emu_verbs::Result<()> {
        let End { qp, attributes: own, .. } = &self.ends[pair];
        let (mut change, service) = (QpChange::to(state), qp.service());
        match (qp.state(), state) {
            (_, QpState::Init) if service == Service::Ud => {
                change = change.port(1).pkey_index(0).qkey(own.qkey)
            }
            (_, QpState::Init) => change = change.port(1).pkey_index(0).access(Access::FULL),
            (QpState::Init, QpState::Rtr) if service != Service::Ud => {
                let path = self.context.path_to(1, peer.addresses[0].into())?;
                change = change.path(path).path_mtu(own.mtu).dest_qpn(peer.qpn).rq_psn(peer.psn);
                if service == Service::Rc {
                    change = change
                        .max_dest_rd_atomic(own.max_dest_rd_atomic)
                        .min_rnr_timer(own.min_rnr_timer);
                }
            }
            (QpState::Rtr, QpState::Rts) => {
                change = change.sq_psn(own.psn);
                if service == Service::Rc {
                    change = change.timeout(own.timeout).retry_cnt(own.retry_cnt);
                    change = change.rnr_retry(own.rnr_retry).max_rd_atomic(own.max_rd_atomic);
                }
                if own.alternate {
                    let path = AlternatePath::new(
                        self.context.path_to(2, peer.addresses[1].into())?,
                        own.timeout,
                    );
                    change = change.alternate(path).path_mig_state(MigrationState::Rearm);
                }
            }
            (QpState::Rts, QpState::Sqd) => change = change.en_sqd_async_notify(true),
            _ => {}
        }
        qp.modify(&change)
    }

    /// Posts one request of `work`.
    pub fn post(&self, pair: usize, id: u64, work: &Work, peer: &Card) -> emu_verbs::Result<()> {
        let End { qp, pd, source, sink, .. } = &self.ends[pair];
        let (from, into) = ([source.sge(..work.bytes as usize)], [sink.sge(..work.bytes as usize)]);
        let address = peer.memory.address.wrapping_add(work.offset.into());
        let target = RemoteAddress { address, rkey: work.rkey.unwrap_or(peer.memory.rkey) };
        let mut request = match work.operation {
            Operation::Receive => return qp.post_receive(id, &into),
            Operation::Send(_) => SendRequest::send(id).sges(&from),
            Operation::Write(_) => SendRequest::write(id, target).sges(&from),
            Operation::Read => SendRequest::read(id, target).sges(&into),
            Operation::FetchAdd(add) => SendRequest::fetch_add(id, target, add).sges(&into),
            Operation::CompareSwap(compare, swap) => {
                SendRequest::compare_swap(id, target, compare, swap).sges(&into)
            }
        };
        if let Operation::Send(Some(value)) | Operation::Write(Some(value)) = work.operation {
            request = request.immediate(value);
        }
        if work.fence {
            request = request.fence();
        }
        if qp.service() != Service::Ud {
            return qp.post_send(&request);
        }
        let handle = pd.create_ah(&self.context.path_to(1, peer.addresses[0].into())?)?;
        qp.post_send(&request.to(&handle, peer.qpn, peer.qkey))
    }

    /// Sets one state of a port through PortInfo, as a subnet manager does.
    pub fn set_port(&self, port: u8, change: PortChange) -> emu_verbs::Result<()> {
        let port = self.context.device().port(port)?;
        let mut info = port.port_info(0)?;
        // A Set needs both LIDs, and zero leaves a state as it is.
        (info.lid, info.sm_lid) = (port.number().into(), 1);
        (info.port_state, info.phys_state) = match change {
            PortChange::Logical(state) => (state as u8, 0),
            PortChange::Physical(state) => (0, state as u8),
        };
        port.set_port_info(0, &info).map(drop)
    }
}
