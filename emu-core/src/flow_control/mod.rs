//! How much a reliable QP may have on its way, and how often it asks for an ACK.

mod peer_window;

pub use peer_window::{Flight, PeerWindow, Share};

/// The window on a lossless path. It only bounds what one loss makes the QP resend.
pub const LOSSLESS_WINDOW: u32 = 1024;

/// A long message asks for an ACK after this many packets, so that a small window keeps moving.
pub const SHORT_ACK_INTERVAL: u32 = 16;
/// The same for a lossless path on which reading an ACK costs as much as sending a full packet.
pub const LONG_ACK_INTERVAL: u32 = LOSSLESS_WINDOW / 4;

/// What keeps a sender from overrunning its receiver on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowControl {
    /// How many packets the QP may have unacknowledged.
    pub(crate) window: u32,
    /// After how many packets a long message asks for an ACK.
    pub(crate) ack_interval: u32,
    /// The most packets to ask for in one READ request.
    pub(crate) read_limit: u32,
}

impl FlowControl {
    /// For a link that pauses the sender, as PFC does.
    pub const fn lossless(window: u32, ack_interval: u32) -> Self {
        Self { window, ack_interval, read_limit: u32::MAX }
    }

    /// For a path on which nothing but RC's window holds the sender back. The peer has room for `capacity`
    /// packets, and this QP has an `allowance` of its [`PeerWindow`].
    pub const fn windowed(capacity: u32, allowance: u32) -> Self {
        // A READ that is resent must be cut in the same places, so its limit ignores the allowance.
        Self { window: allowance, ack_interval: SHORT_ACK_INTERVAL, read_limit: capacity / 2 }
    }
}
