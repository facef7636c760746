//! Checking and executing a request that has the expected PSN.
//!
//! The checks run in a fixed order: opcode sequence, length, the QP's rights, resources, the key.

use super::reply::{Record, Reply};
use super::{Halt, Message, Responder};
use crate::device::MAX_MESSAGE;
use crate::memory::{Access, Key, PdId, Span};
use crate::nic::{Atomic, Memory, Nic};
use crate::qp::{Context, XrcDomainId};
use crate::reason::{Failure, Refusal};
use crate::types::Rkey;
use crate::wire::{Header, Headers, Kind, Operation, Packet, Position, Reth};

/// Opens remote memory. An access of no bytes checks no key, and so has no span.
#[inline]
pub(super) fn open(
    qp: &Context,
    pd: PdId,
    reth: Reth,
    needed: Access,
    nic: &mut impl Nic,
) -> Result<Option<Span>, Refusal> {
    if reth.length == 0 {
        return Ok(None);
    }
    let regions = nic.memory().regions();
    let span =
        regions.open(pd, Key::Remote(reth.rkey, qp.setup.qpn), reth.address, reth.length, needed);
    span.map(Some).map_err(Refusal::Key)
}

pub(super) fn check_rights(qp: &Context, needed: Access) -> Result<(), Refusal> {
    match qp.attr.access.contains(needed) {
        true => Ok(()),
        false => Err(Refusal::QpAccess(needed)),
    }
}

fn check_dma_length(reth: Reth) -> Result<(), Refusal> {
    match reth.length <= MAX_MESSAGE {
        true => Ok(()),
        false => Err(Refusal::DmaLength(reth.length)),
    }
}

pub(super) fn check_payload(qp: &Context, packet: &Packet<'_>) -> Result<(), Refusal> {
    let (operation, mtu) = (packet.header.operation(), qp.attr.path_mtu.bytes());
    let length = packet.payload.len() as u32;
    let least = match operation.position() {
        Position::First | Position::Middle => mtu,
        Position::Last => 1,
        Position::Only => 0,
    };
    match (least..=mtu).contains(&length) {
        true => Ok(()),
        false => Err(Refusal::PayloadLength { operation, length, mtu }),
    }
}

impl Responder {
    /// Keeps the answer to a request that takes `psns` PSNs, to be sent and perhaps sent again.
    pub(super) fn record(&mut self, qp: &Context, header: &Header, psns: u32, reply: Reply) {
        let record = Record::new(header.bth.psn, psns, self.msn.next(), self.domain(qp), reply);
        self.records.push_back(record);
    }

    /// Executes one packet, and moves the expected PSN past it.
    pub(super) fn execute(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        let header = &packet.header;
        let operation = header.operation();
        let received = self.check_order(operation)?;
        if let Some(domain) = qp.setup.xrc_domain {
            self.choose_srq(domain, header, nic)?;
        }
        if qp.setup.quirks.soft_roce_errors {
            self.take_receive_early(qp, header, nic)?;
        }
        check_payload(qp, packet)?;
        let mut psns = 1;
        match operation.kind() {
            Kind::Send => self.send(qp, packet, received, nic)?,
            Kind::Write => self.write(qp, packet, received, nic)?,
            Kind::Read => psns = self.read(qp, header, nic)?,
            Kind::Atomic => self.atomic(qp, header, nic)?,
            Kind::Placement if header.has(Headers::FETH) => self.flush_memory(qp, header, nic)?,
            Kind::Placement => self.atomic_write(qp, packet, nic)?,
            _ => return Err(Refusal::Unsupported(operation).into()),
        }
        self.expected = header.bth.psn.plus(psns);
        if operation.position().ends() {
            self.message = Message::None;
            self.msn = self.msn.next();
        }
        Ok(())
    }

    /// Soft-RoCE finds a packet's receive before it looks at the packet's length.
    fn take_receive_early(
        &mut self,
        qp: &Context,
        header: &Header,
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        let kind = header.operation().kind();
        self.receive.is_solicited = header.bth.solicited;
        if kind == Kind::Write {
            check_rights(qp, Access::REMOTE_WRITE)?;
        }
        if kind == Kind::Send || header.has(Headers::IMMEDIATE) {
            self.receive.take(qp, nic)?;
        }
        Ok(())
    }

    fn choose_srq(
        &mut self,
        domain: XrcDomainId,
        header: &Header,
        nic: &mut impl Nic,
    ) -> Result<(), Refusal> {
        let allowed = header.operation().position().starts()
            || self.receive.srq.is_some_and(|(number, _)| number == header.srq);
        let pd = allowed.then(|| nic.select_srq(domain, header.srq)).flatten();
        self.receive.srq = Some((header.srq, pd.ok_or(Refusal::XrcSrq(header.srq))?));
        Ok(())
    }

    /// Checks that the packet may come next, and returns how much of its message came before.
    fn check_order(&self, operation: Operation) -> Result<u32, Refusal> {
        match (self.message, operation.kind(), operation.position().starts()) {
            (Message::None, _, true) => Ok(0),
            (Message::Send { received }, Kind::Send, false)
            | (Message::Write { received, .. }, Kind::Write, false) => Ok(received),
            _ => Err(Refusal::OpcodeOrder(operation)),
        }
    }

    fn send(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        offset: u32,
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        self.receive.store(qp, offset, packet.payload, nic)?;
        let received = offset + packet.payload.len() as u32;
        self.message = Message::Send { received };
        if packet.header.has(Headers::IETH)
            && let Err(error) = nic.memory().regions().invalidate(
                packet.header.invalidate,
                qp.setup.quirks.guards_invalidation.then(|| (self.domain(qp), Some(qp.setup.qpn))),
            )
        {
            self.receive.fail(qp, Failure::Window(error), nic);
            return Err(Refusal::Receive(Failure::Window(error)).into());
        }
        if packet.header.operation().position().ends() {
            self.receive.complete(qp, &packet.header, received, None, nic);
        }
        Ok(())
    }

    fn write(
        &mut self,
        qp: &Context,
        packet: &Packet<'_>,
        offset: u32,
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        let (header, length) = (&packet.header, packet.payload.len() as u32);
        let position = header.operation().position();
        let reth = match self.message {
            Message::Write { reth, .. } => reth,
            _ => header.reth,
        };
        let received = offset + length;
        check_dma_length(reth)?;
        if received > reth.length || position.ends() != (received == reth.length) {
            return Err(Refusal::DmaLength(reth.length).into());
        }
        check_rights(qp, Access::REMOTE_WRITE)?;
        if header.has(Headers::IMMEDIATE) {
            self.receive.take(qp, nic)?;
        }
        if position == Position::First {
            open(qp, self.domain(qp), reth, Access::REMOTE_WRITE, nic)?;
        }
        // Each packet shows the key anew, so that deregistration stops a WRITE in flight.
        let piece = Reth { address: reth.address.wrapping_add(offset.into()), length, ..reth };
        if let Some(span) = open(qp, self.domain(qp), piece, Access::REMOTE_WRITE, nic)? {
            nic.memory().write(span, packet.payload).map_err(Refusal::Key)?;
        }
        self.message = Message::Write { reth, received };
        if header.has(Headers::IMMEDIATE) {
            self.receive.complete(qp, header, received, None, nic);
        }
        Ok(())
    }

    /// Records a READ for answering, and returns the PSNs that it takes.
    fn read(&mut self, qp: &Context, header: &Header, nic: &mut impl Nic) -> Result<u32, Refusal> {
        check_dma_length(header.reth)?;
        check_rights(qp, Access::REMOTE_READ)?;
        self.make_room(qp)?;
        open(qp, self.domain(qp), header.reth, Access::REMOTE_READ, nic)?;
        let psns = qp.attr.path_mtu.packets(header.reth.length);
        let reply = Reply::read(header.bth.psn, header.reth);
        self.record(qp, header, psns, reply);
        Ok(psns)
    }

    fn atomic(&mut self, qp: &Context, header: &Header, nic: &mut impl Nic) -> Result<(), Refusal> {
        let request = header.atomic;
        let span = self.open_word(qp, request.address, request.rkey, Access::REMOTE_ATOMIC, nic)?;
        let atomic = match header.operation() {
            Operation::FetchAdd => Atomic::Add(request.swap_or_add),
            _ => Atomic::Swap { compare: request.compare, swap: request.swap_or_add },
        };
        let original = nic.memory().atomic(span, atomic).map_err(Refusal::Key)?;
        let reply = Reply::Atomic { original };
        self.record(qp, header, 1, reply);
        Ok(())
    }

    /// Opens the word of an atomic or an ATOMIC WRITE, and makes room for its record.
    pub(super) fn open_word(
        &mut self,
        qp: &Context,
        address: u64,
        rkey: Rkey,
        needed: Access,
        nic: &mut impl Nic,
    ) -> Result<Span, Refusal> {
        let alignment =
            if address.is_multiple_of(8) { Ok(()) } else { Err(Refusal::Misaligned(address)) };
        // Soft-RoCE looks at the alignment last.
        if !qp.setup.quirks.soft_roce_errors {
            alignment?;
        }
        check_rights(qp, needed)?;
        self.make_room(qp)?;
        let key = Key::Remote(rkey, qp.setup.qpn);
        let span = nic
            .memory()
            .regions()
            .open(self.domain(qp), key, address, 8, needed)
            .map_err(Refusal::Key)?;
        alignment.map(|()| span)
    }

    /// Frees a record for a new READ or atomic. Only one that has been answered can go.
    pub(super) fn make_room(&mut self, qp: &Context) -> Result<(), Refusal> {
        let limit = match qp.attr.max_dest_rd_atomic {
            1.. if !qp.setup.quirks.counts_responder_resources => u8::MAX,
            limit => limit,
        };
        while self.records.len() >= usize::from(limit) {
            self.records
                .pop_front_if(|oldest| oldest.answered)
                .ok_or(Refusal::TooManyFetches(limit))?;
        }
        Ok(())
    }
}
