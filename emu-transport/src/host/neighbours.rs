//! Noticing the death of other hosts on this machine. One that is killed sends no DREQ.

use std::cell::RefCell;
use std::collections::HashSet;
use std::net::IpAddr;
use std::rc::Rc;

use tokio::task::spawn_local;

use super::control;
use super::service::{death_of, watch};

/// The addresses whose hosts are being watched.
#[derive(Default)]
pub(super) struct Neighbours(Rc<RefCell<HashSet<IpAddr>>>);

impl Neighbours {
    /// Calls `ended` once the host at an address has ended. It does nothing if that host is watched
    /// already, or if its control socket is out of our reach.
    pub fn watch(&self, address: IpAddr, ended: impl FnOnce() + 'static) {
        if self.0.borrow().contains(&address) {
            return;
        }
        let Ok((socket, pid)) = control::call_on(address) else { return };
        let (Ok(socket), watched) = (watch(socket), self.0.clone()) else { return };
        watched.borrow_mut().insert(address);
        spawn_local(async move {
            // A host answers only what it is asked, so all there can be to read is the end.
            tokio::select! {
                _ = socket.readable() => {}
                () = death_of(pid) => {}
            }
            watched.borrow_mut().remove(&address);
            ended();
        });
    }
}
