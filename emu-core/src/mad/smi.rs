//! The subnet management agent.

use std::time::Duration;

use super::{EXTENDED_SPEEDS, MadHeader, Meters, PORT_INFO, Refusal, Subnet, layout, method};
use crate::counter::Counter;
use crate::port::{PortEvent, PortInfo};
use crate::types::{PKey, Time};

const NODE_DESCRIPTION: u16 = 0x0010;
const NODE_INFO: u16 = 0x0011;
const GUID_INFO: u16 = 0x0014;
const P_KEY_TABLE: u16 = 0x0016;

layout! {
    struct NodeInfo[64] {
        [0, 0, 8] base_version: u8,
        [1, 0, 8] class_version: u8,
        [2, 0, 8] node_type: u8,
        [3, 0, 8] ports: u8,
        [4, 0, 64] system_image_guid: u64,
        [12, 0, 64] node_guid: u64,
        [20, 0, 64] port_guid: u64,
        [28, 0, 16] partition_cap: u16,
        [30, 0, 16] device_id: u16,
        [36, 0, 8] local_port: u8,
        [37, 0, 24] vendor_id: u32,
    }
}

/// What a request's M_Key lets it do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Clearance {
    Full,
    AllButTheKey,
}

type Outcome = Result<(), Refusal>;

fn padded(bytes: impl IntoIterator<Item = u8>) -> [u8; 64] {
    let mut bytes = bytes.into_iter();
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

impl Subnet {
    /// There is none for a violation.
    fn check_key(&mut self, now: Time, index: usize, key: u64, sets: bool) -> Option<Clearance> {
        let (port, lease) = (&mut self.ports[index], &mut self.leases[index]);
        if lease.take_if(|end| *end <= now).is_some() {
            port.drop_m_key_protection();
        }
        let info = port.info();
        if info.m_key == 0 || info.m_key == key {
            *lease = None;
            return Some(Clearance::Full);
        }
        match (sets, info.m_key_protect) {
            (false, 0) => return Some(Clearance::Full),
            (false, 1) => return Some(Clearance::AllButTheKey),
            _ => port.count_m_key_violation(),
        }
        if info.m_key_lease_period != 0 {
            lease.get_or_insert(now + Duration::from_secs(info.m_key_lease_period.into()));
        }
        None
    }

    /// Answers a Get or Set in `data`. A violation has no answer.
    pub(super) fn manage(
        &mut self,
        now: Time,
        port: usize,
        header: &MadHeader,
        key: u64,
        data: &mut [u8; 64],
        meters: &impl Meters,
    ) -> Option<Outcome> {
        let sets = header.method == method::SET;
        let clearance = self.check_key(now, port, key, sets)?;
        let found = match (header.attribute, sets, header.modifier) {
            (PORT_INFO, ..) => return Some(self.port_info(port, header, clearance, data, meters)),
            (P_KEY_TABLE, _, block) => self.p_keys(port, block, sets.then_some(data)),
            (NODE_DESCRIPTION, false, 0) => Ok(padded(self.node_of(port).description.bytes())),
            (NODE_INFO, false, 0) => Ok(self.node_info(port).to_bytes()),
            // The only GUID is the first, which is read-only.
            (GUID_INFO, _, 0) => Ok(padded(self.ports[port].guid().to_be_bytes())),
            (NODE_DESCRIPTION | NODE_INFO, false, _) | (GUID_INFO, ..) => Err(Refusal::Value),
            _ => Err(Refusal::Attribute),
        };
        Some(found.map(|found| *data = found))
    }

    fn node_info(&self, port: usize) -> NodeInfo {
        let node = self.node_of(port);
        NodeInfo {
            base_version: 1,
            class_version: 1,
            node_type: 1,
            ports: node.ports.len() as u8,
            system_image_guid: node.guid,
            node_guid: node.guid,
            port_guid: self.ports[port].guid(),
            partition_cap: self.ports[port].pkeys.len() as u16,
            device_id: node.traits.identity.vendor_part_id,
            local_port: (port - node.ports.start + 1) as u8,
            vendor_id: node.traits.identity.vendor_id,
        }
    }

    fn p_keys(
        &mut self,
        port: usize,
        modifier: u32,
        new: Option<&[u8; 64]>,
    ) -> Result<[u8; 64], Refusal> {
        // The upper half picks a switch's port.
        let start = 32 * (modifier & 0xffff) as usize;
        self.change(port, |port, events| {
            let block = port.pkeys.get_mut(start..).filter(|rest| !rest.is_empty());
            let block = block.ok_or(Refusal::Value)?;
            let before = block.to_vec();
            for (entry, bytes) in block.iter_mut().zip(new.iter().flat_map(|new| new.as_chunks().0))
            {
                *entry = PKey(u16::from_be_bytes(*bytes));
            }
            events.extend((before != block).then_some(PortEvent::PKeyChange));
            Ok(padded(block.iter().flat_map(|pkey| pkey.0.to_be_bytes())))
        })
    }

    fn port_info(
        &mut self,
        arrival: usize,
        header: &MadHeader,
        clearance: Clearance,
        data: &mut [u8; 64],
        meters: &impl Meters,
    ) -> Outcome {
        let ports = self.node_of(arrival).ports.clone();
        let port = match header.modifier & !EXTENDED_SPEEDS {
            0 => arrival,
            number => ports.clone().nth(number as usize - 1).ok_or(Refusal::Value)?,
        };
        let as_known = |info: PortInfo| match header.modifier & EXTENDED_SPEEDS {
            0 => info.without_extended_speeds(),
            _ => info,
        };
        // Only the port that a request came in by can be set.
        if header.method == method::SET && port != arrival {
            return Err(Refusal::Value);
        }
        let wanted = (header.method == method::SET).then(|| as_known(PortInfo::from_bytes(data)));
        let valid = wanted.is_none_or(|wanted| {
            let counts = [
                (wanted.p_key_violations, Counter::PKeyViolations),
                (wanted.q_key_violations, Counter::QKeyViolations),
            ];
            for (_, counter) in counts.into_iter().filter(|(count, _)| *count == 0) {
                meters.clear(port, counter);
            }
            self.change(port, |port, events| port.set(&wanted, events))
        });
        let (info, counters) = (as_known(self.ports[port].info()), meters.read(port));
        let stopped = |counter| counters[counter].try_into().unwrap_or(u16::MAX);
        // The key of one port must not open another's.
        let shows_key =
            clearance == Clearance::Full && (port == arrival || info.m_key_protect == 0);
        *data = PortInfo {
            m_key: if shows_key { info.m_key } else { 0 },
            local_port: (arrival - ports.start + 1) as u8,
            p_key_violations: stopped(Counter::PKeyViolations),
            q_key_violations: stopped(Counter::QKeyViolations),
            client_reregister: wanted.is_some_and(|wanted| wanted.client_reregister),
            ..info
        }
        .to_bytes();
        if valid { Ok(()) } else { Err(Refusal::Value) }
    }
}
