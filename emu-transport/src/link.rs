//! What a pipeline needs from the network beneath it.

use std::sync::Arc;
use std::time::Duration;

use emu_core::diagnosis::NetStats;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Qpn, Time};
use emu_core::wire::IpHeader;
use emu_core::wire::icrc::{Flow, Sealer};

use crate::scheduling::{ProcFs, Scheduler};
use crate::shared_memory::SocketId;

/// Where a packet is going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Target {
    /// The local port, counted from 1.
    pub port: u8,
    pub gid: Gid,
    /// The range of the destination QP's number.
    pub range: u32,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

/// Names the buffer that a paused sender is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bottleneck(pub u32);

impl Bottleneck {
    /// The full socket of a process that is stopped.
    pub fn stopped(socket_state: SocketId) -> Self {
        Self(1 << 30 | socket_state.0)
    }

    /// A QP that has too many packets waiting for receives.
    pub fn starved(qpn: Qpn) -> Self {
        Self(1 << 29 | qpn.get())
    }
}

/// Why a link does not take a packet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refused {
    /// Not now.
    Full(Bottleneck),
    /// It would never arrive.
    Lost(Dropped),
}

/// Lets a sender ask later whether its packet has been read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    pub buffer: Bottleneck,
    pub position: u64,
}

/// What a receiver on the same host has done with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Its process has yet to read it.
    Unread,
    /// It has been read, but the receiver is behind with its responses.
    Backlogged,
    /// There is no reason to wait longer.
    Settled,
}

/// Where a datagram came from, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    /// The local port, counted from 1.
    pub port: u8,
    pub flow: Flow,
    pub sealer: Sealer,
    /// What all its packets share: there is no ID or length in it.
    pub ip: IpHeader,
}

impl Origin {
    pub fn new(port: u8, flow: Flow, traffic_class: u8, hop_limit: u8) -> Self {
        let mut ip = IpHeader::new(flow.source.ip().into(), flow.destination.into());
        (ip.traffic_class, ip.hop_limit) = (traffic_class, hop_limit);
        Self { port, flow, sealer: Sealer::new(&flow), ip }
    }

    /// The IPv4 ID with which a packet's ICRC holds. Solving for it weakens the check, so from
    /// loopback only the IDs count that a local socket can send.
    #[inline]
    pub fn verify(&self, likeliest: u16, packet: &[u8]) -> Option<u16> {
        let id = self.sealer.verify(likeliest, packet)?;
        (id < MAX_SEGMENTS || !self.flow.source.ip().is_loopback()).then_some(id)
    }
}

/// A UDP payload that has arrived.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub origin: &'a Origin,
    /// The likeliest IPv4 ID.
    pub id: u16,
    pub bytes: &'a [u8],
    /// The later packets of its datagram. All but the last are of its length.
    pub followers: &'a [u8],
}

impl<'a> Arrival<'a> {
    /// One that came alone.
    pub fn new(origin: &'a Origin, id: u16, bytes: &'a [u8]) -> Self {
        Self { origin, id, bytes, followers: &[] }
    }

    #[inline]
    pub fn ip_header(&self) -> IpHeader {
        let mut ip = self.origin.ip;
        (ip.id, ip.payload_length) = (self.id, (self.bytes.len() + UDP_LEN) as u16);
        ip
    }
}

/// The length of a UDP header.
pub(crate) const UDP_LEN: usize = 8;

/// What Linux sends with when a path gives no hop limit.
pub(crate) const DEFAULT_HOP_LIMIT: u8 = 64;
/// The most packets in one segmented send, and so the bound on IPv4 IDs from a sender like us.
pub(crate) const MAX_SEGMENTS: u16 = 64;

/// One pipeline's connection to the network. The provided methods suit a link that is lossless
/// by itself and has no thread behind it.
pub(crate) trait Link: Send {
    fn now(&self) -> Time;

    /// Returns the place for a packet of `length` bytes. One that is not committed is not sent.
    /// Room is reserved for `urgent` ones: ACKs and NAKs.
    fn start(&mut self, target: &Target, length: usize, urgent: bool)
    -> Result<&mut [u8], Refused>;
    /// Adds the ICRC to the packet that was started last, and queues it.
    fn commit(&mut self) -> Option<Receipt>;
    /// The packet that has just been committed, for a fault to damage.
    fn last_packet(&mut self) -> &mut [u8];
    /// Queues up to `most` more packets of the last one's target and length, if that is cheap.
    /// `fill` writes each, or ends the run. Returns the last one's receipt.
    fn repeat(&mut self, _most: u32, _fill: &mut dyn FnMut(&mut [u8]) -> bool) -> Option<Receipt> {
        None
    }
    /// Sends what is queued. Returns false if some must be tried again later.
    fn flush(&mut self) -> bool {
        true
    }

    /// If all that is queued is one ACK, keeps it to leave with the next flush, and returns true.
    /// It is sent even if the process dies first.
    fn hold_ack(&mut self) -> bool {
        false
    }

    /// Reads more packets, once all before have been consumed. Returns whether others may wait.
    fn fetch(&mut self) -> bool;
    /// The oldest packet that has been fetched and not consumed.
    fn peek(&self) -> Option<Arrival<'_>>;
    /// Is done with it, and with so many of its followers.
    fn consume(&mut self, followers: usize);

    /// Tells senders that what was consumed has been answered, or that answers are `owing`.
    fn acknowledge(&mut self, _owing: bool) {}

    /// How many full packets may be on their way to `gid`, unless flow control covers it.
    fn window(&self, _port: u8, _gid: Gid) -> Option<u32> {
        None
    }
    fn fate(&mut self, _receipt: Receipt) -> Fate {
        Fate::Settled
    }

    /// The source of the facts about threads and processes.
    fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(ProcFs)
    }
    /// The process that has this range of QP numbers at `gid`, if it is in sight and is stopped.
    fn stopped_peer(&mut self, _gid: Gid, _range: u32) -> Option<u32> {
        None
    }
    /// The counts for the path from a port to `gid`. Reading them is slow, so they may be up to `max_age` old.
    fn net_stats(&mut self, _port: u8, _gid: Gid, _max_age: Duration) -> NetStats {
        NetStats::default()
    }

    /// Has the pipeline run no later than `deadline`.
    fn wake_at(&mut self, now: Time, deadline: Option<Time>);
    /// Gives a port, counted from 1, its rate in bits a second.
    fn set_rate(&mut self, _port: u8, _rate: u64) {}

    /// Whether waking is costly, because it wakes a thread.
    fn has_thread(&self) -> bool {
        false
    }
    /// Whether an arriving packet has the pipeline run.
    fn watch(&mut self, _watched: bool) {}
}

/// The link of a device whose host has ended.
pub(crate) struct Unplugged(pub Time);

impl Link for Unplugged {
    fn now(&self) -> Time {
        self.0
    }

    fn start(&mut self, target: &Target, _: usize, _: bool) -> Result<&mut [u8], Refused> {
        Err(Refused::Lost(Dropped::Unroutable(target.gid)))
    }

    fn commit(&mut self) -> Option<Receipt> {
        None
    }

    fn fetch(&mut self) -> bool {
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        None
    }

    fn consume(&mut self, _: usize) {}

    fn wake_at(&mut self, _: Time, _: Option<Time>) {}

    fn last_packet(&mut self) -> &mut [u8] {
        &mut []
    }
}
