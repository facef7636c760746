//! The real clock.

use std::pin::Pin;
use std::sync::Arc;

use emu_core::types::Time;
use event_listener::{EventListener, Listener};

use crate::device::runtime::{Runtime, Settings, Waited};
use crate::os::scheduling::{ProcFs, Scheduler};
use crate::os::{clock, thread};

pub(super) struct RealTime;

impl Runtime for RealTime {
    fn now(&self) -> Time {
        clock::now()
    }

    fn settings(&self) -> Settings {
        Settings::REAL
    }

    fn scheduler(&self) -> Arc<dyn Scheduler> {
        Arc::new(ProcFs)
    }

    fn pause(&self, deadline: Time) {
        thread::sleep(deadline - clock::now());
    }

    fn step_after_poll(&self) -> bool {
        false
    }

    fn yield_core(&self) {
        std::thread::yield_now();
    }

    fn wait(&self, listener: EventListener, deadline: Time) -> Waited {
        if deadline == Time::NEVER {
            listener.wait();
            return Waited::Woken;
        }
        listener.wait_timeout(deadline - clock::now()).map_or(Waited::TimedOut, |()| Waited::Woken)
    }

    fn wait_async(
        &self,
        listener: EventListener,
    ) -> Pin<Box<dyn Future<Output = Waited> + Send + '_>> {
        Box::pin(async {
            listener.await;
            Waited::Woken
        })
    }
}
