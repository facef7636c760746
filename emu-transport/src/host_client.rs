//! How a process reaches its host, whichever kind of network that host is on.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use emu_core::cm::{ChannelId, CmError, Command, Outcome, PortSpace};
use emu_core::fault::Victim;
use emu_core::port::PortEvent;
use emu_core::qp::QpAttr;
use emu_core::types::{Qpn, Time};
use emu_core::wire::Service;
use serde::{Deserialize, Serialize};

use crate::host::{Answer, Order};
use crate::link::Link;
use crate::pipeline::{Instruments, Pipeline};
use crate::shared_memory::SocketStates;
use crate::sim::Network;
use crate::view::HostView;

/// A QP of some process of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QpStatus {
    /// The process that has it.
    pub process: u32,
    /// The index of its device.
    pub device: usize,
    /// The pipeline that serves it.
    pub pipeline: u8,
    /// Its number.
    pub qpn: Qpn,
    /// Its transport service.
    pub service: Service,
    /// Its attributes, with the PSNs that it has reached.
    pub attr: QpAttr,
    /// The sends that are posted and have not ended.
    pub sends: u64,
    /// The receives that are posted, to it or to its SRQ.
    pub receives: u64,
}

/// The QPs of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Survey {
    /// Those of the processes that answered, by device and number.
    pub qps: Vec<QpStatus>,
    /// The processes that did not, such as stopped ones.
    pub silent: Vec<u32>,
}

/// What a host tells the contexts of a device.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// An event on the port with this number.
    Port(u8, PortEvent),
    /// The fault rules have changed.
    Faults,
    /// A fault rule fails the device, or the QP with this number, or every QP.
    Fatal(Victim, Option<Qpn>),
}

/// What a host calls to notify or query one of its contexts.
pub trait ContextListener: Send + Sync {
    /// Takes a notice.
    fn notice(&self, notice: Notice);
    /// Describes its QPs.
    fn qps(&self) -> Vec<QpStatus>;
    /// The host has ended.
    fn host_ended(&self);
}

/// A channel of a host's connection manager.
#[derive(Clone, Copy, Debug)]
pub enum Channel<Fd> {
    /// It is readable while it has events, and ends when its last copy is closed.
    Descriptor(Fd),
    /// It ends with [`HostClient::close_channel`].
    Simulated(ChannelId),
}

impl Channel<OwnedFd> {
    /// The same channel.
    pub fn borrow(&self) -> Channel<BorrowedFd<'_>> {
        match self {
            Self::Descriptor(fd) => Channel::Descriptor(fd.as_fd()),
            Self::Simulated(id) => Channel::Simulated(*id),
        }
    }
}

/// A host, as a process sees it.
pub trait HostClient: Send + Sync {
    /// What can be known without asking.
    fn view(&self) -> &Arc<HostView>;
    /// Has the host carry out an order.
    fn order(&self, order: Order) -> io::Result<Answer>;
    /// Asks every context for its QPs.
    fn survey(&self) -> io::Result<Survey>;
    /// Makes a channel of the connection manager.
    fn open_channel(&self) -> io::Result<Channel<OwnedFd>>;

    /// Has the connection manager carry out a command on the first channel. The second is the one
    /// that an identifier is adopted from.
    fn manage(
        &self,
        channels: &[Channel<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>>;

    /// Ends a simulated channel.
    fn close_channel(&self, _channel: ChannelId) {}

    /// Where the other hosts of a real machine listen on a port number.
    fn listeners_elsewhere(&self, _space: PortSpace, _port: u16) -> Vec<IpAddr> {
        Vec::new()
    }

    /// The network that it is on, if that is simulated.
    fn network(&self) -> Option<&Network> {
        None
    }
    /// The time on its clock.
    fn now(&self) -> Time {
        self.network().map_or_else(crate::udp::now, Network::now)
    }
    /// Ends a simulated host. One on UDP ends with its [`Host`](crate::host::Host).
    fn shut_down(&self) {}
    /// Registers a new context with the host.
    fn attach(
        &self,
        device: usize,
        context_listener: Arc<dyn ContextListener>,
    ) -> io::Result<Box<dyn Attachment>>;
}

/// A context's registration with the host. Dropping it gives its ranges of QP numbers back.
pub trait Attachment: Send {
    /// Leases a range of QP numbers for one of the pipelines, and the means to serve it.
    fn lease_pipeline(&mut self, lane: usize) -> io::Result<PipelineLease>;
}

/// All that one pipeline gets from its host.
pub struct PipelineLease {
    pub(crate) link: Box<dyn Link>,
    pub(crate) socket_states: SocketStates,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) instruments: Instruments,
}

/// Runs a pipeline when no caller does.
pub(crate) trait Driver: Send + Sync {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()>;
    /// Has the pipeline run soon. Returns false if it never will.
    fn wake(&self) -> bool;
    /// Lets go of the pipeline, and returns once it has.
    fn stop(&self);
}
