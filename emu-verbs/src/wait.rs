//! Waiting for completions and events, on whichever clock the host runs on.

use std::time::Duration;

use emu_transport::device::runtime::{Runtime, Waited};
use event_listener::EventListener;

use crate::{Error, Result};

/// The chances that other tasks get to revive an idle simulation.
const IDLE_TURNS: u32 = 1000;

/// Something that items can be awaited from.
pub(crate) trait Source {
    type Item;

    fn runtime(&self) -> &dyn Runtime;
    /// Takes an item. This moves no clock.
    fn take(&self) -> Result<Option<Self::Item>>;
    /// A future for the next arrival, and a guard to hold while awaiting it.
    fn listen(&self) -> (EventListener, impl Send);

    /// Takes an item if there is one. If not, a virtual clock moves to its next event.
    #[inline]
    fn poll(&self) -> Result<Option<Self::Item>> {
        match self.take()? {
            None if self.runtime().step_after_poll() => self.take(),
            taken => Ok(taken),
        }
    }

    fn wait(&self, timeout: Duration) -> Result<Self::Item> {
        let deadline = self.runtime().now() + timeout;
        loop {
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            let (listener, _guard) = self.listen();
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            match self.runtime().wait(listener, deadline) {
                Waited::Woken => {}
                Waited::TimedOut => return Err(Error::TimedOut),
                Waited::Stalled => return Err(Error::Stalled),
            }
        }
    }

    async fn next(&self) -> Result<Self::Item> {
        let mut idle_turns = 0;
        while idle_turns < IDLE_TURNS {
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            let (listener, _guard) = self.listen();
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            let waited = self.runtime().wait_async(listener).await;
            idle_turns = if waited == Waited::Stalled { idle_turns + 1 } else { 0 };
        }
        Err(Error::Stalled)
    }
}
