//! A pipeline's frames, as its link to the other pipelines of its host.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use emu_core::counter::Counter;
use emu_core::fault::corrupt;
use emu_core::qp::excuses::Fate;
use emu_core::types::Gid;
use emu_core::wire::UDP_PORT;
use emu_core::wire::icrc::{Flow, Sealer};
use zerocopy::{FromBytes, IntoBytes, transmute};

use super::{FrameReader, FrameWriter, PacketFile};
use crate::device::link::{Arrival, CreditMark, DEFAULT_HOP_LIMIT, Fill, Origin, Refused, Target};
use crate::net::stalls::Stalls;
use crate::shared::deferred_ack::ACK_LEN;
use crate::shared::ranges::RANGES;
use crate::shared::segments::Owner;
use crate::shared::view::HostView;
use crate::shared::{SocketId, SocketStates};

/// A batch ends with the frame that takes it past this many bytes, so that senders get room back while the
/// rest is read. Each frame counts for a kibibyte at least.
const BATCH: usize = 96 << 10;

/// What stands for the IP and UDP headers of a frame's packets.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(C)]
struct Label {
    /// The length of each packet but the last, which may be shorter.
    packet_length: u16,
    /// The host's number for the port that they come from.
    source: u16,
    traffic_class: u8,
    hop_limit: u8,
    has_icrc: u8,
    _unused: u8,
}

/// The receiving side of one port.
struct Port {
    reader: FrameReader,
    /// How far its oldest frame has been read.
    offset: usize,
    /// That frame's label without its length, and what follows from it.
    origin: (Label, Origin),
}

pub(crate) struct ShmLink {
    socket_states: SocketStates,
    /// For each of the host's ports: its address, and the first port of its device.
    host_ports: Vec<(Gid, usize)>,
    writer: FrameWriter,
    stalls: Stalls,
    /// The target of the frame that is being written, and its socket.
    route: (Target, SocketId),
    label: Label,
    /// The committed bytes of that frame, and the most that it can have.
    length: usize,
    room: usize,
    /// The length of the packet that was started last, and of that which was committed last.
    started: usize,
    last_committed: usize,
    /// An ACK for that target, which waits for the next packet.
    held_ack: Option<[u8; ACK_LEN]>,
    ports: Vec<Port>,
    /// What is left of the batch that was fetched last.
    batch: usize,
}

impl ShmLink {
    /// What its credit marks have as their way.
    pub const WAY: u32 = u32::MAX;

    pub fn new(
        view: &HostView,
        socket_states: SocketStates,
        file: &Arc<PacketFile>,
        owner: Owner,
    ) -> io::Result<Self> {
        let devices = &view.info.devices;
        let host_ports: Vec<_> = (devices.iter())
            .flat_map(|device| {
                device.ports.iter().map(|port| (Gid::from(port.address), device.first_port))
            })
            .collect();
        let own = &devices[view.locate(socket_states.first_port).0].ports;
        let ports = (1..).zip(own).map(|(number, port)| {
            let flow =
                Flow { source: SocketAddr::new(port.address, UDP_PORT), destination: port.address };
            // No frame has this source, so the first one gets an origin of its own.
            let origin =
                (Label { source: u16::MAX, ..Label::default() }, Origin::new(number, flow, 0, 0));
            let reader = FrameReader::new(file.clone(), &socket_states.on(number).frames)?;
            Ok(Port { reader, offset: 0, origin })
        });
        Ok(Self {
            ports: ports.collect::<io::Result<_>>()?,
            writer: FrameWriter::new(view.shared_memory.clone(), file.clone(), owner)?,
            socket_states,
            host_ports,
            stalls: Stalls::default(),
            route: (Target::default(), SocketId::NONE),
            label: Label::default(),
            length: 0,
            room: 0,
            started: 0,
            last_committed: 0,
            held_ack: None,
            batch: 0,
        })
    }

    fn own_address(&self, port: u8) -> (usize, Gid) {
        let index = self.socket_states.first_port + usize::from(port) - 1;
        (index, self.host_ports[index].0)
    }

    /// Whether a target is a pipeline of this host. If so, packets go there until the next such call.
    #[inline]
    pub fn select(&mut self, target: &Target) -> bool {
        if *target != self.route.0 && !self.change_route(target) {
            return false;
        }
        // The host itself takes the packets for a range that no process has.
        self.length > 0 || self.socket_states.shared_memory[self.route.1].is_leased()
    }

    fn change_route(&mut self, target: &Target) -> bool {
        let (source, own) = self.own_address(target.port);
        let port = self.host_ports.iter().position(|&(address, _)| address == target.gid);
        let Some(port) = port.filter(|_| target.range != 0 && own.reaches(target.gid, true)) else {
            return false;
        };
        if !self.flush() {
            self.held_ack = None;
        }
        let (id, bell) = (
            SocketId::new(port, target.range),
            SocketId::new(self.host_ports[port].1, target.range),
        );
        self.writer.select(id, bell);
        let hop_limit = if target.hop_limit == 0 { DEFAULT_HOP_LIMIT } else { target.hop_limit };
        self.label = Label {
            source: source as u16,
            traffic_class: target.traffic_class,
            hop_limit,
            ..Label::default()
        };
        self.route = (*target, id);
        true
    }

    /// Whether a packet of this length can follow those that are committed.
    #[inline]
    fn joins(&self, length: usize) -> bool {
        let packet_length = usize::from(self.label.packet_length);
        self.last_committed == packet_length
            && length <= packet_length
            && self.length + length <= self.room
    }

    #[inline]
    pub fn start(&mut self, length: usize, urgent: bool) -> Result<&mut [u8], Refused> {
        if self.length == 0 || self.held_ack.is_some() || !self.joins(length) {
            // An ACK that is held leaves behind one packet, in its frame.
            if self.length > 0 {
                self.flush();
            }
            let ack = self.held_ack.map_or(0, |ack| ack.len());
            let Some(room) = self.writer.reserve(length + ack, urgent) else {
                return Err(self.refuse());
            };
            (self.room, self.label.packet_length) = (room, length as u16);
        }
        self.started = length;
        Ok(self.writer.bytes(self.length, length))
    }

    #[cold]
    fn refuse(&mut self) -> Refused {
        let (Target { gid, range, .. }, id) = self.route;
        debug_assert_eq!(id.0 % RANGES, range);
        self.stalls.refuse((gid, range), &self.socket_states.shared_memory[id]).0
    }

    #[inline]
    pub fn started(&mut self) -> &mut [u8] {
        self.writer.bytes(self.length, self.started)
    }

    #[inline]
    fn credit_mark(&self) -> Option<CreditMark> {
        Some(CreditMark { receiver: self.route.1, way: Self::WAY, position: self.writer.serial() })
    }

    #[inline]
    pub fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        if let Some(random) = damage {
            return self.commit_damaged(random);
        }
        (self.length, self.last_committed) = (self.length + self.started, self.started);
        self.credit_mark()
    }

    fn sealer(&self) -> Sealer {
        let (target, _) = self.route;
        let source = SocketAddr::new(self.own_address(target.port).1.ip(), UDP_PORT);
        Sealer::new(&Flow { source, destination: target.gid.ip() })
    }

    /// Sends the packet with its ICRC, and so in a frame of its own. If there is no room for that, it is lost.
    #[cold]
    fn commit_damaged(&mut self, random: u64) -> Option<CreditMark> {
        let mut packet = self.started().to_vec();
        self.sealer().seal(0, &mut packet);
        corrupt(&mut packet, random);
        self.flush();
        self.writer.reserve(packet.len(), true)?;
        self.writer.bytes(0, packet.len()).copy_from_slice(&packet);
        let (credit_mark, packet_length) = (self.credit_mark(), packet.len() as u16);
        self.writer
            .publish(packet.len(), transmute!(Label { packet_length, has_icrc: 1, ..self.label }));
        credit_mark
    }

    #[inline]
    pub fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        let (before, length) = (self.length, self.started);
        for _ in 0..most {
            if before == 0 || !self.joins(length) || !fill(self.writer.bytes(self.length, length)) {
                break;
            }
            self.length += length;
        }
        self.credit_mark().filter(|_| self.length != before)
    }

    /// Returns false if an ACK that was held must be tried again.
    #[inline]
    pub fn flush(&mut self) -> bool {
        if let Some(ack) = self.held_ack {
            return self.flush_with(ack);
        }
        if self.length > 0 {
            self.writer.publish(std::mem::take(&mut self.length), transmute!(self.label));
        }
        true
    }

    fn flush_with(&mut self, ack: [u8; ACK_LEN]) -> bool {
        self.held_ack = None;
        match self.start(ACK_LEN, true) {
            Ok(packet) => packet.copy_from_slice(&ack),
            Err(Refused::Lost(_)) => return true,
            Err(Refused::Full(_)) => {
                self.held_ack = Some(ack);
                return false;
            }
        }
        self.length += ACK_LEN;
        self.flush()
    }

    /// If all that is committed is one ACK, keeps it back. Returns its target, and the ACK as UDP would carry it.
    pub fn hold_ack(&mut self) -> Option<(Target, [u8; ACK_LEN])> {
        if self.length != ACK_LEN || self.held_ack.is_some() {
            return None;
        }
        let mut ack = *self.writer.bytes(0, ACK_LEN).first_chunk()?;
        self.sealer().seal(0, &mut ack);
        (self.length, self.held_ack) = (0, Some(ack));
        Some((self.route.0, ack))
    }

    pub fn fate(&mut self, CreditMark { receiver, position, .. }: CreditMark) -> Fate {
        let socket_state = &self.socket_states.shared_memory[receiver];
        match socket_state.has_reader() {
            true if self.writer.is_unconsumed(receiver, position) => Fate::Unread,
            true if socket_state.is_backlogged() => Fate::Backlogged,
            _ => Fate::Settled,
        }
    }

    /// Begins a batch. Returns whether frames may be left after it.
    #[inline]
    pub fn fetch(&mut self) -> bool {
        let mut more = false;
        for (number, port) in (1..).zip(&mut self.ports) {
            let socket_state = self.socket_states.on(number);
            // While older frames are left it finds no new ones, so it must be called again.
            more |= port.reader.backlog() > 0;
            let lost = port.reader.fill(&socket_state.frames);
            if lost > 0 {
                socket_state.add(Counter::Malformed, lost.into());
            }
            more |= port.reader.backlog() > 1;
            port.open_frame(number, &self.host_ports, &self.socket_states);
        }
        self.batch = BATCH;
        more
    }

    #[inline]
    pub fn peek(&self) -> Option<Arrival<'_>> {
        if self.batch == 0 {
            return None;
        }
        self.ports.iter().find_map(|port| {
            let Label { packet_length, .. } = transmute!(port.reader.frame()?.label);
            let rest = &port.reader.bytes()[port.offset..];
            let (bytes, followers) = rest.split_at(rest.len().min(packet_length.into()));
            Some(Arrival { origin: &port.origin.1, id: 0, bytes, followers })
        })
    }

    /// Moves past a packet and some of its followers. Returns false if it had none.
    #[inline]
    pub fn consume(&mut self, followers: usize) -> bool {
        if self.batch == 0 {
            return false;
        }
        for (number, port) in (1..).zip(&mut self.ports) {
            let Some(&frame) = port.reader.frame() else { continue };
            let Label { packet_length, .. } = transmute!(frame.label);
            port.offset += (1 + followers) * usize::from(packet_length);
            if port.offset >= frame.length {
                port.reader.pass();
                port.offset = 0;
                port.open_frame(number, &self.host_ports, &self.socket_states);
                self.batch = self.batch.saturating_sub(frame.length.max(1024));
            }
            return true;
        }
        false
    }

    /// Gives senders back the room of what was consumed.
    #[inline]
    pub fn credit(&mut self) {
        for (number, port) in (1..).zip(&mut self.ports) {
            port.reader.consume(&self.socket_states.on(number).frames);
        }
    }

    /// Whether an arriving frame wakes the thread. Returns whether any is waiting already.
    pub fn set_interrupts(&mut self, enabled: bool) -> bool {
        (1..).zip(&self.ports).fold(false, |waiting, (number, port)| {
            let ticket = self.socket_states.on(number).frames.set_masked(!enabled);
            waiting | !port.reader.has_passed(ticket)
        })
    }
}

impl Port {
    /// Works out the origin of the oldest frame, and passes over those whose labels make no sense.
    #[inline]
    fn open_frame(
        &mut self,
        number: u8,
        host_ports: &[(Gid, usize)],
        socket_states: &SocketStates,
    ) {
        while let Some(frame) = self.reader.frame() {
            let label: Label = transmute!(frame.label);
            let (has_packets, addressing) =
                (label.packet_length > 0, Label { packet_length: 0, ..label });
            let destination = self.origin.1.flow.destination;
            if has_packets && addressing == self.origin.0 {
                return;
            } else if has_packets
                && let Some((source, _)) = host_ports.get(usize::from(label.source))
                && source.ip().is_ipv4() == destination.is_ipv4()
            {
                let flow = Flow { source: SocketAddr::new(source.ip(), UDP_PORT), destination };
                let origin = Origin::new(number, flow, label.traffic_class, label.hop_limit);
                self.origin = (addressing, Origin { has_icrc: label.has_icrc != 0, ..origin });
                return;
            }
            socket_states.on(number).add(Counter::Malformed, 1);
            self.reader.pass();
        }
    }
}
