//! `RLIMIT_MEMLOCK`, as the processes of a run have it.
//!
//! A run's limit starts unlimited, but without privilege the real one cannot be raised. So the
//! value is kept in another resource limit, one that Linux does not enforce. The kernel then passes
//! it on through every kind of fork and exec, and applies its own rules to lowering and raising it.

#![allow(unsafe_code, reason = "rustix has no prlimit that only reads")]

use std::ffi::{CStr, c_int};
use std::io;
use std::ptr;

use libc::{RLIM64_INFINITY, pid_t, rlimit64};
use rustix::thread::CapabilitySet;

/// A limit of this many bytes is none.
pub const UNLIMITED: u64 = RLIM64_INFINITY;
/// A run sets this variable if its limit is not in `RLIMIT_LOCKS`: to the number of the resource
/// that has it, or to `none`.
pub const VARIABLE: &CStr = c"RDMA_EMU_MEMLOCK_RESOURCE";

const MEMLOCK: c_int = libc::RLIMIT_MEMLOCK as c_int;
const NO_LIMIT: rlimit64 = rlimit64 { rlim_cur: UNLIMITED, rlim_max: UNLIMITED };

/// Reads a size such as `65536`, `64k`, `8MiB` or `unlimited`. The units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let word = text.trim().to_ascii_lowercase();
    let (digits, unit) =
        word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let shift = match unit.trim_start() {
        "unlimited" if digits.is_empty() => return Ok(UNLIMITED),
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift));
    bytes.ok_or_else(|| {
        format!("{text:?} is not a size: give bytes, a number with K, M or G, or unlimited")
    })
}

/// The system call, which the C library's functions may not be: ours stand in front of them.
fn prlimit(pid: pid_t, resource: c_int, new: Option<rlimit64>) -> io::Result<rlimit64> {
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), NO_LIMIT);
    // SAFETY: `new` is null or valid to read, and `old` is valid to write.
    match unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource, new, &raw mut old) } {
        0 => Ok(old),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The resource limit that holds a run's locked-memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Store(c_int);

impl Store {
    /// Linux has enforced neither since 2.4.
    const CANDIDATES: [Self; 2] =
        [Self(libc::RLIMIT_LOCKS as c_int), Self(libc::RLIMIT_RSS as c_int)];

    /// Gives this process and its descendants a limit. Returns the value that they need in
    /// [`VARIABLE`], if they need one.
    pub fn start(bytes: u64) -> Option<String> {
        let limit = Some(rlimit64 { rlim_cur: bytes, rlim_max: bytes });
        match Self::CANDIDATES.into_iter().find(|store| store.prlimit(0, MEMLOCK, limit).is_ok()) {
            Some(store) if store == Self::CANDIDATES[0] => None,
            Some(store) => Some(store.0.to_string()),
            None => Some("none".into()),
        }
    }

    /// That of the surrounding run. This allocates nothing, since an allocator may be the caller.
    pub fn of_run() -> Option<Self> {
        // SAFETY: the name is a C string, and so is the result unless it is null.
        let value =
            unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
        value.map_or(Some(Self::CANDIDATES[0]), |value| value.to_str().ok()?.parse().ok().map(Self))
    }

    /// Whether [`Store::prlimit`] must answer for a resource.
    pub fn answers_for(self, resource: c_int) -> bool {
        resource == MEMLOCK || resource == self.0
    }

    /// As `prlimit`. The resource that serves as the store reads as unlimited, and ignores changes.
    pub fn prlimit(
        self,
        pid: pid_t,
        resource: c_int,
        new: Option<rlimit64>,
    ) -> io::Result<rlimit64> {
        if resource != MEMLOCK {
            return Ok(NO_LIMIT);
        }
        let old = prlimit(pid, self.0, new)?;
        // The real limit follows as far as it can, since `mlock` is held to that.
        if let Some(new) = new
            && prlimit(pid, MEMLOCK, Some(new)).is_err()
            && let Ok(rlimit64 { rlim_max, .. }) = prlimit(pid, MEMLOCK, None)
        {
            let _ = prlimit(
                pid,
                MEMLOCK,
                Some(rlimit64 { rlim_cur: new.rlim_cur.min(rlim_max), rlim_max }),
            );
        }
        Ok(old)
    }

    /// This process's soft limit, in bytes.
    pub fn limit(self) -> u64 {
        prlimit(0, self.0, None).map_or(UNLIMITED, |limit| limit.rlim_cur)
    }
}

/// Whether the calling thread may lock any amount.
pub fn is_exempt() -> bool {
    crate::os::privilege::has_capability(CapabilitySet::IPC_LOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_binary_units_in_any_case() {
        for (text, bytes) in [
            ("0", 0),
            ("64k", 64 << 10),
            (" 8 MiB", 8 << 20),
            ("2G", 2 << 30),
            ("Unlimited", UNLIMITED),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "k", "-1", "1.5M", "64x", "1unlimited", "99999999999999G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
