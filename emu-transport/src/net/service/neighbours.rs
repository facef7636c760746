//! Noticing the death of other hosts on this machine. One that is killed sends no DREQ.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use emu_core::cm::Incarnation;
use rustix::process::Pid;
use tokio::io::Interest;
use tokio::task::spawn_local;

use super::waiting::{death_of, watch};
use crate::net::control::{self, Reply};
use crate::shared::view::HostView;

/// The wait after a host that lives has hung up, or could not be called.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Neighbours {
    own: HashSet<IpAddr>,
    watched: Rc<RefCell<HashSet<(IpAddr, Incarnation)>>>,
}

impl Neighbours {
    pub fn new(view: &HostView) -> Self {
        Self { own: view.addresses().iter().map(|gid| gid.ip()).collect(), watched: Rc::default() }
    }

    /// Names the host that is now at an address, if it is another and its control socket is in our
    /// reach. Unless that host is watched already, `ended` is called once it has ended.
    pub fn follow(
        &self,
        address: IpAddr,
        ended: impl FnOnce(Incarnation) + 'static,
    ) -> Option<Incarnation> {
        if self.own.contains(&address) {
            return None;
        }
        // A watch proves nothing: its host may have a successor by now.
        let (socket, pid) = control::call_on(address).ok()?;
        let (host, watched) = (Incarnation(Pid::as_raw(pid).cast_unsigned()), self.watched.clone());
        if watched.borrow_mut().insert((address, host)) {
            spawn_local(async move {
                tokio::select! {
                    () = end_of_host(address, pid, socket) => {}
                    () = death_of(pid) => {}
                }
                watched.borrow_mut().remove(&(address, host));
                ended(host);
            });
        }
        Some(host)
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
