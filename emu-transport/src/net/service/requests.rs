//! The host's thread: it answers processes, and notices when they end.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use rustix::io::Errno;
use rustix::net::Shutdown;

use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, LocalSet, spawn_local};

use super::address::Claim;
use super::admission::Admission;
use super::cm::CmService;
use super::connection::{Acceptor, Connection};
use super::gsi_sender::GsiSender;
use super::interfaces;
use super::leases::Leases;
use super::neighbours::Neighbours;
use super::port::Port;
use super::segments::SegmentReaper;
use super::waiting::{death_of, watch};
use crate::device::host_client::{Answer, Order};
use crate::device::pcap::Recorder;
use crate::host::Logic;
use crate::net::control::{self, Description, Reply, Request};
use crate::net::shm::PacketFile;
use crate::shared::ranges::PIPELINES;
use crate::shared::segments::Owner;
use crate::shared::view::HostView;

/// What the host's thread is given.
pub(super) struct ServiceConfig {
    pub description: Description,
    pub view: Arc<HostView>,
    pub logic: Logic,
    pub recorder: Option<Arc<dyn Recorder>>,
    pub claims: Vec<Claim>,
    /// Where the kernel tells of changes to network interfaces.
    pub announcements: Option<OwnedFd>,
    /// That of the shared memory.
    pub file: OwnedFd,
    pub packets: Arc<PacketFile>,
}

struct Service {
    description: Description,
    file: OwnedFd,
    packets: Arc<PacketFile>,
    reaper: SegmentReaper,
    logic: Rc<RefCell<Logic>>,
    leases: Leases,
    manager: Rc<CmService>,
    acceptor: Acceptor,
    admission: Admission,
    /// The open contexts, each with its device.
    context_listeners: RefCell<Vec<(usize, Weak<Connection>)>>,
}

/// A connected process.
struct Client {
    connection: Rc<Connection>,
    /// The device that it has opened, if it has.
    device: Option<usize>,
    /// Its ranges, each with the owner of its segments.
    ranges: Vec<(u32, Owner)>,
    /// The tasks that watch its timers.
    watchdogs: JoinSet<io::Result<()>>,
}

/// Serves until `stopped` ends. Whether it could begin goes to `report`.
pub(super) fn run(
    service_config: ServiceConfig,
    report: &crossbeam_channel::Sender<io::Result<()>>,
    stopped: oneshot::Receiver<()>,
) {
    let ServiceConfig { description, view, logic, recorder, claims, announcements, file, packets } =
        service_config;
    let logic = Rc::new(RefCell::new(logic));
    let input = Rc::<Notify>::default();
    let port = |(index, Claim { control, group, .. })| {
        let port = Port::new(index, group, &view, recorder.clone(), (logic.clone(), input.clone()));
        (control, Rc::new(RefCell::new(port)))
    };
    let (controls, ports): (Vec<_>, Vec<_>) = claims.into_iter().enumerate().map(port).unzip();
    let manager = Rc::new(CmService {
        logic: logic.clone(),
        channels: RefCell::default(),
        sender: RefCell::new(GsiSender::new(&view, ports.clone())),
        neighbours: Neighbours::new(&view),
        input,
    });
    let (leases, reaper) =
        (Leases::new(view.clone(), ports), SegmentReaper::new(view.clone(), packets.clone()));
    let service = Rc::new(Service {
        description,
        file,
        packets,
        reaper,
        logic,
        leases,
        manager,
        acceptor: Acceptor::new(),
        admission: Admission::default(),
        context_listeners: RefCell::default(),
    });
    let serve = async {
        for (port, control) in controls.iter().enumerate() {
            rustix::net::listen(control, libc::SOMAXCONN)?;
            spawn_local(service.clone().accept(watch(control.try_clone()?)?));
            service.leases.read(port, 0);
        }
        if let Some(socket) = announcements {
            let (service, view) = (service.clone(), view.clone());
            let changed = move |port, interface| _ = service.obey(Order::Follow(port, interface));
            spawn_local(async move { interfaces::follow(socket, &view, changed).await });
        }
        let _ = report.send(Ok(()));
        let pass_on = || {
            service.deliver();
            true
        };
        tokio::select! { _ = stopped => {}
            () = service.manager.run(pass_on) => {}
            () = service.reaper.run() => {}
        }
        service.manager.wind_down().await;
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    if let Err(error) = runtime.and_then(|runtime| LocalSet::new().block_on(&runtime, serve)) {
        let _ = report.send(Err(error));
    }
    view.shared_memory.host_state().credit_terms.has_ended.store(true, Release);
    for (control, port) in
        controls.iter().zip(service.leases.ports.iter().map(|port| port.borrow()))
    {
        let _ = rustix::net::shutdown(control, Shutdown::Both);
        (0..port.group.sockets.len() as u32).for_each(|range| port.act_for_reader(range));
    }
}

impl Service {
    async fn accept(self: Rc<Self>, listener: AsyncFd<OwnedFd>) {
        loop {
            let connection = self.acceptor.admit(&listener, &self.admission).await;
            spawn_local(self.clone().attend(connection));
        }
    }

    async fn attend(self: Rc<Self>, connection: Connection) {
        let died = death_of(connection.peer.pid);
        let (connection, (device, ranges, watchdogs)) = (Rc::new(connection), Default::default());
        let mut client = Client { connection: Rc::clone(&connection), device, ranges, watchdogs };
        tokio::select! {
            () = died => {}
            _ = connection.catch_up() => {}
            _ = self.converse(&mut client) => {}
        }
        if let Some(device) = client.device {
            for &(range, owner) in &client.ranges {
                self.reaper.lease_ended(owner, connection.peer.pid);
                self.logic.borrow_mut().release(device, range);
                self.leases.release(device, range);
            }
            self.logic.borrow_mut().detach(crate::os::clock::now(), device);
        }
    }

    async fn converse(&self, client: &mut Client) -> io::Result<()> {
        let connection = client.connection.clone();
        loop {
            let (request, files) = connection.request().await?;
            if let Err(error) = self.answer(client, request, files) {
                control::send(&connection.socket, &Reply::refusal(&error), &[])?;
            }
            self.manager.answered(connection.peer.pid);
        }
    }

    fn answer(&self, client: &mut Client, request: Request, files: Vec<OwnedFd>) -> io::Result<()> {
        let reply = match request {
            Request::Hello { version: control::VERSION } => {
                let files = [self.file.as_fd()];
                return control::send(
                    &client.connection.socket,
                    &Reply::Welcome(self.description.clone()),
                    &files,
                );
            }
            Request::Hello { .. } => {
                return Err(io::Error::other(concat!(
                    "the program was built with another release of rdma-emu than its host, ",
                    env!("CARGO_PKG_VERSION")
                )));
            }
            Request::For { host, .. } if host != self.description.info.id => {
                return Err(Errno::NOTCONN.into());
            }
            Request::For { request, .. } => return self.answer(client, *request, files),
            Request::Attach { device }
                if client.device.is_some() || !self.logic.borrow_mut().attach(device) =>
            {
                return Err(Errno::NODEV.into());
            }
            Request::Attach { device } => {
                client.device = Some(device);
                let mut context_listeners = self.context_listeners.borrow_mut();
                context_listeners
                    .retain(|(_, context_listener)| context_listener.strong_count() > 0);
                context_listeners.push((device, Rc::downgrade(&client.connection)));
                let files = [self.packets.as_fd()];
                return control::send(&client.connection.socket, &Reply::Attached, &files);
            }
            Request::Packets => {
                let files = [self.packets.as_fd()];
                return control::send(&client.connection.socket, &Reply::Attached, &files);
            }
            Request::Lease { lane } => return self.lease(client, lane),
            Request::Order(order) => Reply::Answer(self.obey(order)),
            Request::Channel => {
                let Connection { socket, peer, .. } = &*client.connection;
                return self.manager.open(&self.description.info, socket, peer.pid);
            }
            Request::Manage(command) => self.manager.command(command, &files)?,
            Request::Listener(space, port) => {
                Reply::Listener(self.logic.borrow().manager.listening_address(space, port))
            }
            Request::AdmitDescendants(directory) => {
                self.admission.add_run(&client.connection, directory.into());
                Reply::Answer(Answer::Done)
            }
            Request::UserDirectory => {
                self.admission.make_user_directory(client.connection.peer)?;
                Reply::Answer(Answer::Done)
            }
            Request::Watch => Reply::Answer(Answer::Done),
            Request::Survey => Reply::Asked(self.survey(files.first().ok_or(Errno::MFILE)?)),
        };
        control::send(&client.connection.socket, &reply, &[])
    }

    fn obey(&self, order: Order) -> Answer {
        let answer = self.logic.borrow_mut().obey(crate::os::clock::now(), order);
        self.deliver();
        self.manager.input.notify_one();
        answer
    }

    fn context_listeners(&self) -> Vec<(usize, Rc<Connection>)> {
        let context_listeners = self.context_listeners.borrow();
        context_listeners
            .iter()
            .filter_map(|(device, context_listener)| Some((*device, context_listener.upgrade()?)))
            .collect()
    }

    /// Passes on what the logic has for others.
    fn deliver(&self) {
        for (device, notice) in std::mem::take(&mut self.logic.borrow_mut().notices) {
            for (_, context_listener) in
                self.context_listeners().iter().filter(|(other, _)| *other == device)
            {
                context_listener.tell(notice);
            }
        }
    }

    /// Has each context report to `asker`, and returns their processes.
    fn survey(&self, asker: &OwnedFd) -> Vec<u32> {
        let ask = |(ticket, (_, context_listener)): (usize, (usize, Rc<Connection>))| {
            let _ = control::send(
                &context_listener.socket,
                &Reply::Report { ticket },
                &[asker.as_fd()],
            );
            context_listener.peer.number().unwrap_or(0)
        };
        self.context_listeners().into_iter().enumerate().map(ask).collect()
    }

    fn lease(&self, client: &mut Client, lane: usize) -> io::Result<()> {
        let device = client.device.filter(|_| lane < PIPELINES).ok_or(Errno::NODEV)?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let range = self.leases.lease(device, lane, client.connection.peer.pid)?;
        let owner = self.reaper.new_owner();
        client.ranges.push((range, owner));
        let mut sockets = Vec::new();
        for (_, port) in self.leases.ports_of(device) {
            sockets.push(port.borrow().group.sockets[range as usize].clone());
            client.watchdogs.spawn_local(Port::watchdog(port.clone(), range, timer.try_clone()?));
        }
        let files: Vec<_> = sockets.iter().map(AsFd::as_fd).chain([timer.as_fd()]).collect();
        control::send(&client.connection.socket, &Reply::Leased { range, owner }, &files)
    }
}
