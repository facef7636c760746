//! A device's counters.

use std::ops::Index;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident $linux:literal,)*) => {
        /// Something that a port counts, over all processes of its host.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Counter {
            $($(#[$doc])* $name,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Its name in sysfs and in counter files. Linux's is used where Linux has one.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => $linux,)* }
            }
        }
    };
}

counters! {
    /// Packets sent.
    PacketsSent "port_xmit_packets",
    /// Bytes sent, from each BTH to its ICRC.
    BytesSent "tx_bytes",
    /// Packets received with a right ICRC.
    PacketsReceived "port_rcv_packets",
    /// Bytes of those packets.
    BytesReceived "rx_bytes",
    /// Packets sent to one port.
    UnicastSent "unicast_xmit_packets",
    /// Packets received that were for this port alone.
    UnicastReceived "unicast_rcv_packets",
    /// Packets sent to a multicast group.
    MulticastSent "multicast_xmit_packets",
    /// Packets received for a multicast group.
    MulticastReceived "multicast_rcv_packets",
    /// Packets sent by the first pipeline.
    Udma0Sent "udma0_tx_packets",
    /// Packets received by it.
    Udma0Received "udma0_rx_packets",
    /// Packets sent by the second pipeline.
    Udma1Sent "udma1_tx_packets",
    /// Packets received by it.
    Udma1Received "udma1_rx_packets",
    /// Messages that the connection manager sent.
    CmSent "cm_tx_packets",
    /// Messages that it received.
    CmReceived "cm_rx_packets",
    /// Times that the port stopped being active.
    LinkDowned "link_downed",
    /// Datagrams that were not packets.
    Malformed "port_rcv_errors",
    /// Packets with a wrong ICRC.
    IcrcErrors "rx_icrc_encapsulated",
    /// Packets of another partition.
    PKeyViolations "port_rcv_constraint_errors",
    /// Datagrams with a wrong Q_Key.
    QKeyViolations "qkey_violations",
    /// Messages that found no receive posted.
    OutOfBuffer "out_of_buffer",
    /// Packets dropped on arrival for a reason that has no counter of its own.
    ReceiveDiscards "rx_roce_discards",
    /// Packets that could not be sent to their address.
    TransmitDiscards "port_xmit_discards",
    /// Datagrams that the kernel dropped because a socket's buffer was full.
    Overflows "excessive_buffer_overrun_errors",
    /// Times that a sender had to wait for room at its receiver.
    Pauses "port_xmit_wait",
    /// Requests that came again.
    DuplicateRequests "duplicate_request",
    /// Sequence NAKs sent.
    OutOfSequence "out_of_sequence",
    /// Other NAKs sent, not counting RNR.
    RefusedRequests "refused_requests",
    /// ACK timers that fired.
    AckTimeouts "local_ack_timeout_err",
    /// Sequence NAKs acted on.
    SequenceNaks "packet_seq_err",
    /// Responses that showed an earlier one to be lost.
    ImpliedNaks "implied_nak_seq_err",
    /// RNR NAKs acted on.
    RnrNaks "rnr_nak_retry_err",
    /// Sends that completed in error, flushes included.
    SendErrors "req_cqe_error",
    /// Receives that completed in error, flushes included.
    ReceiveErrors "resp_cqe_error",
    /// Packets that arrived with an ECN mark.
    EcnMarked "np_ecn_marked_roce_packets",
    /// CNPs sent.
    CnpsSent "np_cnp_sent",
    /// CNPs acted on.
    CnpsHandled "rp_cnp_handled",
    /// Packets that a fault rule touched.
    Faults "injected_faults",
    /// RNR NAKs sent.
    RnrNaksSent "send_rnr_err",
    /// Requests that ran out of `retry_cnt`.
    RetryExceeded "retry_exceeded_err",
    /// Requests that ran out of `rnr_retry`.
    RnrRetryExceeded "retry_rnr_exceeded_err",
    /// SENDs that succeeded.
    Sends "rdma_sends",
    /// Receives that succeeded.
    Receives "rdma_recvs",
}

/// The values of all counters at one moment. Index it with a [`Counter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Default for Counters {
    fn default() -> Self {
        Self::from_fn(|_| 0)
    }
}

impl Counters {
    /// Takes each value from `read`.
    #[doc(hidden)]
    pub fn from_fn(mut read: impl FnMut(Counter) -> u64) -> Self {
        Self(std::array::from_fn(|index| read(Counter::ALL[index])))
    }

    /// The counters that Soft-RoCE has, under its names and in its order.
    #[doc(hidden)]
    pub fn soft_roce(&self) -> [(&'static str, u64); 15] {
        use Counter::*;
        let own = |counter: Counter| (counter.name(), self[counter]);
        [
            ("sent_pkts", self[PacketsSent]),
            ("rcvd_pkts", self[PacketsReceived]),
            own(DuplicateRequests),
            ("out_of_seq_request", self[OutOfSequence]),
            ("rcvd_rnr_err", self[RnrNaks]),
            own(RnrNaksSent),
            ("rcvd_seq_err", self[SequenceNaks]),
            // It counts the ACKs that it leaves to another task, and a pipeline has no other.
            ("ack_deferred", 0),
            own(RetryExceeded),
            own(RnrRetryExceeded),
            ("completer_retry_err", self[AckTimeouts] + self[SequenceNaks] + self[ImpliedNaks]),
            ("send_err", self[TransmitDiscards]),
            own(LinkDowned),
            own(Sends),
            own(Receives),
        ]
    }

    /// Each counter as sysfs shows it: its directory under a port, its name and its value.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let words =
            [("port_xmit_data", Counter::BytesSent), ("port_rcv_data", Counter::BytesReceived)];
        let words = words.into_iter().map(|(name, bytes)| (name, self[bytes] / 4));
        let is_new = |(name, _): &(&str, u64)| Counter::ALL.iter().all(|own| own.name() != *name);
        let others = words.chain(self.soft_roce().into_iter().filter(is_new));
        Counter::ALL.iter().map(|&counter| (counter.name(), self[counter])).chain(others).map(
            |(name, value)| {
                let standard = ["port_", "unicast_", "multicast_", "link_", "excessive_"]
                    .iter()
                    .any(|start| name.starts_with(start));
                (if standard { "counters" } else { "hw_counters" }, name, value)
            },
        )
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}
