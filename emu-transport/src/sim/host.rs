//! A simulated host.

use std::io;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use emu_core::types::{Mtu, Time};
use parking_lot::Mutex;

use super::link::{SimDriver, SimLink};
use super::{Delivery, Network, Node, Station};
use crate::fabric::{Attachment, Fabric, Plug, Survey, Tenant};
use crate::host::ranges::Ranges;
use crate::host::{Answer, HostConfig, HostError, Logic, Order};
use crate::ledger::{AccountId, Accounts, Ledger};
use crate::link::Arrival;
use crate::pipeline::Instruments;
use crate::view::{HostInfo, HostView, Netdev};

/// Open contexts, each with its device.
type Tenants = Vec<(usize, Weak<dyn Tenant>)>;

pub(super) struct SimHost {
    network: Arc<Network>,
    view: Arc<HostView>,
    logic: Mutex<Logic>,
    instruments: Instruments,
    /// By device.
    ranges: Mutex<Vec<Ranges>>,
    /// There is no list once the host has ended.
    tenants: Mutex<Option<Tenants>>,
}

impl SimHost {
    fn tenants(&self) -> io::Result<Vec<(usize, Arc<dyn Tenant>)>> {
        let tenants = self.tenants.lock();
        let tenants = tenants.as_ref().ok_or(io::ErrorKind::NotConnected)?.iter();
        Ok(tenants.filter_map(|(device, tenant)| Some((*device, tenant.upgrade()?))).collect())
    }

    fn shut_down(&self) {
        let Ok(tenants) = self.tenants() else { return };
        *self.tenants.lock() = None;
        tenants.iter().for_each(|(_, tenant)| tenant.evict());
        let mut state = self.network.state.lock();
        for address in self.view.addresses() {
            state.stations.remove(&address.ip());
        }
    }

    /// Runs the logic, and passes on what it has for others.
    fn decide<R>(&self, work: impl FnOnce(&mut Logic, Time) -> R) -> io::Result<R> {
        let (tenants, mut logic) = (self.tenants()?, self.logic.lock());
        let result = work(&mut logic, self.network.now());
        let notices = std::mem::take(&mut logic.notices);
        drop(logic);
        for (device, notice) in notices {
            tenants
                .iter()
                .filter(|tenant| tenant.0 == device)
                .for_each(|tenant| tenant.1.notice(notice));
        }
        Ok(result)
    }

    /// Takes a packet for a QP number that no pipeline has.
    pub fn receive(&self, port: usize, delivery: &Delivery) {
        let arrival = Arrival { origin: &delivery.origin(1), id: 0, bytes: &delivery.bytes };
        let _ = self.decide(|logic, _| logic.receive(port, &arrival));
    }
}

impl Drop for SimHost {
    fn drop(&mut self) {
        self.shut_down();
    }
}

struct SimFabric(Arc<SimHost>);

impl Network {
    /// Adds a host. Its faults are seeded by the network's seed and its place among the hosts.
    pub fn add_host(self: &Arc<Self>, config: &HostConfig) -> Result<Arc<dyn Fabric>, HostError> {
        let failed = |error| HostError::Io { action: "start the host".into(), error };
        let mut state = self.state.lock();
        let devices = config.claim(|address| {
            let address = state.claim(address, Station::Raw(Default::default()))?;
            Ok(Netdev { address, interface: 0, name: "sim".into(), mtu: Mtu::Mtu4096 })
        })?;
        state.hosts += 1;
        let seed = config.seed.unwrap_or(self.seed ^ state.hosts << 48);
        let ledger = Ledger::private(devices.iter().map(|device| device.ports.len()).sum());
        let view =
            HostView::new(HostInfo { started: Time(0), devices, seed }, ledger.map_err(failed)?);
        let logic = Logic::new(view.clone(), config, self.physics.rate.filter(|&rate| rate != 0));
        let host = Arc::new(SimHost {
            network: self.clone(),
            logic: Mutex::new(logic.map_err(failed)?),
            instruments: Instruments {
                seed,
                started: Time(0),
                recorder: self.capturing.then(|| self.clone() as _),
                recorded_at_source: Arc::new(|_| true),
            },
            ranges: Mutex::new(view.info.devices.iter().map(|_| Ranges::default()).collect()),
            tenants: Mutex::new(Some(Vec::new())),
            view,
        });
        for (index, address) in host.view.addresses().into_iter().enumerate() {
            host.view.ledger[AccountId::new(index, 0)].ranges.store(1, Release);
            let (number, ranges) = (host.view.locate(index).1, Default::default());
            let station = Station::Port { number, host: Arc::downgrade(&host), index, ranges };
            state.stations.insert(address.ip(), (station, Time(0)));
        }
        Ok(Arc::new(SimFabric(host)))
    }
}

impl Fabric for SimFabric {
    fn view(&self) -> &Arc<HostView> {
        &self.0.view
    }

    fn order(&self, order: Order) -> io::Result<Answer> {
        self.0.decide(|logic, now| logic.obey(now, order))
    }

    fn survey(&self) -> io::Result<Survey> {
        let qps = self.0.tenants()?.iter().flat_map(|(_, tenant)| tenant.qps()).collect();
        Ok(Survey { qps, silent: Vec::new() })
    }

    fn network(&self) -> Option<&Network> {
        Some(&self.0.network)
    }

    fn shut_down(&self) {
        self.0.shut_down();
    }

    fn attach(&self, device: usize, tenant: Arc<dyn Tenant>) -> io::Result<Box<dyn Attachment>> {
        let mut tenants = self.0.tenants.lock();
        tenants
            .as_mut()
            .ok_or(io::ErrorKind::NotConnected)?
            .push((device, Arc::downgrade(&tenant)));
        Ok(Box::new(Stay { host: self.0.clone(), device, leases: Vec::new(), _tenant: tenant }))
    }
}

struct Stay {
    host: Arc<SimHost>,
    device: usize,
    leases: Vec<u32>,
    _tenant: Arc<dyn Tenant>,
}

impl Attachment for Stay {
    fn plug(&mut self, lane: usize) -> io::Result<Plug> {
        let SimHost { network, view, instruments, ranges, .. } = &*self.host;
        let range = ranges.lock()[self.device].lease(lane, rustix::io::Errno::NOMEM, |_| Ok(()))?;
        self.leases.push(range);
        let device = &view.info.devices[self.device];
        let addresses: Vec<_> = device.ports.iter().map(|port| port.address).collect();
        let mut state = network.state.lock();
        let node = state.nodes.len();
        state.nodes.push(Node::default());
        for address in &addresses {
            if let Some((Station::Port { ranges, index, .. }, _)) = state.stations.get_mut(address)
            {
                ranges.insert(range, node);
                view.ledger[AccountId::new(*index, 0)].ranges.fetch_max(range + 1, Release);
            }
        }
        Ok(Plug {
            link: Box::new(SimLink::new(network.clone(), node, addresses)),
            accounts: Accounts {
                ledger: view.ledger.clone(),
                first_port: device.first_port,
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
