//! Status 13 on a QP that the connection manager has set up, where the peer chose its `rnr_retry`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::qp::{PeerCall, QueuePair};

/// The peer had no receive, and had itself limited the retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerRnrLimit {
    /// The peer's call that gave the limit.
    pub call: PeerCall,
    /// Its `rnr_retry_count`.
    pub retries: u8,
    /// The peer's `min_rnr_timer`.
    pub min_rnr_timer: u8,
}

impl PeerRnrLimit {
    pub(super) fn of(qp: &QueuePair) -> Option<Self> {
        let attr = qp.attr();
        let (retries, min_rnr_timer) = (attr.rnr_retry, qp.last_rnr_timer());
        attr.rnr_retry_source.map(|call| Self { call, retries, min_rnr_timer })
    }

    pub(super) fn advice(self) -> &'static str {
        match self.call {
            PeerCall::Accept => {
                "have the peer post its receive sooner, or raise rnr_retry_count in its rdma_accept: 7 means no limit"
            }
            PeerCall::Connect => {
                "have the peer post its receive sooner, or raise rnr_retry_count in its rdma_connect: 7 means no limit"
            }
        }
    }
}

impl fmt::Display for PeerRnrLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = if self.call == PeerCall::Accept { "rdma_accept" } else { "rdma_connect" };
        write!(
            f,
            "the peer had no receive posted, and this QP's rnr_retry is {}, which the peer gave to {call} as rnr_retry_count",
            self.retries
        )?;
        if self.retries > 0 && self.min_rnr_timer == 0 {
            f.write_str("\neach retry waited 655 ms, which is what the min_rnr_timer of 0 that rdma_cm gave the peer's QP means")?;
        }
        Ok(())
    }
}
