//! A packet to send or to expect.

use emu_core::types::Msn;
use emu_core::wire::{self, AtomicEth, BTH_LEN, Deth, Feth, Header, Headers, Reth};

use crate::{Operation, PKey, Psn, QKey, Qpn, RemoteAddress, Rkey, Service};

macro_rules! packet {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// A packet to send, to expect, or that was received.
        ///
        /// A field that is not set gets a plain default when the packet is sent, and matches
        /// anything when it is expected.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Packet {
            /// The operation.
            pub operation: Operation,
            /// The PSN.
            pub psn: Psn,
            /// The data, without padding.
            pub payload: Option<Vec<u8>>,
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        impl Packet {
            /// A packet with this operation, and the low 24 bits of `psn`.
            pub fn new(operation: Operation, psn: u32) -> Self {
                Self { operation, psn: Psn::new(psn), payload: None, $($name: None,)* }
            }

            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(self, $name: $type) -> Self {
                    Self { $name: Some($name), ..self }
                }
            )*

            /// The first field that is set here and differs in `found`.
            #[doc(hidden)]
            pub fn difference(&self, found: &Self) -> Option<&'static str> {
                // An expected ACK takes any credit code, but is not met by a NAK.
                let is_nak = self.syndrome.is_none() && found.syndrome > Some(0x1f);
                [
                    ("operation", self.operation != found.operation),
                    ("psn", self.psn != found.psn),
                    ("syndrome", is_nak),
                    ("payload", self.payload.is_some() && self.payload != found.payload),
                    $((stringify!($name), self.$name.is_some() && self.$name != found.$name),)*
                ]
                .into_iter()
                .find_map(|(name, differs)| differs.then_some(name))
            }

            /// The fields that are set, with only the length of the payload.
            pub(super) fn describe(&self) -> String {
                let mut text = format!("{:?} psn={}", self.operation, self.psn.get());
                if let Some(payload) = &self.payload {
                    text += &format!(" payload={} bytes", payload.len());
                }
                $(if let Some(value) = &self.$name {
                    text += &format!(" {}={value:x?}", stringify!($name));
                })*
                text
            }
        }
    };
}

packet! {
    /// The service. The default is that of the QP that the peer faces.
    service: Service,
    /// The receiving QP. The default is the one that the peer faces.
    dest_qp: Qpn,
    /// The partition key. The default is 0xffff.
    pkey: PKey,
    /// The AckReq bit.
    ack_request: bool,
    /// The solicited event bit.
    solicited: bool,
    /// The MigReq bit. The default is set, as from a QP with no alternate path.
    migrated: bool,
    /// The backward congestion bit.
    becn: bool,
    /// The DETH: the Q_Key and the sending QP.
    deth: (QKey, Qpn),
    /// The RETH: the place and the length.
    reth: (RemoteAddress, u32),
    /// The AtomicETH, in the wire's order: the place, the value to swap in or add, and the value to compare.
    atomic: (RemoteAddress, u64, u64),
    /// The AETH's syndrome, as on the wire. The default is 0x1f: an ACK that gives no credits.
    syndrome: u8,
    /// The AETH's MSN.
    msn: u32,
    /// The value that an atomic found.
    original: u64,
    /// Immediate data.
    immediate: u32,
    /// The IETH: the key to invalidate.
    invalidate: Rkey,
    /// The XRCETH: the number of the SRQ.
    srq: u32,
    /// The FETH: the selectivity level and the placement type.
    feth: (u8, u8),
    /// The IP header's traffic class. Its low two bits are ECN's.
    traffic_class: u8,
    /// The IP header's hop limit. It is always 64 on a packet that the peer sends.
    hop_limit: u8,
}

impl Packet {
    /// An ACK.
    pub fn ack(psn: u32) -> Self {
        Self::new(Operation::Ack, psn)
    }

    /// A NAK: 0x20 plus a timer code for RNR, or 0x60 to 0x63.
    pub fn nak(psn: u32, syndrome: u8) -> Self {
        Self::ack(psn).syndrome(syndrome)
    }

    /// The data, without padding.
    #[must_use]
    pub fn payload(self, payload: &[u8]) -> Self {
        Self { payload: Some(payload.to_vec()), ..self }
    }

    /// The UDP payload, with zeros for the ICRC.
    #[doc(hidden)]
    pub fn encode(&self, service: Service, dest_qp: Qpn) -> Vec<u8> {
        let service = if self.operation == Operation::Cnp {
            Service::Rc
        } else {
            self.service.unwrap_or(service)
        };
        let mut header =
            Header::new(service, self.operation, self.dest_qp.unwrap_or(dest_qp), self.psn);
        let bth = &mut header.bth;
        (bth.pkey, bth.migrated) =
            (self.pkey.unwrap_or(PKey::DEFAULT), self.migrated.unwrap_or(true));
        [bth.ack_request, bth.solicited, bth.becn] =
            [self.ack_request, self.solicited, self.becn].map(Option::unwrap_or_default);
        let (qkey, source_qp) = self.deth.unwrap_or_default();
        header.deth = Deth { qkey, source_qp };
        let (RemoteAddress { address, rkey }, length) = self.reth.unwrap_or_default();
        header.reth = Reth { address, rkey, length };
        let (RemoteAddress { address, rkey }, swap_or_add, compare) =
            self.atomic.unwrap_or_default();
        header.atomic = AtomicEth { address, rkey, swap_or_add, compare };
        let (selectivity, placement) = self.feth.unwrap_or_default();
        (header.feth, header.srq) = (Feth { selectivity, placement }, self.srq.unwrap_or(0));
        header.invalidate = self.invalidate.unwrap_or_default();
        header.aeth.msn = Msn::new(self.msn.unwrap_or(0));
        (header.original, header.immediate) =
            (self.original.unwrap_or(0), self.immediate.unwrap_or(0));
        let mut bytes =
            wire::Packet { header, payload: self.payload.as_deref().unwrap_or_default() }.to_vec();
        // Written as given, so that a test can send a reserved one.
        if let Some(syndrome) = self.syndrome.filter(|_| header.has(Headers::AETH)) {
            bytes[BTH_LEN] = syndrome;
        }
        bytes
    }

    #[doc(hidden)]
    pub fn decode(packet: &wire::Packet<'_>) -> Self {
        let Header { bth, deth, reth, atomic, aeth, original, immediate, invalidate, srq, feth } =
            packet.header;
        let has = |headers| packet.header.has(headers);
        let (remote, word) = (
            RemoteAddress { address: reth.address, rkey: reth.rkey },
            RemoteAddress { address: atomic.address, rkey: atomic.rkey },
        );
        Self {
            deth: has(Headers::DETH).then_some((deth.qkey, deth.source_qp)),
            reth: has(Headers::RETH).then_some((remote, reth.length)),
            atomic: has(Headers::ATOMIC).then_some((word, atomic.swap_or_add, atomic.compare)),
            syndrome: has(Headers::AETH).then_some(aeth.syndrome.byte()),
            msn: has(Headers::AETH).then_some(aeth.msn.get()),
            original: has(Headers::ORIGINAL).then_some(original),
            immediate: has(Headers::IMMEDIATE).then_some(immediate),
            invalidate: has(Headers::IETH).then_some(invalidate),
            srq: has(Headers::XRCETH).then_some(srq),
            feth: has(Headers::FETH).then_some((feth.selectivity, feth.placement)),
            ..Self::new(bth.opcode.operation, bth.psn.get())
                .payload(packet.payload)
                .service(bth.opcode.service)
                .dest_qp(bth.dest_qp)
                .pkey(bth.pkey)
                .ack_request(bth.ack_request)
                .solicited(bth.solicited)
                .migrated(bth.migrated)
                .becn(bth.becn)
        }
    }
}
