//! The packets that the kernel has coalesced (GRO) behind one. Those for the same QP need not look it
//! up again.

use std::slice::ChunksExact;

use emu_core::wire::Packet;

use crate::device::link::{Arrival, Origin};

pub(super) struct Followers<'a> {
    origin: &'a Origin,
    /// The IPv4 ID of the packet before them.
    id: u16,
    rest: ChunksExact<'a, u8>,
    pub taken: usize,
}

impl<'a> Followers<'a> {
    /// `arrival` must hold a packet.
    #[inline]
    pub fn of(arrival: &Arrival<'a>, allowed: bool) -> Self {
        let followers = if allowed { arrival.followers } else { &[] };
        Self {
            origin: arrival.origin,
            id: arrival.id,
            rest: followers.chunks_exact(arrival.bytes.len()),
            taken: 0,
        }
    }

    /// Replaces a packet with the next, if that is sound, and of the same QP, service, kind and length.
    /// Any other is left to be judged by itself.
    #[inline]
    pub fn advance(&mut self, packet: &mut Packet<'a>) -> bool {
        let (Some(bytes), bth) = (self.rest.next(), &packet.header.bth) else { return false };
        let Ok(next) = Packet::parse(bytes) else { return false };
        let id = self.id + self.taken as u16 + 1;
        let follows = next.header.bth.dest_qp == bth.dest_qp
            && next.header.bth.opcode.service == bth.opcode.service
            && next.header.operation().kind() == bth.opcode.operation.kind()
            && self.origin.verify(id, bytes).is_some();
        if follows {
            (*packet, self.taken) = (next, self.taken + 1);
        }
        follows
    }
}
