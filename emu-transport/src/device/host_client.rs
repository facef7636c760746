//! How a process reaches its host, whichever kind of network that host is on.

use std::io;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use emu_core::cm::{ChannelId, CmError, CmStatus, Command, Id, Outcome, PortSpace};
use emu_core::device::RouteError;
use emu_core::fault::{Rule, Victim};
use emu_core::multicast::Member;
use emu_core::port::{Interface, PortEvent, Speed, Width};
use emu_core::types::Qpn;
use serde::{Deserialize, Serialize};

use super::cm_channel::ChannelHandle;
use super::link::Link;
use super::pcap::Recorder;
use super::runtime::{Peers, ProgressThread, Runtime};
use super::survey::{Item, Survey};
use crate::os::fd_guard::LocalFd;
use crate::shared::SocketStates;
use crate::shared::view::{HostView, Netdev};

/// Something for a host to do. Ports have the host's numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Sends a MAD from a port to a LID.
    Mad(usize, u16, Vec<u8>),
    /// Switches a port on or off.
    Switch(usize, bool),
    /// Gives a port another width and speed.
    Link(usize, Width, Speed),
    /// Says what a port's network interface is like now.
    Follow(usize, Interface),
    /// Unplugs the device in this place.
    Unplug(usize),
    /// Plugs a device of this name into a place that is empty.
    Plug(usize, String),
    /// Has it send nothing more, like a machine without power.
    PowerOff,
    /// Adds fault rules.
    AddFaults(Vec<Rule>),
    /// Removes every rule that is written like this one, or all rules.
    RemoveFaults(Option<Rule>),
    /// Attaches a QP to a multicast group.
    Attach(Member),
    /// Detaches it.
    Detach(Member),
    /// Lists the connection manager's listeners.
    Listeners,
    /// Lists some of its identifiers, from the one after this.
    Identifiers(Id),
}

/// How an order ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It was carried out, and there is nothing to say.
    Done,
    /// The response to a MAD.
    Mad(Vec<u8>),
    /// Each listener: whether it is for UD, and its address.
    Listeners(Vec<(bool, std::net::SocketAddr)>),
    /// The next identifiers. There are none after the last.
    Identifiers(Vec<CmStatus>),
    /// It names a port or a device that the host lacks, or is too large.
    Refused,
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
    /// The device has been unplugged, and taken from its contexts.
    Unplugged,
}

/// What a host calls to notify or query one of its contexts.
pub trait ContextListener: Send + Sync {
    /// Takes a notice.
    fn notice(&self, notice: Notice);
    /// Describes itself, its objects and its process.
    fn describe(&self) -> Vec<Item>;
    /// The host has ended.
    fn host_ended(&self);
}

/// A host, as a process sees it.
pub trait HostClient: Send + Sync {
    /// What can be known without asking.
    fn view(&self) -> &Arc<HostView>;
    /// The clock that the host runs on.
    fn runtime(&self) -> &Arc<dyn Runtime>;
    /// Has the host carry out an order.
    fn order(&self, order: Order) -> io::Result<Answer>;
    /// Asks every context for its objects.
    fn survey(&self) -> io::Result<Survey>;
    /// Registers a new context with the host.
    fn attach(
        &self,
        device: usize,
        context_listener: Arc<dyn ContextListener>,
    ) -> io::Result<Box<dyn Attachment>>;
    /// Ends the host, if it has no thread that another object owns.
    fn shut_down(&self) {}
    /// Has the host serve this process's descendants, whichever user they become, until the result is
    /// dropped. Each such user gets a directory of its own in `directory`.
    fn admit_descendants(&self, _directory: &Path) -> io::Result<Option<LocalFd>> {
        Ok(None)
    }
    /// Has the host make that directory for this process's user.
    fn make_user_directory(&self) -> io::Result<()> {
        Ok(())
    }

    /// Returns the hop limit from a port to another host's address. After [`RouteError::NoAnswer`]
    /// the neighbour is being asked, so a later call may succeed.
    fn look_up_route(&self, from: &Netdev, to: IpAddr) -> Result<u8, RouteError>;
    /// The hop limit from a port to the ports of its own host.
    fn local_hop_limit(&self, from: &Netdev) -> u8;

    /// Makes a channel of the connection manager.
    fn open_channel(&self) -> io::Result<ChannelHandle<OwnedFd>>;
    /// Has the connection manager carry out a command on the first channel. The second is the one
    /// that an identifier is adopted from.
    fn manage(
        &self,
        channels: &[ChannelHandle<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>>;
    /// Says that a channel's handle is being dropped. One with a descriptor lasts until the last
    /// copy of that is closed.
    fn close_channel(&self, _channel: ChannelId) {}
    /// Whether the calling thread may bind a port number below 1024.
    fn may_bind_privileged_ports(&self) -> bool;
    /// Where the other hosts of the machine listen on a port number.
    fn listeners_elsewhere(&self, _space: PortSpace, _port: u16) -> Vec<IpAddr> {
        Vec::new()
    }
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
    pub(crate) progress_thread: Arc<dyn ProgressThread>,
    pub(crate) peers: Arc<dyn Peers>,
    /// It is there if the host has a capture.
    pub(crate) recorder: Option<Arc<dyn Recorder>>,
}
