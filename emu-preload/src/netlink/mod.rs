//! `NETLINK_RDMA`, for iproute2's `rdma` and for libraries that ask the same. It hides the machine's real devices.
//!
//! The program gets a `NETLINK_USERSOCK` socket, on which binding and receiving work as they are. That
//! protocol has no kernel end, so a send there is refused, and we answer it.

mod attributes;
mod devices;
mod nldev;
mod resources;

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;

use emu_transport::os::fd_guard::LocalFd;
use libc::{iovec, msghdr, sockaddr, sockaddr_nl, socklen_t};
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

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
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        let sent = next!(sendto: Function, else -1)(fd, bytes, length, flags, to, to_length);
        let piece = iovec { iov_base: bytes.cast_mut(), iov_len: length };
        if was_refused(sent) { answer(fd, (to, to_length), &[piece]) } else { sent }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn send(
    fd: c_int,
    bytes: *const c_void,
    length: usize,
    flags: c_int,
) -> isize {
    type Function = unsafe extern "C-unwind" fn(c_int, *const c_void, usize, c_int) -> isize;
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        let sent = next!(send: Function, else -1)(fd, bytes, length, flags);
        let piece = iovec { iov_base: bytes.cast_mut(), iov_len: length };
        if was_refused(sent) { answer(fd, (std::ptr::null(), 0), &[piece]) } else { sent }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize {
    type Function = unsafe extern "C-unwind" fn(c_int, *const msghdr, c_int) -> isize;
    // SAFETY: the C library's function has this signature. The kernel has read the message, and its list
    // of pieces, by the time that it refuses the connection.
    unsafe {
        let sent = next!(sendmsg: Function, else -1)(fd, message, flags);
        if !was_refused(sent) || (*message).msg_iovlen == 0 {
            return sent;
        }
        let msghdr { msg_name, msg_namelen, msg_iov, msg_iovlen, .. } = *message;
        answer(fd, (msg_name.cast(), msg_namelen), std::slice::from_raw_parts(msg_iov, msg_iovlen))
    }
}

fn was_refused(sent: isize) -> bool {
    sent < 0 && crate::errno::get() == libc::ECONNREFUSED
}

/// Answers a refused send if it was a request for the kernel's RDMA part. Returns what the call does.
///
/// # Safety
/// The kernel must have refused a send with these arguments. For netlink it has read them all by then.
unsafe fn answer(
    fd: c_int,
    (to, to_length): (*const sockaddr, socklen_t),
    pieces: &[iovec],
) -> isize {
    // SAFETY: the descriptor was open just now, and the address and the pieces are readable.
    let answered = quietly(|| unsafe {
        let socket = BorrowedFd::borrow_raw(fd);
        sockopt::socket_domain(socket).ok().filter(|&family| family == AddressFamily::NETLINK)?;
        sockopt::socket_protocol(socket).ok()?.filter(|&protocol| protocol == netlink::USERSOCK)?;
        if !to.is_null() && to_length != 0 && to.cast::<sockaddr_nl>().read_unaligned().nl_pid != 0
        {
            return None;
        }
        let filled = pieces.iter().filter(|piece| piece.iov_len > 0);
        let request: Vec<u8> = filled
            .flat_map(|piece| std::slice::from_raw_parts(piece.iov_base.cast(), piece.iov_len))
            .copied()
            .collect();
        let own = SocketAddrNetlink::try_from(net::getsockname(socket).ok()?).ok()?.pid();
        let messages = nldev::answer(crate::verbs::host().ok().as_ref(), &request, own)?;
        deliver(socket, SocketAddrNetlink::new(own, 0), messages).map(|()| request.len() as isize)
    });
    answered.unwrap_or(-1)
}

/// Queues messages on a socket. A thread sends those that do not fit, as the program reads.
fn deliver(
    socket: BorrowedFd<'_>,
    to: SocketAddrNetlink,
    mut messages: Vec<Vec<u8>>,
) -> Option<()> {
    let fits = |message: &&Vec<u8>| net::sendto(socket, message, SendFlags::DONTWAIT, &to).is_ok();
    let rest = messages.split_off(messages.iter().take_while(fits).count());
    if !rest.is_empty() {
        // With a socket of its own, the thread is refused once the program has closed its.
        let sender = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(netlink::USERSOCK),
        );
        let sender = LocalFd::new(sender.ok()?);
        let send = move || {
            rest.iter().try_for_each(|message| {
                net::sendto(&sender, message, SendFlags::empty(), &to).map(drop)
            })
        };
        emu_transport::os::thread::spawn::<Result<(), Errno>>("rdma-emu-dump", send).ok()?;
    }
    Some(())
}
