//! Waiting, on the real clock or a virtual one.

use std::time::{Duration, Instant};

use emu_transport::sim::Network;
use event_listener::{EventListener, Listener};

use crate::{Error, Result};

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
    fn poll(&self) -> Result<Option<Self::Item>> {
        match self.take()? {
            None if self.network().is_some_and(|network| network.step(None)) => self.take(),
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
            return self.simulate(network, Duration::MAX);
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

    fn simulate(&self, network: &Network, timeout: Duration) -> Result<Self::Item> {
        let deadline = network.now() + timeout;
        loop {
            match self.take()? {
                Some(item) => return Ok(item),
                None if network.is_idle() => return Err(Error::Stalled),
                None if !network.step(Some(deadline)) => return Err(Error::TimedOut),
                None => {}
            }
        }
    }
}
