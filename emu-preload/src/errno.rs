//! Why a call failed, and the C library's `errno`.

use std::borrow::Cow;
use std::ffi::c_int;

use emu_verbs::{Error, Qpn};

/// A positive error number, with what there is to say about it.
#[derive(Debug)]
pub struct Errno {
    pub code: c_int,
    reason: Reason,
    qpn: Option<Qpn>,
}

#[derive(Debug)]
enum Reason {
    /// It is an answer that correct programs get, or has been explained already.
    None,
    Text(Cow<'static, str>),
    Error(Box<Error>),
}

pub type Outcome<T = ()> = Result<T, Errno>;

impl Errno {
    /// One that needs no explanation.
    pub const fn bare(code: c_int) -> Self {
        Self { code, reason: Reason::None, qpn: None }
    }

    pub fn new(code: c_int, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: Reason::Text(reason.into()), qpn: None }
    }

    /// Names the QP that the call was for.
    pub fn on(self, qpn: Qpn) -> Self {
        Self { qpn: Some(qpn), ..self }
    }

    /// Whether a request was too large for its send queue, or found that full.
    pub fn is_lack_of_room(&self) -> bool {
        matches!(&self.reason, Reason::Error(error) if matches!(**error, Error::Capacity { .. } | Error::SendQueueFull { .. }))
    }

    /// Says that a call failed, and why.
    #[cold]
    pub fn explain(&self, call: &str) {
        let reason: &dyn std::fmt::Display = match &self.reason {
            Reason::None => return,
            Reason::Text(text) => text,
            Reason::Error(error) => error,
        };
        let message = || {
            let qp = self.qpn.map(|qpn| format!("QP {qpn}: ")).unwrap_or_default();
            format!("{qp}{call} failed with {}\n{reason}", emu_core::errno::name(self.code))
        };
        let is_limit =
            matches!(&self.reason, Reason::Error(error) if matches!(**error, Error::Limit { .. }));
        if is_limit || [libc::EOPNOTSUPP, libc::EADDRINUSE].contains(&self.code) {
            crate::message::explain_unless_probe(call, message);
        } else {
            crate::message::explain(message);
        }
    }
}

/// `EINVAL`, for arguments that break this rule.
pub const fn invalid(rule: &'static str) -> Errno {
    Errno { code: libc::EINVAL, reason: Reason::Text(Cow::Borrowed(rule)), qpn: None }
}

/// `EOPNOTSUPP`, for a request for what the device lacks.
pub const fn unsupported(lack: &'static str) -> Errno {
    Errno { code: libc::EOPNOTSUPP, reason: Reason::Text(Cow::Borrowed(lack)), qpn: None }
}

pub const NULL_ARGUMENT: Errno = invalid("an argument is NULL");
pub const UNKNOWN_MASK: Errno =
    invalid("comp_mask has a bit that this call does not take: zero the struct first");

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self { code: error.errno(), reason: Reason::Error(error.into()), qpn: None }
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(error: rustix::io::Errno) -> Self {
        Error::from(std::io::Error::from(error)).into()
    }
}

#[inline]
pub fn ensure(holds: bool, otherwise: Errno) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The calling thread's `errno`.
pub fn get() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// Sets the calling thread's `errno`.
pub fn set(code: c_int) {
    // SAFETY: the C library gives each thread a location that is valid for its whole life.
    unsafe { *libc::__errno_location() = code }
}
