//! A process's conversations with its host.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;

use crossbeam_channel::Receiver;
use emu_core::counter::Counters;
use rustix::net::Shutdown;

use super::alarm::Alarm;
use super::flow::Throttle;
use super::link::UdpLink;
use super::will::Watchdog;
use crate::fabric::{Attachment, DeviceInfo, Fabric, Plug, ports_of};
use crate::fork::{LocalFd, NoFork};
use crate::host::control::{self, Description, Reply, Request};
use crate::ledger::{Accounts, Ledger};
use crate::pipeline::Instruments;

/// A host on this machine, reached through its control socket.
#[derive(Clone)]
pub struct UdpFabric {
    address: IpAddr,
    description: Arc<Description>,
    ledger: Arc<Ledger>,
    instruments: Instruments,
    /// The host is a thread of this process, and so would die with it.
    hosted_here: bool,
}

fn greet(address: IpAddr) -> io::Result<(LocalFd, Description, Vec<OwnedFd>)> {
    let _no_fork = NoFork::new();
    let socket = LocalFd::new(control::connect(address)?);
    control::send(&socket, &Request::Hello { version: control::VERSION }, &[])?;
    match control::receive(&socket)? {
        (Reply::Welcome(description), files) => Ok((socket, description, files)),
        (other, _) => Err(other.into_error()),
    }
}

impl UdpFabric {
    /// Finds the host whose first device has this address.
    pub fn connect(address: IpAddr) -> io::Result<Self> {
        let (socket, description, files) = greet(address)?;
        let mut files = files.into_iter();
        let ledger = files.next().ok_or(rustix::io::Errno::MFILE)?;
        let instruments = description.instruments(files.next())?;
        let hosted_here = control::peer(&socket)? == Some(rustix::process::getpid());
        Ok(Self {
            address,
            instruments,
            description: Arc::new(description),
            ledger: Arc::new(Ledger::map(ledger)?),
            hosted_here,
        })
    }
}

impl Fabric for UdpFabric {
    fn devices(&self) -> &[DeviceInfo] {
        &self.description.devices
    }

    fn counters(&self, ports: std::ops::Range<usize>) -> Counters {
        self.ledger.counters(ports)
    }

    fn seed(&self) -> u64 {
        self.description.seed
    }

    fn attach(
        &self,
        device: usize,
        on_lost: Box<dyn FnOnce() + Send>,
    ) -> io::Result<Box<dyn Attachment>> {
        let gone = |error: io::Error| match error.kind() {
            io::ErrorKind::ConnectionRefused => io::ErrorKind::NotConnected.into(),
            _ => error,
        };
        let (socket, description, _) = greet(self.address).map_err(gone)?;
        if description != *self.description {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let line = Arc::new(Line { socket, closing: AtomicBool::new(false) });
        let (forward, replies) = crossbeam_channel::unbounded();
        let listening = line.clone();
        let listener = crate::thread::spawn("rdma-emu-host", move || {
            while let Ok(reply) = control::receive(&listening.socket) {
                let _ = forward.send(reply);
            }
            drop(forward);
            if !listening.closing.load(Acquire) {
                on_lost();
            }
        })?;
        Ok(Box::new(Session {
            fabric: self.clone(),
            device,
            line,
            replies,
            listener: Some(listener),
        }))
    }
}

struct Line {
    socket: LocalFd,
    closing: AtomicBool,
}

/// One context's connection. The host takes its ranges back when it ends.
struct Session {
    fabric: UdpFabric,
    device: usize,
    line: Arc<Line>,
    replies: Receiver<(Reply, Vec<OwnedFd>)>,
    listener: Option<JoinHandle<()>>,
}

impl Attachment for Session {
    fn plug(&mut self) -> io::Result<Plug> {
        let _no_fork = NoFork::new();
        let alarm = Arc::new(Alarm::new()?);
        let request = Request::Lease { device: self.device };
        let reply = control::send(&self.line.socket, &request, &[])
            .ok()
            .and_then(|()| self.replies.recv().ok());
        let (range, mut sockets) = match reply.ok_or(io::ErrorKind::NotConnected)? {
            (Reply::Leased { range }, sockets) => (range, sockets),
            (other, _) => return Err(other.into_error()),
        };
        let Description { devices, steering, socket_buffer, .. } = &*self.fabric.description;
        let ports = &devices[self.device].ports;
        // The kernel leaves out the descriptors that do not fit our limit.
        let timer = sockets
            .pop()
            .filter(|_| sockets.len() == ports.len())
            .ok_or(rustix::io::Errno::MFILE)?;
        let watchdog = (!self.fabric.hosted_here).then(|| Watchdog::new(LocalFd::new(timer)));
        let accounts = Accounts {
            ledger: self.fabric.ledger.clone(),
            first_port: ports_of(devices, self.device).start,
            range,
        };
        let addresses = self.fabric.description.gids();
        let throttle = Throttle::new(accounts.clone(), addresses, *steering, *socket_buffer);
        let link = UdpLink::new(
            ports,
            sockets.into_iter().map(LocalFd::new).collect(),
            throttle,
            alarm.clone(),
            watchdog,
        )?;
        Ok(Plug {
            link: Box::new(link),
            accounts,
            driver: alarm,
            instruments: self.fabric.instruments.clone(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.line.closing.store(true, Release);
        let _ = rustix::net::shutdown(&self.line.socket, Shutdown::Both);
        let _ = self.listener.take().map(JoinHandle::join);
    }
}
