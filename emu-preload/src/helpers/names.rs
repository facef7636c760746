//! The names that programs print for statuses, events and states.
//!
//! People search for these strings and scripts match them, so each is the one that the stock
//! library returns.

use std::ffi::{CStr, c_char, c_int};

const UNKNOWN: &CStr = c"unknown";

/// Exports a function that looks a value up among the given names.
macro_rules! names {
    ($function:ident: $($value:literal => $name:literal,)*) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $function(value: c_int) -> *const c_char {
            match value {
                $($value => $name.as_ptr(),)*
                _ => UNKNOWN.as_ptr(),
            }
        }
    };
}

names! { ibv_wc_status_str:
    0 => c"success",
    1 => c"local length error",
    2 => c"local QP operation error",
    3 => c"local EE context operation error",
    4 => c"local protection error",
    5 => c"Work Request Flushed Error",
    6 => c"memory management operation error",
    7 => c"bad response error",
    8 => c"local access error",
    9 => c"remote invalid request error",
    10 => c"remote access error",
    11 => c"remote operation error",
    12 => c"transport retry counter exceeded",
    13 => c"RNR retry counter exceeded",
    14 => c"local RDD violation error",
    15 => c"remote invalid RD request",
    16 => c"aborted error",
    17 => c"invalid EE context number",
    18 => c"invalid EE context state",
    19 => c"fatal error",
    20 => c"response timeout error",
    21 => c"general error",
    22 => c"TM error",
    23 => c"TM software rendezvous",
}

names! { ibv_event_type_str:
    0 => c"CQ error",
    1 => c"local work queue catastrophic error",
    2 => c"invalid request local work queue error",
    3 => c"local access violation work queue error",
    4 => c"communication established",
    5 => c"send queue drained",
    6 => c"path migrated",
    7 => c"path migration request error",
    8 => c"local catastrophic error",
    9 => c"port active",
    10 => c"port error",
    11 => c"LID change",
    12 => c"P_Key change",
    13 => c"SM change",
    14 => c"SRQ catastrophic error",
    15 => c"SRQ limit reached",
    16 => c"last WQE reached",
    17 => c"client reregistration",
    18 => c"GID table change",
    19 => c"WQ fatal",
    20 => c"Device link speed change",
}

names! { ibv_node_type_str:
    1 => c"InfiniBand channel adapter",
    2 => c"InfiniBand switch",
    3 => c"InfiniBand router",
    4 => c"iWARP NIC",
    5 => c"usNIC",
    6 => c"usNIC UDP",
    7 => c"unspecified",
}

names! { ibv_port_state_str:
    0 => c"no state change (NOP)",
    1 => c"down",
    2 => c"init",
    3 => c"armed",
    4 => c"active",
    5 => c"active defer",
}

names! { ibv_wr_opcode_str:
    0 => c"rdma-write",
    1 => c"rdma-write-with-imm",
    2 => c"send",
    3 => c"send-with-imm",
    4 => c"rdma-read",
    5 => c"atomic-cmp-and-swp",
    6 => c"atomic-fetch-and-add",
    7 => c"local-inv",
    8 => c"bind-mw",
    9 => c"send-with-inv",
    10 => c"tso",
    11 => c"driver1",
    14 => c"flush",
    15 => c"atomic-write",
}
