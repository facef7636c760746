//! A simulated host.

use std::io;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use emu_core::cm::{ChannelId, CmError, Command, Locality, Machine, Outcome, Place, Reach};
use emu_core::device::RouteError;
use emu_core::port::Interface;
use emu_core::types::{Mtu, Time};
use parking_lot::Mutex;

use super::link::{SimLink, SimThread};
use super::packet::Packet;
use super::{Delivery, Event, Network, Node, Station};
use crate::device::cm_channel::ChannelHandle;
use crate::device::host_client::{
    Answer, Attachment, ContextListener, HostClient, Order, PipelineLease,
};
use crate::device::link::{Arrival, DEFAULT_HOP_LIMIT};
use crate::device::pcap::Recorder;
use crate::device::runtime::Runtime;
use crate::device::survey::Survey;
use crate::host::{HostConfig, HostError, Logic, Platform, Ranges};
use crate::os::refusal::host_gone;
use crate::shared::view::{HostView, Netdev};
use crate::shared::{SharedMemory, SocketId, SocketStates};

/// Open contexts, each with its device.
type ContextListeners = Vec<(usize, Weak<dyn ContextListener>)>;

pub(super) struct SimHost {
    this: Weak<Self>,
    /// Its entry among the network's events.
    wake_up: Mutex<Option<(Time, u64)>>,
    network: Arc<Network>,
    view: Arc<HostView>,
    logic: Mutex<Logic>,
    runtime: Arc<dyn Runtime>,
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
        if let Some(key) = self.wake_up.lock().take() {
            state.events.remove(&key);
        }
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
        for packet in logic.settle(time) {
            let delivery = Delivery {
                time,
                flow: packet.flow,
                traffic_class: packet.traffic_class,
                hop_limit: DEFAULT_HOP_LIMIT,
                bytes: packet.bytes,
            };
            self.network.send(&delivery, self.view.snapshot().ports[packet.port].rate());
        }
        logic.manager.channels_with_news.clear();
        let (mut state, mut wake_up) = (self.network.state.lock(), self.wake_up.lock());
        if let Some(key) = *wake_up {
            state.events.remove(&key);
        }
        *wake_up =
            logic.deadline().map(|time| state.schedule(time, Event::WakeHost(self.this.clone())));
    }

    /// Runs the timers, and takes any packet that came to a port for no pipeline.
    pub fn wake(&self, arrival: Option<(usize, Box<Packet>)>) {
        let _ = self.decide(|logic, now| {
            if let Some((port, packet)) = arrival {
                let mut bytes = Vec::new();
                let origin = packet.unpack(1, &mut bytes);
                logic.receive(now, port, &Arrival::new(&origin, 0, &bytes));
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

struct SimMachine(Arc<Network>);

impl Machine for SimMachine {
    fn locality(&self, address: IpAddr) -> Locality {
        if address.is_loopback() { Locality::Alias } else { Locality::Foreign }
    }

    fn reach(&self, _: Place, to: IpAddr) -> Reach {
        self.0.look_up_route(to).into()
    }

    fn local_hop_limit(&self, _: Place) -> u8 {
        DEFAULT_HOP_LIMIT
    }
}

impl Network {
    fn recorder(self: &Arc<Self>) -> Option<Arc<dyn Recorder>> {
        (self.config.most_records > 0).then(|| self.clone() as _)
    }

    /// Every address that someone has is one hop away.
    fn look_up_route(&self, to: IpAddr) -> Result<u8, RouteError> {
        self.has_address(to)
            .then_some(DEFAULT_HOP_LIMIT)
            .ok_or(RouteError::NoAnswer { neighbour: to, to })
    }

    /// Adds a host. Its faults are seeded by the network's seed and its place among the hosts.
    pub fn add_host(
        self: &Arc<Self>,
        config: &HostConfig,
    ) -> Result<Arc<dyn HostClient>, HostError> {
        let failed = |error| HostError::Io { action: "start the host".into(), error };
        let mut state = self.state.lock();
        let devices = config.claim(|address| {
            let address = state.claim(address, self.config.delay)?;
            Ok(Netdev {
                address,
                interface: 0,
                name: "sim".into(),
                state: Interface::up(Mtu::Mtu4096),
            })
        })?;
        state.hosts += 1;
        let first_place = state.fabric.place_of(state.stations[&devices[0].ports[0].address].1);
        let seed = config.seed.unwrap_or(self.config.seed ^ state.hosts << 48);
        let shared_memory =
            SharedMemory::private(devices.iter().map(|device| device.ports.len()).sum());
        let view =
            HostView::new(config.describe(Time(0), devices, seed), shared_memory.map_err(failed)?)
                .map_err(failed)?;
        let platform = Platform {
            runtime: self.clone(),
            machine: Box::new(SimMachine(self.clone())),
            recorder: self.recorder(),
            fixed_rate: first_place
                .map(|(_, rate)| rate)
                .or(self.config.rate.filter(|&rate| rate != 0)),
            observer: None,
        };
        let mut logic = Logic::new(view.clone(), config, platform).map_err(failed)?;
        // Every simulated program is this process.
        logic.listener_wait.channel_opened(std::process::id());
        let host = Arc::new_cyclic(|this| SimHost {
            this: this.clone(),
            wake_up: Mutex::default(),
            network: self.clone(),
            logic: Mutex::new(logic),
            runtime: self.clone(),
            ranges: Mutex::new(view.info.devices.iter().map(|_| Ranges::default()).collect()),
            context_listeners: Mutex::new(Some(Vec::new())),
            view,
        });
        for (index, address) in host.view.addresses().into_iter().enumerate() {
            host.view.shared_memory[SocketId::new(index, 0)].ranges.store(1, Release);
            let (number, ranges) = (host.view.locate(index).1, Default::default());
            let station = Station::Port { number, host: Arc::downgrade(&host), index, ranges };
            state.stations.entry(address.ip()).and_modify(|(own, _)| *own = station);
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
        let contexts = self.0.context_listeners()?;
        Ok(Survey::new(contexts.iter().flat_map(|(_, context)| context.describe()), Vec::new()))
    }

    fn look_up_route(&self, _: &Netdev, to: IpAddr) -> Result<u8, RouteError> {
        self.0.network.look_up_route(to)
    }

    fn local_hop_limit(&self, _: &Netdev) -> u8 {
        DEFAULT_HOP_LIMIT
    }

    fn may_bind_privileged_ports(&self) -> bool {
        true
    }

    fn open_channel(&self) -> io::Result<ChannelHandle<OwnedFd>> {
        self.0.decide(|logic, _| ChannelHandle {
            id: logic.manager.open_channel(std::process::id()),
            fd: None,
        })
    }

    fn manage(
        &self,
        channels: &[ChannelHandle<BorrowedFd<'_>>],
        command: Command,
    ) -> io::Result<Result<Outcome, CmError>> {
        let Some(channel) = channels.first() else { return Ok(Err(CmError::Unknown)) };
        self.0.decide(|logic, now| logic.manager.command(now, channel.id, command))
    }

    fn close_channel(&self, channel: ChannelId) {
        // A host that has ended has no channels.
        let _ = self.0.decide(|logic, now| logic.manager.close_channel(now, channel));
    }

    fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.0.runtime
    }

    fn shut_down(&self) {
        self.0.shut_down();
    }

    fn attach(
        &self,
        device: usize,
        context_listener: Arc<dyn ContextListener>,
    ) -> io::Result<Box<dyn Attachment>> {
        if !self.0.logic.lock().attach(device) {
            return Err(rustix::io::Errno::NODEV.into());
        }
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
        let SimHost { network, view, ranges, .. } = &*self.host;
        let range = ranges.lock()[self.device].lease(lane, Ranges::exhausted(), |_| Ok(()))?;
        self.leases.push(range);
        let device = &view.info.devices[self.device];
        let mut state = network.state.lock();
        let nic = |port: &Netdev| Some(state.stations.get(&port.address)?.1);
        let nics = device.ports.iter().map(nic).collect::<Option<_>>().ok_or_else(host_gone)?;
        let node = state.nodes.len();
        state.nodes.push(Node::default());
        for Netdev { address, .. } in &device.ports {
            if let Some((Station::Port { ranges, index, .. }, _)) = state.stations.get_mut(address)
            {
                ranges.insert(range, node);
                view.shared_memory[SocketId::new(*index, 0)].ranges.fetch_max(range + 1, Release);
            }
        }
        Ok(PipelineLease {
            link: Box::new(SimLink::new(network.clone(), node, device, nics)),
            socket_states: SocketStates {
                shared_memory: view.shared_memory.clone(),
                first_port: device.first_port,
                range,
            },
            progress_thread: Arc::new(SimThread { network: network.clone(), node }),
            peers: network.clone(),
            recorder: network.recorder(),
        })
    }
}

impl Drop for SimAttachment {
    fn drop(&mut self) {
        for &range in &self.leases {
            self.host.logic.lock().release(self.device, range);
            self.host.ranges.lock()[self.device].release(range);
        }
        self.host.logic.lock().detach(self.host.network.now(), self.device);
    }
}
