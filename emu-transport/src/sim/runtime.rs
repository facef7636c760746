//! The virtual clock, which moves only while a caller waits on it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use emu_core::diagnosis::NetStats;
use emu_core::types::{Gid, Time};
use event_listener::EventListener;

use super::Network;
use crate::device::runtime::{Peers, Runtime, Settings, Waited};
use crate::os::scheduling::Scheduler;

impl Runtime for Network {
    fn now(&self) -> Time {
        Network::now(self)
    }

    fn settings(&self) -> Settings {
        self.config.settings
    }

    fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.scheduler.clone()
    }

    fn pause(&self, deadline: Time) {
        self.step(Some(deadline));
    }

    fn step_after_poll(&self) -> bool {
        self.step(None)
    }

    /// Nothing here needs another thread to run.
    fn yield_core(&self) {}

    fn wait(&self, mut listener: EventListener, deadline: Time) -> Waited {
        loop {
            if deadline == Time::NEVER && self.is_idle() {
                return Waited::Stalled;
            } else if !self.step(Some(deadline)) {
                return Waited::TimedOut;
            } else if Pin::new(&mut listener)
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
            {
                return Waited::Woken;
            }
        }
    }

    /// Gives way after each event, since another task may be about to post what this one awaits.
    fn wait_async(&self, _: EventListener) -> Pin<Box<dyn Future<Output = Waited> + Send + '_>> {
        let mut waited = None;
        Box::pin(poll_fn(move |context| match waited {
            Some(waited) => Poll::Ready(waited),
            None => {
                waited = Some(if self.step(None) { Waited::Woken } else { Waited::Stalled });
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }))
    }
}

impl Peers for Network {
    /// Every simulated program is this process.
    fn stopped_process(&self, _: Gid, _: u32) -> Option<u32> {
        Some(std::process::id()).filter(|&pid| self.scheduler.is_stopped(pid))
    }

    fn net_stats(&self, _: Gid, _: Gid, _: Duration) -> NetStats {
        NetStats::default()
    }
}
