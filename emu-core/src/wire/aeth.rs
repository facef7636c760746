//! The ACK extended transport header and its codes.

use std::time::Duration;

use crate::types::Msn;

/// The ACK extended transport header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    /// The responder's verdict.
    pub syndrome: Syndrome,
    /// How many requests the responder has completed.
    pub msn: Msn,
}

/// What a responder says about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Executed.
    Ack {
        /// The receive queue's credit code, 0 to 31.
        credit: u8,
    },
    /// Receiver not ready: no receive was posted.
    Rnr {
        /// How long to wait, as a code for [`rnr_wait`].
        timer: u8,
    },
    /// Refused.
    Nak(Nak),
}

/// Why a responder refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    /// A packet is missing. The only NAK that the connection survives.
    Sequence = 0,
    /// The request broke the protocol, or was too long for its receive.
    InvalidRequest = 1,
    /// The rkey does not allow the access.
    RemoteAccess = 2,
    /// The responder failed on its own side.
    RemoteOperation = 3,
}

impl Default for Syndrome {
    fn default() -> Self {
        Self::ACK
    }
}

impl Syndrome {
    /// An ACK that says nothing about credits.
    pub const ACK: Self = Self::Ack { credit: 31 };

    /// The syndrome with this value, unless it is reserved.
    pub const fn from_byte(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..=0x1f => Self::Ack { credit: byte },
            0x20..=0x3f => Self::Rnr { timer: byte & 0x1f },
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }

    /// The value on the wire.
    pub const fn byte(self) -> u8 {
        match self {
            Self::Ack { credit } => credit & 0x1f,
            Self::Rnr { timer } => 0x20 | timer & 0x1f,
            Self::Nak(nak) => 0x60 | nak as u8,
        }
    }
}

/// How long an RNR NAK with this timer code tells the requester to wait. Code 0 is the longest.
pub const fn rnr_wait(timer: u8) -> Duration {
    const MICROSECONDS: [u64; 32] = [
        655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1_280, 1_920, 2_560,
        3_840, 5_120, 7_680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
        163_840, 245_760, 327_680, 491_520,
    ];
    Duration::from_micros(MICROSECONDS[(timer & 0x1f) as usize])
}

/// The receives that a credit code stands for. Code 31 says nothing.
pub const fn credit_count(code: u8) -> Option<u32> {
    match code {
        0..=4 => Some(code as u32),
        5..=30 => Some((2 + code as u32 % 2) << (code / 2 - 1)),
        _ => None,
    }
}

/// The largest credit code that promises no more than `receives`.
pub const fn credit_code(receives: u32) -> u8 {
    match receives {
        0..=4 => receives as u8,
        32_768.. => 30,
        _ => (2 * receives.ilog2() + (receives >> (receives.ilog2() - 1) & 1)) as u8,
    }
}
