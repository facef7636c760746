//! The host's thread: it answers processes, and notices when they end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{Shutdown, SocketFlags};
use rustix::process::{Pid, PidfdFlags};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet, LocalSet, spawn_local};

use super::address::Claim;
use super::control::{self, Description, Reply, Request};
use super::ranges::Ranges;
use super::unowned::Port;
use crate::fabric::ports_of;
use crate::ledger::{AccountId, Ledger};
use crate::pipeline::Instruments;
use crate::udp::flow::refund_unsent;

struct Service {
    description: Description,
    ledger: Arc<Ledger>,
    /// What comes with a welcome.
    files: Vec<OwnedFd>,
    ports: Vec<Rc<RefCell<Port>>>,
    /// By device.
    ranges: RefCell<Vec<Ranges>>,
    /// The tasks that read the sockets of resting ranges.
    readers: RefCell<HashMap<u32, AbortHandle>>,
}

/// A connected process. Dropping it ends the connection, whoever has inherited a copy.
struct Client {
    socket: AsyncFd<OwnedFd>,
    pid: Option<Pid>,
    /// Its devices and ranges.
    leases: Vec<(usize, u32)>,
    /// The tasks that watch its timers.
    stand_ins: JoinSet<io::Result<()>>,
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

/// Lets tokio wait for a descriptor to be readable.
#[allow(unsafe_code, reason = "tokio cannot know that the descriptor is owned")]
pub(super) fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Serves until `stopped` ends. Whether it could begin goes to `report`.
pub(super) fn run(
    description: Description,
    claims: Vec<Claim>,
    (ledger, files): (Arc<Ledger>, Vec<OwnedFd>),
    instruments: &Instruments,
    report: &crossbeam_channel::Sender<io::Result<()>>,
    stopped: oneshot::Receiver<()>,
) {
    let addresses: Rc<[_]> = claims.iter().map(|claim| claim.info.address).collect();
    let (controls, ports): (Vec<_>, _) = (claims.into_iter().enumerate())
        .map(|(index, Claim { control, group, .. })| {
            let port = Port::new(
                index,
                group,
                addresses.clone(),
                ledger.clone(),
                description.socket_buffer,
                instruments.clone(),
            );
            (control, Rc::new(RefCell::new(port)))
        })
        .unzip();
    let ranges = RefCell::new(description.devices.iter().map(|_| Ranges::default()).collect());
    let service =
        Rc::new(Service { description, ledger, files, ports, ranges, readers: RefCell::default() });
    let serve = async {
        let listener = watch(controls[0].try_clone()?)?;
        for port in &service.ports {
            spawn_local(Port::read_socket(port.clone(), 0));
        }
        let _ = report.send(Ok(()));
        tokio::select! {
            _ = stopped => Ok(()),
            never = service.accept(&listener) => never,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    if let Err(error) = runtime.and_then(|runtime| LocalSet::new().block_on(&runtime, serve)) {
        let _ = report.send(Err(error));
    }
    let _ = rustix::net::shutdown(&controls[0], Shutdown::Both);
    for port in service.ports.iter().map(|port| port.borrow()) {
        (0..port.group.sockets.len() as u32).for_each(|range| port.wind_up(range));
    }
}

impl Service {
    async fn accept(self: &Rc<Self>, listener: &AsyncFd<OwnedFd>) -> io::Result<()> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        loop {
            let accepted = listener
                .async_io(Interest::READABLE, |fd| Ok(rustix::net::accept_with(fd, flags)?))
                .await;
            match accepted.and_then(watch) {
                Ok(socket) => {
                    if let Ok(pid) = control::peer(&socket) {
                        spawn_local(self.clone().attend(Client {
                            socket,
                            pid,
                            leases: Vec::new(),
                            stand_ins: JoinSet::new(),
                        }));
                    }
                }
                // Out of descriptors: the caller waits until one is free.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    async fn attend(self: Rc<Self>, mut client: Client) {
        // A child made without our fork handlers keeps the socket open, so watch the process too.
        let process =
            client.pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let process = process.and_then(|process| watch(process).ok());
        let died = async {
            match &process {
                Some(process) => drop(process.readable().await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = died => {}
            _ = self.converse(&mut client) => {}
        }
        for (device, range) in std::mem::take(&mut client.leases) {
            self.release(device, range);
        }
    }

    async fn converse(&self, client: &mut Client) -> io::Result<()> {
        loop {
            let (request, _) = client
                .socket
                .async_io(Interest::READABLE, |socket| control::receive(socket))
                .await?;
            if let Err(error) = self.answer(client, request) {
                control::send(&client.socket, &Reply::refusal(&error), &[])?;
            }
        }
    }

    fn answer(&self, client: &mut Client, request: Request) -> io::Result<()> {
        match request {
            Request::Hello { version: control::VERSION } => control::send(
                &client.socket,
                &Reply::Welcome(self.description.clone()),
                &self.files.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
            ),
            Request::Hello { .. } => Err(io::Error::other(concat!(
                "the program was built with another release of rdma-emu than its host, ",
                env!("CARGO_PKG_VERSION")
            ))),
            Request::Lease { device } => {
                let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
                let range = self.lease(device, client.pid)?;
                client.leases.push((device, range));
                let sockets: Vec<_> = self
                    .ports_of(device)
                    .map(|(_, port)| port.borrow().group.sockets[range as usize].clone())
                    .collect();
                for (_, port) in self.ports_of(device) {
                    client.stand_ins.spawn_local(Port::stand_in(
                        port.clone(),
                        range,
                        timer.try_clone()?,
                    ));
                }
                let files: Vec<_> =
                    sockets.iter().map(AsFd::as_fd).chain([timer.as_fd()]).collect();
                control::send(&client.socket, &Reply::Leased { range }, &files)
            }
        }
    }

    fn ports_of(&self, device: usize) -> impl Iterator<Item = (usize, &Rc<RefCell<Port>>)> {
        ports_of(&self.description.devices, device).map(|index| (index, &self.ports[index]))
    }

    fn lease(&self, device: usize, reader: Option<Pid>) -> io::Result<u32> {
        let open = |range| {
            self.ports_of(device).try_for_each(|(index, port)| {
                port.borrow_mut().group.extend_to(range)?;
                self.ledger[AccountId::new(index, 0)].ranges.store(range + 1, Release);
                Ok(())
            })
        };
        let range = self
            .ranges
            .borrow_mut()
            .get_mut(device)
            .ok_or(Errno::NODEV)?
            .lease(io::Error::from(Errno::NOMEM), open)?;
        for (index, port) in self.ports_of(device) {
            let id = AccountId::new(index, range);
            self.readers.borrow_mut().remove(&id.0).inspect(|reader| reader.abort());
            while port.borrow_mut().read_batch(range) {}
            self.ledger[id].balance();
            self.ledger[id]
                .reader
                .store(reader.map_or(u32::MAX, |pid| pid.as_raw_pid() as u32), Release);
        }
        Ok(range)
    }

    fn release(&self, device: usize, range: u32) {
        for (index, port) in self.ports_of(device) {
            let id = AccountId::new(index, range);
            let account = &self.ledger[id];
            port.borrow().wind_up(range);
            account.reader.store(0, Release);
            account.owing.store(false, Release);
            refund_unsent(&self.ledger, account, self.description.steering);
            self.readers
                .borrow_mut()
                .insert(id.0, spawn_local(Port::read_socket(port.clone(), range)).abort_handle());
        }
        self.ranges.borrow_mut()[device].release(range);
    }
}
