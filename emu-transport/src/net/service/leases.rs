//! Leasing ranges of QP numbers, with their sockets, and taking them back.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use emu_core::cluster::Node;
use emu_core::types::Qpn;
use rustix::process::Pid;
use tokio::task::{AbortHandle, spawn_local};

use super::port::Port;
use crate::device::trace::{Act, Tracer};
use crate::host::Ranges;
use crate::net::udp::flow_control::refund_unsent;
use crate::shared::SocketId;
use crate::shared::ranges::RANGE_BITS;
use crate::shared::ranges::lane_of;
use crate::shared::view::HostView;

pub(super) struct Leases {
    view: Arc<HostView>,
    pub ports: Vec<Rc<RefCell<Port>>>,
    /// By device.
    ranges: RefCell<Vec<Ranges>>,
    /// The tasks that read the sockets of ranges that no one has.
    readers: RefCell<HashMap<u32, AbortHandle>>,
}

impl Leases {
    pub fn new(view: Arc<HostView>, ports: Vec<Rc<RefCell<Port>>>) -> Self {
        let ranges = RefCell::new(view.info.devices.iter().map(|_| Ranges::default()).collect());
        Self { view, ports, ranges, readers: RefCell::default() }
    }

    pub fn ports_of(&self, device: usize) -> impl Iterator<Item = (usize, &Rc<RefCell<Port>>)> {
        self.view.info.devices[device].port_numbers().map(|index| (index, &self.ports[index]))
    }

    /// Has the host read a range's socket on one port.
    pub fn read(&self, port: usize, range: u32) {
        let reader = spawn_local(Port::read_socket(self.ports[port].clone(), range));
        let before =
            self.readers.borrow_mut().insert(SocketId::new(port, range).0, reader.abort_handle());
        if let Some(before) = before {
            before.abort();
        }
    }

    pub fn lease(&self, device: usize, lane: usize, reader: Option<Pid>) -> io::Result<u32> {
        let shared_memory = &self.view.shared_memory;
        let open = |range| {
            self.ports_of(device).try_for_each(|(index, port)| {
                port.borrow_mut().group.extend_to(range)?;
                shared_memory[SocketId::new(index, 0)].ranges.store(range + 1, Release);
                if lane_of(range) != lane {
                    self.read(index, range);
                }
                Ok(())
            })
        };
        let range = self.ranges.borrow_mut()[device].lease(lane, Ranges::exhausted(), open)?;
        for (index, port) in self.ports_of(device) {
            let id = SocketId::new(index, range);
            if let Some(reader) = self.readers.borrow_mut().remove(&id.0) {
                reader.abort();
            }
            while port.borrow_mut().read_batch(range) {}
            shared_memory[id].balance();
            shared_memory[id].node.store(self.view.info.node.map_or(0, Node::number), Release);
            shared_memory[id]
                .reader
                .store(reader.map_or(u32::MAX, |pid| pid.as_raw_pid() as u32), Release);
            // A sender that saw no reader has taken its frames back, and this drops all of those.
            shared_memory[id].frames.reset();
        }
        Ok(range)
    }

    pub fn release(&self, device: usize, range: u32) {
        for (index, port) in self.ports_of(device) {
            let (socket_state, port) =
                (&self.view.shared_memory[SocketId::new(index, range)], port.borrow());
            port.act_for_reader(range);
            socket_state.vacate();
            refund_unsent(&self.view.shared_memory, socket_state);
            self.read(index, range);
        }
        let recorder = self.ports_of(device).find_map(|(_, port)| port.borrow().recorder.clone());
        Tracer::new(recorder, &self.view.device(device))
            .add(Qpn::new(range << RANGE_BITS), || Act::Released);
        self.ranges.borrow_mut()[device].release(range);
    }
}
