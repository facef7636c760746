//! How much a reliable QP may have on its way, and how often it asks for an ACK.

/// The window on a lossless path. It only bounds what one loss makes the QP resend.
const LOSSLESS_WINDOW: u32 = 1024;

/// A long message asks for an ACK after this many packets, so that a small window keeps moving.
pub const SHORT_ACK_INTERVAL: u32 = 16;
/// The same for a lossless path on which reading an ACK costs as much as sending a full packet.
pub const LONG_ACK_INTERVAL: u32 = LOSSLESS_WINDOW / 4;

/// What keeps a sender from overrunning its receiver on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// The link pauses the sender, as PFC does.
    Lossless {
        /// After how many packets a long message asks for an ACK.
        ack_interval: u32,
    },
    /// Nothing but RC's window does.
    Window {
        /// How many full packets the receiver has room for.
        packets: u32,
        /// How many QPs share that room.
        senders: u32,
    },
}

impl FlowControl {
    /// How many full packets one QP may have unacknowledged.
    #[inline]
    pub(crate) fn window(self) -> u32 {
        match self {
            Self::Lossless { .. } => LOSSLESS_WINDOW,
            Self::Window { packets, senders } => (packets / senders.max(1)).max(2),
        }
    }

    #[inline]
    pub(crate) fn ack_interval(self) -> u32 {
        match self {
            Self::Lossless { ack_interval } => ack_interval,
            Self::Window { .. } => SHORT_ACK_INTERVAL,
        }
    }

    /// The most packets to ask for in one READ request. It does not depend on the other QPs, since a
    /// request that is resent must be cut in the same places.
    pub(crate) fn read_limit(self) -> u32 {
        match self {
            Self::Lossless { .. } => u32::MAX,
            Self::Window { packets, .. } => packets / 2,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn qps_share_a_window_but_each_keeps_two_packets_and_the_same_read_limit() {
        let shares = [0, 1, 4, 1000].map(|senders| FlowControl::Window { packets: 64, senders });
        assert_eq!(shares.map(FlowControl::window), [64, 64, 16, 2]);
        assert_eq!(shares.map(FlowControl::read_limit), [32; 4]);
    }
}
