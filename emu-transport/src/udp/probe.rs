//! Probes, which clear the charges for packets that the kernel lost on the way.
//!
//! A sender that waits too long for its packets to be read sends the receiver that socket's total
//! of charges. All that they paid for was ahead of the probe, so it has been read or is gone.

use emu_core::types::Qpn;

use crate::RANGE_BITS;

/// Starts with a reserved opcode.
const MARK: [u8; 4] = *b"\xffPRB";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    /// Of the receiving socket.
    pub charged: u64,
    /// Of the host's, through which packets pass where there is no steering.
    pub host_charged: u64,
}

impl Probe {
    /// It has a QP number where a BTH would, to be steered by.
    pub fn encode(&self, range: u32) -> [u8; 24] {
        let (mut bytes, qpn) = ([0; 24], Qpn::new(range << RANGE_BITS));
        bytes[..4].copy_from_slice(&MARK);
        bytes[4..8].copy_from_slice(&qpn.get().to_be_bytes());
        bytes[8..16].copy_from_slice(&self.charged.to_be_bytes());
        bytes[16..].copy_from_slice(&self.host_charged.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ([_, charged, host_charged], []) = bytes.as_chunks() else { return None };
        bytes.starts_with(&MARK).then(|| Self {
            charged: u64::from_be_bytes(*charged),
            host_charged: u64::from_be_bytes(*host_charged),
        })
    }
}
