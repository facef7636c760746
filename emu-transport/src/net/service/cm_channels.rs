//! The descriptors of the connection manager's channels.
//!
//! A program holds one of a pair of sockets, and the host the other. So the host learns when the
//! last copy is closed, however the process ends. The program's socket holds one byte while the
//! channel has events. Each command brings that socket along, and the host takes the byte back.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use emu_core::cm::{ChannelId, Manager};
use rustix::net::{RecvFlags, SendFlags, SocketAddrUnix};
use tokio::io::unix::AsyncFd;

use super::waiting::watch;
use crate::device::cm_channel::{PREFIX, channel_of};
use crate::net::control;

/// The host's socket of each channel, and whether the byte has been sent.
#[derive(Default)]
pub(super) struct Channels(HashMap<ChannelId, (Rc<AsyncFd<OwnedFd>>, bool)>);

impl Channels {
    /// Returns the program's socket and the host's. `host` is the host's ID.
    pub fn open(
        &mut self,
        host: u64,
        channel: ChannelId,
    ) -> io::Result<(OwnedFd, Rc<AsyncFd<OwnedFd>>)> {
        let (theirs, ours) = control::pair()?;
        let name = format!("{PREFIX}{host:x}/{}", channel.0);
        rustix::net::bind(&theirs, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        let ours = Rc::new(watch(ours)?);
        self.0.insert(channel, (ours.clone(), false));
        Ok((theirs, ours))
    }

    pub fn close(&mut self, channel: ChannelId) {
        self.0.remove(&channel);
    }

    /// Makes the channels that have had events readable.
    pub fn signal(&mut self, manager: &mut Manager) {
        for channel in std::mem::take(&mut manager.channels_with_news) {
            if let Some((socket, sent @ false)) = self.0.get_mut(&channel)
                && manager.has_events(channel)
            {
                *sent =
                    rustix::net::send(&**socket, &[1], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                        .is_ok();
            }
        }
    }

    /// Makes a program's socket unreadable, if its channel has run out of events.
    pub fn quieten(&mut self, manager: &Manager, theirs: &OwnedFd) {
        let channel = channel_of(theirs).filter(|&channel| !manager.has_events(channel));
        if let Some((_, sent)) = channel.and_then(|channel| self.0.get_mut(&channel)) {
            let _ = rustix::net::recv(theirs, &mut [0; 1], RecvFlags::DONTWAIT);
            *sent = false;
        }
    }
}

/// Returns once no process has the channel.
pub(super) async fn closed(ours: &AsyncFd<OwnedFd>) {
    let read =
        |socket: &OwnedFd| Ok(rustix::net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT)?.0);
    while let Ok(1..) = ours.async_io(tokio::io::Interest::READABLE, read).await {}
}
