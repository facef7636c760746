//! A pipeline's progress thread. It sleeps until a packet, a deadline or a caller wakes it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use emu_core::types::Time;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use super::busy_poll::BusyPoll;
use crate::device::pipeline::Pipeline;
use crate::device::runtime::ProgressThread;
use crate::os::clock;
use crate::os::fd_guard::LocalFd;
use crate::os::fork::Lock;

/// A timer that would fire for nothing within this time is worth setting again.
const SOON: Duration = Duration::from_micros(400);

/// All three sources are edge-triggered, so none needs reading to be reset.
pub(crate) struct Poller {
    epoll: LocalFd,
    timer: LocalFd,
    /// When the timer is set to fire.
    timer_deadline: AtomicU64,
    bell: LocalFd,
    stopped: AtomicBool,
    thread: Lock<Option<JoinHandle<()>>>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: LocalFd::new(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            timer: LocalFd::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?),
            bell: LocalFd::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            timer_deadline: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            thread: Lock::new(None),
        };
        poller.watch(&poller.timer)?;
        poller.watch(&poller.bell)?;
        Ok(poller)
    }

    pub fn watch(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            source,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?)
    }

    /// If the source's number has changed since it was watched, this fails, and it goes on waking the thread.
    pub fn unwatch(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, source)?)
    }

    fn ring(&self) -> bool {
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).is_ok()
    }

    /// Returns false if the program has closed the descriptor.
    #[allow(unsafe_code, reason = "rustix leaves an argument unset, which valgrind reports")]
    fn sleep(&self) -> bool {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 4];
        let (epoll, most) = (self.epoll.as_fd().as_raw_fd(), events.len() as _);
        // SAFETY: the pointer and count describe `events`.
        let count = unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), most, -1) };
        count >= 0 || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
    }

    fn serve(&self, pipeline: &Pipeline) {
        let mut busy_poll = BusyPoll::default();
        while self.sleep() && !self.stopped.load(Acquire) {
            let before = pipeline.activity().0;
            pipeline.serve(false);
            if matches!(pipeline.activity(), (reads, false) if reads != before) {
                busy_poll.after_packets(pipeline, &self.stopped);
            }
        }
    }
}

impl ProgressThread for Poller {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()> {
        let (poller, listing) = (self.clone(), crate::device::exit::list(&pipeline));
        let name = format!("rdma-emu-udma{}", pipeline.lane());
        let serve = move || {
            poller.serve(&pipeline);
            drop(listing);
        };
        *self.thread.lock() = Some(crate::os::thread::spawn(&name, serve)?);
        Ok(())
    }

    fn wake(&self) -> bool {
        !self.stopped.load(Acquire) && self.ring()
    }

    /// Setting the timer for every ACK would cost more than waking too early.
    fn wake_at(&self, now: Time, deadline: Option<Time>) {
        let (Some(deadline), set) = (deadline, Time(self.timer_deadline.load(Relaxed))) else {
            return;
        };
        if deadline < set || set <= now || set < now + SOON && deadline > set + SOON {
            self.timer_deadline.store(deadline.0, Relaxed);
            clock::set_timer(&self.timer, deadline);
        }
    }

    fn stop(&self) {
        self.stopped.store(true, Release);
        // A raw system call may have closed the bell, and then nothing can wake the thread.
        let thread = self.thread.lock().take().filter(|_| self.ring());
        let _ = thread.map(JoinHandle::join);
    }
}
