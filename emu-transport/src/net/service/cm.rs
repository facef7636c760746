//! The connection manager's part of the host's thread.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use emu_core::cm::{Command, Manager};
use emu_core::types::Time;
use rustix::io::Errno;
use rustix::process::Pid;
use tokio::sync::Notify;
use tokio::task::{spawn_local, yield_now};

use super::cm_channels::{self, Channels};
use super::gsi_sender::GsiSender;
use super::neighbours::Neighbours;
use crate::device::cm_channel::channel_of;
use crate::host::Logic;
use crate::net::control::{self, Reply};
use crate::os::clock::now;
use crate::shared::view::HostInfo;

/// The turns of the event loop that it takes to accept a call, read it and answer it, and one to spare.
const TURNS_TO_ANSWER: u32 = 4;
/// The longest that an ending host takes to send its last packets.
const LONGEST_WIND_DOWN: Duration = Duration::from_millis(800);

pub(super) struct CmService {
    pub logic: Rc<RefCell<Logic>>,
    pub channels: RefCell<Channels>,
    pub sender: RefCell<GsiSender>,
    pub neighbours: Neighbours,
    /// Says that the logic has had input.
    pub input: Rc<Notify>,
}

/// A process in another PID namespace has no ID, and gets 0, which is no process's.
fn number(process: Option<Pid>) -> u32 {
    Pid::as_raw(process).cast_unsigned()
}

impl CmService {
    /// Sends what is due, and signals the events. Returns how long until more is due.
    fn deliver(self: &Rc<Self>) -> Option<Duration> {
        let mut logic = self.logic.borrow_mut();
        let packets = logic.settle(now());
        // This comes first, because a peer may die as soon as it has heard from us.
        self.follow_peers(&mut logic.manager);
        let retry = self.sender.borrow_mut().send(packets);
        self.channels.borrow_mut().signal(&mut logic.manager);
        logic.deadline().map(|deadline| deadline - now()).into_iter().chain(retry).min()
    }

    fn follow_peers(self: &Rc<Self>, manager: &mut Manager) {
        manager.identify_peers(|peer| {
            let service = self.clone();
            self.neighbours.follow(peer.ip(), move |host| {
                let manager = &mut service.logic.borrow_mut().manager;
                // Its successor's request may have come since the last round.
                service.follow_peers(manager);
                manager.lose(now(), peer, host);
                service.input.notify_one();
            })
        });
    }

    /// Keeps up with packets and timers while `goes_on`, which is called after each round, holds.
    pub async fn run(self: &Rc<Self>, goes_on: impl Fn() -> bool) {
        self.logic.borrow_mut().listener_wait.calls_answered_until = Time(0);
        loop {
            let wait = self.deliver();
            if !goes_on() {
                return;
            }
            if self.logic.borrow().listener_wait.has_lapsed_candidates() {
                let start = now();
                for _ in 0..TURNS_TO_ANSWER {
                    yield_now().await;
                }
                self.logic.borrow_mut().listener_wait.calls_answered_until = start;
                continue;
            }
            let _ =
                tokio::time::timeout(wait.unwrap_or(Duration::MAX), self.input.notified()).await;
        }
    }

    /// Ends every connection, and sends the last messages.
    pub async fn wind_down(self: &Rc<Self>) {
        self.logic.borrow_mut().manager.wind_down(now());
        let send =
            self.run(|| self.logic.borrow().holds_packets() || !self.sender.borrow().is_idle());
        let _ = tokio::time::timeout(LONGEST_WIND_DOWN, send).await;
    }

    /// Says that a process has been sent the answer to a call.
    pub fn answered(&self, process: Option<Pid>) {
        self.logic.borrow_mut().listener_wait.call_answered(number(process));
    }

    /// Makes a channel, and sends its descriptor to the asker.
    pub fn open(
        self: &Rc<Self>,
        host: &HostInfo,
        asker: impl AsFd,
        process: Option<Pid>,
    ) -> io::Result<()> {
        let (channel, service) =
            (self.logic.borrow_mut().manager.open_channel(number(process)), self.clone());
        self.logic.borrow_mut().listener_wait.channel_opened(number(process));
        let opened = self.channels.borrow_mut().open(host.id, channel);
        let ours = opened.as_ref().ok().map(|(_, ours)| ours.clone());
        spawn_local(async move {
            if let Some(ours) = ours {
                cm_channels::closed(&ours).await;
            }
            service.channels.borrow_mut().close(channel);
            service.logic.borrow_mut().manager.close_channel(now(), channel);
            service.logic.borrow_mut().listener_wait.channel_closed(number(process));
            service.input.notify_one();
        });
        control::send(asker, &Reply::Channel, &[opened?.0.as_fd()])
    }

    /// `files` has the command's channel, and then any other that it may take events from.
    pub fn command(self: &Rc<Self>, command: Command, files: &[OwnedFd]) -> io::Result<Reply> {
        let channel = channel_of(files.first().ok_or(Errno::MFILE)?).ok_or(Errno::BADF)?;
        let outcome = self.logic.borrow_mut().manager.command(now(), channel, command);
        self.deliver();
        self.input.notify_one();
        files.iter().for_each(|file| {
            self.channels.borrow_mut().quieten(&self.logic.borrow().manager, file)
        });
        Ok(Reply::Managed(outcome))
    }
}
