//! QP 1, which carries the connection manager's messages. Its packets meet the same faults,
//! capture and counters as a pipeline's.

use std::net::SocketAddr;
use std::sync::Arc;

use emu_core::cm::{Envelope, GSI_QKEY, GSI_QPN, Place};
use emu_core::counter::Counter;
use emu_core::fault::Installed;
use emu_core::mad::{MAD_LEN, Mad};
use emu_core::port::{Port, PortState};
use emu_core::reason::{Dropped, Note};
use emu_core::types::{Gid, Psn, Time};
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Deth, Header, IpHeader, Operation, Packet, Service, UDP_PORT};

use crate::link::{Arrival, DEFAULT_HOP_LIMIT, Link, Receipt, Refused, Target};
use crate::pipeline::{Instruments, Source, Tap};
use crate::shared_memory::{SocketId, SocketStates};
use crate::view::HostView;

/// A sealed packet, for the driver to send.
pub(crate) struct Parcel {
    /// The host's number for the port that it leaves from.
    pub port: usize,
    pub flow: Flow,
    pub traffic_class: u8,
    pub bytes: Vec<u8>,
}

/// A link that only collects one device's packets.
struct Postbox {
    now: Time,
    first_port: usize,
    /// Of all the host's ports.
    addresses: Vec<Gid>,
    parcels: Vec<Parcel>,
}

impl Link for Postbox {
    fn now(&self) -> Time {
        self.now
    }

    fn start(&mut self, target: &Target, length: usize, _: bool) -> Result<&mut [u8], Refused> {
        let port = self.first_port + usize::from(target.port) - 1;
        if !self.addresses[port].reaches(target.gid, self.addresses.contains(&target.gid)) {
            return Err(Refused::Lost(Dropped::Unroutable(target.gid)));
        }
        let flow = Flow {
            source: SocketAddr::new(self.addresses[port].ip(), UDP_PORT),
            destination: target.gid.ip(),
        };
        self.parcels.push(Parcel {
            port,
            flow,
            traffic_class: target.traffic_class,
            bytes: vec![0; length],
        });
        Ok(self.last_packet())
    }

    fn commit(&mut self) -> Option<Receipt> {
        let parcel = self.parcels.last_mut()?;
        Sealer::new(&parcel.flow).seal(0, &mut parcel.bytes);
        None
    }

    fn last_packet(&mut self) -> &mut [u8] {
        self.parcels.last_mut().map(|parcel| &mut parcel.bytes[..]).unwrap_or_default()
    }

    fn fetch(&mut self) -> bool {
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        None
    }

    fn consume(&mut self, _: usize) {}

    fn wake_at(&mut self, _: Time, _: Option<Time>) {}
}

pub(super) struct GsiQp {
    view: Arc<HostView>,
    /// By device.
    outlets: Vec<(Tap, Postbox)>,
    psn: Psn,
}

impl GsiQp {
    pub fn new(view: Arc<HostView>, instruments: &Instruments) -> Self {
        let outlets = view.info.devices.iter().enumerate().map(|(index, device)| {
            let (first_port, addresses) = (device.first_port, view.addresses());
            let socket_states =
                SocketStates { shared_memory: view.shared_memory.clone(), first_port, range: 0 };
            let mut tap = Tap::new(
                instruments.clone(),
                index,
                addresses[device.port_numbers()].into(),
                socket_states,
            );
            tap.source = Source { qpn: GSI_QPN, ordinal: u64::MAX, ..Source::default() };
            (tap, Postbox { now: Time(0), first_port, addresses, parcels: Vec::new() })
        });
        Self { outlets: outlets.collect(), view, psn: Psn::new(0) }
    }

    pub fn follow(&mut self, rules: &[Installed]) {
        self.outlets.iter_mut().for_each(|(tap, _)| tap.rules = rules.into());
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
    pub fn send(&mut self, now: Time, ports: &[Port], envelope: Envelope, mad: &Mad) {
        let Envelope { place, peer, pkey, traffic_class } = envelope;
        let (tap, postbox) = &mut self.outlets[place.device];
        let index = postbox.first_port + usize::from(place.port) - 1;
        let socket_state = &self.view.shared_memory[SocketId::new(index, 0)];
        if ports[index].state != PortState::Active {
            return socket_state
                .add(Note::Dropped(Dropped::NotSending(ports[index].state)).counter(), 1);
        }
        let mut header = Header::new(Service::Ud, Operation::SendOnly, GSI_QPN, self.psn);
        (header.bth.pkey, header.deth) = (pkey, Deth { qkey: GSI_QKEY, source_qp: GSI_QPN });
        (postbox.now, self.psn) = (now, self.psn.plus(1));
        let target = Target {
            port: place.port,
            gid: peer,
            range: 0,
            traffic_class,
            hop_limit: DEFAULT_HOP_LIMIT,
        };
        if let Ok(payload) = tap.start(postbox, target, &header, MAD_LEN) {
            payload.copy_from_slice(mad);
            tap.commit(postbox);
            socket_state.count_sent(None, false, 1, header.packet_len(MAD_LEN));
            socket_state.add(Counter::CmSent, 1);
        }
    }

    /// When a packet that a fault holds is to leave.
    pub fn deadline(&self) -> Option<Time> {
        self.outlets.iter().filter_map(|(tap, _)| tap.deadline()).min()
    }

    /// The packets that are due.
    pub fn take(&mut self, now: Time) -> Vec<Parcel> {
        let due = self.outlets.iter_mut().flat_map(|(tap, postbox)| {
            postbox.now = now;
            // A postbox is never full.
            let _ = tap.release(postbox, now);
            std::mem::take(&mut postbox.parcels)
        });
        due.collect()
    }
}
