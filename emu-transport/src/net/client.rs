//! A process's client of a host on this machine.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use emu_core::cm::{CmError, Command, Outcome, PortSpace};
use emu_core::device::{LocalLink, RouteError};
use rustix::io::Errno;
use rustix::net::Shutdown;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Pid;

use super::control::{self, Description, Peer, Reply, Request};
use super::link::NetLink;
use super::peers::MachinePeers;
use super::progress_thread::Poller;
use super::runtime::RealTime;
use super::shm::{PacketFile, ShmLink};
use super::udp::UdpLink;
use super::udp::flow_control::CreditSender;
use super::watchdog::Watchdog;
use super::{capture_spool, machine, routes, survey};
use crate::device::cm_channel::{ChannelHandle, channel_of};
use crate::device::host_client::{
    Answer, Attachment, ContextListener, HostClient, Order, PipelineLease,
};
use crate::device::link::RateLimit;
use crate::device::runtime::Runtime;
use crate::device::survey::Survey;
use crate::os::fd_guard::LocalFd;
use crate::os::fork::NoFork;
use crate::os::privilege;
use crate::os::refusal::host_gone;
use crate::shared::view::{HostView, Netdev};
use crate::shared::{SharedMemory, SocketStates};

const NEVER: Duration = Duration::from_secs(i32::MAX as u64);

/// A host on this machine, reached through its control socket.
#[derive(Clone)]
pub struct NetHostClient {
    address: IpAddr,
    view: Arc<HostView>,
    link: LocalLink,
    segmenting: bool,
    capturing: bool,
    runtime: Arc<dyn Runtime>,
    /// The host's process, unless it is outside our PID namespace.
    process: Option<Pid>,
}

fn dial(address: IpAddr) -> io::Result<LocalFd> {
    let _no_fork = NoFork::new();
    control::join(address).map(LocalFd::new)
}

impl NetHostClient {
    /// Finds the host that has a port with this address.
    pub fn connect(address: IpAddr) -> io::Result<Self> {
        let socket = dial(address)?;
        let (host, hello) = (Peer::of(&socket), Request::Hello { version: control::VERSION });
        let reply = control::send(&socket, &hello, &[]).and_then(|()| control::receive(&socket));
        // A host hangs up on a process of another user that is not in its run.
        let reply = reply.map_err(|error| if host.is_our_user() { error } else { host.refusal() });
        let (Description { info, link, segmenting, capturing }, files) = match reply? {
            (Reply::Welcome(description), files) => (description, files),
            (other, _) => return Err(other.into_error()),
        };
        let [shared] = <[_; 1]>::try_from(files).map_err(|_| Errno::MFILE)?;
        Ok(Self {
            address,
            view: HostView::new(info, SharedMemory::map(shared)?)?,
            link,
            segmenting,
            capturing,
            runtime: Arc::new(RealTime),
            process: host.pid,
        })
    }

    /// The memory in which the host's processes queue their packets and the records of a capture.
    pub(super) fn packets(&self) -> io::Result<Arc<PacketFile>> {
        match self.ask(Request::Packets, &[])? {
            (Reply::Attached, _, mut files) => PacketFile::open(files.pop().ok_or(Errno::MFILE)?),
            (other, ..) => Err(other.into_error()),
        }
    }

    /// Makes one request on a new connection, which no fork and no other thread can disturb.
    fn ask(
        &self,
        request: Request,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<(Reply, LocalFd, Vec<OwnedFd>)> {
        let gone = |error: io::Error| match error.kind() {
            io::ErrorKind::ConnectionRefused
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::BrokenPipe => host_gone(),
            _ => error,
        };
        let socket = dial(self.address).map_err(gone)?;
        let request = Request::For { host: self.view.info.id, request: Box::new(request) };
        control::send(&socket, &request, files).map_err(gone)?;
        let (reply, files) = control::receive(&socket).map_err(gone)?;
        Ok((reply, socket, files))
    }
}

impl HostClient for NetHostClient {
    fn view(&self) -> &Arc<HostView> {
        &self.view
    }

    fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.runtime
    }

    fn order(&self, order: Order) -> io::Result<Answer> {
        match self.ask(Request::Order(order), &[])?.0 {
            Reply::Answer(answer) => Ok(answer),
            other => Err(other.into_error()),
        }
    }

    fn survey(&self) -> io::Result<Survey> {
        let (ours, theirs) = control::pair()?;
        let reply = self.ask(Request::Survey, &[theirs.as_fd()])?.0;
        drop(theirs);
        match reply {
            Reply::Asked(processes) => survey::gather(&ours, processes),
            other => Err(other.into_error()),
        }
    }

    fn admit_descendants(&self, directory: &Path) -> io::Result<Option<LocalFd>> {
        Ok(Some(self.ask(Request::AdmitDescendants(directory.into()), &[])?.1))
    }

    fn make_user_directory(&self) -> io::Result<()> {
        match self.ask(Request::UserDirectory, &[])?.0 {
            Reply::Answer(_) => Ok(()),
            other => Err(other.into_error()),
        }
    }

    fn look_up_route(&self, from: &Netdev, to: IpAddr) -> Result<u8, RouteError> {
        routes::look_up(from, to)
    }

    fn local_hop_limit(&self, from: &Netdev) -> u8 {
        routes::local_hop_limit(from)
    }

    fn may_bind_privileged_ports(&self) -> bool {
        privilege::may_bind_privileged_ports()
    }

    fn open_channel(&self) -> io::Result<ChannelHandle<OwnedFd>> {
        match self.ask(Request::Channel, &[])? {
            (Reply::Channel, _, mut files) => {
                let fd = files.pop().ok_or(Errno::MFILE)?;
                Ok(ChannelHandle { id: channel_of(&fd).ok_or(Errno::NODEV)?, fd: Some(fd) })
            }
            (other, ..) => Err(other.into_error()),
        }
    }

    fn manage(
        &self,
        channels: &[ChannelHandle<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>> {
        let files = channels.iter().filter_map(|channel| channel.fd);
        match self.ask(Request::Manage(command), &files.collect::<Vec<_>>())?.0 {
            Reply::Managed(outcome) => Ok(outcome),
            other => Err(other.into_error()),
        }
    }

    fn listeners_elsewhere(&self, space: PortSpace, port: u16) -> Vec<IpAddr> {
        let own = self.view.addresses();
        machine::listeners(space, port)
            .into_iter()
            .filter(|&address| !own.contains(&address.into()))
            .collect()
    }

    fn attach(
        &self,
        device: usize,
        context_listener: Arc<dyn ContextListener>,
    ) -> io::Result<Box<dyn Attachment>> {
        let (connection, packets) = match self.ask(Request::Attach { device }, &[])? {
            (Reply::Attached, socket, mut files) => {
                // With a timeout the kernel never restarts the wait, under a number that may have changed.
                set_socket_timeout(&socket, Timeout::Recv, Some(NEVER))?;
                let packets = PacketFile::open(files.pop().ok_or(Errno::MFILE)?)?;
                (Arc::new(Connection { socket, closing: AtomicBool::new(false) }), packets)
            }
            (other, ..) => return Err(other.into_error()),
        };
        let ((forward, replies), listening) = (crossbeam_channel::unbounded(), connection.clone());
        let listener = crate::os::thread::spawn("rdma-emu-host", move || {
            listening.listen(&*context_listener, forward)
        })?;
        Ok(Box::new(NetAttachment {
            host_client: self.clone(),
            device,
            connection,
            packets,
            replies,
            listener: Some(listener),
        }))
    }
}

struct Connection {
    socket: LocalFd,
    closing: AtomicBool,
}

impl Connection {
    fn listen(
        &self,
        context_listener: &dyn ContextListener,
        replies: Sender<(Reply, Vec<OwnedFd>)>,
    ) {
        while let Ok(message) = control::receive(&self.socket) {
            match message {
                (Reply::Notice(notice), _) => context_listener.notice(notice),
                (Reply::Report { ticket }, files) => {
                    // The asker reports a process that could not answer.
                    let _ = files
                        .first()
                        .map(|asker| survey::answer(asker, ticket, &context_listener.describe()));
                }
                reply => drop(replies.send(reply)),
            }
        }
        drop(replies);
        if !self.closing.load(Acquire) {
            context_listener.host_ended();
        }
    }
}

/// One context's connection. The host takes its ranges back when it ends.
struct NetAttachment {
    host_client: NetHostClient,
    device: usize,
    connection: Arc<Connection>,
    packets: Arc<PacketFile>,
    replies: Receiver<(Reply, Vec<OwnedFd>)>,
    listener: Option<JoinHandle<()>>,
}

impl Attachment for NetAttachment {
    fn lease_pipeline(&mut self, lane: usize) -> io::Result<PipelineLease> {
        let _no_fork = NoFork::new();
        let poller = Arc::new(Poller::new()?);
        let sent = control::send(&self.connection.socket, &Request::Lease { lane }, &[]);
        let reply = sent.ok().and_then(|()| self.replies.recv().ok());
        let (range, owner, mut sockets) = match reply.ok_or_else(host_gone)? {
            (Reply::Leased { range, owner }, sockets) => (range, owner, sockets),
            (other, _) => return Err(other.into_error()),
        };
        let (NetHostClient { view, runtime, process, .. }, packets) =
            (&self.host_client, &self.packets);
        let device = &view.info.devices[self.device];
        // The kernel leaves out the descriptors that do not fit our limit.
        let timer = sockets.pop().filter(|_| sockets.len() == device.ports.len());
        let timer = timer.ok_or(Errno::MFILE)?;
        // A host that is a thread of this process would die with it.
        let is_apart = *process != Some(rustix::process::getpid());
        let watchdog = is_apart.then(|| Watchdog::new(LocalFd::new(timer)));
        let (shared_memory, first_port) = (view.shared_memory.clone(), device.first_port);
        let socket_states = SocketStates { shared_memory, first_port, range };

        let credits = CreditSender::new(socket_states.clone(), view);
        let sockets = sockets.into_iter().map(LocalFd::new).collect();
        let udp = UdpLink::new(
            &device.ports,
            sockets,
            credits,
            poller.clone(),
            self.host_client.segmenting,
        )?;
        let mut shm = None;
        if self.host_client.link == LocalLink::Shm {
            shm = Some(ShmLink::new(view, socket_states.clone(), packets, owner)?);
            poller.watch_frames(socket_states.clone(), udp.port_count());
        }
        let link = NetLink::new(udp, shm, socket_states.clone(), poller.clone(), watchdog);
        let link = RateLimit::new(link, runtime.clone(), socket_states.clone(), device.ports.len());
        let recorder = || capture_spool::recorder(view, packets, owner, *process);
        Ok(PipelineLease {
            link: Box::new(link),
            socket_states,
            progress_thread: poller,
            peers: Arc::new(MachinePeers::new(view)),
            recorder: self.host_client.capturing.then(recorder).transpose()?,
        })
    }
}

impl Drop for NetAttachment {
    fn drop(&mut self) {
        self.connection.closing.store(true, Release);
        // A raw system call may have closed the socket, and then nothing can wake its reader.
        if rustix::net::shutdown(&self.connection.socket, Shutdown::Both).is_ok() {
            let _ = self.listener.take().map(JoinHandle::join);
        }
    }
}
