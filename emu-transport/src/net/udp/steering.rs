//! The sockets of one port, and the program that steers packets among them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use emu_core::wire::UDP_PORT;
use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_RSH, BPF_W,
};
use socket2::{Domain, Socket, Type};

use super::kernel_features::can_steer;
use super::sys::{self, set_option};
use crate::shared::ranges::RANGE_BITS;
use crate::shared::view::Netdev;

/// Socket n serves range n. None is ever closed, since that would renumber the others.
pub(crate) struct Group {
    address: SocketAddr,
    buffer: usize,
    interface: u32,
    pub sockets: Vec<Arc<Socket>>,
    /// Without steering, only socket 0 is on port 4791.
    pub steering: bool,
}

impl Group {
    pub fn bind(port: &Netdev, buffer: usize) -> io::Result<Self> {
        let address = sys::socket_address(port.address, UDP_PORT, port.interface);
        // With SO_REUSEPORT alone we could join a stranger's socket, which would shift every index.
        Socket::new(Domain::for_address(address), Type::DGRAM, None)?.bind(&address.into())?;
        let mut group = Self {
            address,
            buffer,
            interface: port.interface,
            sockets: Vec::new(),
            steering: can_steer(address, |socket, count| steer(socket, count)),
        };
        group.extend_to(0)?;
        Ok(group)
    }

    /// Makes sure that `range` has its socket.
    pub fn extend_to(&mut self, range: u32) -> io::Result<()> {
        if self.sockets.len() <= range as usize {
            self.sockets.push(Arc::new(self.open()?));
        }
        if self.steering { steer(&self.sockets[0], self.sockets.len() as u32) } else { Ok(()) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn interface(&self) -> u32 {
        self.interface
    }

    /// Where to relay a packet for `range`.
    pub fn address_of(&self, range: u32) -> Option<SocketAddr> {
        self.sockets.get(range as usize)?.local_addr().ok()?.as_socket()
    }

    fn open(&self) -> io::Result<Socket> {
        let socket =
            Socket::new(Domain::for_address(self.address), Type::DGRAM.nonblocking(), None)?;
        socket.set_recv_buffer_size(self.buffer)?;
        socket.set_send_buffer_size(self.buffer)?;
        sys::set_roce_options(&socket, self.address.ip())?;
        // Without this, packets come one at a time.
        let _ = set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, 1);
        let mut address = self.address;
        if self.steering {
            socket.set_reuse_port(true)?;
        } else if !self.sockets.is_empty() {
            address.set_port(0);
        }
        socket.bind(&address.into())?;
        Ok(socket)
    }
}

/// Has the kernel pick a socket by the high bits of the BTH's destination QP.
fn steer(member: impl AsFd, sockets: u32) -> io::Result<()> {
    let step = |code: u32, k, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 4, 0),
        step(BPF_ALU | BPF_AND | BPF_K, 0x00ff_ffff, 0),
        step(BPF_ALU | BPF_RSH | BPF_K, RANGE_BITS, 0),
        // The kernel would answer an index past the end with a hash.
        step(BPF_JMP | BPF_JGE | BPF_K, sockets, 1),
        step(BPF_RET | BPF_A, 0, 0),
        step(BPF_RET | BPF_K, 0, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    set_option(member, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, program)
}
