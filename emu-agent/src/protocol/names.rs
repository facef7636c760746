//! The words of the protocol. Each is its constant's name in libibverbs, and has its number.

use std::fmt;

macro_rules! names {
    ($($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal $(= $code:literal)?,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] #[serde(rename = $name)] $variant $(= $code)?,)*
        }

        impl $type {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The one with this number.
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.iter().copied().find(|&each| each as u32 == code)
            }

            /// How it is written.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.name())
            }
        }
    )*};
}

names! {
    /// Something that an implementation may lack.
    Feature {
        Requester "requester",
        Responder "responder",
        Rc "rc",
        Uc "uc",
        Ud "ud",
        Write "write",
        Send "send",
        Read "read",
        Atomic "atomic",
        Immediate "immediate",
        Inline "inline",
        Sge "sge",
        Flags "flags",
        Pd "pd",
        States "states",
        Events "events",
        Sqd "sqd",
        Srq "srq",
        Windows "windows",
        Flush "flush",
        AtomicWrite "atomic_write",
        Cnp "cnp",
        Cm "cm",
    }

    /// `ibv_qp_type`
    QpType {
        Rc "rc" = 2,
        Uc "uc",
        Ud "ud",
    }

    /// `ibv_qp_state`
    State {
        Reset "reset",
        Init "init",
        Rtr "rtr",
        Rts "rts",
        Sqd "sqd",
        Sqe "sqe",
        Error "err",
    }

    /// `ibv_access_flags`
    Right {
        LocalWrite "local_write" = 1,
        RemoteWrite "remote_write" = 2,
        RemoteRead "remote_read" = 4,
        RemoteAtomic "remote_atomic" = 8,
        MwBind "mw_bind" = 16,
        FlushGlobal "flush_global" = 256,
    }

    /// `ibv_wr_opcode`
    Opcode {
        Write "rdma_write",
        WriteImmediate "rdma_write_with_imm",
        Send "send",
        SendImmediate "send_with_imm",
        Read "rdma_read",
        CompareSwap "atomic_cmp_and_swp",
        FetchAdd "atomic_fetch_and_add",
        Invalidate "local_inv",
        Bind "bind_mw",
        SendInvalidate "send_with_inv",
    }

    /// `ibv_send_flags`
    Flag {
        Fence "fence" = 1,
        Signaled "signaled" = 2,
        Solicited "solicited" = 4,
        Inline "inline" = 8,
    }

    /// `ibv_wc_status`
    Status {
        Success "success",
        LocalLength "loc_len_err",
        LocalQpOperation "loc_qp_op_err",
        LocalEecOperation "loc_eec_op_err",
        LocalProtection "loc_prot_err",
        Flushed "wr_flush_err",
        Window "mw_bind_err",
        BadResponse "bad_resp_err",
        LocalAccess "loc_access_err",
        RemoteInvalidRequest "rem_inv_req_err",
        RemoteAccess "rem_access_err",
        RemoteOperation "rem_op_err",
        RetryExceeded "retry_exc_err",
        RnrRetryExceeded "rnr_retry_exc_err",
        RemoteAbort "rem_abort_err" = 16,
        Fatal "fatal_err" = 19,
        ResponseTimeout "resp_timeout_err",
        General "general_err",
    }

    /// `ibv_wc_opcode`
    WcOpcode {
        Send "send",
        Write "rdma_write",
        Read "rdma_read",
        CompareSwap "comp_swap",
        FetchAdd "fetch_add",
        Bind "bind_mw",
        Invalidate "local_inv",
        Receive "recv" = 128,
        ReceiveWriteImmediate "recv_rdma_with_imm",
    }

    /// `ibv_event_type`, but for the events of a port
    Event {
        CqError "cq_err",
        QpFatal "qp_fatal",
        RequestError "qp_req_err",
        AccessError "qp_access_err",
        Established "comm_est",
        Drained "sq_drained",
        SrqLimit "srq_limit_reached" = 15,
        LastWqeReached "qp_last_wqe_reached",
    }

    /// `rdma_cm_event_type`
    CmEventKind {
        Request "connect_request" = 4,
        ConnectError "connect_error" = 6,
        Unreachable "unreachable",
        Rejected "rejected",
        Established "established",
        Disconnected "disconnected",
    }
}

impl Right {
    /// The bits of all of these.
    pub fn bits(rights: &[Self]) -> u32 {
        rights.iter().fold(0, |bits, &right| bits | right as u32)
    }

    /// Those whose bits are set.
    pub fn among(bits: u32) -> Vec<Self> {
        Self::ALL.iter().copied().filter(|&right| bits & right as u32 != 0).collect()
    }
}
