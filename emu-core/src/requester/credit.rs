//! End-to-end credits: an ACK says how many receives are posted, and the requester is careful with
//! a message beyond that count. It sends up to the packet that needs the receive, and then waits for its ACK.

use crate::wire::credit_count;
use crate::work::{SendHeader, SendOp};

/// A send that uses up one of the peer's receives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    /// How many such sends the QP has started, with this one.
    count: u64,
    /// The packet that takes the receive.
    pub packet: u64,
}

#[derive(Debug, Default)]
pub(super) struct Credits {
    started: u64,
    /// The last claim that the responder has met.
    met: u64,
    /// The last claim that it has a receive for. There is no limit until it gives one.
    limit: Option<u64>,
    /// The claim that was tried last.
    tried: Option<Claim>,
}

impl Credits {
    /// The claim of a send whose packets are `first..end`, if it makes one.
    pub fn claim(&mut self, send: &SendHeader, first: u64, end: u64) -> Option<Claim> {
        let packet = match send.op {
            SendOp::Send => first,
            _ => send.immediate.map(|_| end - 1)?,
        };
        self.started += 1;
        Some(Claim { count: self.started, packet })
    }

    pub fn meet(&mut self, claim: Claim) {
        self.met = claim.count;
    }

    /// Takes the credit code of an ACK, after the claims that it has met.
    pub fn grant(&mut self, code: u8) {
        self.limit = credit_count(code).map(|count| self.met + u64::from(count));
    }

    fn lacks(&self, claim: &Claim) -> bool {
        self.limit.is_some_and(|limit| claim.count > limit)
    }

    /// Whether this packet of a send is one to try. If so, nothing may follow it.
    pub fn tries(&mut self, claim: Option<Claim>, packet: u64) -> bool {
        let tried = claim.filter(|claim| claim.packet == packet && self.lacks(claim));
        self.tried = tried.or(self.tried);
        tried.is_some()
    }

    /// Whether the packet at `cursor` has to wait for an ACK.
    pub fn holds(&self, cursor: u64, acknowledged: u64) -> bool {
        self.tried.is_some_and(|claim| {
            (acknowledged..cursor).contains(&claim.packet) && self.lacks(&claim)
        })
    }
}
