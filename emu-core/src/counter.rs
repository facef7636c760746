//! A device's counters.

use std::ops::Index;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Something that a device counts, over all processes of its host.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[$doc])* $name,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

counters! {
    /// Packets sent.
    PacketsSent,
    /// Bytes sent, from each BTH to its ICRC.
    BytesSent,
    /// Packets received with a right ICRC.
    PacketsReceived,
    /// Bytes of those packets.
    BytesReceived,
    /// Datagrams that were not packets.
    Malformed,
    /// Packets with a wrong ICRC.
    IcrcErrors,
    /// Packets of another partition.
    PKeyViolations,
    /// Datagrams with a wrong Q_Key.
    QKeyViolations,
    /// Messages that found no receive posted.
    OutOfBuffer,
    /// Packets dropped on arrival for a reason that has no counter of its own.
    ReceiveDiscards,
    /// Packets that could not be sent to their address.
    TransmitDiscards,
    /// Datagrams that the kernel dropped because a socket's buffer was full.
    Overflows,
    /// Times that a sender had to wait for room at its receiver.
    Pauses,
    /// Requests that came again.
    DuplicateRequests,
    /// Sequence NAKs sent.
    OutOfSequence,
    /// Other NAKs sent, not counting RNR.
    RefusedRequests,
    /// ACK timers that fired.
    AckTimeouts,
    /// Sequence NAKs acted on.
    SequenceNaks,
    /// Responses that showed an earlier one to be lost.
    ImpliedNaks,
    /// RNR NAKs acted on.
    RnrNaks,
    /// Sends that completed in error, flushes included.
    SendErrors,
    /// Receives that completed in error, flushes included.
    ReceiveErrors,
}

/// The values of all counters at one moment. Index it with a [`Counter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Counters {
    /// Takes each value from `read`.
    pub fn from_fn(mut read: impl FnMut(Counter) -> u64) -> Self {
        Self(std::array::from_fn(|index| read(Counter::ALL[index])))
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}
