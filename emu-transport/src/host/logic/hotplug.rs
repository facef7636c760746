//! Unplugging a device, and plugging another into its place.

use emu_core::counter::Counter;
use emu_core::mad::Meters;
use emu_core::types::Time;

use super::Logic;
use crate::device::host_client::{Answer, Notice, Order};
use crate::shared::view::{Plug, Presence};

impl Logic {
    fn presence(&self, device: usize) -> Option<Presence> {
        self.plugs.get(device).map(|plug| plug.presence)
    }

    /// Counts a new context on a device. Returns false if there is no such device.
    pub fn attach(&mut self, device: usize) -> bool {
        let is_present = self.presence(device) == Some(Presence::Present);
        if is_present {
            self.contexts[device] += 1;
        }
        is_present
    }

    /// Counts the end of a context, which an unplugging may have been waiting for.
    pub fn detach(&mut self, now: Time, device: usize) {
        self.contexts[device] -= 1;
        if self.presence(device) == Some(Presence::Leaving) {
            self.obey(now, Order::Unplug(device));
        }
    }

    pub(super) fn unplug(&mut self, now: Time, device: usize) -> Answer {
        match self.presence(device) {
            None | Some(Presence::Absent) => return Answer::Refused,
            Some(Presence::Leaving) => {}
            Some(Presence::Present) => {
                // The last messages to its peers leave while its ports are still up.
                self.manager.remove_device(now, device);
                self.pass_to_gsi();
            }
        }
        let info = &self.view.info.devices[device];
        if self.contexts[device] > 0 && !info.traits.quirks.disassociates {
            self.plugs[device].presence = Presence::Leaving;
            return Answer::Done;
        }
        self.plugs[device].presence = Presence::Absent;
        info.port_numbers().for_each(|port| self.subnet.unplug(port));
        self.members.retain(|member| member.device != device);
        self.notices.push((device, Notice::Unplugged));
        Answer::Done
    }

    pub(super) fn plug(&mut self, device: usize, name: String) -> Answer {
        let is_taken = |plug: &Plug| {
            plug.presence != Presence::Absent && plug.name.eq_ignore_ascii_case(&name)
        };
        if self.presence(device) != Some(Presence::Absent) || self.plugs.iter().any(is_taken) {
            return Answer::Refused;
        }
        let serial = self.plugs.iter().map(|plug| plug.serial + 1).max().unwrap_or_default();
        self.plugs[device] = Plug { name, serial, presence: Presence::Present };
        for port in self.view.info.devices[device].port_numbers() {
            self.subnet.plug(port, self.first_ports[port].clone());
            Counter::ALL.iter().for_each(|&counter| self.view.shared_memory.clear(port, counter));
        }
        self.manager.add_device(device);
        Answer::Done
    }
}
