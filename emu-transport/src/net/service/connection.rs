//! The host's end of a process's connection.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, SocketFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;

use super::admission::Admission;
use super::waiting::watch_for;
use crate::device::host_client::Notice;
use crate::net::control::{self, Peer, Reply, Request};

/// How long a caller that is to be turned away has to make its request.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it ends the connection, whoever has inherited a copy.
pub(super) struct Connection {
    pub socket: AsyncFd<OwnedFd>,
    pub peer: Peer,
    /// What a process that is stopped or slow has had no room for.
    unsent: RefCell<VecDeque<Notice>>,
    behind: Notify,
}

impl Connection {
    fn new(socket: OwnedFd, admission: &Admission) -> io::Result<Self> {
        let peer = Peer::of(&socket);
        if !admission.admits(peer) {
            return Err(peer.refusal());
        }
        let socket = watch_for(socket, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, peer, unsent: RefCell::default(), behind: Notify::new() })
    }

    /// Waits for the next request.
    pub async fn request(&self) -> io::Result<(Request, Vec<OwnedFd>)> {
        self.socket.async_io(Interest::READABLE, |socket| control::receive(socket)).await
    }

    /// Sends a notice now, or leaves it to [`Connection::catch_up`].
    pub fn tell(&self, notice: Notice) {
        self.unsent.borrow_mut().push_back(notice);
        if self.flush().is_err() {
            self.behind.notify_one();
        }
    }

    fn flush(&self) -> io::Result<()> {
        let mut unsent = self.unsent.borrow_mut();
        while let Some(&notice) = unsent.front() {
            // A socket stops being writable well before it is full, which leaves room for replies.
            let mut socket = [PollFd::new(&self.socket, PollFlags::OUT)];
            if poll(&mut socket, Some(&Timespec::default())) == Ok(0) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            control::send(&self.socket, &Reply::Notice(notice), &[])?;
            unsent.pop_front();
        }
        Ok(())
    }

    /// Sends the notices that had to wait, for as long as the connection lasts.
    pub async fn catch_up(&self) -> io::Result<()> {
        loop {
            self.behind.notified().await;
            self.socket.async_io(Interest::WRITABLE, |_| self.flush()).await?;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

/// Takes calls. It keeps a descriptor in reserve, so that a host with no other can still say so.
pub(super) struct Acceptor {
    spare: RefCell<Option<OwnedFd>>,
}

impl Acceptor {
    pub fn new() -> Self {
        let acceptor = Self { spare: RefCell::default() };
        acceptor.restock();
        acceptor
    }

    fn restock(&self) {
        let mut spare = self.spare.borrow_mut();
        *spare = spare.take().or_else(|| eventfd(0, EventfdFlags::CLOEXEC).ok());
    }

    /// The next socket, and whether it took the spare descriptor's place.
    fn accept(&self, listener: &OwnedFd) -> io::Result<(OwnedFd, bool)> {
        let accept =
            || rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        self.restock();
        match accept() {
            Err(Errno::MFILE) if self.spare.take().is_some() => {
                Ok((accept().inspect_err(|_| self.restock())?, true))
            }
            accepted => Ok((accepted?, false)),
        }
    }

    /// Waits for a caller that can be served.
    pub async fn admit(&self, listener: &AsyncFd<OwnedFd>, admission: &Admission) -> Connection {
        loop {
            let accepted = listener.async_io(Interest::READABLE, |fd| self.accept(fd)).await;
            match accepted.map(|(socket, is_last)| (Connection::new(socket, admission), is_last)) {
                Ok((Ok(connection), false)) => return connection,
                Ok((Ok(connection), true)) => turn_away(connection).await,
                Ok((Err(_), _)) => {}
                // Another port's caller has the spare, or the machine is short of memory.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
            self.restock();
        }
    }
}

async fn turn_away(connection: Connection) {
    // Hanging up on an unread request would reset the connection, and the answer would be lost.
    if tokio::time::timeout(REFUSAL_TIMEOUT, connection.request()).await.is_ok() {
        let _ = control::send(&connection.socket, &Reply::refusal(&Errno::MFILE.into()), &[]);
    }
}
