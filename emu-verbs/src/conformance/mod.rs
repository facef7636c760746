//! Tests in which a script plays the peer, after packetdrill.
//!
//! A [`Peer`] is a port on a [`Simulation`](crate::Simulation) with no transport behind it. The
//! test sends its packets, and states what must come back and when. So a mistake in the code under
//! test cannot be cancelled by the same mistake at the other end.
//!
//! ```
//! use std::time::Duration;
//! use emu_verbs::conformance::{Packet, Peer, expect_completion};
//! use emu_verbs::{Operation, Psn, QpInit, SendRequest, Service, Simulation, Status};
//!
//! let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
//! let context = simulation.add_host()?.open(0)?;
//! let cq = context.create_cq(4)?;
//! let qp = context.alloc_pd()?.create_qp(&QpInit::new(Service::Rc, &cq))?;
//! let peer = Peer::facing(&simulation, &qp)?;
//! qp.connect(&peer.endpoint(Psn::new(0)))?;
//! let psn = qp.endpoint().psn.get();
//!
//! qp.post_send(&SendRequest::send(1).inline(b"hi"))?;
//! peer.expect(Packet::new(Operation::SendOnly, psn).payload(b"hi"));
//! peer.send(Packet::nak(psn, 0x20 | 14)); // RNR: wait 1.28 ms
//! peer.expect_after(Duration::from_micros(1280), Packet::new(Operation::SendOnly, psn));
//! peer.send(Packet::ack(psn));
//! expect_completion(&cq, 1, Status::Success);
//! # Ok::<(), emu_verbs::Error>(())
//! ```
//!
//! Each `expect` panics when it does not hold, and names the first difference.

mod packet;
mod peer;

use std::time::Duration;

pub use packet::Packet;
pub use peer::Peer;

use crate::{AsyncEvent, Completion, CompletionQueue, Context, Error, Status};

/// Asserts that this completion is there now, and takes it.
#[track_caller]
pub fn expect_completion(cq: &CompletionQueue, wr_id: u64, status: Status) -> Completion {
    match cq.wait(Duration::ZERO) {
        Ok(found) if (found.wr_id, found.status()) == (wr_id, status) => found,
        Ok(found) => panic!("expected wr_id {wr_id} to end with {status}, but found {found:?}"),
        Err(error) => panic!("expected wr_id {wr_id} to end with {status}, but {error}"),
    }
}

/// Asserts that no completion is there now.
#[track_caller]
pub fn expect_no_completion(cq: &CompletionQueue) {
    let found = cq.wait(Duration::ZERO);
    assert!(matches!(found, Err(Error::TimedOut)), "expected no completion, but found {found:?}");
}

/// Takes all the asynchronous events that are there now.
pub fn take_events(context: &Context) -> Vec<AsyncEvent> {
    std::iter::from_fn(|| context.wait_event(Duration::ZERO).ok()).collect()
}
