//! One ordinary socket on port 4791, for a caller that carries packets itself.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use emu_core::types::Time;
use emu_core::wire::UDP_PORT;
use emu_core::wire::icrc::Flow;
use rustix::event::{PollFd, PollFlags};

use super::reader::Reader;
use super::sys::{self, Envelope};
use crate::device::link::Delivery;

/// Its packets leave with IPv4 ID 0 and DF set, as their ICRC assumes.
pub struct PlainSocket {
    socket: UdpSocket,
    address: IpAddr,
    reader: Box<Reader>,
}

impl PlainSocket {
    /// Takes port 4791 of an address.
    pub fn bind(address: IpAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((address, UDP_PORT))?;
        // The kernel gives as much of this as it allows.
        socket2::SockRef::from(&socket).set_recv_buffer_size(1 << 24)?;
        sys::set_roce_options(&socket, address)?;
        // It fails, since nothing has come, but has the kernel stamp what comes from now on.
        let _ = sys::last_arrival(&socket);
        Ok(Self { socket, address, reader: Reader::new() })
    }

    /// Its address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    fn wait(&self, event: PollFlags, limit: Option<Duration>) -> io::Result<()> {
        let limit = limit.and_then(|limit| limit.try_into().ok());
        match rustix::event::poll(&mut [PollFd::new(&self.socket, event)], limit.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends a UDP payload to port 4791 of `peer`, and waits for room if it must.
    pub fn send(&self, peer: IpAddr, traffic_class: u8, bytes: &[u8]) -> io::Result<()> {
        let envelope = Envelope { traffic_class, ..Envelope::to((peer, UDP_PORT).into()) };
        loop {
            match sys::send(&self.socket, &envelope, &[IoSlice::new(bytes)]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait(PollFlags::OUT, None)?
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits for a datagram, for `limit` at most. Its time counts from `epoch`, and is that at which
    /// the kernel took it in, however late it is read.
    pub fn receive(&mut self, limit: Duration, epoch: Instant) -> io::Result<Option<Delivery>> {
        self.wait(PollFlags::IN, Some(limit))?;
        let Some((envelope, bytes)) = self.reader.receive(&self.socket, 1).next() else {
            return Ok(None);
        };
        let age = sys::last_arrival(&self.socket).ok().and_then(|arrival| arrival.elapsed().ok());
        Ok(Some(Delivery {
            time: Time(0) + epoch.elapsed().saturating_sub(age.unwrap_or_default()),
            flow: Flow { source: envelope.peer, destination: self.address },
            traffic_class: envelope.traffic_class,
            hop_limit: envelope.hop_limit,
            bytes: bytes.into(),
        }))
    }

    /// How many datagrams the kernel has dropped here for lack of room.
    pub fn overflows(&self) -> u64 {
        sys::drops(&self.socket).unwrap_or(0)
    }
}
