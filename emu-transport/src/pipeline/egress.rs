//! The way out: the core's [`Wire`], on a [`Link`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use emu_core::device::Device;
use emu_core::fault::Installed;
use emu_core::nic::{Paused, Wire};
use emu_core::qp::AddressVector;
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Qpn, Time};
use emu_core::wire::{BTH_LEN, Bth, Header, ICRC_LEN, Kind, Position};

use super::tap::{Instruments, Tap};
use crate::link::{Bottleneck, Link, Receipt, Refused, Target};
use crate::multicast::Member;
use crate::shared_memory::{SocketId, SocketStates};
use crate::trace::{Act, Tracer};

/// The window where flow control covers the path. It only bounds what one loss makes us resend.
const LOSSLESS_WINDOW: u32 = 1024;
const ACK_INTERVAL: u32 = 16;

/// The packet that was started last.
#[derive(Clone, Copy, Default)]
struct Started {
    port: u8,
    length: usize,
    lost: Option<Dropped>,
    multicast: bool,
    /// Only of a MIDDLE packet, which a run may follow.
    bth: [u8; BTH_LEN],
}

pub(super) struct Egress {
    pub link: Box<dyn Link>,
    /// There is one only while there are faults or a capture, or after a multicast.
    pub tap: Option<Tap>,
    instruments: Instruments,
    members: Arc<[Member]>,
    /// The device, and its place among its host's.
    device: (usize, Device),
    socket_states: SocketStates,
    /// The last packet's path, and where that led.
    aim: Option<(AddressVector, Target)>,
    /// The socket of that target, if it is on this host.
    target_socket: Option<SocketId>,
    started: Started,
    /// Takes the payload of a packet that goes nowhere.
    void: Vec<u8>,
    /// How many packets have been committed.
    pub packets: u64,
    /// For the last of them.
    pub receipt: Option<Receipt>,
    /// What last refused a packet, and whether that was an ACK.
    pub blocked: (Bottleneck, bool),
    /// How many QPs share the window to other hosts.
    pub senders: u32,
    /// The last packet that could not leave, until it is noted.
    pub unsent: Option<(AddressVector, Dropped)>,
}

impl Egress {
    pub fn new(
        link: Box<dyn Link>,
        device: (usize, Device),
        instruments: Instruments,
        socket_states: SocketStates,
    ) -> Self {
        Self {
            link,
            tap: None,
            members: Arc::default(),
            instruments,
            device,
            socket_states,
            aim: None,
            target_socket: None,
            started: Started::default(),
            void: Vec::new(),
            packets: 0,
            receipt: None,
            blocked: (Bottleneck(0), false),
            senders: 0,
            unsent: None,
        }
    }

    /// Takes up a new state of the ports, the rules for packets, and the members of groups.
    pub fn follow(&mut self, device: Device, rules: Vec<Installed>, members: Arc<[Member]>) {
        (1..)
            .zip(device.ports())
            .for_each(|(number, port)| self.link.set_rate(number, port.rate()));
        (self.device.1, self.members) = (device, members.clone());
        self.aim = None;
        if !rules.is_empty() || self.instruments.recorder.is_some() || self.deadline().is_some() {
            let tap = self.open_tap();
            (tap.rules, tap.members) = (rules, members);
        } else {
            self.tap = None;
        }
    }

    fn open_tap(&mut self) -> &mut Tap {
        self.tap.get_or_insert_with(|| {
            let gids = self.device.1.ports().iter().map(|port| port.address).collect();
            let mut tap =
                Tap::new(self.instruments.clone(), self.device.0, gids, self.socket_states.clone());
            tap.members = self.members.clone();
            tap
        })
    }

    /// Looks up where a path leads, and keeps that for the packets that follow.
    fn aim_at(&mut self, path: &AddressVector, range: u32) -> Result<Target, Dropped> {
        let hop = self.device.1.next_hop(path)?;
        let target = Target {
            port: path.port,
            gid: hop.address,
            range,
            traffic_class: path.traffic_class,
            hop_limit: hop.hop_limit,
        };
        self.aim = Some((*path, target));
        self.target_socket =
            self.socket_states.of_peer(&self.device.1.subnet, target.gid, range).map(|(id, _)| id);
        Ok(target)
    }

    /// The process on this host that the last packet was for, and a number that changes as it reads.
    pub fn last_receiver(&self) -> Option<(u32, u64)> {
        let socket_state = self.socket_states.shared_memory.get(self.target_socket?)?;
        Some((socket_state.reader.load(Acquire), socket_state.credited.load(Acquire)))
    }

    /// Whether the QP that a UC or UD packet is for asks its senders to wait, and can end that wait.
    #[inline]
    fn is_starved(&mut self, target: &Target, qpn: Qpn) -> bool {
        self.target_socket.and_then(|id| self.socket_states.shared_memory.get(id)).is_some_and(
            |socket_state| {
                socket_state.pauses_senders(qpn)
                    && !socket_state.stalled.load(Acquire)
                    && self.link.stopped_peer(target.gid, target.range).is_none()
            },
        )
    }

    /// How many full packets may be on a path, unless flow control covers it.
    fn shared_window(&self, path: &AddressVector) -> Option<u32> {
        self.link.window(path.port, self.device.1.resolve(path)?.address)
    }

    /// When a packet that a fault holds is to leave.
    pub fn deadline(&self) -> Option<Time> {
        self.tap.as_ref()?.deadline()
    }

    /// Sends what is queued and due. Returns false if some must be tried again later.
    pub fn flush(&mut self) -> bool {
        let released = self.tap.as_mut().is_none_or(|tap| {
            let now = self.link.now();
            tap.release(&mut *self.link, now).is_ok()
        });
        self.link.flush() && released
    }

    /// Sends what faults hold, early: on a real network it would arrive after we had gone.
    pub fn release_all(&mut self) {
        if let Some(tap) = &mut self.tap {
            let _ = tap.release(&mut *self.link, Time(u64::MAX));
        }
        self.link.flush();
    }

    fn count(&mut self, port: u8, packets: u64, length: usize) {
        self.socket_states.on(port).count_sent(
            Some(self.socket_states.lane()),
            self.started.multicast,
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
        let range = crate::range_of(header.bth.dest_qp);
        let target = match self.aim {
            Some((aimed, target)) if aimed == *path && target.range == range => Ok(target),
            _ => self.aim_at(path, range),
        };
        let (length, urgent) = (header.packet_len(payload), header.operation().kind() == Kind::Ack);
        let is_reliable = header.bth.opcode.service.is_reliable();
        if !is_reliable && target.is_ok_and(|target| self.is_starved(&target, header.bth.dest_qp)) {
            self.blocked = (Bottleneck::starved(header.bth.dest_qp), false);
            return Err(Paused);
        }
        let multicast = header.bth.dest_qp == Qpn::MULTICAST && path.dgid.is_multicast();
        if multicast {
            self.open_tap();
        }
        let is_middle = header.operation().position() == Position::Middle;
        let bth = if is_middle { header.bth.to_bytes(0) } else { [0; BTH_LEN] };
        self.started = Started { port: path.port, length, lost: None, multicast, bth };
        if let (Err(reason), Some(tap)) = (target, &self.tap) {
            Tracer::new(&self.instruments, &self.device.1)
                .add(tap.source.qpn, || Act::Unsent(*header, payload, reason));
        }
        let started = match (target, &mut self.tap) {
            (Err(dropped), _) => Err(Refused::Lost(dropped)),
            (Ok(target), Some(tap)) => {
                tap.start(&mut *self.link, target, header, payload).map_err(Refused::Full)
            }
            (Ok(target), None) => {
                self.link.start(&target, length, urgent).map(|packet| header.emit(payload, packet))
            }
        };
        match started {
            Ok(payload) => Ok(payload),
            // Losing it would spend a retry once the process goes on. An ACK cannot wait, since the
            // pipeline's completions wait for it.
            Err(Refused::Lost(Dropped::ReceiverStopped))
                if is_reliable
                    && !urgent
                    && let Some(id) = self.target_socket
                    && !self.socket_states.shared_memory[id].stalled.load(Acquire) =>
            {
                self.blocked = (Bottleneck::stopped(id), false);
                Err(Paused)
            }
            Err(Refused::Lost(reason)) => {
                (self.started.lost, self.unsent) = (Some(reason), Some((*path, reason)));
                self.void.resize(payload, 0);
                Ok(&mut self.void)
            }
            Err(Refused::Full(bottleneck)) => {
                self.blocked = (bottleneck, urgent);
                Err(Paused)
            }
        }
    }

    fn commit(&mut self) {
        let Started { port, length, lost, .. } = self.started;
        self.receipt = None;
        if let Some(reason) = lost {
            self.packets += 1;
            return self.socket_states.note(port, Note::Dropped(reason));
        }
        self.receipt = match &mut self.tap {
            Some(tap) => tap.commit(&mut *self.link),
            None => self.link.commit(),
        };
        self.count(port, 1, length);
    }

    fn repeat(&mut self, most: u32, mut fill: impl FnMut(&mut [u8]) -> Option<bool>) -> u32 {
        let (Started { port, length, lost: None, mut bth, .. }, None) = (self.started, &self.tap)
        else {
            return 0;
        };
        let mut count = 0;
        let receipt = self.link.repeat(most, &mut |packet| {
            let Some(ack_request) = fill(&mut packet[BTH_LEN..length - ICRC_LEN]) else {
                return false;
            };
            Bth::step(&mut bth, ack_request);
            packet[..BTH_LEN].copy_from_slice(&bth);
            count += 1;
            true
        });
        self.receipt = receipt.or(self.receipt);
        self.count(port, count.into(), length);
        count
    }

    fn window(&self, path: &AddressVector) -> u32 {
        self.shared_window(path)
            .map_or(LOSSLESS_WINDOW, |window| (window / self.senders.max(1)).max(2))
    }

    fn ack_interval(&self, path: &AddressVector) -> u32 {
        // Reading an ACK from a socket costs as much as sending a full packet.
        let is_sparing = self.link.has_thread() && self.shared_window(path).is_none();
        if is_sparing { LOSSLESS_WINDOW / 4 } else { ACK_INTERVAL }
    }

    fn read_limit(&self, path: &AddressVector) -> u32 {
        self.shared_window(path).map_or(u32::MAX, |window| window / 2)
    }
}
