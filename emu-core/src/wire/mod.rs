//! RoCEv2 on the wire: everything from the BTH to the ICRC.

mod aeth;
mod grh;
mod header;
pub mod icrc;
mod opcode;
mod packet;

pub use aeth::{Aeth, Nak, Syndrome, credit_code, credit_count, rnr_wait};
pub use grh::{GRH_LEN, IpHeader};
pub use header::{AtomicEth, Bth, Deth, Feth, Header, Reth};
pub use opcode::{Headers, Kind, Opcode, Operation, Position, Service};
pub use packet::{Malformed, Packet};

/// The UDP port of RoCEv2.
pub const UDP_PORT: u16 = 4791;
/// The length of a UDP header.
pub const UDP_HEADER_LEN: usize = 8;
/// The length of the base transport header.
pub const BTH_LEN: usize = 12;
/// The length of the invariant CRC that ends every packet.
pub const ICRC_LEN: usize = 4;

/// The UDP source port of a flow, as Linux derives it: from the flow label or, if that is 0, from the two
/// QP numbers. Switches hash it to choose among equal paths.
pub fn source_port(flow_label: u32, qps: [crate::types::Qpn; 2]) -> u16 {
    let product = u64::from(qps[0].get()) * u64::from(qps[1].get());
    let folded = product ^ product >> 20;
    let label =
        if flow_label == 0 { (folded ^ folded >> 40) as u32 } else { flow_label } & 0xf_ffff;
    0xc000 | (label & 0x3fff ^ label >> 14) as u16
}
