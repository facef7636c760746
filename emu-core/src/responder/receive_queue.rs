//! Taking, filling and completing receives.

use super::Halt;
use crate::device::MAX_MESSAGE;
use crate::memory::PdId;
use crate::nic::{Nic, scatter};
use crate::qp::Context;
use crate::reason::{Failure, Note, Refusal};
use crate::wire::{Header, Headers, Kind};
use crate::work::{Completion, CompletionKind, ReceiveWqe, Sender, total_length};

/// The receive that the current message goes into. UC keeps it when a message breaks off.
#[derive(Debug, Default)]
pub(super) struct HeldReceive {
    wqe: ReceiveWqe,
    /// The bytes that it can take, while one is held.
    room: Option<u32>,
    /// Whether the packet in hand asks for an event, where a failure alone raises none.
    pub is_solicited: bool,
    /// On XRC: the number of the SRQ that the last request named, and its protection domain.
    pub srq: Option<(u32, PdId)>,
}

impl HeldReceive {
    pub fn is_held(&self) -> bool {
        self.room.is_some()
    }

    /// Makes sure that a receive is held, and returns its size.
    fn hold(&mut self, nic: &mut impl Nic) -> Result<u32, Halt> {
        if self.room.is_none() && nic.take_receive(&mut self.wqe) {
            self.room = Some(total_length(&self.wqe.sges).min(MAX_MESSAGE.into()) as u32);
        }
        self.room.ok_or(Halt::NoReceive)
    }

    /// The same, for a message that is to use it. One with an injected status fails here.
    pub fn take(&mut self, qp: &Context, nic: &mut impl Nic) -> Result<u32, Halt> {
        let room = self.hold(nic)?;
        let Some(failure) = self.wqe.marks.injected_status.map(Failure::Injected) else {
            return Ok(room);
        };
        self.fail(qp, failure, nic);
        Err(Refusal::Receive(failure).into())
    }

    /// Stores `data` at `offset` of the receive. If that fails, so does the receive.
    pub fn store(
        &mut self,
        qp: &Context,
        offset: u32,
        data: &[u8],
        nic: &mut impl Nic,
    ) -> Result<(), Halt> {
        let (limit, length) = (self.take(qp, nic)?, u64::from(offset) + data.len() as u64);
        let srq_pd = qp.setup.srq_pd.filter(|_| qp.setup.quirks.uses_srq_domain);
        let pd = self.srq.map(|(_, pd)| pd).or(srq_pd).unwrap_or(qp.setup.pd);
        let stored = match length > limit.into() {
            true if qp.setup.quirks.short_receive_is_operation_error => {
                Err(Failure::ReceiveOverflow(length))
            }
            true => Err(Failure::TooLong { length, limit }),
            false => scatter(nic.memory(), pd, &self.wqe.sges, offset, data).map_err(|error| {
                if qp.setup.quirks.soft_roce_errors {
                    Failure::ReceiveKey(error)
                } else {
                    Failure::LocalKey(error)
                }
            }),
        };
        stored.map_err(|failure| {
            self.fail(qp, failure, nic);
            Refusal::Receive(failure).into()
        })
    }

    /// Completes the receive for the message that `last` ends.
    pub fn complete(
        &mut self,
        qp: &Context,
        last: &Header,
        byte_len: u32,
        sender: Option<Sender>,
        nic: &mut impl Nic,
    ) {
        let kind = match last.operation().kind() {
            Kind::Write => CompletionKind::ReceiveWriteImmediate,
            _ => CompletionKind::Receive,
        };
        let immediate = last.has(Headers::IMMEDIATE).then_some(last.immediate);
        let invalidated = last.has(Headers::IETH).then_some(last.invalidate);
        let completion = Completion::new(self.wqe.wr_id, qp.setup.qpn, kind);
        self.room = None;
        nic.complete_receive(
            Completion { byte_len, immediate, sender, invalidated, ..completion },
            last.bth.solicited,
        );
    }

    pub fn fail(&mut self, qp: &Context, failure: Failure, nic: &mut impl Nic) {
        let completion = Completion::new(self.wqe.wr_id, qp.setup.qpn, CompletionKind::Receive);
        self.room = None;
        nic.note(Note::ReceiveFailed(failure));
        let solicited = self.is_solicited && failure != Failure::Flushed;
        nic.complete_receive(Completion { failure: Some(failure), ..completion }, solicited);
    }

    /// Fails the held receive for a request that was refused, if the device does so. Returns whether it did.
    pub fn fail_for(&mut self, qp: &Context, refusal: Refusal, nic: &mut impl Nic) -> bool {
        let failure = match (refusal, qp.setup.quirks.soft_roce_errors) {
            _ if !self.is_held() => return false,
            (Refusal::Key(error), false) => Failure::WriteKey(error),
            (Refusal::Key(error), true) => Failure::WriteKeyAsRemote(error),
            (_, false) => return false,
            (_, true) => Failure::InvalidMessage,
        };
        self.fail(qp, failure, nic);
        true
    }

    /// Flushes the held receive, and the posted ones unless they belong to an SRQ.
    pub fn flush(&mut self, qp: &Context, nic: &mut impl Nic) {
        while self.is_held() || qp.setup.srq_pd.is_none() && self.hold(nic).is_ok() {
            self.fail(qp, Failure::Flushed, nic);
        }
    }
}
