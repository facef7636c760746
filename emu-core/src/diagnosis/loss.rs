//! What the kernel's counts show of lost packets.

use super::{Cause, Diagnosis};
use crate::types::Gid;

/// What the kernel says of the RoCE sockets at one address of this machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketStats {
    /// How many datagrams they have dropped.
    pub overflows: u64,
    /// Whether a datagram waits in one of them.
    pub has_unread: bool,
}

/// What the kernel has counted that bears on the loss of packets between two addresses.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetStats {
    /// The sockets at our address.
    pub own: SocketStats,
    /// Those at the peer's, if it is on this machine.
    pub peer: SocketStats,
    /// The ICMP "time exceeded" messages that this machine has received.
    pub time_exceeded: u64,
    /// The same for "destination unreachable".
    pub unreachable: u64,
}

impl NetStats {
    /// The cause that the change since `before` shows. ICMP is counted for the whole machine, so it
    /// is believed only if the peer is beyond loopback and has never answered.
    pub fn loss_since(&self, before: &Self, address: Gid, answered: bool) -> Option<Diagnosis> {
        let overflow = |now: SocketStats, before: SocketStats, at_peer| {
            let packets = now.overflows.saturating_sub(before.overflows);
            (packets > 0).then_some(Diagnosis { cause: Cause::SocketOverflow { packets }, at_peer })
        };
        let believes_icmp = !answered && !address.ip().is_loopback();
        let other = if self.peer.has_unread && before.peer.has_unread {
            Some(Cause::PeerNotReading)
        } else if believes_icmp && self.time_exceeded > before.time_exceeded {
            Some(Cause::HopLimitExceeded { address })
        } else if believes_icmp && self.unreachable > before.unreachable {
            Some(Cause::Unreachable { address })
        } else {
            None
        };
        overflow(self.peer, before.peer, true)
            .or(overflow(self.own, before.own, false))
            .or(other.map(Diagnosis::from))
    }
}
