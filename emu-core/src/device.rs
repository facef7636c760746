//! What a device offers: its limits and its ports.

use crate::types::{Gid, Mtu, PKey};

/// The most that a device allows of each thing. Counts of objects are per open context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Queue pairs.
    pub max_qp: u32,
    /// Work requests in one send or receive queue.
    pub max_qp_wr: u32,
    /// Scatter/gather entries in one work request.
    pub max_sge: u32,
    /// Bytes of inline data in one work request.
    pub max_inline_data: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in one completion queue.
    pub max_cqe: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Protection domains.
    pub max_pd: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Work requests in one shared receive queue.
    pub max_srq_wr: u32,
    /// READs and atomics outstanding on one QP, in each direction.
    pub max_rd_atomic: u8,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_qp: 32_000,
            max_qp_wr: 32_768,
            max_sge: 32,
            max_inline_data: 1024,
            max_cq: 65_536,
            max_cqe: (1 << 22) - 1,
            max_mr: 1 << 20,
            max_pd: 65_536,
            max_ah: 1 << 20,
            max_srq: 65_536,
            max_srq_wr: 32_768,
            max_rd_atomic: 128,
        }
    }
}

/// The longest message: 2 GiB.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// A port's logical state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// The link carries nothing.
    Down = 1,
    /// The link carries traffic.
    Active = 4,
}

/// One port of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The address of the port.
    pub gid: Gid,
    /// The largest path MTU that fits the network interface.
    pub active_mtu: Mtu,
    /// The partition table.
    pub pkeys: Vec<PKey>,
    /// The rate from which congestion management cuts, in bits a second.
    pub rate: u64,
}

impl Port {
    /// The length of the GID table.
    pub const GID_TABLE_LEN: u8 = 16;
    /// How many entries repeat the port's address. Programs hard-code any index below this.
    pub const GIDS_IN_USE: u8 = 4;

    /// 4X EDR.
    pub const DEFAULT_RATE: u64 = 100_000_000_000;

    /// The GID at `index`, unless that entry is empty.
    pub fn gid_at(&self, index: u8) -> Option<Gid> {
        (index < Self::GIDS_IN_USE).then_some(self.gid)
    }
}

/// A device, as its queue pairs see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// What it allows.
    pub limits: Limits,
    /// Its ports. The first is port 1.
    pub ports: Vec<Port>,
}

impl Device {
    /// The port with this number, counted from 1.
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number).checked_sub(1)?)
    }
}
