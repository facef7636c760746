//! Finding out what the kernel's sockets can do, by trying. gVisor accepts these options and ignores them.
//!
//! The trials send a few bytes from an address of this machine to itself.

use std::io::{self, IoSlice};
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use emu_core::types::Qpn;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use super::sys::{self, Envelope};
use crate::shared::ranges::RANGE_BITS;

/// A datagram to ourselves comes at once, unless a firewall has dropped it.
const MAX_WAIT: Duration = Duration::from_secs(1);

fn open(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_reuse_port(true)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn on_any_port(mut address: SocketAddr) -> io::Result<UdpSocket> {
    address.set_port(0);
    open(address)
}

/// In a new network namespace it is down, and then no datagram to ourselves arrives.
fn is_loopback_up() -> bool {
    pnet_datalink::interfaces().iter().any(|interface| interface.is_loopback() && interface.is_up())
}

/// Waits for a datagram, and returns which of the sockets got it, and its length.
fn receive(sockets: &[&UdpSocket]) -> io::Result<(usize, usize)> {
    let mut waits: Vec<_> =
        sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
    let mut wait = |most: Duration| {
        rustix::io::retry_on_intr(|| poll(&mut waits, most.try_into().ok().as_ref()))
    };
    if wait(Duration::ZERO)? == 0 && is_loopback_up() {
        wait(MAX_WAIT)?;
    }
    let ready = waits.iter().position(|wait| !wait.revents().is_empty());
    let index = ready.ok_or(io::ErrorKind::TimedOut)?;
    Ok((index, sockets[index].recv(&mut [0; 16])?))
}

/// Whether one send can carry several datagrams.
pub fn can_segment(own: SocketAddr) -> bool {
    let trial = || {
        let socket = on_any_port(own)?;
        sys::set_option(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0)?;
        let envelope = Envelope { segment: 4, ..Envelope::to(socket.local_addr()?) };
        sys::send(&socket, &envelope, &[IoSlice::new(&[0; 8])])?;
        receive(&[&socket])
    };
    trial().is_ok_and(|(_, length)| length == 4)
}

/// Whether the program that `steer` attaches picks the socket for a packet's range.
pub fn can_steer(own: SocketAddr, steer: impl Fn(&UdpSocket, u32) -> io::Result<()>) -> bool {
    let trial = || {
        let first = on_any_port(own)?;
        let (group, second) = (first.local_addr()?, open(first.local_addr()?)?);
        steer(&first, 2)?;
        let arrival = |range: u32| {
            let start_of_bth = u64::from(Qpn::new(range << RANGE_BITS).get()).to_be_bytes();
            first.send_to(&start_of_bth, group)?;
            receive(&[&first, &second]).map(|(socket, _)| socket)
        };
        // With no program, one sender's packets all go to the same socket.
        let sockets = arrival(0).and_then(|first| Ok([first, arrival(1)?]));
        // If nothing arrives, the host could not forward packets either, so the program is the only way.
        io::Result::Ok(sockets.map_or(true, |sockets| sockets == [0, 1]))
    };
    trial().unwrap_or(false)
}
