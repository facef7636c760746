//! Finding a program that waits on a channel for completions that have come already.
//!
//! The wait may be in `poll` or `epoll_wait`, where no verb sees it, so a thread looks in. Unpolled
//! completions are no mistake while some thread may yet poll them, however slow it is.

use std::cell::LazyCell;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use emu_core::debugging::Check;

use super::sleepers::{Sleepers, Wait};
use crate::device::queues::{Arm, CompletionQueue};
use crate::os::fork::{Generation, Lock};
use crate::os::scheduling::{Mark, Party, ProcFs, RECHECK_INTERVAL};
use crate::shared::view::HostView;

const TICK: Duration = Duration::from_millis(100);
/// The ticks that a stall must last if nothing in the program can end it.
const CERTAIN_TICKS: u32 = 5;
/// The ticks that it must last if a timeout could end it, or a thread that has never used the queue.
const LIKELY_TICKS: u32 = 50;

struct Watched {
    cq: Weak<CompletionQueue>,
    view: Arc<HostView>,
    device: usize,
    /// The CQ's progress at the last tick.
    progress: usize,
    /// How often its channel had been read in vain at the last tick.
    misses: u64,
    /// For how many ticks it has been stalled.
    ticks: u32,
    /// When the thread that is owed a deferred event was first seen.
    deferral: Option<Mark>,
}

struct Watchlist {
    queues: Vec<Watched>,
    /// The thread that looks at them, and its process.
    watcher: Option<(Thread, Generation)>,
}

static WATCHLIST: Lock<Watchlist> = Lock::new(Watchlist { queues: Vec::new(), watcher: None });

/// Watches a queue that has a channel, for as long as it lives. Returns the thread that does.
pub(crate) fn watch(
    cq: &Arc<CompletionQueue>,
    view: &Arc<HostView>,
    device: usize,
) -> std::io::Result<Thread> {
    let Watchlist { queues, watcher } = &mut *WATCHLIST.lock();
    let thread = match watcher {
        Some((thread, generation)) if !generation.is_inherited() => thread.clone(),
        _ => {
            queues.clear();
            let thread = crate::os::thread::spawn("rdma-emu-check", keep_watch)?.thread().clone();
            watcher.insert((thread, Generation::current())).0.clone()
        }
    };
    queues.push(Watched {
        cq: Arc::downgrade(cq),
        view: view.clone(),
        device,
        progress: 0,
        misses: 0,
        ticks: 0,
        deferral: None,
    });
    Ok(thread)
}

/// Runs until there is nothing left to watch. A queue that defers an event unparks it.
fn keep_watch() {
    let (mut last_tick, mut deferring) = (Instant::now(), false);
    loop {
        std::thread::park_timeout(if deferring { RECHECK_INTERVAL } else { TICK });
        let Watchlist { queues, watcher } = &mut *WATCHLIST.lock();
        queues.retain(|watched| watched.cq.strong_count() > 0);
        if queues.is_empty() {
            *watcher = None;
            return;
        }
        deferring = false;
        for watched in queues.iter_mut() {
            deferring |= watched.follow_deferred_event().is_some();
        }
        if last_tick.elapsed() >= TICK {
            last_tick = Instant::now();
            let all: Vec<_> = queues.iter().filter_map(|watched| watched.cq.upgrade()).collect();
            let sleepers = LazyCell::new(Sleepers::look);
            for watched in queues.iter_mut() {
                watched.tick(&all, || &sleepers);
            }
        }
    }
}

pub(crate) fn channel_fd(cq: &CompletionQueue) -> Option<RawFd> {
    Some(cq.channel()?.as_fd().as_raw_fd())
}

/// Whether the queue holds completions that the program is waiting for, and that no event will announce.
pub(crate) fn is_stranded(cq: &CompletionQueue, all: &[Arc<CompletionQueue>]) -> bool {
    !cq.is_empty()
        && cq.channel().is_some_and(|channel| channel.is_silent())
        && match cq.arming() {
            Some(Arm::Any) => true,
            // The program has chosen to sleep through the others.
            Some(Arm::Solicited) => cq.holds_unannounced(Arm::Solicited),
            // It may be polled whenever another queue wakes the program.
            None => all.iter().all(|other| other.arming().is_none()),
        }
}

/// After how many ticks a stranded queue shows a mistake, if it ever does. `spinning` says that its
/// channel is being read in vain.
fn ticks_to_verdict(
    cq: &CompletionQueue,
    all: &[Arc<CompletionQueue>],
    sleepers: &Sleepers,
    spinning: bool,
) -> Option<u32> {
    let (fd, usage) = (channel_fd(cq)?, cq.usage()?);
    let channels: Vec<_> = all.iter().filter_map(|cq| channel_fd(cq)).collect();
    if sleepers.iter().any(|(_, wait)| wait.includes(fd))
        && sleepers.iter().all(|(_, wait)| wait.ends_only_by(&channels))
    {
        return Some(CERTAIN_TICKS);
    }
    // Some thread may go on, so the one that polls this queue must itself be the one that waits.
    let wait = sleepers.of(usage.only_poller(cq.events_taken())?)?;
    let armed_late = usage.armed_without_poll.is_some()
        && cq.arming().is_some_and(|arm| cq.holds_unannounced(arm));
    match wait {
        Wait::Input { timed: false, .. } if armed_late && wait.includes(fd) => Some(CERTAIN_TICKS),
        _ if armed_late && (spinning || wait.includes(fd)) => Some(LIKELY_TICKS),
        _ => (wait.includes(fd) && wait.ends_only_by(&channels)).then_some(LIKELY_TICKS),
    }
}

impl Watched {
    fn device_name(&self) -> String {
        self.view.device_name(self.device)
    }

    /// Raises a deferred event once the arming thread has gone to sleep or has had its chance to
    /// poll, and warns if it sleeps on the channel. Returns `Some` while the event still waits.
    fn follow_deferred_event(&mut self) -> Option<()> {
        let (cq, mark) = (self.cq.upgrade()?, self.deferral.take());
        let tid = cq.usage().filter(|usage| usage.event_deferred)?.armed_without_poll?;
        let party = Party::Thread { pid: std::process::id(), tid };
        let mut mark = mark.unwrap_or_else(|| Mark::new(&ProcFs, party));
        if mark.is_excused(&ProcFs) {
            self.deferral = Some(mark);
            return Some(());
        }
        let fd = channel_fd(&cq)?;
        let sleeps_on_channel = Sleepers::look().of(tid).is_some_and(|wait| wait.includes(fd));
        let usage = cq.usage().filter(|usage| usage.event_deferred)?;
        let relies = sleeps_on_channel && usage.only_poller(cq.events_taken()) == Some(tid);
        if relies && cq.arming().is_some_and(|arm| cq.holds_unannounced(arm)) {
            cq.stop_deferring();
            self.view.warn(Check::LostWakeup, &[("armed", usage.armed_at)], || {
                format!(
                    "{}: the program relies on an event for a completion that came before the CQ was armed\n\
                     mlx5 raises one, but rxe does not and the specification promises none: poll again after ibv_req_notify_cq",
                    self.device_name()
                )
            });
        }
        cq.raise_deferred_event();
        None
    }

    fn tick<'a>(&mut self, all: &[Arc<CompletionQueue>], sleepers: impl Fn() -> &'a Sleepers) {
        let Some(cq) = self.cq.upgrade() else { return };
        let misses = cq.channel().map_or(0, |channel| channel.misses());
        let spinning = std::mem::replace(&mut self.misses, misses) != misses;
        let polled = std::mem::replace(&mut self.progress, cq.progress()) != self.progress;
        let needed = (!polled && is_stranded(&cq, all))
            .then(|| ticks_to_verdict(&cq, all, sleepers(), spinning))
            .flatten();
        self.ticks = if needed.is_some() { self.ticks + 1 } else { 0 };
        if needed.is_some_and(|needed| self.ticks >= needed) {
            self.ticks = 0;
            self.report(&cq);
            // The run should end, and fail, rather than hang.
            cq.raise_event();
        }
    }

    fn report(&self, cq: &CompletionQueue) {
        let cause = match cq.arming() {
            Some(_) => {
                "it was armed after they arrived, so they raise no event: poll again after ibv_req_notify_cq, until it is empty"
            }
            None => {
                "no CQ is armed, so no event can come: call ibv_req_notify_cq, and then poll again"
            }
        };
        let last_armed = cq.usage().and_then(|usage| usage.armed_at);
        let places = [("last armed", last_armed), ("created", cq.created_at())];
        self.view.find(Check::LostWakeup, &places, || {
            format!(
                "{}: the program waits on a channel while completions sit unpolled in a CQ, {} in all\n{cause}",
                self.device_name(),
                cq.len()
            )
        });
    }
}
