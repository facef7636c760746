//! FLUSH and ATOMIC WRITE. Each takes a responder resource, and is answered by an empty READ response.

use super::Responder;
use super::execute::check_rights;
use super::reply::Reply;
use crate::memory::{Access, Key};
use crate::nic::{Atomic, Memory, Nic};
use crate::qp::Context;
use crate::reason::Refusal;
use crate::wire::{Feth, Header, Packet, Reth};

impl Responder {
    pub(super) fn atomic_write(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let reth = packet.header.reth;
        let word = packet
            .payload
            .try_into()
            .ok()
            .filter(|_| reth.length == 8)
            .ok_or(Refusal::DmaLength(reth.length))?;
        let span = self.open_word(qp, reth.address, reth.rkey, Access::REMOTE_WRITE, nic)?;
        nic.memory().atomic(span, Atomic::Store(u64::from_ne_bytes(word))).map_err(Refusal::Key)?;
        self.record(qp, &packet.header, 1, Reply::Placed);
        Ok(())
    }

    /// Earlier WRITEs are visible already, so only persistence takes any work.
    pub(super) fn flush_memory(
        &mut self,
        qp: &Context,
        header: &Header,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let (Feth { selectivity, placement }, Reth { address, rkey, length }) =
            (header.feth, header.reth);
        let needed = Access::from_bits(u32::from(placement) << 8)
            .filter(|needed| !needed.is_empty() && Access::FLUSH.contains(*needed));
        let needed = needed
            .filter(|_| selectivity <= Feth::REGION)
            .ok_or(Refusal::Unsupported(header.operation()))?;
        check_rights(qp, needed)?;
        self.make_room(qp)?;
        let (regions, pd, key) =
            (nic.memory().regions(), self.domain(qp), Key::Remote(rkey, qp.setup.qpn));
        // Unlike a READ or a WRITE, a FLUSH of no bytes needs its key.
        let span = match selectivity {
            Feth::REGION => regions.open_whole(pd, key, needed),
            _ => regions.open(pd, key, address, length, needed),
        }
        .map_err(Refusal::Key)?;
        if needed.contains(Access::FLUSH_PERSISTENT) && span.length() > 0 {
            nic.memory().persist(span).map_err(Refusal::Key)?;
        }
        self.record(qp, header, 1, Reply::Placed);
        Ok(())
    }
}
