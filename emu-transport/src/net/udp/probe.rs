//! Probes, which clear the charges for packets that the kernel lost on the way.
//!
//! A sender that waits too long for its packets to be read sends the receiver that socket's total
//! of charges. All that they paid for was ahead of the probe, so it has been read or is gone.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::shared::ranges::RANGE_BITS;

/// Starts with a reserved opcode.
const MARK: [u8; 4] = *b"\xffPRB";

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Probe {
    mark: [u8; 4],
    /// It lies where a BTH's would, for the kernel to steer by.
    qpn: U32,
    /// The total of the receiving socket.
    pub charged: U64,
    /// That of the host's, through which packets pass where there is no steering.
    pub host_charged: U64,
}

impl Probe {
    pub fn new(range: u32, charged: u64, host_charged: u64) -> Self {
        let qpn = (range << RANGE_BITS).into();
        Self { mark: MARK, qpn, charged: charged.into(), host_charged: host_charged.into() }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Self::read_from_bytes(bytes).ok().filter(|probe| probe.mark == MARK)
    }
}
