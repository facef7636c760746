//! Cutting sends into packets.

use super::{Requester, SendFailed, Started};
use crate::device::MAX_MESSAGE;
use crate::nic::{Memory, Nic, Wire, gather, open_piece};
use crate::qp::{Context, QpSetup, QpState, Stop, Timer};
use crate::reason::{Failure, SendError};
use crate::wire::{AtomicEth, Deth, Feth, Operation, Position, Reth, Service};
use crate::work::{RemoteAddress, SendOp, SendWqe};

/// Caps the window and the size of one READ request. Twice this is the half of the PSN space
/// in which a responder can tell a new packet from a duplicate.
const MAX_WINDOW: u32 = 1 << 22;

type Step = Result<(), Stop<SendFailed>>;

/// The message's length, if the QP can send that much.
fn checked_length(qp: &Context, wqe: &SendWqe) -> Result<u32, Failure> {
    if let Some(status) = wqe.header.marks.injected_status {
        return Err(Failure::Injected(status));
    }
    let QpSetup { service, ref quirks, .. } = qp.setup;
    // Other devices have refused a wrong opcode at the post.
    if quirks.soft_roce_errors {
        wqe.header.suits(service, quirks).map_err(|_| Failure::FlushedFor(SendError::Opcode))?;
    }
    let length = wqe.length();
    let limit = match service {
        Service::Ud => qp.attr.path_mtu.bytes(),
        _ => MAX_MESSAGE,
    };
    match wqe.header.op {
        SendOp::FetchAdd { .. } | SendOp::CompareSwap { .. }
            if length < 8 || length > 8 && !quirks.soft_roce_errors =>
        {
            Err(Failure::AtomicLength(length))
        }
        SendOp::AtomicWrite(..) => Ok(8),
        SendOp::Flush { .. } | SendOp::Bind(_) | SendOp::Invalidate(_) => Ok(0),
        _ if length > limit.into() => Err(Failure::TooLong { length, limit }),
        _ if wqe.header.destination.is_foreign && quirks.soft_roce_errors => {
            Err(Failure::FlushedFor(SendError::AddressDomain))
        }
        _ => Ok(length as u32),
    }
}

impl Requester {
    /// Sends the next packet.
    pub fn transmit(&mut self, qp: &Context, nic: &mut impl Nic, wire: &mut impl Wire) -> Step {
        if matches!(self.timer, Some(Timer::Rnr(_)))
            || self.credits.holds(self.cursor, self.acknowledged)
        {
            return Err(Stop::Idle);
        }
        if self.current == self.started.len() && !self.start_next(qp, nic) {
            return Err(Stop::Idle);
        }
        let send = &self.started[self.current];
        if send.failure.is_some() {
            return self.report_failure(qp, nic);
        }
        if send.wqe.header.op.is_local() {
            return self.act_locally(qp, nic);
        }
        if send.wqe.header.fence && self.fetches.front().is_some_and(|&end| end <= send.first) {
            return Err(Stop::Idle);
        }
        let window = match qp.is_reliable() {
            true => wire.flow_control().window.min(MAX_WINDOW).into(),
            false => u64::MAX,
        };
        // A full window holds the QP only once an answer is due, as nothing else would open it.
        if self.cursor - self.acknowledged >= window && self.asked > self.acknowledged {
            return Err(Stop::Idle);
        }
        match send.wqe.header.op.fetches() {
            true => self.send_fetch(qp, nic, wire),
            false => self.send_data(qp, window, nic, wire),
        }
    }

    fn start_next(&mut self, qp: &Context, nic: &mut impl Nic) -> bool {
        if qp.attr.state != QpState::Rts {
            return false;
        }
        if !nic.has_send() {
            return false;
        }
        // A WQE is large, so it is taken straight into its place.
        let send = self.started.push_back_mut(Started::default());
        self.spare.pop().into_iter().for_each(|spare| send.wqe = spare);
        if !nic.take_send(&mut send.wqe) {
            self.started.pop_back();
            return false;
        }
        let (checked, header) = (checked_length(qp, &send.wqe), &send.wqe.header);
        (send.first, send.length) = (self.assigned, checked.unwrap_or(0));
        self.assigned +=
            if header.op.is_local() { 0 } else { qp.attr.path_mtu.packets(send.length).into() };
        (send.end, send.failure) = (self.assigned, checked.err());
        send.claim = self.credits.claim(header, send.first, send.end);
        true
    }

    /// Binds or invalidates a window, once all before have completed. So no resend can undo it.
    fn act_locally(&mut self, qp: &Context, nic: &mut impl Nic) -> Step {
        let regions = nic.memory().regions();
        let done = match self.started[0].wqe.header.op {
            SendOp::Bind(bind) => regions.bind((qp.setup.pd, qp.setup.qpn), bind),
            SendOp::Invalidate(key) => regions.invalidate(
                key,
                qp.setup.quirks.guards_invalidation.then_some((qp.setup.pd, None)),
            ),
            _ => return Err(Stop::Idle),
        };
        if let Err(error) = done {
            let failure = Failure::of_send(SendError::Window(error), &qp.setup.quirks);
            return Err(Stop::Failed(self.fail_oldest(qp, failure, nic)));
        }
        self.finish_oldest(qp, None, nic);
        Ok(())
    }

    /// Completes the current send with its failure, once it is the oldest.
    fn report_failure(&mut self, qp: &Context, nic: &mut impl Nic) -> Step {
        match self.started[0].failure {
            Some(Failure::TooLong { .. })
                if qp.setup.service == Service::Ud && qp.setup.quirks.drops_long_datagrams =>
            {
                self.advance(qp, false, self.started[0].end, nic);
                self.acknowledged = self.cursor;
                self.finish_oldest(qp, None, nic);
                Ok(())
            }
            Some(failure) => Err(Stop::Failed(self.fail_oldest(qp, failure, nic))),
            None => Err(Stop::Idle),
        }
    }

    fn send_data(
        &mut self,
        qp: &Context,
        window: u64,
        nic: &mut impl Nic,
        wire: &mut impl Wire,
    ) -> Step {
        let Started { wqe, length, first, end, claim, .. } = &self.started[self.current];
        let (request, mtu, next) = (&wqe.header, qp.attr.path_mtu.bytes(), self.cursor + 1);
        let offset = (self.cursor - first) as u32 * mtu;
        let payload = (length - offset).min(mtu) as usize;
        let position = Position::new(offset == 0, next == *end);
        let immediate = request.immediate.is_some();

        let mut header = qp.header(Operation::send(position, immediate), self.psn(self.cursor));
        if let SendOp::Write(RemoteAddress { address, rkey }) = request.op {
            header.bth.opcode.operation = Operation::write(position, immediate);
            header.reth = Reth { address, rkey, length: *length };
        }
        if let Some(key) = request.invalidate.filter(|_| position.ends()) {
            header.bth.opcode.operation = if offset == 0 {
                Operation::SendOnlyInvalidate
            } else {
                Operation::SendLastInvalidate
            };
            header.invalidate = key;
        }
        (header.immediate, header.srq) = (request.immediate.unwrap_or(0), request.srq);
        header.bth.solicited =
            request.solicited && position.ends() && (immediate || request.op == SendOp::Send);
        header.bth.ack_request = qp.is_reliable()
            && (self.credits.tries(*claim, self.cursor)
                || position.ends()
                || (next - first).is_multiple_of(wire.flow_control().ack_interval.into())
                || next - self.acknowledged >= window);
        let mut path = &qp.attr.path;
        if qp.setup.service == Service::Ud {
            let to = &request.destination;
            let is_replaced = to.qkey.is_controlled() && qp.setup.quirks.replaces_controlled_qkey;
            let qkey = if is_replaced { qp.attr.qkey } else { to.qkey };
            header.deth = Deth { qkey, source_qp: qp.setup.qpn };
            header.bth.dest_qp = to.qpn;
            path = &to.path;
        }

        let out = wire.start(path, &header, payload)?;
        if !wqe.inline.is_empty() {
            out.copy_from_slice(&wqe.inline[offset as usize..][..payload]);
        } else if let Err(error) = gather(nic.memory(), qp.setup.pd, &wqe.sges, offset, out) {
            self.started[self.current].failure =
                Some(Failure::of_send(SendError::Key(error), &qp.setup.quirks));
            return self.report_failure(qp, nic);
        }
        wire.commit();
        self.advance(qp, header.bth.ack_request, next, nic);
        // A run has no room for the XRCETH.
        if position == Position::Middle && qp.setup.service != Service::Xrc {
            self.send_run(qp, window, nic, wire);
        }
        if !qp.is_reliable() {
            self.acknowledged = self.cursor;
            if position.ends() {
                self.finish_oldest(qp, None, nic);
            }
        }
        Ok(())
    }

    /// Sends the MIDDLE packets that follow one, short of the end of the window.
    fn send_run(&mut self, qp: &Context, window: u64, nic: &mut impl Nic, wire: &mut impl Wire) {
        let Started { wqe, first, end, .. } = &self.started[self.current];
        let stop = (*end).min(self.acknowledged.saturating_add(window)) - 1;
        if !wqe.inline.is_empty() || stop <= self.cursor {
            return;
        }
        // A packet that spans two entries, or that fails, is left to be sent on its own.
        let (mtu, start) = (qp.attr.path_mtu.bytes(), self.cursor);
        let (offset, most) = ((start - first) as u32 * mtu, (stop - start) as u32 * mtu);
        let Some(span) = open_piece(nic.memory(), qp.setup.pd, &wqe.sges, offset, most) else {
            return;
        };
        let interval = u64::from(wire.flow_control().ack_interval);
        let (mut next, mut asked) = (start, None);
        let mut ask_at = first + (start + 1 - first).next_multiple_of(interval);
        wire.repeat(span.length() as u32 / mtu, |payload| {
            let piece = span.part((next - start) as usize * payload.len(), payload.len());
            nic.memory().read(piece, payload).ok()?;
            next += 1;
            let asks = qp.is_reliable() && next == ask_at;
            if asks {
                (asked, ask_at) = (Some(next), next + interval);
            }
            Some(asks)
        });
        asked.into_iter().for_each(|asked| self.advance(qp, true, asked, nic));
        self.advance(qp, false, next, nic);
    }

    /// Sends a request that has a response of its own.
    fn send_fetch(&mut self, qp: &Context, nic: &mut impl Nic, wire: &mut impl Wire) -> Step {
        let least = u8::from(!qp.setup.quirks.zero_rd_atomic_stalls);
        if self.fetches.len() >= usize::from(qp.attr.max_rd_atomic.max(least)) {
            return Err(Stop::Idle);
        }
        let send = &self.started[self.current];
        let mut header = qp.header(Operation::ReadRequest, self.psn(self.cursor));
        (header.bth.ack_request, header.srq) = (true, send.wqe.header.srq);
        let (mut next, mut word) = (send.end, None);
        let mut atomic = |operation, RemoteAddress { address, rkey }, swap_or_add, compare| {
            header.bth.opcode.operation = operation;
            header.atomic = AtomicEth { address, rkey, swap_or_add, compare };
        };
        match send.wqe.header.op {
            SendOp::FetchAdd { target, add } => atomic(Operation::FetchAdd, target, add, 0),
            SendOp::CompareSwap { target, compare, swap } => {
                atomic(Operation::CompareSwap, target, swap, compare);
            }
            SendOp::Read(RemoteAddress { address, rkey }) => {
                // A READ over the limit is asked for in pieces. Their ends are fixed, so that a
                // repeated request never reaches past one that the responder has on record.
                let limit = wire.flow_control().read_limit.clamp(1, MAX_WINDOW).into();
                let done = self.cursor - send.first;
                next = next.min(send.first + (done + 1).next_multiple_of(limit));
                let mtu = u64::from(qp.attr.path_mtu.bytes());
                let end = ((next - send.first) * mtu).min(send.length.into());
                let length = (end - done * mtu) as u32;
                header.reth = Reth { address: address.wrapping_add(done * mtu), rkey, length };
            }
            SendOp::AtomicWrite(RemoteAddress { address, rkey }, value) => {
                header.bth.opcode.operation = Operation::AtomicWrite;
                (header.reth, word) =
                    (Reth { address, rkey, length: 8 }, Some(value.to_ne_bytes()));
            }
            SendOp::Flush { target: RemoteAddress { address, rkey }, length, placement } => {
                header.bth.opcode.operation = Operation::Flush;
                header.feth = Feth {
                    selectivity: length.map_or(Feth::REGION, |_| 0),
                    placement: (placement.bits() >> 8) as u8,
                };
                header.reth = Reth { address, rkey, length: length.unwrap_or(0) };
            }
            _ => unreachable!("these do not fetch"),
        }
        let payload = word.as_ref().map_or(&[][..], |word| word);
        wire.start(&qp.attr.path, &header, payload.len())?.copy_from_slice(payload);
        wire.commit();
        self.fetches.push_back(next);
        self.advance(qp, true, next, nic);
        Ok(())
    }

    /// Moves the cursor past a packet that has been sent.
    fn advance(&mut self, qp: &Context, ack_request: bool, next: u64, nic: &impl Nic) {
        self.resent += next.min(self.sent).saturating_sub(self.cursor);
        self.cursor = next;
        self.sent = self.sent.max(next);
        if next == self.started[self.current].end {
            self.current += 1;
        }
        if ack_request {
            self.asked = next;
            if self.timer.is_none() {
                self.restart_ack_timer(qp, nic.now());
            }
        }
    }
}
