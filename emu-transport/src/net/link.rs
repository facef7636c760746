//! A real pipeline's link: shared memory to the pipelines of its own host, and UDP to everything else.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use emu_core::qp::excuses::Fate;
use emu_core::types::Gid;

use super::progress_thread::Poller;
use super::shm::ShmLink;
use super::udp::UdpLink;
use super::watchdog::Watchdog;
use crate::device::link::{Arrival, CreditMark, Fill, Hold, Receive, Refused, Target, Transmit};
use crate::device::runtime::ProgressThread;
use crate::shared::{SocketState, SocketStates};

pub(super) struct NetLink {
    udp: UdpLink,
    /// There is none under `--link udp`.
    shm: Option<ShmLink>,
    socket_states: SocketStates,
    poller: Arc<Poller>,
    /// Present if the host is another process, and so can send a held ACK for this one.
    watchdog: Option<Watchdog>,
    /// The port of the ACK that is being held.
    held_ack: Option<u8>,
    /// The packet that was started last is in shared memory.
    started_in_shm: bool,
    /// Whether every fetch reads the sockets. Until they have carried traffic with another host, only one
    /// that follows their wake-up does, and so polling makes no system call.
    polls_sockets: bool,
    /// Whether a fetch may find more in them.
    sockets_have_more: bool,
    interrupts: bool,
    owing: bool,
}

impl NetLink {
    pub fn new(
        udp: UdpLink,
        shm: Option<ShmLink>,
        socket_states: SocketStates,
        poller: Arc<Poller>,
        watchdog: Option<Watchdog>,
    ) -> Self {
        Self {
            polls_sockets: shm.is_none(),
            udp,
            shm,
            socket_states,
            poller,
            watchdog,
            held_ack: None,
            started_in_shm: false,
            sockets_have_more: false,
            interrupts: true,
            owing: false,
        }
    }

    #[inline]
    fn started_shm(&mut self) -> Option<&mut ShmLink> {
        self.shm.as_mut().filter(|_| self.started_in_shm)
    }

    /// From now on the sockets are polled, and so follow polling mode.
    fn poll_sockets(&mut self) {
        if !std::mem::replace(&mut self.polls_sockets, true) && !self.interrupts {
            self.udp.set_interrupts(false);
        }
    }
}

impl Transmit for NetLink {
    #[inline]
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.started_in_shm = self.shm.as_mut().is_some_and(|shm| shm.select(target));
        if !self.started_in_shm && !self.polls_sockets && !self.udp.is_local(target.gid) {
            self.poll_sockets();
        }
        match &mut self.shm {
            Some(shm) if self.started_in_shm => shm.start(length, urgent),
            _ => self.udp.start(target, length, urgent),
        }
    }

    fn started(&mut self) -> &mut [u8] {
        match &mut self.shm {
            Some(shm) if self.started_in_shm => shm.started(),
            _ => self.udp.started(),
        }
    }

    #[inline]
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        match self.started_shm() {
            Some(shm) => shm.commit(damage),
            None => self.udp.commit(damage),
        }
    }

    #[inline]
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        match self.started_shm() {
            Some(shm) => shm.repeat(most, fill),
            None => self.udp.repeat(most, fill),
        }
    }

    #[inline]
    fn flush(&mut self) -> bool {
        let sent = self.shm.as_mut().is_none_or(ShmLink::flush) & self.udp.flush();
        if let Some(port) = self.held_ack.take_if(|_| sent) {
            self.socket_states.on(port).deferred_ack.cancel();
        }
        sent
    }

    fn hold_ack(&mut self, why: Hold) -> bool {
        let Some(watchdog) = self.watchdog.as_mut().filter(|_| self.held_ack.is_none()) else {
            return false;
        };
        let held = match &mut self.shm {
            // Shared memory makes no system call.
            Some(_) if self.started_in_shm && why == Hold::ToSaveACall => None,
            Some(shm) if self.started_in_shm => {
                self.udp.is_idle().then(|| shm.hold_ack()).flatten()
            }
            shm => shm.as_mut().is_none_or(ShmLink::flush).then(|| self.udp.take_ack()).flatten(),
        };
        let Some((target, ack)) = held else { return false };
        self.socket_states.on(target.port).deferred_ack.write(target.gid, &ack);
        watchdog.feed();
        self.held_ack = Some(target.port);
        true
    }

    fn connect(&mut self, gid: Gid) {
        self.udp.connect(gid);
    }

    fn other_hosts_socket(&self, target: &Target) -> Option<&SocketState> {
        self.udp.other_hosts_socket(target)
    }

    #[inline]
    fn window(&self, port: u8, gid: Gid) -> Option<u32> {
        self.udp.window(port, gid)
    }

    fn fate(&mut self, credit_mark: CreditMark) -> Fate {
        match &mut self.shm {
            Some(shm) if credit_mark.way == ShmLink::WAY => shm.fate(credit_mark),
            _ => self.udp.fate(credit_mark),
        }
    }
}

impl Receive for NetLink {
    #[inline]
    fn fetch(&mut self) -> bool {
        if self.polls_sockets || self.sockets_have_more || self.poller.take_socket_event() {
            self.sockets_have_more = self.udp.fetch();
            if !self.polls_sockets && self.udp.has_fetched_from_other_hosts() {
                self.poll_sockets();
            }
        }
        self.shm.as_mut().is_some_and(ShmLink::fetch) | self.sockets_have_more
    }

    #[inline]
    fn peek(&self) -> Option<Arrival<'_>> {
        self.shm.as_ref().and_then(ShmLink::peek).or_else(|| self.udp.peek())
    }

    #[inline]
    fn consume(&mut self, followers: usize) {
        if !self.shm.as_mut().is_some_and(|shm| shm.consume(followers)) {
            self.udp.consume(followers);
        }
    }

    #[inline]
    fn credit(&mut self, owing: bool) -> bool {
        if std::mem::replace(&mut self.owing, owing) != owing {
            for port in 1..=self.udp.port_count() {
                self.socket_states.on(port).owing.store(owing, Release);
            }
        }
        if let Some(shm) = &mut self.shm {
            shm.credit();
        }
        self.udp.credit(owing)
    }

    fn set_interrupts(&mut self, enabled: bool) {
        self.interrupts = enabled;
        if self.polls_sockets {
            self.udp.set_interrupts(enabled);
        }
        if self.shm.as_mut().is_some_and(|shm| shm.set_interrupts(enabled)) && enabled {
            self.poller.wake();
        }
    }
}

impl Drop for NetLink {
    fn drop(&mut self) {
        self.flush();
    }
}
