//! Batched reads of a UDP socket, with each datagram's addressing.

#![allow(unsafe_code, reason = "a raw system call, for the reason given in `sys`")]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use super::sys::{ControlBuffer, Envelope};

/// The most datagrams, each perhaps coalesced, in one read.
pub const BATCH: usize = 8;
/// Room for the largest datagram.
const DATAGRAM: usize = 1 << 16;

/// Zeroed pages cost nothing until a datagram reaches them.
#[repr(C)]
pub struct Reader {
    buffers: [[u8; DATAGRAM]; BATCH],
    names: [libc::sockaddr_in6; BATCH],
    controls: [ControlBuffer; BATCH],
    vectors: [libc::iovec; BATCH],
    headers: [libc::mmsghdr; BATCH],
}

// SAFETY: its pointers lead only into itself, and are set anew for each read.
unsafe impl Send for Reader {}

impl Reader {
    pub fn new() -> Box<Self> {
        // SAFETY: it is all plain data.
        unsafe { Box::new_zeroed().assume_init() }
    }

    pub fn buffer(&self, index: usize) -> &[u8] {
        &self.buffers[index]
    }

    /// Reads up to `most` of the datagrams that are waiting, without blocking.
    pub fn receive(
        &mut self,
        socket: impl AsFd,
        most: usize,
    ) -> impl Iterator<Item = (Envelope, &[u8])> {
        for index in 0..most {
            self.vectors[index] = libc::iovec {
                iov_base: self.buffers[index].as_mut_ptr().cast(),
                iov_len: DATAGRAM,
            };
            let header = &mut self.headers[index].msg_hdr;
            (header.msg_name, header.msg_namelen) =
                ((&raw mut self.names[index]).cast(), size_of::<libc::sockaddr_in6>() as _);
            (header.msg_iov, header.msg_iovlen) = (&raw mut self.vectors[index], 1);
            (header.msg_control, header.msg_controllen) =
                ((&raw mut self.controls[index]).cast(), size_of::<ControlBuffer>());
        }
        let (fd, headers, no_timeout) =
            (socket.as_fd().as_raw_fd(), self.headers.as_mut_ptr(), ptr::null::<libc::timespec>());
        // SAFETY: each of these headers points to its own name, control buffer and data buffer.
        let count = unsafe {
            match most {
                // This is the call that a poller spins on, and it is the cheaper.
                1 => {
                    let length = libc::syscall(
                        libc::SYS_recvmsg,
                        fd,
                        &raw mut (*headers).msg_hdr,
                        libc::MSG_DONTWAIT,
                    );
                    (*headers).msg_len = length as u32;
                    (length >= 0).into()
                }
                _ => libc::syscall(
                    libc::SYS_recvmmsg,
                    fd,
                    headers,
                    most,
                    libc::MSG_DONTWAIT,
                    no_timeout,
                ),
            }
        };
        self.headers[..usize::try_from(count).unwrap_or(0)].iter().zip(&self.buffers).map(
            |(header, buffer)| {
                // SAFETY: the kernel has just filled it in.
                (unsafe { read_envelope(&header.msg_hdr) }, &buffer[..header.msg_len as usize])
            },
        )
    }
}

/// # Safety
/// The kernel must have filled in `header` for an IP socket.
unsafe fn read_envelope(header: &libc::msghdr) -> Envelope {
    // SAFETY: the name is of the family that it states, and each message of the type that it states.
    unsafe {
        let v6 = &*header.msg_name.cast::<libc::sockaddr_in6>();
        let address = match c_int::from(v6.sin6_family) {
            libc::AF_INET6 => IpAddr::from(v6.sin6_addr.s6_addr),
            _ => IpAddr::from(
                (*header.msg_name.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes(),
            ),
        };
        // Both families keep the port in the same place.
        let mut envelope = Envelope::to(SocketAddr::new(address, u16::from_be(v6.sin6_port)));
        let mut message = libc::CMSG_FIRSTHDR(header);
        while !message.is_null() {
            let integer = || libc::CMSG_DATA(message).cast::<c_int>().read_unaligned();
            match ((*message).cmsg_level, (*message).cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => envelope.segment = integer() as usize,
                (libc::IPPROTO_IP, libc::IP_TOS) => {
                    envelope.traffic_class = *libc::CMSG_DATA(message)
                }
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => envelope.traffic_class = integer() as u8,
                (libc::IPPROTO_IP, libc::IP_TTL) | (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT) => {
                    envelope.hop_limit = integer() as u8
                }
                _ => {}
            }
            message = libc::CMSG_NXTHDR(header, message);
        }
        envelope
    }
}
