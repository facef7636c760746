//! Resolving a path when a QP or an address handle is given it, as Linux does on RoCE.

use std::time::Duration;

use emu_core::device::Destination;

use crate::{AddressVector, Result, context};

/// How long Linux waits for a neighbour to answer (`rdma_addr_find_l2_eth_by_grh`).
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

impl context::ContextInner {
    /// Checks that `dgid` can be reached, and returns the path with the route's hop limit.
    pub(crate) fn resolve(&self, path: &AddressVector) -> Result<AddressVector> {
        let (device, runtime) = (self.transport.device(), self.transport.runtime());
        let host_client = &self.device().host.host_client;
        let port = || &self.transport.info().ports[usize::from(path.port) - 1];
        let hop_limit = || match device.destination(path)? {
            Destination::NotRouted => Ok(path.hop_limit),
            Destination::OwnPort => Ok(host_client.local_hop_limit(port())),
            Destination::Network(address) => host_client.look_up_route(port(), address),
        };
        let (deadline, mut pause) = (runtime.now() + NEIGHBOUR_TIMEOUT, FIRST_PAUSE);
        loop {
            // The clock is read first, so that the last look-up is made after the deadline.
            let now = runtime.now();
            match hop_limit() {
                Ok(hop_limit) => {
                    let mut resolved = *path;
                    resolved.hop_limit = hop_limit;
                    return Ok(resolved);
                }
                Err(error) if error.errno() != libc::ETIMEDOUT || now >= deadline => {
                    return Err(error.into());
                }
                Err(_) => {}
            }
            runtime.sleep(pause.min(deadline - now));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}
