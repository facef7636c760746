//! Parsing and writing whole packets.

use bytes::{Buf, BufMut};

use super::{
    Aeth, AtomicEth, BTH_LEN, Bth, Deth, Feth, Header, Headers, ICRC_LEN, Opcode, Reth, Syndrome,
};
use crate::types::{Msn, PKey, Psn, QKey, Qpn, Rkey};

/// Why bytes are not a packet.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum Malformed {
    /// It ends inside its headers, padding or ICRC.
    #[error("{length} bytes are too few for its headers, padding and ICRC, which take {needed}")]
    #[non_exhaustive]
    Truncated {
        /// The bytes that came.
        length: usize,
        /// The fewest that would do.
        needed: usize,
    },
    /// Its length is not a whole number of words.
    #[error("its length, {0}, is not a multiple of 4")]
    Unaligned(usize),
    /// The opcode is reserved, or of a service that the device lacks.
    #[error("opcode {0:#04x} is unknown")]
    Opcode(u8),
    /// The transport header version is not 0.
    #[error("its transport version is {0}, not 0")]
    Version(u8),
    /// The AETH syndrome is reserved.
    #[error("syndrome {0:#04x} is reserved")]
    Syndrome(u8),
    /// It has a payload, but its operation takes none.
    #[error("opcode {0:#04x} takes no payload")]
    UnexpectedPayload(u8),
}

/// A parsed packet that borrows its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// The transport headers.
    pub header: Header,
    /// The data, without padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The destination QP of a UDP payload that is long enough to have one.
    #[inline]
    pub fn dest_qp(bytes: &[u8]) -> Option<Qpn> {
        bytes.get(4..8).map(|mut word| Qpn::new(word.get_u32()))
    }

    /// Parses a UDP payload. The ICRC at its end is for [`super::icrc`] to check.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let length = bytes.len();
        let need = |needed| match length < needed {
            true => Err(Malformed::Truncated { length, needed }),
            false => Ok(()),
        };
        need(BTH_LEN + ICRC_LEN)?;
        if !length.is_multiple_of(4) {
            return Err(Malformed::Unaligned(length));
        }
        let mut rest = &bytes[..length - ICRC_LEN];
        let (code, flags, pkey) = (rest.get_u8(), rest.get_u8(), rest.get_u16());
        let (qp_word, psn_word) = (rest.get_u32(), rest.get_u32());
        if flags & 0x0f != 0 {
            return Err(Malformed::Version(flags & 0x0f));
        }
        let opcode = Opcode::from_byte(code).ok_or(Malformed::Opcode(code))?;
        let pad = usize::from(flags >> 4 & 3);
        need(BTH_LEN + opcode.headers_size() + pad + ICRC_LEN)?;

        let mut header =
            Header::new(opcode.service, opcode.operation, Qpn::new(qp_word), Psn::new(psn_word));
        header.bth.solicited = flags & 0x80 != 0;
        header.bth.migrated = flags & 0x40 != 0;
        header.bth.pkey = PKey(pkey);
        header.bth.fecn = qp_word >> 31 != 0;
        header.bth.becn = qp_word >> 30 & 1 != 0;
        header.bth.ack_request = psn_word >> 31 != 0;
        if !opcode.headers().is_empty() {
            header.parse_extended(&mut rest)?;
        }
        if !rest.is_empty()
            && (!opcode.operation.kind().carries_data() || header.has(Headers::FETH))
        {
            return Err(Malformed::UnexpectedPayload(code));
        }
        Ok(Self { header, payload: &rest[..rest.len() - pad] })
    }

    /// The UDP payload, with zeros where the ICRC goes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.header.packet_len(self.payload.len())];
        self.header.emit(self.payload.len(), &mut bytes).copy_from_slice(self.payload);
        bytes
    }
}

impl Bth {
    /// The header of a packet with `pad` bytes of padding.
    #[inline]
    pub fn to_bytes(&self, pad: u8) -> [u8; BTH_LEN] {
        let flags = u8::from(self.solicited) << 7 | u8::from(self.migrated) << 6 | pad << 4;
        let words = [
            u32::from(self.opcode.byte()) << 24 | u32::from(flags) << 16 | u32::from(self.pkey.0),
            u32::from(self.fecn) << 31 | u32::from(self.becn) << 30 | self.dest_qp.get(),
            u32::from(self.ack_request) << 31 | self.psn.get(),
        ];
        std::array::from_fn(|index| words[index / 4].to_be_bytes()[index % 4])
    }

    /// Turns a written header into that of the next packet.
    #[inline]
    pub fn step(bytes: &mut [u8; BTH_LEN], ack_request: bool) {
        let psn = Psn::new((&bytes[8..]).get_u32()).plus(1);
        (&mut bytes[8..]).put_u32(u32::from(ack_request) << 31 | psn.get());
    }
}

impl Header {
    #[inline]
    fn parse_extended(&mut self, rest: &mut &[u8]) -> Result<(), Malformed> {
        let headers = self.bth.opcode.headers();
        if headers.contains(Headers::XRCETH) {
            self.srq = rest.get_u32() & 0xff_ffff;
        }
        if headers.contains(Headers::FETH) {
            let bits = rest.get_u32() as u8;
            self.feth = Feth { selectivity: bits >> 4 & 3, placement: bits & 0xf };
        }
        if headers.contains(Headers::DETH) {
            self.deth = Deth { qkey: QKey(rest.get_u32()), source_qp: Qpn::new(rest.get_u32()) };
        }
        if headers.contains(Headers::RETH) {
            let (address, rkey) = (rest.get_u64(), Rkey(rest.get_u32()));
            self.reth = Reth { address, rkey, length: rest.get_u32() };
        }
        if headers.contains(Headers::ATOMIC) {
            let (address, rkey) = (rest.get_u64(), Rkey(rest.get_u32()));
            self.atomic =
                AtomicEth { address, rkey, swap_or_add: rest.get_u64(), compare: rest.get_u64() };
        }
        if headers.contains(Headers::AETH) {
            let word = rest.get_u32();
            let code = (word >> 24) as u8;
            let syndrome = Syndrome::from_byte(code).ok_or(Malformed::Syndrome(code))?;
            self.aeth = Aeth { syndrome, msn: Msn::new(word) };
        }
        if headers.contains(Headers::ORIGINAL) {
            self.original = rest.get_u64();
        }
        if headers.contains(Headers::IMMEDIATE) {
            self.immediate = rest.get_u32();
        }
        if headers.contains(Headers::IETH) {
            self.invalidate = Rkey(rest.get_u32());
        }
        if headers.contains(Headers::RESERVED) {
            rest.advance(Headers::RESERVED.size());
        }
        Ok(())
    }

    /// Writes the headers and padding into `packet`, which is [`Header::packet_len`] bytes long,
    /// and returns the place for the payload. The ICRC is left for [`super::icrc`] to write.
    #[inline]
    pub fn emit<'a>(&self, payload: usize, packet: &'a mut [u8]) -> &'a mut [u8] {
        let (bth, headers) = (&self.bth, self.bth.opcode.headers());
        let pad = payload.next_multiple_of(4) - payload;
        let mut out = packet;
        out.put_slice(&bth.to_bytes(pad as u8));
        if headers.contains(Headers::XRCETH) {
            out.put_u32(self.srq & 0xff_ffff);
        }
        if headers.contains(Headers::FETH) {
            out.put_u32((self.feth.selectivity << 4 | self.feth.placement).into());
        }
        if headers.contains(Headers::DETH) {
            out.put_u32(self.deth.qkey.0);
            out.put_u32(self.deth.source_qp.get());
        }
        if headers.contains(Headers::RETH) {
            out.put_u64(self.reth.address);
            out.put_u32(self.reth.rkey.0);
            out.put_u32(self.reth.length);
        }
        if headers.contains(Headers::ATOMIC) {
            out.put_u64(self.atomic.address);
            out.put_u32(self.atomic.rkey.0);
            out.put_u64(self.atomic.swap_or_add);
            out.put_u64(self.atomic.compare);
        }
        if headers.contains(Headers::AETH) {
            out.put_u32(u32::from(self.aeth.syndrome.byte()) << 24 | self.aeth.msn.get());
        }
        if headers.contains(Headers::ORIGINAL) {
            out.put_u64(self.original);
        }
        if headers.contains(Headers::IMMEDIATE) {
            out.put_u32(self.immediate);
        }
        if headers.contains(Headers::IETH) {
            out.put_u32(self.invalidate.0);
        }
        if headers.contains(Headers::RESERVED) {
            out.put_bytes(0, Headers::RESERVED.size());
        }
        let (data, rest) = out.split_at_mut(payload);
        rest[..pad].fill(0);
        data
    }
}
