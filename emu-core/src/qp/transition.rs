//! The state machine: which moves exist, and which attributes each needs and allows.

use super::AttrMask as M;
use super::QpSetup;
use super::QpState::{self, Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use crate::wire::Service::{self, Rc, Uc, Ud, Xrc};

macro_rules! mask {
    ($($name:ident)*) => { M::empty()$(.union(M::$name))* };
}

/// The attributes of one move. `STATE` is allowed in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub required: M,
    pub optional: M,
}

const NONE: M = M::empty();
const INIT_CONNECTED: M = mask!(PKEY_INDEX PORT ACCESS_FLAGS);
const INIT_UD: M = mask!(PKEY_INDEX PORT QKEY);
const RTR_UC: M = mask!(AV PATH_MTU DEST_QPN RQ_PSN);
const RTR_RC: M = RTR_UC.union(mask!(MAX_DEST_RD_ATOMIC MIN_RNR_TIMER));
const RTR_OPTIONAL: M = mask!(ALT_PATH ACCESS_FLAGS PKEY_INDEX);
const RELIABILITY: M = mask!(TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC);
const RTS_UC: M = mask!(CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE);
const RTS_RC: M = RTS_UC.union(M::MIN_RNR_TIMER);
const RTS_UD: M = mask!(CUR_STATE QKEY);
const SQD_UC: M = mask!(AV ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE);
const SQD_RC: M = SQD_UC.union(RELIABILITY).union(mask!(PORT MAX_DEST_RD_ATOMIC MIN_RNR_TIMER));

/// The attributes that a QP ignores, as in Linux: each end of XRC lacks one half of RC.
pub(super) fn ignored(setup: &QpSetup) -> M {
    match (setup.service, setup.xrc_domain) {
        (Xrc, None) => mask!(MAX_DEST_RD_ATOMIC MIN_RNR_TIMER),
        (Xrc, Some(_)) => RELIABILITY - M::TIMEOUT,
        _ => NONE,
    }
}

/// The rule for a move, if the move exists. The source is Linux's `ib_modify_qp_is_ok`.
pub(super) const fn rule(service: Service, from: QpState, to: QpState) -> Option<Rule> {
    let (required, optional) = match (from, to, service) {
        (_, Reset, _) => (NONE, NONE),
        (Reset, Error, _) => return None,
        (_, Error, _) => (NONE, NONE),
        (Reset, Init, Rc | Xrc | Uc) => (INIT_CONNECTED, NONE),
        (Reset, Init, Ud) => (INIT_UD, NONE),
        (Init, Init, Rc | Xrc | Uc) => (NONE, INIT_CONNECTED),
        (Init, Init, Ud) => (NONE, INIT_UD),
        (Init, Rtr, Rc | Xrc) => (RTR_RC, RTR_OPTIONAL),
        (Init, Rtr, Uc) => (RTR_UC, RTR_OPTIONAL),
        (Init, Rtr, Ud) | (Sqd, Sqd, Ud) => (NONE, mask!(PKEY_INDEX QKEY)),
        (Rtr, Rts, Rc | Xrc) => (RELIABILITY.union(M::SQ_PSN), RTS_RC),
        (Rtr, Rts, Uc) => (M::SQ_PSN, RTS_UC),
        (Rtr, Rts, Ud) => (M::SQ_PSN, RTS_UD),
        (Rts | Sqd, Rts, Rc | Xrc) => (NONE, RTS_RC),
        (Rts | Sqd, Rts, Uc) => (NONE, RTS_UC),
        (Rts | Sqd | Sqe, Rts, Ud) => (NONE, RTS_UD),
        (Sqe, Rts, Uc) => (NONE, mask!(CUR_STATE ACCESS_FLAGS)),
        (Rts, Sqd, _) => (NONE, M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd, Rc | Xrc) => (NONE, SQD_RC),
        (Sqd, Sqd, Uc) => (NONE, SQD_UC),
        _ => return None,
    };
    Some(Rule { required, optional })
}
