//! The socket calls that neither socket2 nor rustix has.
//!
//! Packets go through raw system calls: the C library's wrappers are cancellation points, and a
//! thread that was cancelled inside a pipeline would keep its claim for ever.

#![allow(unsafe_code, reason = "system calls")]

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::{io, mem, ptr};

use socket2::SockAddr;

/// The most datagrams, each perhaps coalesced, in one read.
pub const BATCH: usize = 8;
/// Room for the largest datagram.
pub const DATAGRAM: usize = 1 << 16;

pub const UDP_NO_CHECK6_RX: c_int = 102;
const SO_MEMINFO: c_int = 55;

/// Room for three control messages of one integer each.
type ControlBuffer = [u64; 9];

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
    pub const NONE: Self = Self::to(SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));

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

/// Reads what is waiting, without blocking. Gives each datagram's envelope and length, and
/// returns how many there were.
pub fn receive(
    socket: impl AsFd,
    buffers: &mut [[u8; DATAGRAM]; BATCH],
    received: &mut [(Envelope, usize); BATCH],
) -> usize {
    // SAFETY: all of these are plain data. Each header points to its own name, control buffer
    // and data buffer, which outlive the call, and we read only what the kernel filled in.
    unsafe {
        let mut names: [libc::sockaddr_in6; BATCH] = mem::zeroed();
        let mut controls = [ControlBuffer::default(); BATCH];
        let mut vectors = buffers
            .each_mut()
            .map(|buffer| libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: DATAGRAM });
        let mut headers: [libc::mmsghdr; BATCH] = mem::zeroed();
        for (index, libc::mmsghdr { msg_hdr: header, .. }) in headers.iter_mut().enumerate() {
            (header.msg_name, header.msg_namelen) =
                ((&raw mut names[index]).cast(), size_of_val(&names[0]) as _);
            (header.msg_iov, header.msg_iovlen) = (&raw mut vectors[index], 1);
            (header.msg_control, header.msg_controllen) =
                ((&raw mut controls[index]).cast(), size_of::<ControlBuffer>());
        }
        let (fd, no_timeout) = (socket.as_fd().as_raw_fd(), ptr::null::<libc::timespec>());
        let result = libc::syscall(
            libc::SYS_recvmmsg,
            fd,
            headers.as_mut_ptr(),
            BATCH,
            libc::MSG_DONTWAIT,
            no_timeout,
        );
        let count = usize::try_from(result).unwrap_or(0);
        for (header, received) in headers[..count].iter().zip(received) {
            *received = (read_envelope(&header.msg_hdr), header.msg_len as usize);
        }
        count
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
