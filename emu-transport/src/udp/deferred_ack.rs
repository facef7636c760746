//! An ACK that a process holds back, written where its host can send it if it dies or stops.
//!
//! A send costs more than all else in a round trip, and most receivers reply at once, so the ACK
//! waits to leave with the reply. But a program may exit as soon as it has its completion.

use std::io::IoSlice;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use emu_core::types::{Gid, Time};
use emu_core::wire::UDP_PORT;

use super::sys::{self, Envelope};
use crate::local_fd::LocalFd;
use crate::shared_flag::SharedFlag;

/// A BTH, an AETH and an ICRC.
pub(crate) const ACK_LEN: usize = 20;

#[repr(C)]
pub(crate) struct DeferredAck {
    valid: SharedFlag,
    gid: [AtomicU32; 4],
    packet: [AtomicU32; ACK_LEN / 4],
}

fn store(words: &[AtomicU32], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.as_chunks().0) {
        word.store(u32::from_ne_bytes(*chunk), Relaxed);
    }
}

fn load<const N: usize>(words: &[AtomicU32]) -> [u8; N] {
    std::array::from_fn(|index| words[index / 4].load(Relaxed).to_ne_bytes()[index % 4])
}

impl DeferredAck {
    pub fn write(&self, to: Gid, packet: &[u8; ACK_LEN]) {
        store(&self.gid, &to.0);
        store(&self.packet, packet);
        self.valid.store(true, Release);
    }

    pub fn cancel(&self) {
        self.valid.store(false, Release);
    }

    pub fn exists(&self) -> bool {
        self.valid.load(Acquire)
    }

    /// Sends the ACK, if there is one, from the socket that its owner had.
    pub fn send(&self, socket: impl AsFd, interface: u32) {
        if self.valid.swap(false, Acquire) {
            let peer = sys::socket_address(Gid(load(&self.gid)).ip(), UDP_PORT, interface);
            let _ = sys::send(
                socket,
                &Envelope::to(peer),
                &[IoSlice::new(&load::<ACK_LEN>(&self.packet))],
            );
        }
    }
}

/// A timer that the host watches, in case the process is stopped while it holds an ACK.
pub(super) struct Watchdog {
    timer: LocalFd,
    deadline: Time,
}

impl Watchdog {
    const MIN_DELAY: Duration = Duration::from_millis(10);

    pub fn new(timer: LocalFd) -> Self {
        Self { timer, deadline: Time(0) }
    }

    /// Sets it to fire in one to two times [`Self::MIN_DELAY`].
    pub fn feed(&mut self) {
        let soonest = super::now() + Self::MIN_DELAY;
        if self.deadline < soonest {
            self.deadline = soonest + Self::MIN_DELAY;
            super::set_timer(&self.timer, self.deadline);
        }
    }
}
