//! What unplugging a device does to its identifiers.

use std::net::IpAddr;

use super::{CmState, Entry, EventKind, Manager};
use crate::types::Time;

impl Manager {
    /// Tells each identifier on a device of its removal, and then ends it as `rdma_destroy_id` would.
    /// So its peer gets a DREQ or a REJ, and its port number is free. One that is bound to a
    /// wildcard stays, and serves the next device.
    pub fn remove_device(&mut self, now: Time, device: usize) {
        self.now = now;
        let is_lost = |Entry { about, destroyed, .. }: &Entry| {
            let is_wildcard = matches!(about.state, CmState::Bound | CmState::Listening)
                && about.local.is_some_and(|local| self.is_wildcard(local.ip()));
            about.place.is_some_and(|place| place.device == device)
                && !(*destroyed || is_wildcard || about.state == CmState::DeviceRemoved)
        };
        let lost = self.entries.iter().filter(|(_, entry)| is_lost(entry));
        for id in lost.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.raise(id, EventKind::DeviceRemoval, None);
            self.unbind(id);
            self.abandon(id);
            self.forget_peer(id);
            self.enter(id, CmState::DeviceRemoved);
        }
        self.unplugged.insert(device);
    }

    /// Puts a device in the place of one that was removed.
    pub fn add_device(&mut self, device: usize) {
        self.unplugged.remove(&device);
    }

    /// Whether this was the address of a device that has been removed.
    pub(super) fn is_unplugged(&self, address: IpAddr) -> bool {
        let mut ports = self.unplugged.iter().flat_map(|&device| self.devices[device].ports());
        ports.any(|port| port.address.ip() == address)
    }
}
