//! A simulated host.

use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use emu_core::counter::Counters;
use emu_core::types::Time;
use parking_lot::Mutex;

use super::link::{SimDriver, SimLink};
use super::{Network, Node, Station};
use crate::fabric::{Attachment, DeviceInfo, Fabric, Plug, PortInfo, ports_of};
use crate::host::ranges::Ranges;
use crate::host::{HostConfig, HostError};
use crate::ledger::{AccountId, Accounts, Ledger};
use crate::pipeline::Instruments;

/// Large enough for every path MTU.
const INTERFACE_MTU: u32 = 9000;

type OnLost = Mutex<Option<Box<dyn FnOnce() + Send>>>;

struct Shared {
    network: Arc<Network>,
    devices: Vec<DeviceInfo>,
    ledger: Arc<Ledger>,
    instruments: Instruments,
    /// By device.
    ranges: Mutex<Vec<Ranges>>,
    /// How to tell each context that the host has ended. There is no list once it has.
    contexts: Mutex<Option<Vec<Weak<OnLost>>>>,
}

impl Shared {
    fn shut_down(&self) {
        let Some(contexts) = self.contexts.lock().take() else { return };
        for on_lost in contexts.iter().filter_map(Weak::upgrade) {
            on_lost.lock().take().into_iter().for_each(|on_lost| on_lost());
        }
        let mut state = self.network.state.lock();
        for port in self.devices.iter().flat_map(|device| &device.ports) {
            state.stations.remove(&port.address);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.shut_down();
    }
}

struct SimFabric(Arc<Shared>);

impl Network {
    /// Adds a host. Its faults are seeded by the network's seed and its place among the hosts.
    pub fn add_host(self: &Arc<Self>, config: &HostConfig) -> Result<Arc<dyn Fabric>, HostError> {
        let ports = config.devices.iter().map(Vec::len).sum();
        let ledger = Arc::new(
            Ledger::private(ports)
                .map_err(|error| HostError::Io { action: "start the host".into(), error })?,
        );
        let (mut state, mut devices, mut index) = (self.state.lock(), Vec::new(), 0);
        for (device, addresses) in config.devices.iter().enumerate() {
            let mut ports = Vec::new();
            for (number, &address) in (1..).zip(addresses) {
                ledger[AccountId::new(index, 0)].ranges.store(1, Release);
                let address = state.claim(
                    address,
                    Station::Port {
                        number,
                        ledger: ledger.clone(),
                        index,
                        ranges: Default::default(),
                    },
                )?;
                let mut port = PortInfo::new(address, 0, INTERFACE_MTU, &config.pkeys);
                port.rate = self.physics.rate.unwrap_or(port.rate);
                ports.push(port);
                index += 1;
            }
            devices.push(DeviceInfo { name: format!("emu{device}"), ports });
        }
        state.hosts += 1;
        let instruments = Instruments {
            rules: config.faults.as_slice().into(),
            seed: config.seed.unwrap_or(self.seed ^ state.hosts << 48),
            started: Time(0),
            recorder: self.capturing.then(|| self.clone() as _),
            recorded_at_source: Arc::new(|_| true),
        };
        let (ranges, contexts) = (
            Mutex::new(devices.iter().map(|_| Ranges::default()).collect()),
            Mutex::new(Some(Vec::new())),
        );
        Ok(Arc::new(SimFabric(Arc::new(Shared {
            network: self.clone(),
            devices,
            ledger,
            instruments,
            ranges,
            contexts,
        }))))
    }
}

impl Fabric for SimFabric {
    fn devices(&self) -> &[DeviceInfo] {
        &self.0.devices
    }

    fn counters(&self, ports: std::ops::Range<usize>) -> Counters {
        self.0.ledger.counters(ports)
    }

    fn seed(&self) -> u64 {
        self.0.instruments.seed
    }

    fn network(&self) -> Option<&Network> {
        Some(&self.0.network)
    }

    fn shut_down(&self) {
        self.0.shut_down();
    }

    fn attach(
        &self,
        device: usize,
        on_lost: Box<dyn FnOnce() + Send>,
    ) -> io::Result<Box<dyn Attachment>> {
        let on_lost = Arc::new(Mutex::new(Some(on_lost)));
        self.0
            .contexts
            .lock()
            .as_mut()
            .ok_or(io::ErrorKind::NotConnected)?
            .push(Arc::downgrade(&on_lost));
        Ok(Box::new(Stay { host: self.0.clone(), device, leases: Vec::new(), _on_lost: on_lost }))
    }
}

struct Stay {
    host: Arc<Shared>,
    device: usize,
    leases: Vec<u32>,
    _on_lost: Arc<OnLost>,
}

impl Attachment for Stay {
    fn plug(&mut self) -> io::Result<Plug> {
        let Shared { network, devices, ledger, instruments, ranges, .. } = &*self.host;
        let range = ranges.lock()[self.device].lease(rustix::io::Errno::NOMEM, |_| Ok(()))?;
        self.leases.push(range);
        let addresses: Vec<_> =
            devices[self.device].ports.iter().map(|port| port.address).collect();
        let mut state = network.state.lock();
        let node = state.nodes.len();
        state.nodes.push(Node::default());
        for address in &addresses {
            if let Some((Station::Port { ranges, index, .. }, _)) = state.stations.get_mut(address)
            {
                ranges.insert(range, node);
                ledger[AccountId::new(*index, 0)].ranges.fetch_max(range + 1, Release);
            }
        }
        let (started, committed, room_at, inbox) = Default::default();
        Ok(Plug {
            link: Box::new(SimLink {
                network: network.clone(),
                node,
                addresses,
                started,
                committed,
                room_at,
                inbox,
            }),
            accounts: Accounts {
                ledger: ledger.clone(),
                first_port: ports_of(devices, self.device).start,
                range,
            },
            driver: Arc::new(SimDriver { network: network.clone(), node }),
            instruments: instruments.clone(),
        })
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.leases.iter().for_each(|&range| self.host.ranges.lock()[self.device].release(range));
    }
}
