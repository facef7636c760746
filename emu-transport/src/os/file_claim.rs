//! Knowing whether any process has an XRC domain open on a file.
//!
//! Each holds a shared lock on one byte far past the file's end, which the kernel drops when the
//! process dies.
#![allow(unsafe_code, reason = "rustix has no locks on open file descriptions")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::os::fork::NoFork;

/// Keeps other processes from looking while we look and lock. An exclusive lock on the file itself
/// would need it to be writable.
fn take_turn((device, inode): (u64, u64)) -> io::Result<UnixDatagram> {
    let name = SocketAddr::from_abstract_name(format!("rdma-emu-xrc/{device}/{inode}"))?;
    loop {
        match UnixDatagram::bind_addr(&name) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => std::thread::yield_now(),
            bound => return bound,
        }
    }
}

/// One holder's share of a file. Dropping it lets go.
pub struct FileClaim {
    _file: File,
    /// The file's device and inode.
    pub identity: (u64, u64),
}

impl FileClaim {
    /// Makes a claim if `allows` does, which is told whether another stands. Claims with different
    /// values of `owner` never see each other.
    pub fn new(
        fd: BorrowedFd<'_>,
        owner: u32,
        allows: impl FnOnce(bool) -> bool,
    ) -> io::Result<Option<Self>> {
        // A description of our own, since the lock belongs to that.
        let file = File::open(format!("/proc/self/fd/{}", fd.as_raw_fd()))?;
        let lock = |command, kind: libc::c_int| {
            let mut lock = libc::flock {
                l_type: kind as _,
                l_whence: libc::SEEK_SET as _,
                l_start: (1 << 62) + i64::from(owner),
                l_len: 1,
                l_pid: 0,
            };
            // SAFETY: both commands take a pointer to such a struct.
            match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
                0 => Ok(libc::c_int::from(lock.l_type)),
                _ => Err(io::Error::last_os_error()),
            }
        };
        let identity = file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))?;
        let _turn = (NoFork::new(), take_turn(identity)?);
        if !allows(lock(libc::F_OFD_GETLK, libc::F_WRLCK)? != libc::F_UNLCK) {
            return Ok(None);
        }
        lock(libc::F_OFD_SETLK, libc::F_RDLCK)?;
        Ok(Some(Self { identity, _file: file }))
    }
}
