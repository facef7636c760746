//! A Set of PortInfo. The rules are those of Linux's qib driver.

use super::{LinkLayer, MULTICAST_LIDS, PhysState, Port, PortEvent, PortInfo, PortState};
use crate::types::Mtu;

/// Sets which of the `supported` bits are enabled. Returns whether `wanted` is valid.
fn enable(enabled: &mut u8, supported: u8, wanted: u8, (all, none): (u8, Option<u8>)) -> bool {
    *enabled = match wanted {
        0 => *enabled,
        _ if wanted == all => supported,
        _ if Some(wanted) == none => 0,
        _ if wanted & !supported == 0 => wanted,
        _ => return false,
    };
    true
}

fn is_unicast(lid: u16) -> bool {
    (1..MULTICAST_LIDS).contains(&lid)
}

impl Port {
    /// Applies each valid field, and returns whether all were valid.
    pub(crate) fn set(&mut self, to: &PortInfo, events: &mut Vec<PortEvent>) -> bool {
        self.store(to);
        // The states come last, so that a link trains to what this request enables.
        let valid =
            [self.set_addresses(to, events), self.set_link(to), self.set_states(to, events)];
        events.extend(to.client_reregister.then_some(PortEvent::ClientReregister));
        !valid.contains(&false)
    }

    /// The fields for which any value will do.
    fn store(&mut self, to: &PortInfo) {
        self.settings = PortInfo {
            m_key: to.m_key,
            m_key_lease_period: to.m_key_lease_period,
            m_key_protect: to.m_key_protect,
            m_key_violations: if to.m_key_violations == 0 {
                0
            } else {
                self.settings.m_key_violations
            },
            vl_high_limit: to.vl_high_limit,
            init_type_reply: to.init_type_reply,
            vl_stall_count: to.vl_stall_count,
            hoq_life: to.hoq_life,
            partition_enforcement_inbound: to.partition_enforcement_inbound,
            partition_enforcement_outbound: to.partition_enforcement_outbound,
            filter_raw_inbound: to.filter_raw_inbound,
            filter_raw_outbound: to.filter_raw_outbound,
            multicast_p_key_trap_suppression: to.multicast_p_key_trap_suppression,
            subnet_timeout: to.subnet_timeout,
            local_phy_errors: to.local_phy_errors,
            overrun_errors: to.overrun_errors,
            ..self.settings
        };
    }

    fn set_addresses(&mut self, to: &PortInfo, events: &mut Vec<PortEvent>) -> bool {
        let (before, info) = (self.settings, &mut self.settings);
        info.gid_prefix = to.gid_prefix;
        if is_unicast(to.lid) {
            (info.lid, info.lmc) = (to.lid, to.lmc);
        }
        if is_unicast(to.sm_lid) {
            (info.sm_lid, info.sm_sl) = (to.sm_lid, to.sm_sl);
        }
        // An Ethernet port's GIDs follow its IP address.
        let prefixed = self.link_layer == LinkLayer::InfiniBand;
        let changes = [
            (prefixed && info.gid_prefix != before.gid_prefix, PortEvent::GidChange),
            ((info.lid, info.lmc) != (before.lid, before.lmc), PortEvent::LidChange),
            ((info.sm_lid, info.sm_sl) != (before.sm_lid, before.sm_sl), PortEvent::SmChange),
        ];
        events.extend(changes.into_iter().filter_map(|(changed, event)| changed.then_some(event)));
        is_unicast(to.lid) && is_unicast(to.sm_lid)
    }

    fn set_link(&mut self, to: &PortInfo) -> bool {
        let mtu = Mtu::from_code(to.neighbor_mtu.into()).filter(|&mtu| mtu <= self.interface.mtu);
        self.active_mtu = mtu.unwrap_or(self.active_mtu);
        let info = &mut self.settings;
        if let default @ (1 | 2) = to.link_down_default {
            info.link_down_default = default;
        }
        let valid = [
            mtu.is_some(),
            to.link_down_default <= 2,
            to.operational_vls <= info.vl_cap,
            enable(
                &mut info.link_width_enabled,
                info.link_width_supported,
                to.link_width_enabled,
                (0xff, None),
            ),
            enable(
                &mut info.link_speed_enabled,
                info.link_speed_supported,
                to.link_speed_enabled,
                (15, None),
            ),
            enable(
                &mut info.link_speed_ext_enabled,
                info.link_speed_ext_supported,
                to.link_speed_ext_enabled,
                (31, Some(30)),
            ),
            enable(
                &mut info.link_speed_ext2_enabled,
                info.link_speed_ext2_supported,
                to.link_speed_ext2_enabled,
                (7, Some(6)),
            ),
        ];
        !valid.contains(&false)
    }

    fn set_states(&mut self, to: &PortInfo, events: &mut Vec<PortEvent>) -> bool {
        use PortState::{Active, Armed, Down, Init};
        let physical = |code| PhysState::ALL.iter().copied().find(|&state| state as u8 == code);
        let logical = PortState::ALL.iter().copied().find(|&state| state as u8 == to.port_state);
        match (self.state, logical) {
            (Init | Armed, Some(next @ Armed)) | (Armed | Active, Some(next @ Active)) => {
                self.enter(next, events);
                return to.phys_state == 0;
            }
            (_, Some(Down)) => {}
            _ if to.port_state == 0 => {}
            _ => return false,
        }
        let next = match to.phys_state {
            0 if to.port_state == 0 || self.state == Down => return true,
            0 => physical(self.settings.link_down_default),
            code => physical(code).filter(|&state| state != PhysState::LinkUp),
        };
        next.map(|next| self.restart(next, events)).is_some()
    }
}
