//! How a device's QP numbers are divided among the pipelines of all its contexts.

use emu_core::types::Qpn;

/// How many pipelines a device has.
pub const PIPELINES: usize = 2;
/// A pipeline numbers its QPs within one range of 2^14 numbers.
pub(crate) const RANGE_BITS: u32 = 14;
/// The ranges in the 24 bits of a QP number. The first is the host's; the last has multicast's.
pub(crate) const RANGES: u32 = 1 << (24 - RANGE_BITS);

/// The range that holds a QP number.
pub(crate) const fn range_of(qpn: Qpn) -> u32 {
    qpn.get() >> RANGE_BITS
}

/// A QP number's place within its range.
pub(crate) const fn index_of(qpn: Qpn) -> usize {
    (qpn.get() & ((1 << RANGE_BITS) - 1)) as usize
}

/// The pipeline that serves a range. As on ionic, one bit of a QP's number says which.
pub(crate) const fn lane_of(range: u32) -> usize {
    range as usize % PIPELINES
}
