//! A connection between two of a cluster's own processes, for JSON messages and descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Standard input, output and error.
pub type Streams<T> = [T; 3];

/// One thread may send while another receives.
pub struct Link(pub UnixStream);

/// Listens in the place of whoever has before.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path)
}

impl Link {
    pub fn connect(path: &Path) -> io::Result<Self> {
        UnixStream::connect(path).map(Self)
    }

    /// Its length comes first, so that a reader takes no more than one message.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        (&self.0).write_all(&[&(text.len() as u64).to_ne_bytes()[..], &text].concat())
    }

    /// The end of the connection is an error too.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (mut length, mut text) = ([0; 8], Vec::new());
        (&self.0).read_exact(&mut length)?;
        (&self.0).take(u64::from_ne_bytes(length)).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }

    pub fn ask<T: DeserializeOwned>(&self, question: &impl Serialize) -> io::Result<T> {
        self.send(question).and_then(|()| self.receive())
    }

    pub fn send_streams(&self, streams: Streams<BorrowedFd<'_>>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&streams));
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn receive_streams(&self) -> io::Result<Streams<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let bytes = &mut [IoSliceMut::new(&mut byte)];
        rustix::net::recvmsg(&self.0, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let files: Vec<_> = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
            _ => Vec::new(),
        };
        // The kernel leaves out the descriptors that do not fit our limit.
        files.try_into().map_err(|_| rustix::io::Errno::MFILE.into())
    }
}
