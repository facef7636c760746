//! Management datagrams, and the agents that answer them.

mod layout;
mod performance;
mod smi;
mod subnet;

pub(crate) use layout::{Field, layout};
pub use subnet::{Meters, Node, Subnet};

/// The length of every management datagram.
pub const MAD_LEN: usize = 256;
/// A management datagram.
pub type Mad = [u8; MAD_LEN];

/// Management classes.
pub mod class {
    /// Subnet management, by LID.
    pub const SMI: u8 = 0x01;
    /// Subnet management, by directed route.
    pub const DIRECTED: u8 = 0x81;
    /// Performance management.
    pub const PERFORMANCE: u8 = 0x04;
    /// Connection management.
    pub const CONNECTION: u8 = 0x07;
}

/// Methods.
pub mod method {
    /// Reads an attribute.
    pub const GET: u8 = 0x01;
    /// Writes one, and reads it back.
    pub const SET: u8 = 0x02;
    /// Expects no response.
    pub const SEND: u8 = 0x03;
    /// Set in every response.
    pub const RESPONSE: u8 = 0x80;
}

/// The LID that any port takes for its own.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// The number of the PortInfo attribute.
pub const PORT_INFO: u16 = 0x0015;
/// The bit of PortInfo's modifier by which a manager says that it knows of extended speeds.
pub const EXTENDED_SPEEDS: u32 = 1 << 31;

layout! {
    /// The header that every class shares.
    pub struct MadHeader[24] {
        /// Always 1.
        [0, 0, 8] base_version: u8,
        /// One of [`class`].
        [1, 0, 8] class: u8,
        /// The version of that class.
        [2, 0, 8] class_version: u8,
        /// One of [`method`].
        [3, 0, 8] method: u8,
        /// On a directed route: it is on its way back.
        [4, 0, 1] returning: bool,
        /// Zero for success.
        [4, 1, 15] status: u16,
        /// On a directed route: how far it has come.
        [6, 0, 8] hop_pointer: u8,
        /// On a directed route: its length.
        [7, 0, 8] hop_count: u8,
        /// Pairs a response with its request.
        [8, 0, 64] transaction: u64,
        /// What it is about.
        [16, 0, 16] attribute: u16,
        /// Which one, as the attribute defines it.
        [20, 0, 32] modifier: u32,
    }
}

layout! {
    /// A subnet management packet, short of its directed route.
    pub struct Smp[256] {
        /// A [`MadHeader`].
        [0, 0, 192] header: [u8; 24],
        /// The manager's key.
        [24, 0, 64] m_key: u64,
        /// The attribute.
        [64, 0, 512] data: [u8; 64],
    }
}

/// Why an agent refuses a request, with the status of its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    Version = 0x04,
    Method = 0x08,
    Attribute = 0x0c,
    Value = 0x1c,
}
