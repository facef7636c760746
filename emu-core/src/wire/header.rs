//! Transport headers, as plain values.

use super::{Aeth, BTH_LEN, Headers, ICRC_LEN, Opcode, Operation, Service};
use crate::types::{PKey, Psn, QKey, Qpn, Rkey};

/// The base transport header. Its pad count follows from the payload, so it is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bth {
    /// The service and operation.
    pub opcode: Opcode,
    /// Asks for a solicited event at the receiver.
    pub solicited: bool,
    /// The MigReq bit: the sender's path is in the Migrated state.
    pub migrated: bool,
    /// The sender's partition key.
    pub pkey: PKey,
    /// Forward congestion notification.
    pub fecn: bool,
    /// Backward congestion notification.
    pub becn: bool,
    /// The receiving QP.
    pub dest_qp: Qpn,
    /// Asks the responder to acknowledge.
    pub ack_request: bool,
    /// The packet sequence number.
    pub psn: Psn,
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deth {
    /// Must match the receiving QP's.
    pub qkey: QKey,
    /// The sending QP.
    pub source_qp: Qpn,
}

/// The RDMA extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    /// Where the access starts.
    pub address: u64,
    /// The region's key.
    pub rkey: Rkey,
    /// The length of the whole access.
    pub length: u32,
}

/// The atomic extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    /// The address of the 8-byte word.
    pub address: u64,
    /// The region's key.
    pub rkey: Rkey,
    /// The value to swap in, or to add.
    pub swap_or_add: u64,
    /// The value to compare with.
    pub compare: u64,
}

/// The FLUSH extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feth {
    /// 0 for the RETH's range, or [`Feth::REGION`].
    pub selectivity: u8,
    /// Bit 0 for visibility, and bit 1 for persistence.
    pub placement: u8,
}

impl Feth {
    /// All of the region.
    pub const REGION: u8 = 1;
}

/// All headers of a packet. The opcode decides which of them are on the wire;
/// the others are ignored when sending and zero after parsing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Always present.
    pub bth: Bth,
    /// On datagrams.
    pub deth: Deth,
    /// On READ requests and the packet that starts a WRITE.
    pub reth: Reth,
    /// On atomic requests.
    pub atomic: AtomicEth,
    /// On responses, except in the middle of a READ.
    pub aeth: Aeth,
    /// The value that an atomic found.
    pub original: u64,
    /// Immediate data.
    pub immediate: u32,
    /// The rkey that a SEND with invalidate names.
    pub invalidate: Rkey,
    /// The SRQ that an XRC request names.
    pub srq: u32,
    /// On a FLUSH.
    pub feth: Feth,
}

impl Header {
    /// A header in the default partition, with every flag clear.
    #[inline]
    pub fn new(service: Service, operation: Operation, dest_qp: Qpn, psn: Psn) -> Self {
        Self {
            bth: Bth {
                opcode: Opcode { service, operation },
                solicited: false,
                migrated: false,
                pkey: PKey::DEFAULT,
                fecn: false,
                becn: false,
                dest_qp,
                ack_request: false,
                psn,
            },
            deth: Deth::default(),
            reth: Reth::default(),
            atomic: AtomicEth::default(),
            aeth: Aeth::default(),
            original: 0,
            immediate: 0,
            invalidate: Rkey(0),
            srq: 0,
            feth: Feth::default(),
        }
    }

    /// The operation.
    pub const fn operation(&self) -> Operation {
        self.bth.opcode.operation
    }

    /// Whether the opcode carries these headers.
    #[inline]
    pub const fn has(&self, headers: Headers) -> bool {
        self.bth.opcode.headers().contains(headers)
    }

    /// The length of the UDP payload: headers, `payload` bytes, padding and ICRC.
    #[inline]
    pub const fn packet_len(&self, payload: usize) -> usize {
        BTH_LEN + self.bth.opcode.headers_size() + payload.next_multiple_of(4) + ICRC_LEN
    }
}
