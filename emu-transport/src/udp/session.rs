//! A process's conversations with its host.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use emu_core::cm::{CmError, Command, Outcome, PortSpace};
use rustix::net::Shutdown;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::deferred_ack::Watchdog;
use super::flow::Throttle;
use super::link::UdpLink;
use super::poller::Poller;
use super::survey;
use crate::fork::NoFork;
use crate::host::control::{self, Description, Reply, Request};
use crate::host::{Answer, Order, machine};
use crate::host_client::{Attachment, Channel, ContextListener, HostClient, PipelineLease, Survey};
use crate::local_fd::LocalFd;
use crate::pipeline::Instruments;
use crate::refusal::host_gone;
use crate::shared_memory::{SharedMemory, SocketStates};
use crate::view::HostView;

const NEVER: Duration = Duration::from_secs(i32::MAX as u64);

/// A host on this machine, reached through its control socket.
#[derive(Clone)]
pub struct UdpHostClient {
    address: IpAddr,
    view: Arc<HostView>,
    steering: bool,
    socket_buffer: u64,
    instruments: Instruments,
    /// The host is a thread of this process, and so would die with it.
    hosted_here: bool,
}

fn dial(address: IpAddr) -> io::Result<LocalFd> {
    let _no_fork = NoFork::new();
    control::connect(address).map(LocalFd::new)
}

impl UdpHostClient {
    /// Finds the host that has a port with this address.
    pub fn connect(address: IpAddr) -> io::Result<Self> {
        let socket = dial(address)?;
        control::send(&socket, &Request::Hello { version: control::VERSION }, &[])?;
        let (Description { info, steering, socket_buffer }, files) =
            match control::receive(&socket)? {
                (Reply::Welcome(description), files) => (description, files),
                (other, _) => return Err(other.into_error()),
            };
        let mut files = files.into_iter();
        let view =
            HostView::new(info, SharedMemory::map(files.next().ok_or(rustix::io::Errno::MFILE)?)?);
        let instruments = control::instruments(&view, files.next());
        let hosted_here = control::peer(&socket)? == Some(rustix::process::getpid());
        Ok(Self { address, view, steering, socket_buffer, instruments, hosted_here })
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
        let request = Request::For { started: self.view.info.started, request: Box::new(request) };
        control::send(&socket, &request, files).map_err(gone)?;
        let (reply, files) = control::receive(&socket).map_err(gone)?;
        Ok((reply, socket, files))
    }
}

impl HostClient for UdpHostClient {
    fn view(&self) -> &Arc<HostView> {
        &self.view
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

    fn open_channel(&self) -> io::Result<Channel<OwnedFd>> {
        match self.ask(Request::Channel, &[])? {
            (Reply::Channel, _, mut files) => {
                Ok(Channel::Descriptor(files.pop().ok_or(rustix::io::Errno::MFILE)?))
            }
            (other, ..) => Err(other.into_error()),
        }
    }

    fn manage(
        &self,
        channels: &[Channel<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>> {
        let files = channels.iter().filter_map(|channel| match *channel {
            Channel::Descriptor(fd) => Some(fd),
            Channel::Simulated(_) => None,
        });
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
        let line = match self.ask(Request::Attach { device }, &[])? {
            (Reply::Answer(Answer::Done), socket, _) => {
                // With a timeout the kernel never restarts the wait, under a number that may have changed.
                set_socket_timeout(&socket, Timeout::Recv, Some(NEVER))?;
                Arc::new(Line { socket, closing: AtomicBool::new(false) })
            }
            (other, ..) => return Err(other.into_error()),
        };
        let ((forward, replies), listening) = (crossbeam_channel::unbounded(), line.clone());
        let listener = crate::thread::spawn("rdma-emu-host", move || {
            listening.listen(&*context_listener, forward)
        })?;
        Ok(Box::new(Session {
            host_client: self.clone(),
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

impl Line {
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
                        .map(|asker| survey::answer(asker, ticket, &context_listener.qps()));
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
struct Session {
    host_client: UdpHostClient,
    device: usize,
    line: Arc<Line>,
    replies: Receiver<(Reply, Vec<OwnedFd>)>,
    listener: Option<JoinHandle<()>>,
}

impl Attachment for Session {
    fn lease_pipeline(&mut self, lane: usize) -> io::Result<PipelineLease> {
        let _no_fork = NoFork::new();
        let poller = Arc::new(Poller::new()?);
        let sent = control::send(&self.line.socket, &Request::Lease { lane }, &[]);
        let reply = sent.ok().and_then(|()| self.replies.recv().ok());
        let (range, mut sockets) = match reply.ok_or_else(host_gone)? {
            (Reply::Leased { range }, sockets) => (range, sockets),
            (other, _) => return Err(other.into_error()),
        };
        let UdpHostClient { view, steering, socket_buffer, instruments, hosted_here, .. } =
            &self.host_client;
        let device = &view.info.devices[self.device];
        // The kernel leaves out the descriptors that do not fit our limit.
        let timer = sockets.pop().filter(|_| sockets.len() == device.ports.len());
        let timer = timer.ok_or(rustix::io::Errno::MFILE)?;
        let watchdog = (!hosted_here).then(|| Watchdog::new(LocalFd::new(timer)));
        let socket_states = SocketStates {
            shared_memory: view.shared_memory.clone(),
            first_port: device.first_port,
            range,
        };
        let throttle =
            Throttle::new(socket_states.clone(), view.addresses(), *steering, *socket_buffer);
        let sockets = sockets.into_iter().map(LocalFd::new).collect();
        let link = UdpLink::new(&device.ports, sockets, throttle, poller.clone(), watchdog)?;
        Ok(PipelineLease {
            link: Box::new(link),
            socket_states,
            driver: poller,
            instruments: instruments.clone(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.line.closing.store(true, Release);
        // A raw system call may have closed the socket, and then nothing can wake its reader.
        if rustix::net::shutdown(&self.line.socket, Shutdown::Both).is_ok() {
            let _ = self.listener.take().map(JoinHandle::join);
        }
    }
}
