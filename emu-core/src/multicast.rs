//! Multicast among the QPs of one host, or of one cluster.
//!
//! The sender makes a copy for each member, so that flow control covers it. A copy has the member's
//! QP number, a reserved bit of the BTH set, and the group after its data. The capture has the
//! packet as it was before.

use serde::{Deserialize, Serialize};

use crate::types::{Gid, Qpn};
use crate::wire::{IpHeader, Packet, Service};

/// How many groups a host can have.
pub const MAX_GROUPS: usize = 128;
/// How many QPs a group can have.
pub const MAX_GROUP_MEMBERS: usize = 64;
/// How many members all groups can have together.
pub const MAX_MEMBERS: usize = 1024;

/// The byte and bit that mark a copy.
const MARK: (usize, u8) = (8, 1);

/// A QP that is attached to a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The group.
    pub group: Gid,
    /// The index of the QP's device.
    pub device: usize,
    /// The address of its port.
    pub address: Gid,
    /// Its number.
    pub qpn: Qpn,
}

impl Member {
    /// Whether the limits allow one more member beside `members`.
    pub fn fits(&self, members: &[Self]) -> bool {
        let groups: std::collections::HashSet<_> =
            members.iter().chain([self]).map(|member| member.group).collect();
        let fellows = members.iter().filter(|member| member.group == self.group).count();
        groups.len() <= MAX_GROUPS && fellows < MAX_GROUP_MEMBERS && members.len() < MAX_MEMBERS
    }

    /// The member's copy of a packet that was sent to the group.
    pub fn copy(&self, original: &Packet<'_>) -> Vec<u8> {
        let mut copy = Packet { payload: &[original.payload, &self.group.0].concat(), ..*original };
        copy.header.bth.dest_qp = self.qpn;
        let mut bytes = copy.to_vec();
        bytes[MARK.0] |= MARK.1;
        bytes
    }
}

/// Makes a member's copy look like the original again. Any other packet stays as it is.
#[inline]
pub fn restore(
    bytes: &[u8],
    ip: &mut IpHeader,
    packet: &mut Packet<'_>,
    is_near: impl FnOnce(Gid) -> bool,
) {
    if bytes[MARK.0] & MARK.1 != 0
        && packet.header.bth.opcode.service == Service::Ud
        && let Some((data, &group)) = packet.payload.split_last_chunk()
        && Gid(group).is_multicast()
        && is_near(ip.source)
    {
        (packet.payload, ip.destination) = (data, Gid(group));
        ip.payload_length -= group.len() as u16;
    }
}
