//! A pipeline's progress thread. It sleeps until a packet, a deadline or a caller wakes it.
//!
//! Linux cannot wait for sockets and a futex at once, so frames in shared memory wake a second thread.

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
use crate::os::futex::Bell;
use crate::ring::frame_queue::Sleeper;
use crate::shared::SocketStates;

/// A timer that would fire for nothing within this time is worth setting again.
const SOON: Duration = Duration::from_micros(400);

/// What an event of a socket carries. The others carry 0.
const SOCKET: u64 = 1;

/// All three sources are edge-triggered, so none needs reading to be reset.
pub(crate) struct Poller {
    epoll: LocalFd,
    timer: LocalFd,
    /// When the timer is set to fire.
    timer_deadline: AtomicU64,
    bell: LocalFd,
    stopped: AtomicBool,
    /// A socket has woken the thread since this was last taken.
    socket_event: AtomicBool,
    thread: Lock<Option<JoinHandle<()>>>,
    frame_thread: Lock<Option<FrameThread>>,
}

/// The thread that frames in shared memory wake.
struct FrameThread {
    socket_states: SocketStates,
    ports: u8,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: LocalFd::new(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            timer: LocalFd::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?),
            bell: LocalFd::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            timer_deadline: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            socket_event: AtomicBool::new(false),
            thread: Lock::new(None),
            frame_thread: Lock::new(None),
        };
        poller.watch(&poller.timer, 0)?;
        poller.watch(&poller.bell, 0)?;
        Ok(poller)
    }

    /// Has frames on this many ports wake the pipeline too, once it starts.
    pub fn watch_frames(&self, socket_states: SocketStates, ports: u8) {
        *self.frame_thread.lock() = Some(FrameThread { socket_states, ports, thread: None });
    }

    pub fn watch_socket(&self, socket: impl AsFd) -> io::Result<()> {
        self.watch(socket, SOCKET)
    }

    /// Whether a socket has woken the thread since the last call.
    #[inline]
    pub fn take_socket_event(&self) -> bool {
        self.socket_event.load(Relaxed) && self.socket_event.swap(false, Acquire)
    }

    fn watch(&self, source: impl AsFd, tag: u64) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            source,
            epoll::EventData::new_u64(tag),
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

    /// Returns whether a socket has packets. There is no result if the program has closed the descriptor.
    #[allow(unsafe_code, reason = "rustix leaves an argument unset, which valgrind reports")]
    fn sleep(&self) -> Option<bool> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 4];
        let (epoll, most) = (self.epoll.as_fd().as_raw_fd(), events.len() as _);
        // SAFETY: the pointer and count describe `events`.
        let count = unsafe { libc::epoll_wait(epoll, events.as_mut_ptr(), most, -1) };
        let goes_on = count >= 0 || io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
        goes_on.then(|| events.iter().any(|event| event.u64 == SOCKET))
    }

    fn serve(&self, pipeline: &Pipeline) {
        let mut busy_poll = BusyPoll::default();
        while let Some(has_packets) = self.sleep()
            && !self.stopped.load(Acquire)
        {
            if has_packets {
                self.socket_event.store(true, Release);
                busy_poll.serve(pipeline, &self.stopped);
            } else {
                pipeline.serve(false);
            }
        }
    }

    fn serve_frames(&self, pipeline: &Pipeline, socket_states: &SocketStates, ports: u8) {
        let queues: Vec<_> = (1..=ports).map(|port| &socket_states.on(port).frames).collect();
        let (mut sleeper, mut busy_poll) = (Sleeper::default(), BusyPoll::default());
        let is_stopped = || self.stopped.load(Acquire);
        loop {
            sleeper.sleep(&queues, &*socket_states.on(1).bell, None, is_stopped);
            if is_stopped() {
                return;
            }
            busy_poll.serve(pipeline, &self.stopped);
        }
    }
}

impl ProgressThread for Poller {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()> {
        let (poller, listing) = (self.clone(), crate::device::exit::list(&pipeline));
        let name = format!("rdma-emu-udma{}", pipeline.lane());
        if let Some(FrameThread { socket_states, ports, thread }) = &mut *self.frame_thread.lock() {
            let (poller, pipeline, socket_states, ports) =
                (self.clone(), pipeline.clone(), socket_states.clone(), *ports);
            let name = format!("rdma-emu-shm{}", pipeline.lane());
            let serve = move || poller.serve_frames(&pipeline, &socket_states, ports);
            *thread = Some(crate::os::thread::spawn(&name, serve)?);
        }
        let serve = move || {
            poller.serve(&pipeline);
            drop(listing);
        };
        let thread = crate::os::thread::spawn(&name, serve).inspect_err(|_| self.stop())?;
        *self.thread.lock() = Some(thread);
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
        let frame_thread = self.frame_thread.lock().take();
        if let Some(FrameThread { socket_states, thread: Some(thread), .. }) = frame_thread {
            socket_states.on(1).bell.ring();
            let _ = thread.join();
        }
        // A raw system call may have closed the bell, and then nothing can wake the thread.
        let thread = self.thread.lock().take().filter(|_| self.ring());
        let _ = thread.map(JoinHandle::join);
    }
}
