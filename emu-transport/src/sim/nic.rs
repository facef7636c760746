//! The sending side of a simulated NIC's port. It sends one packet at a time, and whenever it is free
//! it gives a pipeline a turn. So a QP decides what to send only when that can leave.

use std::collections::VecDeque;

use emu_core::switch::Egress;

use super::packet::Packet;

/// A pipeline whose QPs wait for the port.
struct Waiter {
    node: usize,
    /// How many QPs. It gets that many turns in a row.
    qps: usize,
    turns: usize,
    /// It has asked for the port since its last turn began.
    asks: bool,
}

#[derive(Default)]
pub(super) struct Nic {
    /// The packets that do not wait for a turn: ACKs, and the connection manager's.
    pub egress: Egress<Box<Packet>>,
    waiters: VecDeque<Waiter>,
    /// The first of them is having its turn.
    in_turn: bool,
    /// The pipelines whose QPs wait for a pause to end.
    paused: Vec<usize>,
}

impl Nic {
    /// Whether no other pipeline is ahead of this one.
    pub fn is_next(&self, node: usize) -> bool {
        self.waiters.front().is_none_or(|first| self.in_turn && first.node == node)
    }

    /// Whether a pipeline waits for a turn to begin.
    pub fn is_wanted(&self) -> bool {
        !self.in_turn && !self.waiters.is_empty()
    }

    /// Has a pipeline wait for its turn, with this many QPs if that is known.
    pub fn enlist(&mut self, node: usize, qps: Option<usize>) {
        match self.waiters.iter_mut().find(|waiter| waiter.node == node) {
            Some(waiter) => (waiter.asks, waiter.qps) = (true, qps.unwrap_or(waiter.qps)),
            None => {
                self.waiters.push_back(Waiter { node, qps: qps.unwrap_or(1), turns: 0, asks: true })
            }
        }
    }

    pub fn enlist_for_resume(&mut self, node: usize) {
        if !self.paused.contains(&node) {
            self.paused.push(node);
        }
    }

    pub fn resume(&mut self) {
        for node in std::mem::take(&mut self.paused) {
            self.enlist(node, None);
        }
    }

    /// Returns the pipeline whose turn it is.
    pub fn begin_turn(&mut self) -> Option<usize> {
        let first = self.waiters.front_mut().filter(|_| !self.in_turn)?;
        (first.asks, first.turns, self.in_turn) = (false, first.turns + 1, true);
        Some(first.node)
    }

    pub fn end_turn(&mut self) {
        self.in_turn = false;
        match self.waiters.pop_front() {
            Some(Waiter { asks: false, .. }) | None => {}
            Some(waiter) if waiter.turns < waiter.qps => self.waiters.push_front(waiter),
            Some(waiter) => self.waiters.push_back(Waiter { turns: 0, ..waiter }),
        }
    }
}
