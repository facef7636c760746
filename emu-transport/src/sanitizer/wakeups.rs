//! Finding a program that waits on a channel for completions that have come already.
//!
//! The wait may be in `poll` or `epoll_wait`, where no verb sees it, so a thread looks in.

use std::cell::LazyCell;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use emu_core::debugging::Check;

use super::sleepers::Sleepers;
use crate::fork::{Generation, Lock};
use crate::queues::{Arm, CompletionQueue};
use crate::view::HostView;

const TICK: Duration = Duration::from_millis(100);
/// The ticks that a stall must last if every thread sleeps, and if some thread may yet poll.
const PATIENCE: (u32, u32) = (5, 50);

struct Watched {
    cq: Weak<CompletionQueue>,
    view: Arc<HostView>,
    device: usize,
    /// At the last tick: the CQ's progress, and how often its channel had been read in vain.
    seen: (usize, u64),
    /// For how many ticks it has been stalled.
    ticks: u32,
}

/// The queues, and the process whose thread is looking at them.
static WATCHED: Lock<(Vec<Watched>, Option<Generation>)> = Lock::new((Vec::new(), None));

/// Watches a queue that has a channel, for as long as it lives.
pub(crate) fn watch(
    cq: &Arc<CompletionQueue>,
    view: &Arc<HostView>,
    device: usize,
) -> std::io::Result<()> {
    let (watched, watcher) = &mut *WATCHED.lock();
    if *watcher != Some(Generation::current()) {
        watched.clear();
        crate::thread::spawn("rdma-emu-check", || while tick() {})?;
        *watcher = Some(Generation::current());
    }
    watched.push(Watched {
        cq: Arc::downgrade(cq),
        view: view.clone(),
        device,
        seen: (0, 0),
        ticks: 0,
    });
    Ok(())
}

/// Returns false once there is nothing left to watch.
fn tick() -> bool {
    std::thread::sleep(TICK);
    let (watched, watcher) = &mut *WATCHED.lock();
    watched.retain(|watched| watched.cq.strong_count() > 0);
    let queues: Vec<_> = watched.iter().filter_map(|watched| watched.cq.upgrade()).collect();
    let sleepers = LazyCell::new(Sleepers::look);
    for watched in watched.iter_mut() {
        watched.look(&queues, || &sleepers);
    }
    watcher.take_if(|_| watched.is_empty()).is_none()
}

impl Watched {
    fn look<'a>(
        &mut self,
        queues: &[Arc<CompletionQueue>],
        sleepers: impl Fn() -> &'a Sleepers,
    ) -> Option<()> {
        let cq = self.cq.upgrade()?;
        let (channel, armed) = (cq.channel()?, cq.arming() == Some(Arm::Any));
        let before = std::mem::replace(&mut self.seen, (cq.progress(), channel.misses()));
        // A queue that is not armed may be one that is polled whenever another wakes the program.
        let other_armed = || queues.iter().any(|other| other.arming().is_some());
        let stalled = !cq.is_empty()
            && before.0 == self.seen.0
            && channel.is_silent()
            && (armed || !other_armed())
            && (before.1 != self.seen.1
                || sleepers().awaited.contains(&channel.as_fd().as_raw_fd()));
        self.ticks = if stalled { self.ticks + 1 } else { 0 };
        if stalled && self.ticks >= if sleepers().running { PATIENCE.1 } else { PATIENCE.0 } {
            self.ticks = 0;
            self.report(&cq, armed);
            // The run should end, and fail, rather than hang.
            cq.raise_event();
        }
        Some(())
    }

    fn report(&self, cq: &CompletionQueue, armed: bool) {
        let cause = match armed {
            true => {
                "it was armed after they arrived, so they raise no event: poll again after ibv_req_notify_cq"
            }
            false => {
                "no CQ is armed, so no event can come: call ibv_req_notify_cq, and then poll again"
            }
        };
        let (created, last_armed) = cq.sites();
        self.view.find(Check::LostWakeup, &[("last armed", last_armed), ("created", created)], || {
            let name = &self.view.info.devices[self.device].name;
            format!("{name}: the program waits on a channel while completions sit unpolled in a CQ, {} in all\n{cause}", cq.len())
        });
    }
}
