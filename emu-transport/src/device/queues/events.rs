//! A context's asynchronous events.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use emu_core::port::PortEvent;
use emu_core::qp::QpEvent;
use emu_core::types::Qpn;
use event_listener::{Event, EventListener};

use super::tokens::Tokens;
use super::{CqId, SrqId};
use crate::os::fork::{Generation, Lock};

/// Something that happened outside any work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AsyncEvent {
    /// An event on the QP with this number.
    Qp(Qpn, QpEvent),
    /// A completion queue was full, and lost a completion.
    CqOverrun(CqId),
    /// A shared receive queue has fallen below its limit, which is no longer armed.
    SrqLimit(SrqId),
    /// An event on the port with this number.
    Port(u8, PortEvent),
    /// The host has ended. Every QP is in ERR, and no new one can be made.
    DeviceFatal,
}

/// The events that a program has not yet read.
#[derive(Debug)]
pub struct AsyncEvents {
    tokens: Tokens,
    queue: Lock<VecDeque<(Generation, AsyncEvent)>>,
    arrival: Event,
}

impl AsyncEvents {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { tokens: Tokens::new()?, queue: Lock::default(), arrival: Event::new() })
    }

    pub(crate) fn raise(&self, event: AsyncEvent) {
        let mut queue = self.queue.lock();
        queue.push_back((Generation::current(), event));
        self.tokens.add();
        self.arrival.notify(usize::MAX);
    }

    /// Takes the oldest event, without waiting.
    pub fn next(&self) -> Option<AsyncEvent> {
        let mut queue = self.queue.lock();
        queue.retain(|(generation, _)| !generation.is_inherited());
        self.tokens.next(|| queue.pop_front()).map(|(_, event)| event)
    }

    /// A future for the next event to arrive.
    pub fn listen(&self) -> EventListener {
        self.arrival.listen()
    }

    /// Withdraws the unread events of an object that is being destroyed.
    pub fn withdraw(&self, concerns: impl Fn(&AsyncEvent) -> bool) {
        let mut queue = self.queue.lock();
        let before = queue.len();
        queue.retain(|(generation, event)| generation.is_inherited() || !concerns(event));
        self.tokens.withdraw(before - queue.len());
    }
}

impl AsFd for AsyncEvents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_fd()
    }
}
