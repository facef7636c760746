//! Telling a QP that its attributes are the connection manager's, so that its failures can say so.
//!
//! They pass from `rdma_init_qp_attr` to `ibv_modify_qp` through a struct that has no room for that.
//! So each thread keeps the last that it was given, and the random PSN identifies them.

use std::cell::Cell;

use emu_core::qp::{AttrMask, PeerCall};
use emu_verbs::{Psn, QpChange};

thread_local! {
    static GIVEN: Cell<Option<(Psn, u8, PeerCall)>> = const { Cell::new(None) };
}

pub fn remember(change: &QpChange) {
    let attr = change.parts().1;
    if let Some(call) = attr.rnr_retry_source {
        GIVEN.set(Some((attr.sq_psn, attr.rnr_retry, call)));
    }
}

/// Adds where its `rnr_retry` came from, if that was the connection manager.
pub fn with_source(change: QpChange) -> QpChange {
    let (mask, attr) = change.parts();
    match GIVEN.get().filter(|_| mask.contains(AttrMask::SQ_PSN)) {
        Some((psn, retries, call)) if (psn, retries) == (attr.sq_psn, attr.rnr_retry) => {
            change.rnr_retry_source(call)
        }
        _ => change,
    }
}
