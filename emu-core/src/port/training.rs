//! The physical and logical state machines. Training takes no time, and the far end of the cable
//! agrees to any width and speed.

use super::{LinkLayer, OperState, PhysState, Port, PortEvent, PortInfo, PortState, Speed, Width};

impl PortInfo {
    fn enables(&self, speed: Speed) -> bool {
        let enabled =
            [self.link_speed_enabled, self.link_speed_ext_enabled, self.link_speed_ext2_enabled];
        enabled.iter().zip(speed.bits()).any(|(set, bit)| set & bit != 0)
    }
}

/// The bits of every speed up to this one, in PortInfo's three sets.
fn speeds_up_to(best: Speed) -> [u8; 3] {
    let speeds = || Speed::ALL.iter().filter(|&&speed| speed <= best);
    [0, 1, 2].map(|set| speeds().fold(0, |bits, speed| bits | speed.bits()[set]))
}

impl Port {
    /// Gives the port this link at best, with everything up to it enabled.
    pub(crate) fn fit(&mut self, link: (Width, Speed)) {
        let widths = Width::ALL.iter().filter(|width| width.lanes() <= link.0.lanes());
        let widths = widths.fold(0, |bits, &width| bits | width as u8);
        let info = &mut self.settings;
        (info.link_width_supported, info.link_width_enabled) = (widths, widths);
        let speeds = speeds_up_to(link.1);
        [
            info.link_speed_supported,
            info.link_speed_ext_supported,
            info.link_speed_ext2_supported,
        ] = speeds;
        [info.link_speed_enabled, info.link_speed_ext_enabled, info.link_speed_ext2_enabled] =
            speeds;
        (self.best_link, self.link) = (link, link);
    }

    /// Fills in the active width and speeds, and the capabilities that follow from the link.
    pub(super) fn describe_link(&self, info: &mut PortInfo) {
        info.link_width_active = self.link.0 as u8;
        [info.link_speed_active, info.link_speed_ext_active, info.link_speed_ext2_active] =
            speeds_up_to(self.link.1).map(|bits| bits.checked_ilog2().map_or(0, |top| 1 << top));
        let (width, speed) = self.best_link;
        let second = [
            (4, width != Width::X1),
            (5, speed >= Speed::Hdr),
            (10, speed >= Speed::Ndr),
            (11, speed >= Speed::Xdr),
            (12, speed >= Speed::Xdr),
        ];
        info.capability_mask2 = second.iter().map(|&(bit, has)| u16::from(has) << bit).sum();
        info.capability_mask |= u32::from(speed >= Speed::Fdr) << 14;
        info.capability_mask |= u32::from(info.capability_mask2 != 0) << 15;
    }

    pub(super) fn enter(&mut self, state: PortState, events: &mut Vec<PortEvent>) {
        match (std::mem::replace(&mut self.state, state), state) {
            (PortState::Active, PortState::Active) => {}
            (PortState::Active, _) => events.push(PortEvent::Error),
            (_, PortState::Active) => events.push(PortEvent::Active),
            _ => {}
        }
    }

    /// Takes the link down. From Polling it trains again, to the best that is enabled.
    pub(crate) fn restart(&mut self, phys_state: PhysState, events: &mut Vec<PortEvent>) {
        self.enter(PortState::Down, events);
        self.enabled = phys_state == PhysState::Polling;
        self.phys_state = match self.interface.link {
            OperState::Down => PhysState::Disabled,
            _ => phys_state,
        };
        let info = &self.settings;
        let width = Width::ALL.iter().rfind(|&&width| info.link_width_enabled & width as u8 != 0);
        // Only a port that is set to FDR10 takes that for QDR.
        let usable = |&&speed: &&Speed| {
            info.enables(speed) && (speed != Speed::Fdr10 || speed == self.best_link.1)
        };
        if let (true, Some(&width), Some(&speed)) = (
            self.enabled && self.interface.link == OperState::Up,
            width,
            Speed::ALL.iter().rfind(usable),
        ) {
            (self.link, self.phys_state) = ((width, speed), PhysState::LinkUp);
            self.enter(PortState::Init, events);
        }
    }

    /// What a subnet manager does for a trained link. It gives `lid` to an InfiniBand port that
    /// has none.
    pub(crate) fn activate(&mut self, lid: u16, sm_lid: u16, events: &mut Vec<PortEvent>) {
        if self.link_layer == LinkLayer::InfiniBand {
            let changes = [
                (&mut self.settings.lid, lid, PortEvent::LidChange),
                (&mut self.settings.sm_lid, sm_lid, PortEvent::SmChange),
            ];
            for (field, value, event) in changes.into_iter().filter(|(field, ..)| **field == 0) {
                *field = value;
                events.push(event);
            }
        }
        self.enter(PortState::Active, events);
    }
}
