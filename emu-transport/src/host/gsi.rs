//! QP 1, which carries the connection manager's messages. Its packets meet the same faults,
//! capture and counters as a pipeline's.

use std::net::SocketAddr;
use std::sync::Arc;

use emu_core::cm::{Envelope, GSI_QKEY, GSI_QPN, Place};
use emu_core::counter::Counter;
use emu_core::fault::corrupt;
use emu_core::mad::{MAD_LEN, Mad};
use emu_core::port::{Port, PortState};
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Gid, Psn, Time};
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Deth, Header, IpHeader, Operation, Packet, Service, UDP_PORT};

use crate::device::link::{
    Capture, CreditMark, DEFAULT_HOP_LIMIT, Faults, Refused, Source, Target, Transmit,
};
use crate::device::pcap::Recorder;
use crate::device::runtime::Runtime;
use crate::shared::view::{HostView, Snapshot};
use crate::shared::{SocketId, SocketStates};

/// A packet with its ICRC, for whoever drives the host to send.
pub(crate) struct GsiPacket {
    /// The host's number for the port that it leaves from.
    pub port: usize,
    pub flow: Flow,
    pub traffic_class: u8,
    pub bytes: Vec<u8>,
}

/// A link that only collects one device's packets.
struct Outbox {
    first_port: usize,
    /// Of all the host's ports.
    addresses: Vec<Gid>,
    packets: Vec<GsiPacket>,
}

impl Transmit for Outbox {
    fn start(&mut self, target: &Target, length: usize, _: bool) -> Result<&mut [u8], Refused> {
        let port = self.first_port + usize::from(target.port) - 1;
        if !self.addresses[port].reaches(target.gid, self.addresses.contains(&target.gid)) {
            return Err(Refused::Lost(Dropped::Unroutable(target.gid)));
        }
        let source = SocketAddr::new(self.addresses[port].ip(), UDP_PORT);
        let flow = Flow { source, destination: target.gid.ip() };
        let (traffic_class, bytes) = (target.traffic_class, vec![0; length]);
        self.packets.push(GsiPacket { port, flow, traffic_class, bytes });
        Ok(self.started())
    }

    fn started(&mut self) -> &mut [u8] {
        self.packets.last_mut().map(|packet| &mut packet.bytes[..]).unwrap_or_default()
    }

    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        let packet = self.packets.last_mut()?;
        Sealer::new(&packet.flow).seal(0, &mut packet.bytes);
        if let Some(random) = damage {
            corrupt(&mut packet.bytes, random);
        }
        None
    }
}

pub(super) struct GsiQp {
    view: Arc<HostView>,
    /// By device.
    links: Vec<Faults<Outbox>>,
    psn: Psn,
}

impl GsiQp {
    pub fn new(
        view: Arc<HostView>,
        runtime: &Arc<dyn Runtime>,
        recorder: Option<Arc<dyn Recorder>>,
    ) -> Self {
        let links = view.info.devices.iter().enumerate().map(|(index, device)| {
            let (first_port, shared_memory) = (device.first_port, view.shared_memory.clone());
            let link = Outbox { first_port, addresses: view.addresses(), packets: Vec::new() };
            let link = Capture::new(link, recorder.clone(), runtime.clone(), (&view, index));
            let socket_states = SocketStates { shared_memory, first_port, range: 0 };
            Faults::new(link, runtime.clone(), (&view, index), socket_states)
        });
        Self { links: links.collect(), view, psn: Psn::new(0) }
    }

    pub fn follow(&mut self, snapshot: &Snapshot) {
        for link in &mut self.links {
            link.follow(snapshot);
        }
    }

    /// The MAD in a packet that came to one of the host's ports.
    pub fn open<'a>(
        &self,
        (index, port): (usize, &Port),
        ip: &IpHeader,
        packet: &Packet<'a>,
    ) -> Result<(Envelope, &'a Mad), Dropped> {
        let (Header { bth, deth, .. }, (device, number)) = (packet.header, self.view.locate(index));
        let pkey = port.pkeys.iter().copied().find(|pkey| pkey.admits(bth.pkey));
        let envelope = |pkey| Envelope {
            place: Place { device, port: number },
            peer: ip.source,
            pkey,
            traffic_class: 0,
        };
        match (pkey, packet.payload.try_into()) {
            _ if bth.dest_qp != GSI_QPN => Err(Dropped::NoSuchQp(bth.dest_qp)),
            _ if bth.opcode.service != Service::Ud => Err(Dropped::Service),
            _ if deth.qkey != GSI_QKEY => Err(Dropped::QKey(deth.qkey)),
            (None, _) => Err(Dropped::PKey(bth.pkey)),
            (_, Err(_)) => Err(Dropped::NoAgent),
            (Some(pkey), Ok(mad)) => Ok((envelope(pkey), mad)),
        }
    }

    /// `ports` are all the host's.
    pub fn send(&mut self, ports: &[Port], envelope: Envelope, mad: &Mad) {
        let Envelope { place, peer, pkey, traffic_class } = envelope;
        let link = &mut self.links[place.device];
        let index = self.view.info.devices[place.device].first_port + usize::from(place.port) - 1;
        let socket_state = &self.view.shared_memory[SocketId::new(index, 0)];
        if ports[index].state != PortState::Active {
            return socket_state
                .add(Note::Dropped(Dropped::NotSending(ports[index].state)).counter(), 1);
        }
        let mut header = Header::new(Service::Ud, Operation::SendOnly, GSI_QPN, self.psn);
        (header.bth.pkey, header.deth) = (pkey, Deth { qkey: GSI_QKEY, source_qp: GSI_QPN });
        self.psn = self.psn.plus(1);
        let target = Target {
            port: place.port,
            gid: peer,
            range: 0,
            traffic_class,
            hop_limit: DEFAULT_HOP_LIMIT,
            source_port: None,
        };
        let length = header.packet_len(MAD_LEN);
        link.set_source(|| Source { qpn: GSI_QPN, ordinal: u64::MAX, ..Source::default() });
        match link.start(&target, length, false) {
            Ok(packet) => {
                header.emit(MAD_LEN, packet).copy_from_slice(mad);
                link.commit(None);
                socket_state.count_sent(None, false, 1, length);
                socket_state.add(Counter::CmSent, 1);
            }
            Err(Refused::Lost(reason)) => socket_state.add(Note::Dropped(reason).counter(), 1),
            // Fault rules hold too many packets already. The protocol resends this one.
            Err(Refused::Full(_)) => {}
        }
    }

    /// When a packet that a fault holds is to leave.
    pub fn deadline(&self) -> Option<Time> {
        self.links.iter().filter_map(Faults::next_release).min()
    }

    /// The packets that are due.
    pub fn take(&mut self) -> Vec<GsiPacket> {
        let due = self.links.iter_mut().flat_map(|link| {
            link.flush();
            std::mem::take(&mut link.link().packets)
        });
        due.collect()
    }
}
