//! The types and constants of libibverbs and librdmacm, under their C names.
//!
//! A C enum is a plain integer here, since a program can pass any value. A pointer to an object
//! that we do not offer is `*mut c_void`. `Default` gives all zeros for every type.

#![allow(non_camel_case_types, non_snake_case, reason = "the names are C's")]
#![allow(missing_docs, reason = "the C headers say what each field and constant means")]
#![allow(unsafe_code, reason = "`Default` makes a value of zeros")]

mod declare;
#[cfg(all(test, feature = "stock"))]
mod header_check;

use declare::{c_constants, c_types, topics};
use libc::{pthread_cond_t, pthread_mutex_t};
use std::ffi::{c_char, c_int, c_void};

/// A slot for a verb that we do not offer. The C header answers `EOPNOTSUPP` when it is empty.
pub type Unsupported = Option<unsafe extern "C" fn()>;

topics! {
    address, cm, completion, context, cq, device, event, kernel, memory, port, qp, qp_attr, rdmacm, srq,
    work_request,
}
