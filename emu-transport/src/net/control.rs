//! The control socket: an abstract Unix socket, named after an address, that carries JSON
//! messages and descriptors. Holding the name is also the claim on the address.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use emu_core::cm::{CmError, Command, Outcome, PortSpace};
use emu_core::device::LocalLink;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::host_client::{Answer, Notice, Order};
use crate::os::lineage;
use crate::os::refusal::{self, host_gone, refusal};
use crate::shared::segments::Owner;
use crate::shared::view::HostInfo;

/// Covers these messages and the shared memory's layout. A Rust program brings its own copy of both.
pub const VERSION: u32 = 6;
/// What the socket's name has before the address.
pub const PREFIX: &str = "rdma-emu/";
const MAX_MESSAGE: usize = 1 << 17;
const MAX_FILES: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Hello {
        version: u32,
    },
    /// A request for the host with this ID, and not for a later one on its address.
    For {
        host: u64,
        request: Box<Request>,
    },
    /// Makes the connection that of a context on this device.
    Attach {
        device: usize,
    },
    /// Asks for a range of QP numbers for one of that context's pipelines, and its socket on each port.
    Lease {
        lane: usize,
    },
    /// Asks for the packet memory alone, for a cluster's capture.
    Packets,
    Order(Order),
    /// Comes with a socket, for every context to describe itself on.
    Survey,
    /// Asks for a new channel of the connection manager.
    Channel,
    /// Comes with its channel, and then any other that it takes events from.
    Manage(Command),
    /// Asks where the host listens on a port number.
    Listener(PortSpace, u16),
    /// From a run: its descendants are to be served for as long as the connection lasts. This is its directory.
    AdmitDescendants(OsString),
    /// Asks for a directory there, for the caller's user.
    UserDirectory,
    /// From another host, which only waits for the connection to end.
    Watch,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Comes with the shared memory.
    Welcome(Description),
    /// Comes with the packet memory.
    Attached,
    /// Comes with the sockets, and then a timer that has the host send a held ACK.
    Leased {
        range: u32,
        owner: Owner,
    },
    Answer(Answer),
    /// Comes with the channel.
    Channel,
    Managed(Result<Outcome, CmError>),
    Listener(Option<IpAddr>),
    /// The processes that were surveyed, by ticket.
    Asked(Vec<u32>),
    /// To a context, unasked.
    Notice(Notice),
    /// To a context, unasked. Comes with the socket to describe itself on.
    Report {
        ticket: usize,
    },
    Refused {
        errno: Option<i32>,
        reason: String,
    },
}

impl Reply {
    pub fn refusal(error: &io::Error) -> Self {
        Self::Refused {
            errno: refusal::errno(error),
            reason: refusal::reason_of("the host", error),
        }
    }

    pub fn into_error(self) -> io::Error {
        match self {
            Self::Refused { errno: Some(libc::ENOTCONN), .. } => host_gone(),
            Self::Refused { errno: Some(errno @ 1..4096), reason } => {
                refusal(Errno::from_raw_os_error(errno), reason)
            }
            Self::Refused { reason, .. } => io::Error::other(reason),
            other => io::Error::other(format!("the host answered out of turn: {other:?}")),
        }
    }
}

/// What every process needs to know of its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub info: HostInfo,
    pub link: LocalLink,
    /// Whether one send can carry several packets (GSO).
    pub segmenting: bool,
    /// Whether the host has a capture.
    pub capturing: bool,
}

fn socket_and_name(address: IpAddr, flags: SocketFlags) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?;
    Ok((socket, SocketAddrUnix::new_abstract_name(format!("{PREFIX}{address}").as_bytes())?))
}

/// Two connected sockets of the control socket's kind.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

pub fn claim(address: IpAddr) -> io::Result<OwnedFd> {
    let (socket, name) = socket_and_name(address, SocketFlags::NONBLOCK)?;
    rustix::net::bind(&socket, &name)?;
    Ok(socket)
}

fn dial(address: IpAddr, flags: SocketFlags) -> io::Result<(OwnedFd, Peer)> {
    let (socket, name) = socket_and_name(address, flags)?;
    retry_on_intr(|| rustix::net::connect(&socket, &name))?;
    let peer = Peer::of(&socket);
    Ok((socket, peer))
}

/// Connects to a host of our own user.
pub fn connect(address: IpAddr) -> io::Result<OwnedFd> {
    let (socket, peer) = dial(address, SocketFlags::empty())?;
    if peer.is_our_user() { Ok(socket) } else { Err(peer.refusal()) }
}

/// Connects to a host that this process can trust with its memory: its user's, root's, or an ancestor's.
pub fn join(address: IpAddr) -> io::Result<OwnedFd> {
    let (socket, peer) = dial(address, SocketFlags::empty())?;
    let is_ancestor = |host| lineage::ancestry(std::process::id()).any(|pid| pid == host);
    let is_trusted = peer.is_our_user() || peer.user == 0 || peer.number().is_some_and(is_ancestor);
    if is_trusted { Ok(socket) } else { Err(peer.refusal()) }
}

/// Connects without waiting, as one host must to another, which may be stopped.
pub fn call_on(address: IpAddr) -> io::Result<(OwnedFd, Option<Pid>)> {
    let (socket, peer) = dial(address, SocketFlags::NONBLOCK)?;
    if !peer.is_our_user() {
        return Err(peer.refusal());
    }
    send(&socket, &Request::Watch, &[])?;
    Ok((socket, peer.pid))
}

/// The process at the other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    /// It has none if it is outside our PID namespace.
    pub pid: Option<Pid>,
    pub user: u32,
}

impl Peer {
    #[allow(unsafe_code, reason = "rustix cannot return the process ID 0")]
    pub fn of(socket: impl AsFd) -> Self {
        use std::os::fd::AsRawFd;
        let (mut peer, mut size) =
            (libc::ucred { pid: 0, uid: u32::MAX, gid: 0 }, size_of::<libc::ucred>() as _);
        // SAFETY: the pointer and size describe `peer`. A failure leaves it naming no user.
        unsafe {
            libc::getsockopt(
                socket.as_fd().as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut size,
            )
        };
        Self { pid: Pid::from_raw(peer.pid), user: peer.uid }
    }

    pub fn number(self) -> Option<u32> {
        self.pid.map(|pid| pid.as_raw_pid().cast_unsigned())
    }

    pub fn is_our_user(self) -> bool {
        self.user == rustix::process::geteuid().as_raw()
    }

    pub fn refusal(self) -> io::Error {
        let reason = format!("it belongs to another user, {}", self.user);
        io::Error::new(io::ErrorKind::PermissionDenied, reason)
    }
}

pub fn send(
    socket: impl AsFd,
    message: &impl Serialize,
    files: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let text = serde_json::to_vec(message)?;
    if text.len() > MAX_MESSAGE {
        let (length, most) = (text.len(), MAX_MESSAGE >> 10);
        let reason = format!(
            "a request to the host, or its answer, is at most {most} KiB, and this has {length} bytes"
        );
        return Err(refusal(Errno::MSGSIZE, reason));
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    retry_on_intr(|| {
        rustix::net::sendmsg(&socket, &[IoSlice::new(&text)], &mut control, SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

/// The end of the connection is an error too.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut text = vec![0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut text)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    if received.bytes == 0 {
        return Err(host_gone());
    }
    let files = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files),
        _ => None,
    });
    Ok((serde_json::from_slice(&text[..received.bytes])?, files.flatten().collect()))
}
