//! The connection manager one command at a time, as Linux's `rdma_ucm` offers it to librdmacm.
//!
//! [`CmId`](crate::CmId) and [`CmChannel`](crate::CmChannel) are built on this, and suit most
//! programs better. The types of its commands and events may change from one release to the next.

mod advice;
mod opener;
mod readers;

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use emu_core::cm::PRIVILEGED_PORTS;
pub use emu_core::cm::{Action, ChannelId, Command, Description, Event, Id, Outcome};
use emu_transport::device::cm_channel::ChannelHandle;
pub use emu_transport::device::cm_channel::channel_of;

pub(crate) use opener::Opener;
pub(crate) use readers::Readers;

use crate::{CmError, Error, Host, Result};

/// Opens an event channel, and gives its descriptor. That is readable while events wait, and the
/// channel lasts until its last copy is closed.
pub fn open(host: &Host) -> Result<OwnedFd> {
    open_handle(host)?.fd.ok_or(Error::Invalid("a simulated channel has no descriptor"))
}

pub(crate) fn open_handle(host: &Host) -> Result<ChannelHandle<OwnedFd>> {
    let handle = host.0.host_client.open_channel()?;
    host.0.cm_opener.note(handle.id);
    Ok(handle)
}

/// Whether the calling thread has the privilege that binding this address needs, if it needs any.
pub fn is_privileged_for(host: &Host, address: SocketAddr) -> bool {
    PRIVILEGED_PORTS.contains(&address.port()) && host.0.host_client.may_bind_privileged_ports()
}

/// An event channel, borrowed for some commands.
#[derive(Clone, Copy, Debug)]
pub struct Channel<'a> {
    pub(crate) host: &'a Host,
    pub(crate) handle: ChannelHandle<BorrowedFd<'a>>,
}

impl<'a> Channel<'a> {
    /// The channel behind a descriptor from [`open`]. `id` is what [`channel_of`] gives for it.
    pub fn new(host: &'a Host, fd: BorrowedFd<'a>, id: ChannelId) -> Self {
        Self { host, handle: ChannelHandle { id, fd: Some(fd) } }
    }

    /// Checks that the calling process has the credentials that opened it. Every command does.
    pub fn check_opener(self) -> Result<()> {
        self.host.0.cm_opener.check(self.handle.id)
    }

    fn manage(
        self,
        channels: &[ChannelHandle<BorrowedFd<'_>>],
        command: Command,
    ) -> Result<Outcome> {
        self.check_opener()?;
        Ok(self.host.0.host_client.manage(channels, command)??)
    }

    /// Carries out a command.
    pub fn command(self, command: Command) -> Result<Outcome> {
        self.manage(&[self.handle], command)
    }

    /// Carries out an action on one of its identifiers.
    pub fn act(self, id: Id, action: Action) -> Result<Outcome> {
        self.command(Command::On(id, action))
    }

    /// Takes an identifier and its unread events from another channel.
    pub fn adopt(self, id: Id, from: Channel<'_>) -> Result<Outcome> {
        self.manage(&[self.handle, from.handle], Command::Adopt(id))
    }

    /// The state of one of its identifiers.
    pub fn describe(self, id: Id) -> Result<Description> {
        match self.act(id, Action::Query)? {
            Outcome::Description(description) => Ok(*description),
            _ => Err(CmError::Unknown.into()),
        }
    }

    /// Takes the oldest event, without waiting, and explains it if it is a failure.
    pub fn take_event(self) -> Result<Option<Event>> {
        let taking = readers::Taking::begin();
        let Outcome::Event(Some(event)) = self.command(Command::Take)? else { return Ok(None) };
        taking.note_event(self);
        // Advice that cannot be had is no reason to lose the event.
        let _ = advice::give(self, &event);
        Ok(Some(*event))
    }

    /// Destroys an identifier. Another thread that is about to read its last events gets them first.
    pub fn destroy(self, id: Id) -> Result<Outcome> {
        readers::destroy(self, id)
    }
}
