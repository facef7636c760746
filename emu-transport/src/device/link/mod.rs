//! Sending and receiving packets, and nothing else.
//!
//! A pipeline's packets pass through these wrappers, from the first to the last. Each passes them
//! straight on while it has nothing to do.
//!
//! ```text
//! Faults -> Capture -> Multicast -> RateLimit -> shared memory, or UDP sockets
//!                                -> a simulated wire, which has its own rate
//! ```

/// Writes the methods that a wrapper passes straight on to `self.inner`.
macro_rules! forward {
    (started) => { fn started(&mut self) -> &mut [u8] { self.inner.started() } };
    (flush) => { fn flush(&mut self) -> bool { self.inner.flush() } };
    (hold_ack) => { fn hold_ack(&mut self, why: Hold) -> bool { self.inner.hold_ack(why) } };
    (deadline) => { fn deadline(&mut self) -> Option<Time> { self.inner.deadline() } };
    (follow) => { fn follow(&mut self, snapshot: &Snapshot) { self.inner.follow(snapshot) } };
    (fate) => { fn fate(&mut self, credit_mark: CreditMark) -> Fate { self.inner.fate(credit_mark) } };
    (peers) => {
        fn connect(&mut self, gid: Gid) { self.inner.connect(gid) }
        #[inline]
        fn window(&self, port: u8, gid: Gid) -> Option<u32> { self.inner.window(port, gid) }
        fn other_hosts_socket(&self, target: &Target) -> Option<&SocketState> {
            self.inner.other_hosts_socket(target)
        }
    };
    (port) => {
        fn admits(&mut self, target: &Target) -> Result<(), Bottleneck> { self.inner.admits(target) }
        fn lose(&mut self, target: &Target, length: usize) { self.inner.lose(target, length) }
        fn contend(&mut self, port: u8, qps: usize) { self.inner.contend(port, qps) }
    };
    (fetch) => { fn fetch(&mut self) -> bool { self.inner.fetch() } };
    (peek) => { fn peek(&self) -> Option<Arrival<'_>> { self.inner.peek() } };
    (consume) => { fn consume(&mut self, followers: usize) { self.inner.consume(followers) } };
    (credit) => { fn credit(&mut self, owing: bool) -> bool { self.inner.credit(owing) } };
    (set_interrupts) => {
        fn set_interrupts(&mut self, enabled: bool) { self.inner.set_interrupts(enabled) }
    };
    ($($method:ident),+) => { $(forward!($method);)+ };
}

mod arrival;
mod capture;
mod delivery;
mod faults;
mod multicast;
mod rate_limit;

use std::num::NonZeroU16;

use emu_core::qp::excuses::Fate;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Qpn, Time};
use emu_core::wire::UDP_PORT;

pub(crate) use arrival::{Arrival, MAX_SEGMENTS, Origin};
pub(crate) use capture::Capture;
pub use delivery::Delivery;
pub(crate) use faults::{Faults, Source};
pub(crate) use multicast::Multicast;
pub(crate) use rate_limit::RateLimit;

use crate::shared::view::Snapshot;
use crate::shared::{SocketId, SocketState};

/// What Linux sends with when a path gives no hop limit.
pub(crate) const DEFAULT_HOP_LIMIT: u8 = 64;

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
    /// The UDP source port, unless that is the link's own.
    pub source_port: Option<NonZeroU16>,
}

impl Target {
    /// The UDP source port on a link that sends from RoCE's own.
    pub fn source_port(&self) -> u16 {
        self.source_port.map_or(UDP_PORT, NonZeroU16::get)
    }
}

/// What a paused sender is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bottleneck {
    /// Room at the receiver that has this address and range.
    Receiver(Gid, u32),
    /// The same, where the receiver's process is stopped.
    StoppedReceiver(Gid, u32),
    /// Room in the window that all QPs share towards this peer.
    Window(Gid),
    /// Receives for the packets that this QP has waiting.
    StarvedQp(Qpn),
    /// Room in our own socket's send buffer.
    SendBuffer,
    /// Time on the wire of the local port with this number.
    Wire(u8),
    /// Its turn at the simulated port with this number. The link wakes the pipeline for that.
    Turn(u8),
    /// The end of the pause of this port and priority. The link wakes the pipeline for that too.
    Pause(u8, u8),
    /// Room among the packets that fault rules are delaying.
    DelayQueue,
}

/// Why a link does not take a packet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refused {
    /// It may take the packet later.
    Full(Bottleneck),
    /// The packet would never arrive.
    Lost(Dropped),
}

/// Where a packet ends in its receiver's count of credits. With it, the sender can ask later whether the
/// packet has been read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CreditMark {
    pub receiver: SocketId,
    /// The link's own number for the way that the packet went.
    pub way: u32,
    pub position: u64,
}

/// Why an ACK might wait to leave with the program's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// One system call can then send both.
    ToSaveACall,
    /// The peer then still polls for its completion when the reply comes, and no thread need wake.
    ToKeepPeerPolling,
}

/// Writes the payload and header of a packet, or returns false to end a run of them.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> bool;

/// The sending half of a link. The provided methods suit one that sends each packet as it is committed.
pub(crate) trait Transmit: Send {
    /// Returns the place for a packet of `length` bytes. A packet that is not committed is not sent.
    /// Room is reserved for `urgent` ones: ACKs and NAKs.
    fn start(&mut self, target: &Target, length: usize, urgent: bool)
    -> Result<&mut [u8], Refused>;
    /// The bytes of the packet that was started last, for a wrapper to read.
    fn started(&mut self) -> &mut [u8];
    /// Adds the ICRC to the packet that was started last, and queues it. A `damage` then picks a bit
    /// to [corrupt](emu_core::fault::corrupt).
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark>;
    /// Queues up to `most` more packets of the last one's target and length, if that is cheap.
    /// Returns the last one's credit mark.
    fn repeat(&mut self, _most: u32, _fill: Fill<'_>) -> Option<CreditMark> {
        None
    }
    /// Sends what is queued. Returns false if some must be tried again later.
    fn flush(&mut self) -> bool {
        true
    }
    /// If all that is queued is one ACK, keeps it to leave with the next flush, and returns true.
    /// The ACK is sent even if the process dies first.
    fn hold_ack(&mut self, _why: Hold) -> bool {
        false
    }
    /// When it will have a packet to flush, or room for one that it has refused since the last call.
    fn deadline(&mut self) -> Option<Time> {
        None
    }

    /// Whether its port would take a packet now, for a wrapper that may keep the packet from it.
    fn admits(&mut self, _target: &Target) -> Result<(), Bottleneck> {
        Ok(())
    }
    /// Takes the port's time for a packet that a fault has dropped.
    fn lose(&mut self, _target: &Target, _length: usize) {}
    /// Says how many QPs wait for their [turn](Bottleneck::Turn) at a port.
    fn contend(&mut self, _port: u8, _qps: usize) {}

    /// Learns what it can of a peer, to which a QP has been connected.
    fn connect(&mut self, _gid: Gid) {}
    /// The state of a target's socket, if that is on another host which shares it.
    fn other_hosts_socket(&self, _target: &Target) -> Option<&SocketState> {
        None
    }
    /// How many full packets may be on their way to `gid`, unless the link pauses senders itself.
    fn window(&self, _port: u8, _gid: Gid) -> Option<u32> {
        None
    }
    /// What the receiver has done with a packet.
    fn fate(&mut self, _credit_mark: CreditMark) -> Fate {
        Fate::Settled
    }
    /// Takes up the host's new ports, fault rules and multicast groups.
    fn follow(&mut self, _snapshot: &Snapshot) {}
}

/// The receiving half of a link.
pub(crate) trait Receive: Send {
    /// Reads more packets, once all before have been consumed. Returns whether others may wait.
    fn fetch(&mut self) -> bool;
    /// The oldest packet that has been fetched and not consumed.
    fn peek(&self) -> Option<Arrival<'_>>;
    /// Moves past that packet, and this many of its followers.
    fn consume(&mut self, followers: usize);
    /// Gives senders back the room of what was consumed, and tells them if responses are still `owing`.
    /// Returns whether it has counted packets that were lost for want of room.
    fn credit(&mut self, _owing: bool) -> bool {
        false
    }
    /// Whether an arriving packet wakes the progress thread. At first it does.
    fn set_interrupts(&mut self, _enabled: bool) {}
}

/// One pipeline's connection to the network.
pub(crate) trait Link: Transmit + Receive {}

impl<L: Transmit + Receive> Link for L {}

/// The link of a device whose host has ended.
pub(crate) struct Unplugged;

impl Transmit for Unplugged {
    fn start(&mut self, target: &Target, _: usize, _: bool) -> Result<&mut [u8], Refused> {
        Err(Refused::Lost(Dropped::Unroutable(target.gid)))
    }

    fn started(&mut self) -> &mut [u8] {
        &mut []
    }

    fn commit(&mut self, _: Option<u64>) -> Option<CreditMark> {
        None
    }
}

impl Receive for Unplugged {
    fn fetch(&mut self) -> bool {
        false
    }

    fn peek(&self) -> Option<Arrival<'_>> {
        None
    }

    fn consume(&mut self, _: usize) {}
}
