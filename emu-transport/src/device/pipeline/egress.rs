//! The way out: the core's [`Wire`], on a link.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use emu_core::device::Device;
use emu_core::flow_control::FlowControl;
use emu_core::nic::{Paused, Wire};
use emu_core::qp::{AddressVector, Progress};
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Gid, Psn, Qpn};
use emu_core::wire::{
    BTH_LEN, Bth, Header, ICRC_LEN, IpHeader, Kind, Operation, Position, source_port,
};

use super::qps::{Half, Qps};
use crate::device::link::{
    Bottleneck, CreditMark, Faults, Multicast, Refused, Source, Target, Transmit,
};
use crate::device::runtime::{Peers, Settings};
use crate::device::trace::{Act, Tracer};
use crate::os::scheduling::DeviceProgress;
use crate::shared::ranges::range_of;
use crate::shared::view::Snapshot;
use crate::shared::{SocketId, SocketState, SocketStates};

/// The steps that one QP takes before the next has its turn. A step is a packet, or a run of them
/// that fills one segmented send.
const QP_BUDGET: u32 = 32;

/// A pipeline's link, in its wrappers.
pub(super) type WrappedLink = Faults<Multicast>;

/// Why a packet could not be started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Blockage {
    pub bottleneck: Bottleneck,
    /// ACKs have room reserved, so they wait apart from other packets.
    pub is_ack: bool,
}

/// The packet that was started last.
#[derive(Clone, Copy, Default)]
struct Started {
    port: u8,
    length: usize,
    lost: Option<Dropped>,
    multicast: bool,
    /// Its BTH if it is a MIDDLE packet, since only such a packet can be repeated.
    bth: [u8; BTH_LEN],
}

pub(super) struct Egress {
    link: WrappedLink,
    device: Device,
    socket_states: SocketStates,
    peers: Arc<dyn Peers>,
    tracer: Tracer,
    /// That of a path that loses nothing.
    lossless: FlowControl,
    has_switches: bool,
    /// The QP that is being served.
    source: Qpn,
    /// What holds its requester back.
    flow_control: FlowControl,
    /// Its peer, if it must wait for room in that peer's window.
    closed_window: Option<Gid>,
    /// The last packet's path, and where that led.
    route: Option<(AddressVector, Target)>,
    /// The socket of that target, if it is on this host.
    target_socket: Option<SocketId>,
    started: Started,
    /// Takes the payload of a packet that goes nowhere.
    discarded: Vec<u8>,
    /// How many packets have been committed.
    packets: u64,
    /// The credit mark of the packet that was committed last.
    credit_mark: Option<CreditMark>,
    /// Why the last packet that was refused had to wait.
    blockage: Blockage,
    /// The last packet that could not leave, until it is reported.
    unsent: Option<(AddressVector, Dropped)>,
    /// The last flush left packets in the link.
    has_unflushed: bool,
}

impl Egress {
    pub fn new(link: WrappedLink, qps: &Qps, peers: Arc<dyn Peers>, settings: Settings) -> Self {
        let Settings { ack_interval, window, has_switches, .. } = settings;
        let lossless = FlowControl::lossless(window, ack_interval);
        Self {
            link,
            device: qps.context.device.clone(),
            socket_states: qps.context.socket_states.clone(),
            peers,
            tracer: qps.context.tracer.clone(),
            lossless,
            has_switches,
            source: Qpn::default(),
            flow_control: lossless,
            closed_window: None,
            route: None,
            target_socket: None,
            started: Started::default(),
            discarded: Vec::new(),
            packets: 0,
            credit_mark: None,
            blockage: Blockage { bottleneck: Bottleneck::SendBuffer, is_ack: false },
            unsent: None,
            has_unflushed: false,
        }
    }

    #[inline]
    pub fn link(&mut self) -> &mut WrappedLink {
        &mut self.link
    }

    /// How many packets have been sent.
    #[inline]
    pub fn packets(&self) -> u64 {
        self.packets
    }

    /// Why the last QP that was paused had to wait.
    #[inline]
    pub fn blockage(&self) -> Blockage {
        self.blockage
    }

    /// Takes up a new state of the host.
    pub fn follow(&mut self, device: Device, snapshot: &Snapshot) {
        (self.device, self.route) = (device, None);
        self.link.follow(snapshot);
    }

    /// Sends what is queued and due.
    #[inline]
    pub fn flush(&mut self) {
        self.has_unflushed = !self.link.flush();
    }

    /// Whether the last flush left packets to be tried again.
    #[inline]
    pub fn has_unflushed(&self) -> bool {
        self.has_unflushed
    }

    /// Lets one half of a QP send, up to its budget.
    pub fn serve(&mut self, qps: &mut Qps, index: usize, half: Half) -> Progress {
        let Some(slot) = qps.table.get_mut(index) else { return Progress::Idle };
        if half == Half::Respond {
            qps.context.dma.land_stores();
        }
        (self.source, self.closed_window) = (slot.qpn(), None);
        if half == Half::Request && slot.qp.setup().service.is_reliable() {
            let capacity = (slot.qp.state().takes_packets())
                .then(|| self.link.window(slot.qp.port(), slot.qp.peer()));
            self.flow_control = match capacity.flatten() {
                None => self.lossless,
                Some(capacity) => {
                    let allowance = qps.windows.allowance(slot, capacity, qps.context.now);
                    self.closed_window = allowance.is_none().then(|| slot.qp.peer());
                    FlowControl::windowed(capacity, allowance.unwrap_or(1))
                }
            };
        }
        self.link.set_source(|| Source {
            qpn: slot.qpn(),
            ordinal: slot.ordinal,
            first_psns: [false, true].map(|answering| slot.qp.first_psn(answering)),
        });
        let (qp, mut nic) = slot.open(&mut qps.context);
        let mut budget = QP_BUDGET;
        let progress = match half {
            Half::Respond => qp.respond(&mut budget, &mut nic, self),
            Half::Request => qp.request(&mut budget, &mut nic, self),
        };
        if half == Half::Request && budget < QP_BUDGET {
            slot.credit_mark = self.credit_mark;
        }
        // A change of state asks for one more look at the queues.
        let changed = slot.queues.state() != slot.qp.state();
        // A responder refuses while it sends only when a READ's memory has gone.
        if let Some(note @ Note::Refused(_)) = qps.context.incident.take() {
            let (card, port, service) = (slot.qp.card(), slot.qp.port(), slot.qp.setup().service);
            let read = Header::new(service, Operation::ReadRequest, card.qpn, Psn::default());
            qps.reporter.about(slot, &qps.context).record_drop(note, (port, card.peer, &read));
        }
        if let Some((path, dropped)) = self.unsent.take() {
            qps.reporter.about(slot, &qps.context).unsent(&path, dropped);
        }
        qps.touched(index);
        if changed && progress == Progress::Idle { Progress::More } else { progress }
    }

    /// The state of the socket that the last path leads to, if its host shares that.
    #[inline]
    fn target_state(&self) -> Option<&SocketState> {
        match self.target_socket {
            Some(id) => self.socket_states.shared_memory.get(id),
            None => self.link.other_hosts_socket(&self.route.as_ref()?.1),
        }
    }

    /// How far the receiver of the last packet has read, if that can be seen.
    pub fn last_receiver(&self) -> DeviceProgress {
        self.target_state().map_or_else(DeviceProgress::default, |socket_state| DeviceProgress {
            pid: Some(socket_state.process()),
            count: socket_state.progress(),
        })
    }

    /// Looks up where a path leads, and keeps that for the packets that follow.
    fn look_up(&mut self, path: &AddressVector, range: u32) -> Result<Target, Dropped> {
        let hop = self.device.next_hop(path)?;
        let target = Target {
            port: path.port,
            gid: hop.address,
            range,
            traffic_class: path.traffic_class,
            hop_limit: hop.hop_limit,
            source_port: None,
        };
        self.route = Some((*path, target));
        self.target_socket =
            self.socket_states.of_peer(&self.device.subnet, target.gid, range).map(|(id, _)| id);
        Ok(target)
    }

    /// Whether the QP that a UC or UD packet is for asks its senders to wait, and can end that wait.
    #[inline]
    fn is_starved(&self, target: &Target, qpn: Qpn) -> bool {
        self.target_state().is_some_and(|socket_state| {
            socket_state.pauses_senders(qpn)
                && !socket_state.stalled.load(Acquire)
                && self.peers.stopped_process(target.gid, target.range).is_none()
        })
    }

    fn count(&mut self, packets: u64) {
        let Started { port, length, multicast, .. } = self.started;
        self.socket_states.on(port).count_sent(
            Some(self.socket_states.lane()),
            multicast,
            packets,
            length,
        );
        self.packets += packets;
    }
}

impl Wire for Egress {
    fn start(
        &mut self,
        path: &AddressVector,
        header: &Header,
        payload: usize,
    ) -> Result<&mut [u8], Paused> {
        let (qpn, range) = (header.bth.dest_qp, range_of(header.bth.dest_qp));
        let target = match self.route {
            Some((last, target)) if last == *path && target.range == range => Ok(target),
            _ => self.look_up(path, range),
        };
        let (length, is_ack) = (header.packet_len(payload), header.operation().kind() == Kind::Ack);
        if let Some(peer) = self.closed_window {
            self.blockage = Blockage { bottleneck: Bottleneck::Window(peer), is_ack };
            return Err(Paused);
        }
        let is_reliable = header.bth.opcode.service.is_reliable();
        if !is_reliable && target.is_ok_and(|target| self.is_starved(&target, qpn)) {
            self.blockage = Blockage { bottleneck: Bottleneck::StarvedQp(qpn), is_ack };
            return Err(Paused);
        }
        let multicast = qpn == Qpn::MULTICAST && path.dgid.is_multicast();
        let is_middle = header.operation().position() == Position::Middle;
        let bth = if is_middle { header.bth.to_bytes(0) } else { [0; BTH_LEN] };
        self.started = Started { port: path.port, length, lost: None, multicast, bth };
        let started = match target {
            Ok(target) if self.has_switches => {
                let source_port = NonZeroU16::new(source_port(path.flow_label, [self.source, qpn]));
                let traffic_class = target.traffic_class | IpHeader::ECN_CAPABLE;
                self.link.start(&Target { source_port, traffic_class, ..target }, length, is_ack)
            }
            Ok(target) => self.link.start(&target, length, is_ack),
            Err(dropped) => Err(Refused::Lost(dropped)),
        };
        let bottleneck = match started {
            Ok(packet) => return Ok(header.emit(payload, packet)),
            Err(Refused::Full(bottleneck)) => bottleneck,
            // Losing it would spend a retry once the process goes on. An ACK cannot wait, since the
            // pipeline's completions wait for it.
            Err(Refused::Lost(Dropped::ReceiverStopped))
                if is_reliable
                    && !is_ack
                    && let Ok(Target { gid, .. }) = target
                    && (self.target_socket).is_none_or(|id| {
                        !self.socket_states.shared_memory[id].stalled.load(Acquire)
                    }) =>
            {
                Bottleneck::StoppedReceiver(gid, range)
            }
            Err(Refused::Lost(reason)) => {
                self.tracer.add(self.source, || Act::Unsent(*header, payload, reason));
                (self.started.lost, self.unsent) = (Some(reason), Some((*path, reason)));
                self.discarded.resize(payload, 0);
                return Ok(&mut self.discarded);
            }
        };
        self.blockage = Blockage { bottleneck, is_ack };
        Err(Paused)
    }

    fn commit(&mut self) {
        if let Some(reason) = self.started.lost {
            (self.packets, self.credit_mark) = (self.packets + 1, None);
            return self.socket_states.note(self.started.port, Note::Dropped(reason));
        }
        self.credit_mark = self.link.commit(None);
        self.count(1);
    }

    fn repeat(&mut self, most: u32, mut fill: impl FnMut(&mut [u8]) -> Option<bool>) -> u32 {
        let Started { length, lost: None, mut bth, .. } = self.started else { return 0 };
        let mut count = 0;
        let credit_mark = self.link.repeat(most, &mut |packet| {
            let Some(ack_request) = fill(&mut packet[BTH_LEN..length - ICRC_LEN]) else {
                return false;
            };
            Bth::step(&mut bth, ack_request);
            packet[..BTH_LEN].copy_from_slice(&bth);
            count += 1;
            true
        });
        debug_assert!(count <= most);
        self.credit_mark = credit_mark.or(self.credit_mark);
        self.count(count.into());
        count
    }

    #[inline]
    fn flow_control(&self) -> FlowControl {
        self.flow_control
    }
}
