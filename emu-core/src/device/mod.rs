//! A device, as its queue pairs see it.

mod paths;
mod route;

use std::ops::Range;
use std::sync::Arc;

pub use paths::Hop;
pub use route::{Destination, RouteError};

use crate::port::Port;
use crate::profile::Traits;
use crate::types::choices;

choices! {
    /// What carries packets between the processes of one host.
    LocalLink, "a link" {
        /// Queues in shared memory.
        Shm => "shm",
        /// UDP sockets, as between hosts.
        Udp => "udp",
    }
}

/// The longest message: 2 GiB.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// A device and its surroundings, at one moment.
#[derive(Clone, Debug)]
pub struct Device {
    /// What it is like.
    pub traits: Arc<Traits>,
    /// Every port of its host.
    pub subnet: Arc<[Port]>,
    /// Which of those are its own.
    pub own: Range<usize>,
}

impl Device {
    /// Its ports. The first is port 1.
    #[inline]
    pub fn ports(&self) -> &[Port] {
        &self.subnet[self.own.clone()]
    }

    /// The port with this number, counted from 1.
    #[inline]
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports().get(usize::from(number).checked_sub(1)?)
    }
}
