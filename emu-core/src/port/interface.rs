//! A port follows the network interface that has its address, as a RoCE port does on Linux.

use serde::{Deserialize, Serialize};

use super::{GidKind, PhysState, Port, PortEvent};
use crate::types::Mtu;

/// The state of a network interface's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OperState {
    /// It is switched off, or gone.
    Down,
    /// It is switched on, and has no carrier.
    NoCarrier,
    /// It carries packets.
    Up,
}

/// What a port's network interface is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// Its link.
    pub link: OperState,
    /// The largest path MTU that fits it.
    pub mtu: Mtu,
    /// Whether it still has the port's address.
    pub has_address: bool,
}

impl Interface {
    /// One that works.
    pub const fn up(mtu: Mtu) -> Self {
        Self { link: OperState::Up, mtu, has_address: true }
    }
}

/// Whether entries of this kind hold the interface's address.
fn is_of_address(kind: GidKind) -> bool {
    matches!(kind, GidKind::Address | GidKind::AddressV1)
}

impl Port {
    /// What its network interface is like.
    pub fn interface(&self) -> Interface {
        self.interface
    }

    /// Whether the entries of this kind are empty, because the interface has lost the address.
    #[inline]
    pub fn has_lost(&self, kind: GidKind) -> bool {
        !self.interface.has_address && is_of_address(kind)
    }

    /// Takes on a change of its interface. A new MTU raises no event.
    pub(crate) fn follow(&mut self, now: Interface, events: &mut Vec<PortEvent>) {
        let before = std::mem::replace(&mut self.interface, now);
        if now.mtu != before.mtu {
            self.active_mtu = now.mtu.min(self.mtu_bound);
        }
        if now.has_address != before.has_address && self.gids.iter().copied().any(is_of_address) {
            events.push(PortEvent::GidChange);
        }
        if now.link != before.link && self.enabled {
            self.restart(PhysState::Polling, events);
        }
    }
}
