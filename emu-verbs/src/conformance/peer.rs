//! The scripted end of a connection.

use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire;
use emu_core::wire::icrc::Sealer;

use super::Packet;
use crate::{Endpoint, Gid, Psn, Qpn, QueuePair, Result, Service, Simulation};

/// A port on a simulated network whose packets a test reads and writes.
#[derive(Clone, Debug)]
pub struct Peer {
    simulation: Simulation,
    gid: Gid,
    service: Service,
    /// The port and QP that it sends to.
    facing: (Gid, Qpn),
}

impl Peer {
    /// The number of the QP that a peer claims to be.
    pub const QPN: Qpn = Qpn::new(0x12_3456);

    /// A peer that sends to `qp`, at its device's first port.
    pub fn facing(simulation: &Simulation, qp: &QueuePair) -> Result<Self> {
        Self::new(simulation, qp.service(), qp.endpoint().gid, qp.qpn())
    }

    /// A peer, on a new address, that sends to any port and QP.
    pub fn new(simulation: &Simulation, service: Service, gid: Gid, qpn: Qpn) -> Result<Self> {
        let own = simulation.0.add_raw_port(gid.ip().is_ipv6())?.into();
        Ok(Self { simulation: simulation.clone(), gid: own, service, facing: (gid, qpn) })
    }

    /// Its address.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// What to connect a QP to, if the script's first request will have this PSN.
    pub fn endpoint(&self, psn: Psn) -> Endpoint {
        Endpoint::new(self.gid, Self::QPN, psn)
    }

    /// Sends a packet. It arrives once the simulation next runs, after those sent before it.
    pub fn send(&self, packet: Packet) {
        self.inject(
            packet.traffic_class.unwrap_or(0),
            packet.encode(self.service, self.facing.1),
            true,
        );
    }

    /// Sends any UDP payload. With `seal`, its last four bytes are replaced by its ICRC.
    pub fn send_bytes(&self, bytes: &[u8], seal: bool) {
        self.inject(0, bytes.to_vec(), seal);
    }

    fn inject(&self, traffic_class: u8, bytes: Vec<u8>, seal: bool) {
        self.simulation.0.inject((self.gid.ip(), self.facing.0.ip()), traffic_class, bytes, seal);
    }

    /// The next packet and when it arrived, if one comes within `time`. The clock stops there.
    ///
    /// # Panics
    /// If what comes is malformed, or has a wrong ICRC.
    #[track_caller]
    pub fn receive(&self, time: Duration) -> Option<(Duration, Packet)> {
        let network = &self.simulation.0;
        let deadline = network.now() + time;
        let delivery = loop {
            match network.take_raw(self.gid.ip()) {
                Some(delivery) => break delivery,
                None => network.step(Some(deadline)).then_some(())?,
            }
        };
        assert_eq!(
            Sealer::new(&delivery.flow).verify(0, &delivery.bytes),
            Some(0),
            "a packet has a wrong ICRC"
        );
        let packet = wire::Packet::parse(&delivery.bytes)
            .unwrap_or_else(|error| panic!("a packet is malformed: {error}"));
        Some((
            delivery.time - Time(0),
            Packet::decode(&packet)
                .traffic_class(delivery.traffic_class)
                .hop_limit(delivery.hop_limit),
        ))
    }

    /// Asserts that the next packet has come by now and is this one. Returns it whole.
    #[track_caller]
    pub fn expect(&self, expected: Packet) -> Packet {
        self.next_is(Duration::ZERO, &expected).1
    }

    /// Asserts that the next packet is this one, and comes exactly `time` from now.
    #[track_caller]
    pub fn expect_after(&self, time: Duration, expected: Packet) -> Packet {
        let due = self.simulation.now() + time;
        let (arrived, found) = self.next_is(time, &expected);
        assert!(
            arrived == due,
            "expected {} at {due:?}, but it came at {arrived:?}",
            expected.describe()
        );
        found
    }

    /// Asserts that no packet has come, or comes while `time` passes.
    #[track_caller]
    pub fn expect_silence(&self, time: Duration) {
        if let Some((arrived, found)) = self.receive(time) {
            panic!("expected silence, but at {arrived:?} came {}", found.describe());
        }
    }

    #[track_caller]
    fn next_is(&self, time: Duration, expected: &Packet) -> (Duration, Packet) {
        let Some((arrived, found)) = self.receive(time) else {
            panic!(
                "expected {}, but nothing came by {:?}",
                expected.describe(),
                self.simulation.now()
            );
        };
        if let Some(field) = expected.difference(&found) {
            panic!(
                "at {arrived:?} the {field} differs\nexpected {}\n   found {}",
                expected.describe(),
                found.describe()
            );
        }
        (arrived, found)
    }
}
