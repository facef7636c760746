//! Telling a receiver that is slow from one that is stopped, and so might never read again.

use std::time::Duration;

use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};

use crate::device::link::{Bottleneck, Refused};
use crate::os::clock;
use crate::os::scheduling::{ProcFs, Scheduler};
use crate::shared::SocketState;

/// How often to ask whether a receiver that has stopped reading is a stopped process.
const STOP_CHECK: Duration = Duration::from_millis(25);

/// A receiver that we have found full.
struct Stall {
    /// Its address and range.
    receiver: (Gid, u32),
    progress: u64,
    checked: Time,
    /// In how many checks in a row its process was stopped.
    stopped: u8,
}

#[derive(Default)]
pub(super) struct Stalls(Vec<Stall>);

/// Whether a process reads a socket, and no signal or debugger has stopped that process.
pub(super) fn is_running(socket_state: &SocketState) -> bool {
    socket_state.has_reader() && !ProcFs.is_stopped(socket_state.process())
}

impl Stalls {
    /// Pauses for a full receiver, unless it is stopped. Also returns whether it has now read nothing for
    /// suspiciously long.
    pub fn refuse(&mut self, receiver: (Gid, u32), socket_state: &SocketState) -> (Refused, bool) {
        let (now, full) =
            (clock::now(), Refused::Full(Bottleneck::Receiver(receiver.0, receiver.1)));
        let fresh = Stall { receiver, progress: socket_state.progress(), checked: now, stopped: 0 };
        match self.0.iter_mut().find(|stall| stall.receiver == receiver) {
            None => self.0.push(fresh),
            Some(stall) if stall.progress != fresh.progress => *stall = fresh,
            Some(stall) => {
                let is_due = now - stall.checked > STOP_CHECK;
                if is_due {
                    stall.checked = now;
                    stall.stopped =
                        if is_running(socket_state) { 0 } else { stall.stopped.saturating_add(1) };
                }
                // Twice, since a job that is being continued has some processes still stopped.
                return (
                    if stall.stopped >= 2 { Refused::Lost(Dropped::ReceiverStopped) } else { full },
                    is_due,
                );
            }
        }
        (full, false)
    }
}
