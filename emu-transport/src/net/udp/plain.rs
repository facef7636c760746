//! One ordinary socket on port 4791, for a caller that carries packets itself.

use std::io;
use std::net::{IpAddr, UdpSocket};

use emu_core::wire::UDP_PORT;

use super::sys::{self, set_option};

/// Binds a blocking socket whose packets leave with IPv4 ID 0 and DF set, as their ICRC assumes.
pub fn bind_plain(address: IpAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((address, UDP_PORT))?;
    // The kernel gives as much of this as it allows.
    socket2::SockRef::from(&socket).set_recv_buffer_size(1 << 24)?;
    if address.is_ipv4() {
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
    } else {
        set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)?;
        // Only peers that send no UDP checksum need this.
        let _ = set_option(&socket, libc::SOL_UDP, sys::UDP_NO_CHECK6_RX, 1);
    }
    Ok(socket)
}

/// How many datagrams the kernel has dropped at this socket.
pub fn overflows(socket: &UdpSocket) -> io::Result<u64> {
    sys::drops(socket)
}
