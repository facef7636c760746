//! Our own device on the virtual clock, as something that takes orders.

use std::net::IpAddr;
use std::time::Duration;

use emu_agent::protocol::{
    self as order, Attributes, CmEventKind, Event, Feature, Flag, Opcode, Order, QpType, Reply,
    Right, State, WcOpcode, Work, pattern,
};
use emu_core::types::Time;
use emu_transport::sim::Delivery;
use emu_verbs::*;

use crate::rig::{self, Offer, Pace, Rig, Wire};

const NOW: Duration = Duration::ZERO;

struct RawPort {
    simulation: Simulation,
    address: IpAddr,
}

impl Wire for RawPort {
    fn address(&self) -> IpAddr {
        self.address
    }

    fn now(&self) -> Duration {
        self.simulation.now()
    }

    fn send(&mut self, packet: &Delivery) -> std::io::Result<()> {
        self.simulation.network().deliver_raw(packet.clone());
        Ok(())
    }

    fn receive(&mut self, limit: Duration) -> std::io::Result<Option<Delivery>> {
        let (network, deadline) = (self.simulation.network(), Time(0) + self.now() + limit);
        loop {
            let packet = network.take_raw(self.address);
            if packet.is_some() || !network.step(Some(deadline)) {
                return Ok(packet);
            }
        }
    }
}

/// What a reset destroys.
#[derive(Default)]
struct Objects {
    /// A listener first, and the connection last.
    ids: Vec<CmId>,
    /// Which QP that connection has.
    connected: u32,
    window: Option<MemoryWindow>,
    qps: Vec<QueuePair>,
    srq: Option<SharedReceiveQueue>,
    regions: Vec<MemoryRegion>,
    /// The lkey and last contents of each region that has been deregistered.
    gone: Vec<(u32, Vec<u8>)>,
}

struct Simulated {
    objects: Objects,
    /// The counters at the last reset.
    baseline: Counters,
    cq: CompletionQueue,
    pds: [ProtectionDomain; 2],
    context: Context,
    host: Host,
    simulation: Simulation,
}

fn access(rights: &[Right]) -> Access {
    Access::from_bits_truncate(Right::bits(rights))
}

fn sges(list: &[order::Sge]) -> Vec<Sge> {
    list.iter()
        .map(|sge| Sge { address: sge.address, length: sge.length, lkey: Lkey(sge.lkey) })
        .collect()
}

fn change(given: &Attributes) -> QpChange {
    let mut change = QpChange::default();
    macro_rules! set {
        ($($setter:ident = $value:expr;)*) => { $(change = $value.map_or(change, |value| change.$setter(value));)* };
    }
    let path = |peer: IpAddr| {
        let mut path = AddressVector::new(peer.into());
        path.traffic_class = given.traffic_class.unwrap_or(0);
        path
    };
    set! {
        state = given.state.map(|state| QpState::ALL[state as usize]);
        port = given.port;
        pkey_index = given.pkey_index;
        access = given.access.as_deref().map(access);
        qkey = given.qkey.map(QKey);
        path = given.peer.map(path);
        path_mtu = given.path_mtu.and_then(Mtu::from_bytes);
        dest_qpn = given.dest_qpn.map(Qpn::new);
        rq_psn = given.rq_psn.map(Psn::new);
        max_dest_rd_atomic = given.max_dest_rd_atomic;
        min_rnr_timer = given.min_rnr_timer;
        sq_psn = given.sq_psn.map(Psn::new);
        timeout = given.timeout;
        retry_cnt = given.retry_cnt;
        rnr_retry = given.rnr_retry;
        max_rd_atomic = given.max_rd_atomic;
        en_sqd_async_notify = given.en_sqd_async_notify;
    }
    change
}

fn attributes(attr: QpAttr) -> Attributes {
    Attributes {
        state: State::from_code(attr.state as u32),
        peer: Some(attr.path.dgid.ip()),
        path_mtu: Some(attr.path_mtu.bytes()),
        dest_qpn: Some(attr.dest_qpn.get()),
        max_dest_rd_atomic: Some(attr.max_dest_rd_atomic),
        min_rnr_timer: Some(attr.min_rnr_timer),
        timeout: Some(attr.timeout),
        retry_cnt: Some(attr.retry_cnt),
        rnr_retry: Some(attr.rnr_retry),
        max_rd_atomic: Some(attr.max_rd_atomic),
        ..Attributes::default()
    }
}

fn completion(found: Completion) -> order::Completion {
    order::Completion {
        wr_id: found.wr_id,
        status: order::Status::from_code(found.status() as u32).unwrap(),
        opcode: WcOpcode::from_code(found.kind as u32),
        byte_len: Some(found.byte_len),
        immediate: found.immediate,
        invalidated_rkey: found.invalidated.map(|key| key.0),
        src_qp: found.sender.map(|sender| sender.qpn.get()),
    }
}

fn event(event: AsyncEvent) -> Event {
    match event {
        AsyncEvent::Qp(_, QpEvent::RequestError(_)) => Event::RequestError,
        AsyncEvent::Qp(_, QpEvent::AccessError(_)) => Event::AccessError,
        AsyncEvent::Qp(_, QpEvent::Established) => Event::Established,
        AsyncEvent::Qp(_, QpEvent::Drained) => Event::Drained,
        AsyncEvent::Qp(_, QpEvent::LastWqeReached) => Event::LastWqeReached,
        AsyncEvent::SrqLimit(_) => Event::SrqLimit,
        other => panic!("no rule expects {other:?}"),
    }
}

impl Simulated {
    fn qp(&self, qpn: u32) -> &QueuePair {
        self.objects.qps.iter().find(|qp| qp.qpn().get() == qpn).unwrap()
    }

    fn region(&self, lkey: u32) -> &MemoryRegion {
        self.objects.regions.iter().find(|region| region.lkey().0 == lkey).unwrap()
    }

    fn connection(&self) -> &CmId {
        self.objects.ids.last().unwrap()
    }

    fn post_send(&self, qpn: u32, work: &Work) -> Result<Option<u32>> {
        let (id, list, key) = (work.wr_id, sges(&work.sg_list), Rkey(work.rkey.unwrap_or(0)));
        let place = RemoteAddress { address: work.remote_address.unwrap_or(0), rkey: key };
        let [operand, swap] = [work.compare_add, work.swap].map(Option::unwrap_or_default);
        let range = |sge: &Sge| {
            let start = (sge.address - self.region(sge.lkey.0).remote(0).address) as usize;
            (self.region(sge.lkey.0), start..start + sge.length as usize)
        };
        let mut request = match work.opcode {
            Opcode::Write | Opcode::WriteImmediate => SendRequest::write(id, place),
            Opcode::Send | Opcode::SendImmediate => SendRequest::send(id),
            Opcode::SendInvalidate => SendRequest::send(id).invalidating(key),
            Opcode::Read => SendRequest::read(id, place),
            Opcode::CompareSwap => SendRequest::compare_swap(id, place, operand, swap),
            Opcode::FetchAdd => SendRequest::fetch_add(id, place, operand),
            Opcode::Invalidate => SendRequest::invalidate(id, key),
            Opcode::Bind => {
                let ((region, range), window) =
                    (range(&list[0]), self.objects.window.as_ref().unwrap());
                let bind = window.over(region, range, access(work.access.as_ref().unwrap()));
                return self
                    .qp(qpn)
                    .post_send(&SendRequest::bind(id, bind))
                    .map(|()| Some(bind.rkey.0));
            }
        }
        .sges(&list);
        let has = |flag| work.flags.contains(&flag);
        let inline = has(Flag::Inline)
            .then(|| range(&list[0]))
            .map(|(region, range)| region.to_vec(range).unwrap());
        let path = work
            .peer
            .map(|peer| self.pds[0].create_ah(&AddressVector::new(peer.into())))
            .transpose()?;
        request = inline.as_ref().map_or(request, |bytes| request.inline(bytes));
        request = work.immediate.map_or(request, |value| request.immediate(value));
        if let Some(path) = &path {
            request = request.to(
                path,
                Qpn::new(work.remote_qpn.unwrap()),
                QKey(work.remote_qkey.unwrap()),
            );
        }
        request = if has(Flag::Fence) { request.fence() } else { request };
        request = if has(Flag::Solicited) { request.solicited() } else { request };
        request = if has(Flag::Signaled) { request } else { request.unsignaled() };
        self.qp(qpn).post_send(&request).map(|()| None)
    }

    fn cm_events(&mut self) -> Result<Vec<order::CmEvent>> {
        let found: Vec<_> = self
            .objects
            .ids
            .iter()
            .flat_map(|id| std::iter::from_fn(|| id.wait(NOW).ok()))
            .collect();
        let mut events = Vec::new();
        for each in found {
            let (event, private_data, reason) = match each {
                CmEvent::Request(id, offer) => {
                    self.objects.ids.push(id);
                    (CmEventKind::Request, offer.private_data, None)
                }
                CmEvent::Accepted(offer) => {
                    self.connection().establish(self.qp(self.objects.connected))?;
                    (CmEventKind::Established, offer.private_data, None)
                }
                CmEvent::Established => (CmEventKind::Established, Vec::new(), None),
                CmEvent::Rejected { reason, private_data, .. } => {
                    (CmEventKind::Rejected, private_data, Some(reason.0))
                }
                CmEvent::Disconnected { .. } => (CmEventKind::Disconnected, Vec::new(), None),
                _ => continue,
            };
            events.push(order::CmEvent { event, private_data, reason });
        }
        Ok(events)
    }

    fn carry_out(&mut self, order: &Order) -> Result<Reply> {
        let mut reply = Reply::default();
        match *order {
            Order::Reset => {
                self.objects = Objects::default();
                conformance::take_events(&self.context);
            }
            Order::RegMr { length, access: ref rights, pd } => {
                let region = self.pds[usize::from(pd)].register(length as usize, access(rights))?;
                region.write(0, &pattern(0..length as usize))?;
                (reply.lkey, reply.rkey) = (Some(region.lkey().0), Some(region.rkey().0));
                reply.address = Some(self.objects.regions.push_mut(region).remote(0).address);
            }
            Order::DeregMr { lkey } => {
                self.objects.gone.push((lkey, self.region(lkey).to_vec(..)?));
                self.objects.regions.retain(|region| region.lkey().0 != lkey);
            }
            Order::Load { lkey, offset, length } => {
                let range = offset as usize..(offset + length) as usize;
                let gone = self.objects.gone.iter().find(|(key, _)| *key == lkey);
                reply.data = Some(gone.map_or_else(
                    || self.region(lkey).to_vec(range.clone()),
                    |gone| Ok(gone.1[range.clone()].into()),
                )?);
            }
            Order::Store { lkey, offset, ref data } => {
                self.region(lkey).write(offset as usize, data)?
            }
            Order::CreateQp { r#type, srq } => {
                let service =
                    [Service::Rc, Service::Uc, Service::Ud][r#type as usize - QpType::Rc as usize];
                let mut init = QpInit::new(service, &self.cq);
                init.srq = self.objects.srq.as_ref().filter(|_| srq);
                let qp = self.pds[0].create_qp(&init)?;
                reply.qpn = Some(self.objects.qps.push_mut(qp).qpn().get());
            }
            Order::ModifyQp { qpn, ref attributes } => self.qp(qpn).modify(&change(attributes))?,
            Order::QueryQp { qpn } => reply.attributes = Some(attributes(self.qp(qpn).query()?)),
            Order::PostSend { qpn, ref work } => reply.rkey = self.post_send(qpn, work)?,
            Order::PostRecv { qpn: Some(qpn), wr_id, ref sg_list } => {
                self.qp(qpn).post_receive(wr_id, &sges(sg_list))?
            }
            Order::PostRecv { wr_id, ref sg_list, .. } => {
                self.objects.srq.as_ref().unwrap().post_receive(wr_id, &sges(sg_list))?;
            }
            Order::Poll => {
                reply.completions =
                    Some(std::iter::from_fn(|| self.cq.wait(NOW).ok()).map(completion).collect());
                reply.events =
                    Some(conformance::take_events(&self.context).into_iter().map(event).collect());
                reply.cm_events = Some(self.cm_events()?);
            }
            Order::CreateSrq { pd } => {
                self.objects.srq = Some(self.pds[usize::from(pd)].create_srq(32, 1)?)
            }
            Order::ModifySrq { limit } => {
                self.objects.srq.as_ref().unwrap().modify(None, Some(limit))?
            }
            Order::AllocMw { r#type } => {
                let kind = if r#type == 1 { WindowType::One } else { WindowType::Two };
                self.objects.window = Some(self.pds[0].alloc_window(kind)?);
            }
            Order::DeallocMw => self.objects.window = None,
            Order::CmListen => {
                let id = self.objects.ids.push_mut(self.host.cm_id(Service::Rc)?);
                id.bind((self.host.address(), 0).into()).and_then(|()| id.listen(4))?;
                reply.port = Some(id.local_address()?.port());
            }
            Order::CmConnect { qpn, peer, port, ref private_data } => {
                self.objects
                    .ids
                    .push_mut(self.host.cm_id(Service::Rc)?)
                    .resolve((peer, port).into())?;
                self.objects.connected = qpn;
                self.connection().connect(self.qp(qpn), &CmParams::with_data(private_data))?;
            }
            Order::CmAccept { qpn, ref private_data } => {
                self.objects.connected = qpn;
                self.connection().accept(self.qp(qpn), &CmParams::with_data(private_data))?;
            }
            Order::CmReject { ref private_data } => self.connection().reject(private_data)?,
            Order::CmDisconnect => self.connection().disconnect(self.qp(self.objects.connected))?,
        }
        Ok(reply)
    }
}

impl rig::Device for Simulated {
    fn order(&mut self, order: &Order) -> std::result::Result<Reply, String> {
        if let Order::Reset = order {
            // With real settings, a device that is polled often stops waking for packets for a while.
            self.simulation.run_for(Duration::from_millis(10));
            self.baseline = self.context.device().counters();
        }
        Ok(self.carry_out(order).unwrap_or_else(|error| Reply::error(error.to_string())))
    }

    fn counter(&self, counter: Counter) -> Option<u64> {
        self.simulation.run_for(NOW);
        Some(self.context.device().counters()[counter] - self.baseline[counter])
    }
}

/// A device and a tester, on a link with no delay.
pub fn rig(builder: SimulationBuilder, is_exact: bool) -> Rig {
    rig_on(builder.delay(NOW).rate(0).start(), is_exact)
}

pub fn rig_on(simulation: Simulation, is_exact: bool) -> Rig {
    let host = simulation.add_host().unwrap();
    let (context, address) =
        (host.open(0).unwrap(), simulation.network().add_raw_port(false).unwrap());
    let offer = Offer {
        name: "the simulator".into(),
        address: host.address(),
        mtus: Mtu::ALL.into(),
        max_rd_atomic: 16,
        features: Feature::ALL.into(),
        unknown: Vec::new(),
    };
    let (cq, pds) =
        (context.create_cq(128).unwrap(), [(); 2].map(|()| context.alloc_pd().unwrap()));
    let (objects, baseline) = (Objects::default(), context.device().counters());
    Rig {
        wire: Box::new(RawPort { simulation: simulation.clone(), address }),
        device: Box::new(Simulated { objects, baseline, cq, pds, context, host, simulation }),
        offer,
        pace: Pace::new(1.0),
        claimed: 0x12_3456..0x12_3456,
        is_exact,
    }
}
