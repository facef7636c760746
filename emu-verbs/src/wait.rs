//! Waiting, on the real clock or a virtual one.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use emu_core::types::Time;
use emu_transport::sim::Network;
use event_listener::{EventListener, Listener};

use crate::{Error, Result};

/// The chances that other tasks get to revive an idle simulation.
const IDLE_TURNS: u32 = 1000;

/// Something that items can be awaited from.
pub(crate) trait Source {
    type Item;

    /// The network whose clock a wait moves, if it is simulated.
    fn network(&self) -> Option<&Network>;
    /// Takes an item. This moves no clock.
    fn take(&self) -> Result<Option<Self::Item>>;
    /// A future for the next arrival, and a guard to hold while awaiting it.
    fn listen(&self) -> (EventListener, impl Send);

    /// Takes an item if there is one. If not, a virtual clock moves to its next event.
    #[inline]
    fn poll(&self) -> Result<Option<Self::Item>> {
        let Some(network) = self.network() else { return self.take() };
        match self.take()? {
            None if network.step(None) => self.take(),
            taken => Ok(taken),
        }
    }

    fn wait(&self, timeout: Duration) -> Result<Self::Item> {
        if let Some(network) = self.network() {
            return self.simulate(network, timeout);
        }
        let deadline = Instant::now().checked_add(timeout);
        loop {
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            let (listener, _guard) = self.listen();
            match (self.take()?, deadline) {
                (Some(item), _) => return Ok(item),
                (None, Some(deadline)) => {
                    listener.wait_deadline(deadline).ok_or(Error::TimedOut)?
                }
                (None, None) => listener.wait(),
            }
        }
    }

    async fn next(&self) -> Result<Self::Item> {
        if let Some(network) = self.network() {
            return self.simulate_in_turns(network).await;
        }
        loop {
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            let (listener, _guard) = self.listen();
            if let Some(item) = self.take()? {
                return Ok(item);
            }
            listener.await;
        }
    }

    /// Gives way after each event, since another task may be about to post what this one awaits.
    async fn simulate_in_turns(&self, network: &Network) -> Result<Self::Item> {
        let mut idle_turns = 0;
        poll_fn(|context| {
            if let Some(item) = self.take()? {
                return Poll::Ready(Ok(item));
            }
            idle_turns = if network.step(None) { 0 } else { idle_turns + 1 };
            context.waker().wake_by_ref();
            if idle_turns < IDLE_TURNS { Poll::Pending } else { Poll::Ready(Err(Error::Stalled)) }
        })
        .await
    }

    fn simulate(&self, network: &Network, timeout: Duration) -> Result<Self::Item> {
        let deadline = network.now() + timeout;
        loop {
            match self.take()? {
                Some(item) => return Ok(item),
                None if deadline == Time(u64::MAX) && network.is_idle() => {
                    return Err(Error::Stalled);
                }
                None if !network.step(Some(deadline)) => return Err(Error::TimedOut),
                None => {}
            }
        }
    }
}
