//! A simulated host.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use emu_core::cm::{ChannelId, CmError, Command, Outcome};
use emu_core::types::{Mtu, Time};
use parking_lot::Mutex;

use super::link::{SimDriver, SimLink};
use super::{Delivery, Event, Network, Node, Station};
use crate::host::ranges::Ranges;
use crate::host::{Answer, HostConfig, HostError, Logic, Order};
use crate::host_client::{Attachment, Channel, ContextListener, HostClient, PipelineLease, Survey};
use crate::link::{Arrival, DEFAULT_HOP_LIMIT};
use crate::pipeline::Instruments;
use crate::refusal::host_gone;
use crate::shared_memory::{SharedMemory, SocketId, SocketStates};
use crate::view::{HostView, Netdev};

/// Open contexts, each with its device.
type ContextListeners = Vec<(usize, Weak<dyn ContextListener>)>;

pub(super) struct SimHost {
    this: Weak<Self>,
    /// Its entry among the network's events.
    wake_up: Mutex<Option<(Time, u64)>>,
    network: Arc<Network>,
    view: Arc<HostView>,
    logic: Mutex<Logic>,
    instruments: Instruments,
    /// By device.
    ranges: Mutex<Vec<Ranges>>,
    /// There is no list once the host has ended.
    context_listeners: Mutex<Option<ContextListeners>>,
}

impl SimHost {
    fn context_listeners(&self) -> io::Result<Vec<(usize, Arc<dyn ContextListener>)>> {
        let context_listeners = self.context_listeners.lock();
        let context_listeners = context_listeners.as_ref().ok_or_else(host_gone)?.iter();
        Ok(context_listeners
            .filter_map(|(device, context_listener)| Some((*device, context_listener.upgrade()?)))
            .collect())
    }

    fn shut_down(&self) {
        let Ok(context_listeners) = self
            .decide(|logic, now| logic.manager.wind_down(now))
            .and_then(|()| self.context_listeners())
        else {
            return;
        };
        *self.context_listeners.lock() = None;
        context_listeners.iter().for_each(|(_, context_listener)| context_listener.host_ended());
        let mut state = self.network.state.lock();
        self.wake_up.lock().take().and_then(|key| state.events.remove(&key));
        for address in self.view.addresses() {
            state.stations.remove(&address.ip());
        }
    }

    /// Runs the logic, and passes on what it has for others.
    fn decide<R>(&self, work: impl FnOnce(&mut Logic, Time) -> R) -> io::Result<R> {
        let (context_listeners, mut logic) = (self.context_listeners()?, self.logic.lock());
        let result = work(&mut logic, self.network.now());
        self.settle(&mut logic);
        let notices = std::mem::take(&mut logic.notices);
        drop(logic);
        for (device, notice) in notices {
            context_listeners
                .iter()
                .filter(|context_listener| context_listener.0 == device)
                .for_each(|context_listener| context_listener.1.notice(notice));
        }
        Ok(result)
    }

    /// Sends what is due, and sets the timer.
    fn settle(&self, logic: &mut Logic) {
        let time = self.network.now();
        for parcel in logic.settle(time) {
            let delivery = Delivery {
                time,
                flow: parcel.flow,
                traffic_class: parcel.traffic_class,
                hop_limit: DEFAULT_HOP_LIMIT,
                bytes: parcel.bytes,
            };
            self.network.send(delivery, self.view.snapshot().ports[parcel.port].rate());
        }
        logic.manager.stirred.clear();
        let (mut state, mut wake_up) = (self.network.state.lock(), self.wake_up.lock());
        wake_up.and_then(|key| state.events.remove(&key));
        *wake_up =
            logic.deadline().map(|time| state.schedule(time, Event::WakeHost(self.this.clone())));
    }

    /// Runs the timers, and takes any packet that came to a port for no pipeline.
    pub fn wake(&self, arrival: Option<&(usize, Delivery)>) {
        let _ = self.decide(|logic, now| {
            if let Some((port, delivery)) = arrival {
                logic.receive(now, *port, &Arrival::new(&delivery.origin(1), 0, &delivery.bytes));
            }
        });
    }
}

impl Drop for SimHost {
    fn drop(&mut self) {
        self.shut_down();
    }
}

struct SimHostClient(Arc<SimHost>);

impl Network {
    /// Adds a host. Its faults are seeded by the network's seed and its place among the hosts.
    pub fn add_host(
        self: &Arc<Self>,
        config: &HostConfig,
    ) -> Result<Arc<dyn HostClient>, HostError> {
        let failed = |error| HostError::Io { action: "start the host".into(), error };
        let mut state = self.state.lock();
        let devices = config.claim(|address| {
            let address = state.claim(address, Station::Raw(Default::default()))?;
            Ok(Netdev { address, interface: 0, name: "sim".into(), mtu: Mtu::Mtu4096 })
        })?;
        state.hosts += 1;
        let seed = config.seed.unwrap_or(self.seed ^ state.hosts << 48);
        let shared_memory =
            SharedMemory::private(devices.iter().map(|device| device.ports.len()).sum());
        let view =
            HostView::new(config.describe(Time(0), devices, seed), shared_memory.map_err(failed)?);
        let instruments = Instruments {
            seed,
            started: Time(0),
            recorder: self.capturing.then(|| self.clone() as _),
            recorded_at_source: Arc::new(|_| true),
        };
        let logic = Logic::new(
            view.clone(),
            config,
            &instruments,
            Some((self, self.physics.rate.filter(|&rate| rate != 0))),
        )
        .map_err(failed)?;
        let host = Arc::new_cyclic(|this| SimHost {
            this: this.clone(),
            wake_up: Mutex::default(),
            network: self.clone(),
            logic: Mutex::new(logic),
            instruments,
            ranges: Mutex::new(view.info.devices.iter().map(|_| Ranges::default()).collect()),
            context_listeners: Mutex::new(Some(Vec::new())),
            view,
        });
        for (index, address) in host.view.addresses().into_iter().enumerate() {
            host.view.shared_memory[SocketId::new(index, 0)].ranges.store(1, Release);
            let (number, ranges) = (host.view.locate(index).1, Default::default());
            let station = Station::Port { number, host: Arc::downgrade(&host), index, ranges };
            state.stations.insert(address.ip(), (station, Time(0)));
        }
        drop(state);
        // A fault rule may have set a timer.
        host.wake(None);
        Ok(Arc::new(SimHostClient(host)))
    }
}

impl HostClient for SimHostClient {
    fn view(&self) -> &Arc<HostView> {
        &self.0.view
    }

    fn order(&self, order: Order) -> io::Result<Answer> {
        self.0.decide(|logic, now| logic.obey(now, order))
    }

    fn survey(&self) -> io::Result<Survey> {
        let qps = self
            .0
            .context_listeners()?
            .iter()
            .flat_map(|(_, context_listener)| context_listener.qps())
            .collect();
        Ok(Survey { qps, silent: Vec::new() })
    }

    fn open_channel(&self) -> io::Result<Channel<OwnedFd>> {
        self.0.decide(|logic, _| Channel::Simulated(logic.manager.open_channel()))
    }

    fn manage(
        &self,
        channels: &[Channel<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>> {
        let Some(&Channel::Simulated(channel)) = channels.first() else {
            return Ok(Err(CmError::Unknown));
        };
        self.0.decide(|logic, now| logic.manager.command(now, channel, command))
    }

    fn close_channel(&self, channel: ChannelId) {
        // A host that has ended has no channels.
        let _ = self.0.decide(|logic, now| logic.manager.close_channel(now, channel));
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
        context_listener: Arc<dyn ContextListener>,
    ) -> io::Result<Box<dyn Attachment>> {
        let mut context_listeners = self.0.context_listeners.lock();
        context_listeners
            .as_mut()
            .ok_or_else(host_gone)?
            .push((device, Arc::downgrade(&context_listener)));
        Ok(Box::new(SimAttachment {
            host: self.0.clone(),
            device,
            leases: Vec::new(),
            _context_listener: context_listener,
        }))
    }
}

struct SimAttachment {
    host: Arc<SimHost>,
    device: usize,
    leases: Vec<u32>,
    _context_listener: Arc<dyn ContextListener>,
}

impl Attachment for SimAttachment {
    fn lease_pipeline(&mut self, lane: usize) -> io::Result<PipelineLease> {
        let SimHost { network, view, instruments, ranges, .. } = &*self.host;
        let range = ranges.lock()[self.device].lease(lane, Ranges::exhausted(), |_| Ok(()))?;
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
                view.shared_memory[SocketId::new(*index, 0)].ranges.fetch_max(range + 1, Release);
            }
        }
        Ok(PipelineLease {
            link: Box::new(SimLink::new(network.clone(), node, addresses)),
            socket_states: SocketStates {
                shared_memory: view.shared_memory.clone(),
                first_port: device.first_port,
                range,
            },
            driver: Arc::new(SimDriver { network: network.clone(), node }),
            instruments: instruments.clone(),
        })
    }
}

impl Drop for SimAttachment {
    fn drop(&mut self) {
        for &range in &self.leases {
            self.host.logic.lock().release(self.device, range);
            self.host.ranges.lock()[self.device].release(range);
        }
    }
}
