//! The socket calls that neither socket2 nor rustix has.
//!
//! Packets go through raw system calls: the C library's wrappers are cancellation points, and a
//! thread that was cancelled inside a pipeline would keep its claim for ever.

#![allow(unsafe_code, reason = "system calls")]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, SystemTime};
use std::{io, mem, ptr};

use socket2::SockAddr;

const UDP_NO_CHECK6_RX: c_int = 102;
const SO_MEMINFO: c_int = 55;
const SIOCGSTAMPNS: libc::c_ulong = 0x8907;

/// Room for three control messages of one integer each.
pub type ControlBuffer = [u64; 9];

fn check(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

pub fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let (fd, size) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the pointer and size describe `value`.
    check(unsafe { libc::setsockopt(fd, level, name, ptr::from_ref(&value).cast(), size) }.into())
        .map(drop)
}

/// How many datagrams the kernel has dropped at this socket.
pub fn drops(socket: impl AsFd) -> io::Result<u64> {
    let mut values = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (fd, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&values) as libc::socklen_t);
    let start = values.as_mut_ptr().cast();
    // SAFETY: the pointer and size describe `values`.
    check(unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_MEMINFO, start, &mut size) }.into())?;
    Ok(values[libc::SK_MEMINFO_DROPS as usize].into())
}

/// Has a socket send packets that an ICRC can cover, and show the IP header's fields of those that come.
pub fn set_roce_options(socket: &impl AsFd, address: IpAddr) -> io::Result<()> {
    let options = socket2::SockRef::from(socket);
    // With DF set and no connection, the IPv4 ID is 0.
    if address.is_ipv4() {
        set_option(socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
        set_option(socket, libc::IPPROTO_IP, libc::IP_RECVTTL, 1)?;
        options.set_recv_tos_v4(true)
    } else {
        set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)?;
        // Only peers that send no UDP checksum, as Soft-RoCE does, need this.
        let _ = set_option(socket, libc::SOL_UDP, UDP_NO_CHECK6_RX, 1);
        options.set_recv_hoplimit_v6(true)?;
        options.set_recv_tclass_v6(true)
    }
}

/// The time of day at which the datagram that was read last arrived. The first call turns the stamps on.
pub fn last_arrival(socket: impl AsFd) -> io::Result<SystemTime> {
    let mut stamp = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this request fills in a `timespec`.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), SIOCGSTAMPNS, &mut stamp) }.into())?;
    Ok(SystemTime::UNIX_EPOCH + Duration::new(stamp.tv_sec as u64, stamp.tv_nsec as u32))
}

/// Asks the socket's own network namespace, which sysfs may not show.
pub fn interface_mtu(socket: impl AsFd, name: &str) -> io::Result<u32> {
    // SAFETY: the request is plain data, its name stays terminated, and the kernel fills in the MTU.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        for (to, from) in request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)) {
            *to = from as libc::c_char;
        }
        check(libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCGIFMTU, &mut request).into())?;
        Ok(request.ifr_ifru.ifru_mtu as u32)
    }
}

/// A link-local IPv6 address means nothing without its interface.
pub fn socket_address(address: IpAddr, port: u16, interface: u32) -> SocketAddr {
    match address {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, port, 0, interface).into()
        }
        _ => SocketAddr::new(address, port),
    }
}

/// A datagram's addressing, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub peer: SocketAddr,
    pub traffic_class: u8,
    /// Zero sends with the system's default.
    pub hop_limit: u8,
    /// The length of each packet in it but the last, or 0 if it is one packet.
    pub segment: usize,
}

impl Envelope {
    pub const fn to(peer: SocketAddr) -> Self {
        Self { peer, traffic_class: 0, hop_limit: 0, segment: 0 }
    }
}

/// Sends one datagram, made of `parts`, without blocking.
pub fn send(socket: impl AsFd, envelope: &Envelope, parts: &[io::IoSlice<'_>]) -> io::Result<()> {
    let (level, class, hops) = match envelope.peer {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS, libc::IP_TTL),
        SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT),
    };
    let segment = (envelope.segment as u16).to_ne_bytes();
    let [traffic_class, hop_limit] =
        [envelope.traffic_class, envelope.hop_limit].map(|n| c_int::from(n).to_ne_bytes());
    let options: [(c_int, c_int, &[u8]); 3] = [
        (libc::SOL_UDP, libc::UDP_SEGMENT, &segment),
        (level, class, &traffic_class),
        (level, hops, &hop_limit),
    ];
    let (peer, mut control) = (SockAddr::from(envelope.peer), ControlBuffer::default());
    // SAFETY: `control` is aligned and has room for all three options. Every pointer in the
    // header outlives the call, and `IoSlice` is laid out as an `iovec`.
    unsafe {
        let mut header: libc::msghdr = mem::zeroed();
        for (level, name, value) in
            options.into_iter().filter(|option| option.2.iter().any(|&byte| byte != 0))
        {
            let message =
                control.as_mut_ptr().byte_add(header.msg_controllen).cast::<libc::cmsghdr>();
            ((*message).cmsg_level, (*message).cmsg_type) = (level, name);
            (*message).cmsg_len = libc::CMSG_LEN(value.len() as u32) as _;
            libc::CMSG_DATA(message).copy_from_nonoverlapping(value.as_ptr(), value.len());
            header.msg_controllen += libc::CMSG_SPACE(value.len() as u32) as usize;
        }
        header.msg_control = control.as_mut_ptr().cast();
        (header.msg_name, header.msg_namelen) = (peer.as_ptr().cast_mut().cast(), peer.len());
        (header.msg_iov, header.msg_iovlen) = (parts.as_ptr().cast_mut().cast(), parts.len());
        check(libc::syscall(
            libc::SYS_sendmsg,
            socket.as_fd().as_raw_fd(),
            &header,
            libc::MSG_DONTWAIT,
        ))
        .map(drop)
    }
}
