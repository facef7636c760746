//! The connection manager's part of the host's thread.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use emu_core::cm::{Command, Manager};
use emu_core::wire::UDP_PORT;
use rustix::io::Errno;
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::channels::{self, Channels, channel_of};
use super::control::{self, Reply};
use super::neighbours::Neighbours;
use super::unowned::Port;
use super::{Logic, machine};
use crate::link::DEFAULT_HOP_LIMIT;
use crate::udp::now;
use crate::udp::sys::{self, Envelope};
use crate::view::HostInfo;

pub(super) struct ManagerDriver {
    pub logic: Rc<RefCell<Logic>>,
    pub ports: Vec<Rc<RefCell<Port>>>,
    pub channels: RefCell<Channels>,
    pub neighbours: Neighbours,
    /// Says that the logic has had input.
    pub stirred: Rc<Notify>,
}

impl ManagerDriver {
    /// Sends what is due, and signals the events. Returns how long until more is due.
    fn deliver(self: &Rc<Self>) -> Option<Duration> {
        let mut logic = self.logic.borrow_mut();
        let parcels = logic.settle(now());
        // This comes first, because a peer may die as soon as it has heard from us.
        self.follow_peers(&mut logic.manager);
        for parcel in parcels {
            let group = &self.ports[parcel.port].borrow().group;
            let peer = sys::socket_address(parcel.flow.destination, UDP_PORT, group.interface());
            let envelope = Envelope {
                traffic_class: parcel.traffic_class,
                hop_limit: DEFAULT_HOP_LIMIT,
                ..Envelope::to(peer)
            };
            // The protocol resends what is lost.
            let _ = sys::send(&group.sockets[0], &envelope, &[IoSlice::new(&parcel.bytes)]);
        }
        self.channels.borrow_mut().signal(&mut logic.manager);
        logic.deadline().map(|deadline| deadline - now())
    }

    fn follow_peers(self: &Rc<Self>, manager: &mut Manager) {
        manager.identify_peers(|peer| {
            let driver = self.clone();
            self.neighbours.follow(peer.ip(), move |host| {
                let manager = &mut driver.logic.borrow_mut().manager;
                // Its successor's request may have come since the last round.
                driver.follow_peers(manager);
                manager.lose(now(), peer, host);
                driver.stirred.notify_one();
            })
        });
    }

    /// Keeps up with packets and timers while `goes_on`, which is called after each round, holds.
    pub async fn run(self: &Rc<Self>, goes_on: impl Fn() -> bool) {
        loop {
            let wait = self.deliver();
            if !goes_on() {
                return;
            }
            let _ =
                tokio::time::timeout(wait.unwrap_or(Duration::MAX), self.stirred.notified()).await;
        }
    }

    /// Ends every connection, and waits a short while for the peers to answer.
    pub async fn wind_down(self: &Rc<Self>) {
        self.logic.borrow_mut().manager.wind_down(now());
        self.run(|| self.logic.borrow().manager.is_disconnecting()).await;
    }

    /// Makes a channel, and sends its descriptor to the asker.
    pub fn open(self: &Rc<Self>, host: &HostInfo, asker: impl AsFd) -> io::Result<()> {
        let (channel, driver) = (self.logic.borrow_mut().manager.open_channel(), self.clone());
        let opened = self
            .channels
            .borrow_mut()
            .open((host.devices[0].ports[0].address, host.started), channel);
        let ours = opened.as_ref().ok().map(|(_, ours)| ours.clone());
        spawn_local(async move {
            if let Some(ours) = ours {
                channels::closed(&ours).await;
            }
            driver.channels.borrow_mut().close(channel);
            driver.logic.borrow_mut().manager.close_channel(now(), channel);
            driver.stirred.notify_one();
        });
        control::send(asker, &Reply::Channel, &[opened?.0.as_fd()])
    }

    /// `files` has the command's channel, and then any other that it may take events from.
    pub fn command(self: &Rc<Self>, command: Command, files: &[OwnedFd]) -> io::Result<Reply> {
        let channel = channel_of(files.first().ok_or(Errno::MFILE)?).ok_or(Errno::BADF)?;
        let outcome =
            self.logic.borrow_mut().manager.command(now(), channel, command, &machine::is_alias);
        self.deliver();
        self.stirred.notify_one();
        files.iter().for_each(|file| {
            self.channels.borrow_mut().quieten(&self.logic.borrow().manager, file)
        });
        Ok(Reply::Managed(outcome))
    }
}
