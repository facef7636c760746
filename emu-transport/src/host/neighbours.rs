//! Noticing the death of other hosts on this machine. One that is killed sends no DREQ.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::io::Interest;
use tokio::task::spawn_local;

use super::control::{self, Reply};
use super::waiting::{death_of, watch};
use crate::view::HostView;

/// The wait after a host that lives has hung up, or could not be called.
const PAUSE: Duration = Duration::from_millis(100);

/// The addresses that need no new watch: our own, and those that have one.
pub(super) struct Neighbours(Rc<RefCell<HashSet<IpAddr>>>);

impl Neighbours {
    pub fn new(view: &HostView) -> Self {
        Self(Rc::new(RefCell::new(view.addresses().iter().map(|gid| gid.ip()).collect())))
    }

    /// Calls `ended` once the host at an address has ended. It does nothing if that host is watched
    /// already, or if its control socket is out of our reach.
    pub fn follow(&self, address: IpAddr, ended: impl FnOnce() + 'static) {
        if self.0.borrow().contains(&address) {
            return;
        }
        let Ok((socket, pid)) = control::call_on(address) else { return };
        let watched = self.0.clone();
        watched.borrow_mut().insert(address);
        spawn_local(async move {
            tokio::select! {
                () = end_of_host(address, pid, socket) => {}
                () = death_of(pid) => {}
            }
            watched.borrow_mut().remove(&address);
            ended();
        });
    }
}

/// A host that is out of descriptors hangs up too. It has ended only if its address is free, or another's.
async fn end_of_host(address: IpAddr, pid: Option<Pid>, first: OwnedFd) {
    let mut socket = Some(first);
    loop {
        if let Some(socket) = socket.take().and_then(|socket| watch(socket).ok()) {
            while socket
                .async_io(Interest::READABLE, |fd| control::receive::<Reply>(fd))
                .await
                .is_ok()
            {}
        }
        match control::call_on(address) {
            Ok((again, same)) if same == pid => socket = Some(again),
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::PermissionDenied
                ) => {}
            _ => return,
        }
        tokio::time::sleep(PAUSE).await;
    }
}
