//! `NETLINK_RDMA`, as far as iproute2's `rdma dev` and `rdma link` need it. It hides the machine's real devices.
//!
//! The program gets a `NETLINK_USERSOCK` socket, on which binding and receiving work as they are. That
//! protocol has no kernel end, so we answer what `sendto` addresses there. libnl uses `sendmsg`, which
//! fails, and librdmacm then reads sysfs as it does on an older kernel.

mod nldev;

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;

use libc::{sockaddr, sockaddr_nl, socklen_t};
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, SendFlags, sockopt};

use crate::boundary::quietly;
use crate::next::next;

#[unsafe(no_mangle)]
unsafe extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_ours = family == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA;
    let protocol = if is_ours { libc::NETLINK_USERSOCK } else { protocol };
    // SAFETY: the C library's function has this signature.
    unsafe {
        next!(socket: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int, else -1)(
            family, kind, protocol,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendto(
    fd: c_int,
    bytes: *const c_void,
    length: usize,
    flags: c_int,
    to: *const sockaddr,
    to_length: socklen_t,
) -> isize {
    type Function = unsafe extern "C-unwind" fn(
        c_int,
        *const c_void,
        usize,
        c_int,
        *const sockaddr,
        socklen_t,
    ) -> isize;
    // SAFETY: the C library's function has this signature, and the caller obeys its manual. The
    // kernel has read the address and the bytes by the time that it refuses the connection.
    unsafe {
        let sent = next!(sendto: Function, else -1)(fd, bytes, length, flags, to, to_length);
        let is_for_kernel = sent < 0
            && crate::errno::get() == libc::ECONNREFUSED
            && to_length as usize == size_of::<sockaddr_nl>()
            && !to.is_null()
            && (*to).sa_family == libc::AF_NETLINK as libc::sa_family_t
            && to.cast::<sockaddr_nl>().read_unaligned().nl_pid == 0;
        let request = || std::slice::from_raw_parts(bytes.cast(), length);
        match is_for_kernel && quietly(|| answer(BorrowedFd::borrow_raw(fd), request())).is_some() {
            true => length as isize,
            false => sent,
        }
    }
}

/// Queues the answers to a request on the socket that sent it.
fn answer(socket: BorrowedFd<'_>, request: &[u8]) -> Option<()> {
    sockopt::socket_protocol(socket).ok()?.filter(|&protocol| protocol == netlink::USERSOCK)?;
    let own = SocketAddrNetlink::try_from(net::getsockname(socket).ok()?).ok()?;
    // Without its host a process sees no devices.
    let devices = crate::verbs::host().map(|host| host.devices()).unwrap_or_default();
    let to = SocketAddrNetlink::new(own.pid(), 0);
    for message in nldev::answer(&devices, request, own.pid())? {
        net::sendto(socket, &message, SendFlags::DONTWAIT, &to).ok()?;
    }
    Some(())
}
