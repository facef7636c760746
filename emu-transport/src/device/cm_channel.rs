//! An event channel of the connection manager, as a process holds it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use emu_core::cm::ChannelId;
use rustix::net::SocketAddrUnix;

/// How the name of a channel's socket begins. It ends with a slash and the channel's number.
pub(crate) const PREFIX: &str = "rdma-emu-cm/";

/// The channel that a descriptor stands for, read from the socket's name.
pub fn channel_of(fd: impl AsFd) -> Option<ChannelId> {
    let address = SocketAddrUnix::try_from(rustix::net::getsockname(fd).ok()?).ok()?;
    let name = str::from_utf8(address.abstract_name()?).ok()?.strip_prefix(PREFIX)?;
    name.rsplit_once('/')?.1.parse().ok().map(ChannelId)
}

/// Names a channel to its host.
#[derive(Clone, Copy, Debug)]
pub struct ChannelHandle<Fd> {
    /// The host's number for the channel.
    pub id: ChannelId,
    /// A descriptor that is readable while the channel has events. A simulated channel has none.
    pub fd: Option<Fd>,
}

impl ChannelHandle<OwnedFd> {
    /// The same channel.
    pub fn borrow(&self) -> ChannelHandle<BorrowedFd<'_>> {
        ChannelHandle { id: self.id, fd: self.fd.as_ref().map(AsFd::as_fd) }
    }
}
