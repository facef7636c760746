//! A pipeline's own thread. It sleeps until a packet, a deadline or a caller wakes it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Once, Weak};
use std::thread::JoinHandle;

use emu_core::types::Time;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

use super::linger::Linger;
use crate::fabric::Driver;
use crate::fork::{LocalFd, Lock};
use crate::pipeline::Pipeline;
use crate::scheduling::DeviceWait;

/// All three sources are edge-triggered, so none needs reading to be reset.
pub(super) struct Alarm {
    epoll: LocalFd,
    timer: LocalFd,
    bell: LocalFd,
    stopped: AtomicBool,
    thread: Lock<Option<JoinHandle<()>>>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let alarm = Self {
            epoll: LocalFd::new(epoll::create(epoll::CreateFlags::CLOEXEC)?),
            timer: LocalFd::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?),
            bell: LocalFd::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
            stopped: AtomicBool::new(false),
            thread: Lock::new(None),
        };
        alarm.watch(&alarm.timer)?;
        alarm.watch(&alarm.bell)?;
        Ok(alarm)
    }

    pub fn watch(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            source,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?)
    }

    pub fn unwatch(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, source)?)
    }

    fn ring(&self) -> bool {
        rustix::io::write(&self.bell, &1u64.to_ne_bytes()).is_ok()
    }

    pub fn set(&self, deadline: Time) {
        super::set_timer(&self.timer, deadline);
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
        let mut linger = Linger::default();
        while self.sleep() && !self.stopped.load(Acquire) {
            let before = pipeline.activity().0;
            pipeline.serve(false);
            if matches!(pipeline.activity(), (reads, false) if reads != before) {
                linger.after_packets(pipeline, &self.stopped);
            }
        }
    }
}

impl Driver for Alarm {
    fn start(self: Arc<Self>, pipeline: Arc<Pipeline>) -> io::Result<()> {
        finish_at_exit(&pipeline);
        let alarm = self.clone();
        let name = format!("rdma-emu-udma{}", pipeline.lane());
        *self.thread.lock() = Some(crate::thread::spawn(&name, move || alarm.serve(&pipeline))?);
        Ok(())
    }

    fn wake(&self) {
        self.ring();
    }

    fn stop(&self) {
        self.stopped.store(true, Release);
        // A raw system call may have closed the bell, and then nothing can wake the thread.
        let thread = self.thread.lock().take().filter(|_| self.ring());
        let _ = thread.map(JoinHandle::join);
    }
}

/// A program that spins on its memory can see a WRITE, and exit, before the thread that stored
/// it has sent the ACK. So `exit` waits for any turn that is under way.
fn finish_at_exit(pipeline: &Arc<Pipeline>) {
    static PIPELINES: Lock<Vec<Weak<Pipeline>>> = Lock::new(Vec::new());
    static REGISTERED: Once = Once::new();

    extern "C" fn finish() {
        let pipelines: Vec<_> = PIPELINES.lock().iter().filter_map(Weak::upgrade).collect();
        for pipeline in pipelines.iter().filter(|pipeline| !pipeline.is_inherited()) {
            // The turn may never end: it is this very thread's if a signal handler called `exit`.
            let mut wait = DeviceWait::default();
            while !pipeline.try_finish() && wait.pause(Some(std::process::id()), 0) {}
        }
    }

    let mut pipelines = PIPELINES.lock();
    pipelines.retain(|pipeline| pipeline.strong_count() > 0);
    pipelines.push(Arc::downgrade(pipeline));
    #[allow(unsafe_code, reason = "std has no exit handlers")]
    // SAFETY: the handler is a plain function, in code that is never unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(finish) });
}
