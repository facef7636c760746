//! The two handles that a rule is written against, and what is known of the device behind them.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use emu_agent::protocol::{FORMAT, Feature, Hello, Order, QpType, Reply};
use emu_core::counter::Counter;
use emu_core::types::Mtu;
use emu_teach::judge::{ack_timeout, check_address};
use emu_transport::net::udp::PlainSocket;
use emu_transport::sim::Delivery;

use crate::bench::Verb;

/// The implementation under test, as far as orders reach it. An error says how its agent has failed.
pub(crate) trait Device {
    fn order(&mut self, order: &Order) -> Result<Reply, String>;

    /// Only the simulator has these to show.
    fn counter(&self, _: Counter) -> Option<u64> {
        None
    }
}

/// The tester's port, and its clock.
pub(crate) trait Wire {
    fn address(&self) -> IpAddr;
    fn now(&self) -> Duration;
    fn send(&mut self, packet: &Delivery) -> std::io::Result<()>;
    /// The next packet, if one comes within `limit`. It may give up sooner.
    fn receive(&mut self, limit: Duration) -> std::io::Result<Option<Delivery>>;

    /// How many packets the port has had no room for.
    fn overflows(&self) -> u64 {
        0
    }
}

/// UDP port 4791, on the real clock.
pub(crate) struct UdpWire {
    socket: PlainSocket,
    epoch: Instant,
}

impl UdpWire {
    pub fn bind(address: IpAddr) -> std::io::Result<Self> {
        Ok(Self { epoch: Instant::now(), socket: PlainSocket::bind(address)? })
    }
}

impl Wire for UdpWire {
    fn address(&self) -> IpAddr {
        self.socket.address()
    }

    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn send(&mut self, packet: &Delivery) -> std::io::Result<()> {
        self.socket.send(packet.flow.destination, packet.traffic_class, &packet.bytes)
    }

    fn receive(&mut self, limit: Duration) -> std::io::Result<Option<Delivery>> {
        self.socket.receive(limit, self.epoch)
    }

    fn overflows(&self) -> u64 {
        self.socket.overflows()
    }
}

/// What an agent has said of its device, once that has been checked.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub name: String,
    pub address: IpAddr,
    /// From the smallest, and never empty.
    pub mtus: Vec<Mtu>,
    pub max_rd_atomic: u8,
    pub features: Vec<Feature>,
    /// The features that this release does not know.
    pub unknown: Vec<String>,
}

/// The services, from the one that shows the most.
const SERVICES: [(Feature, QpType); 3] =
    [(Feature::Rc, QpType::Rc), (Feature::Uc, QpType::Uc), (Feature::Ud, QpType::Ud)];

impl Offer {
    /// Each service that it has, with each of its operations that the service carries.
    pub fn uses(&self) -> impl Iterator<Item = (QpType, Verb)> {
        let services = SERVICES.into_iter().filter(|(feature, _)| self.features.contains(feature));
        let pairs = services.flat_map(|(_, kind)| Verb::ALL.map(|verb| (kind, verb)));
        pairs.filter(|&(kind, verb)| self.features.contains(&verb.feature) && verb.suits(kind))
    }
}

impl TryFrom<Hello> for Offer {
    type Error = String;

    fn try_from(hello: Hello) -> Result<Self, String> {
        let Hello { format, name, address, mtus: sizes, max_rd_atomic, features: names } = hello;
        let address = address.to_canonical();
        let mtus: Vec<_> =
            Mtu::ALL.into_iter().filter(|mtu| sizes.contains(&mtu.bytes())).collect();
        let named = |name: &String| Feature::ALL.iter().copied().find(|each| each.name() == name);
        let features: Vec<_> = names.iter().filter_map(named).collect();
        let unknown = names.into_iter().filter(|name| named(name).is_none()).collect();
        if format != FORMAT {
            return Err(format!("it has format {format}, and this rdma-emu reads format {FORMAT}"));
        } else if mtus.is_empty() || mtus.len() != sizes.len() {
            return Err(format!(
                "its \"mtus\" are {sizes:?}: list some of 256, 512, 1024, 2048 and 4096"
            ));
        } else if ![Feature::Requester, Feature::Responder]
            .iter()
            .any(|role| features.contains(role))
        {
            return Err("its \"features\" have neither \"requester\" nor \"responder\"".into());
        }
        check_address(address).map_err(|why| format!("its {why}"))?;
        let max_rd_atomic = max_rd_atomic.max(1);
        let offer = Self { name, address, mtus, max_rd_atomic, features, unknown };
        if offer.uses().next().is_none() {
            let pairs = r#""rc" with "write", "send", "read" or "atomic", "uc" with "write" or "send", or "ud" with "send""#;
            return Err(format!("its \"features\" need a service and an operation: {pairs}"));
        }
        Ok(offer)
    }
}

/// How long the tester waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    /// The user's `--timeout-scale`.
    pub scale: f64,
    /// How long a packet takes to come, after a post or a request.
    pub round_trip: Duration,
    /// How long a packet takes to show as a completion, or in the memory.
    pub completion_delay: Duration,
}

/// The lowest code from `least` on whose timeout lasts this long, or else the highest.
pub(crate) fn timeout_code(least: u8, time: Duration) -> u8 {
    (least..31).find(|&code| ack_timeout(code) >= time).unwrap_or(31)
}

impl Pace {
    /// For a device whose delays have not been measured.
    pub fn new(scale: f64) -> Self {
        Self { scale, round_trip: Duration::ZERO, completion_delay: Duration::ZERO }
    }

    fn delay(self) -> Duration {
        self.round_trip.max(self.completion_delay)
    }

    /// For what must come. Only a failure takes all of it.
    pub fn patience(self) -> Duration {
        Duration::from_secs(2).mul_f64(self.scale) + 8 * self.delay()
    }

    /// For what must not.
    pub fn quiet(self) -> Duration {
        Duration::from_millis(15).mul_f64(self.scale).max(3 * self.delay())
    }

    /// The code of a timer that must fire, but not before the tester's answer has come: 268 ms, and
    /// more for a slow device. The scale counts only up to 16, since a simulator's own timers are as
    /// slow as it is.
    pub fn answerable_timeout(self) -> u8 {
        timeout_code(16, ack_timeout(16).mul_f64(self.scale.min(16.0)).max(8 * self.delay()))
    }

    /// The code of one that must never fire: 69 s, and more for a slow device.
    pub fn endless_timeout(self) -> u8 {
        timeout_code(24, ack_timeout(24).mul_f64(self.scale).max(256 * self.delay()))
    }
}

/// Everything that lasts from one rule to the next.
pub(crate) struct Rig {
    pub device: Box<dyn Device>,
    pub wire: Box<dyn Wire>,
    pub offer: Offer,
    pub pace: Pace,
    /// The QP numbers that the tester has claimed. Each case has a new one, so that a late packet of
    /// an earlier case can be told.
    pub claimed: std::ops::Range<u32>,
    /// The device is our own on the virtual clock, and is held to its own choices and exact times.
    pub is_exact: bool,
}
