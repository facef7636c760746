//! The packets that reach the host: those for QP 1 and for numbers that no process owns, and, where
//! the kernel cannot steer, all the others too, which it forwards.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::types::Gid;
use emu_core::wire::Packet;
use tokio::sync::Notify;

use super::Logic;
use super::group::Group;
use crate::link::Arrival;
use crate::pipeline::Instruments;
use crate::range_of;
use crate::shared_memory::{SharedMemory, SocketId};
use crate::udp::flow::Meter;
use crate::udp::inbox::{Inbox, relay};
use crate::udp::sys;
use crate::view::HostView;

/// The host's side of one port.
pub(super) struct Port {
    /// Among all the host's ports.
    index: usize,
    pub group: Group,
    addresses: Vec<Gid>,
    shared_memory: Arc<SharedMemory>,
    logic: Rc<RefCell<Logic>>,
    /// Says that the logic has had input.
    stirred: Rc<Notify>,
    buffer: u64,
    inbox: Inbox,
    meter: Meter,
    instruments: Instruments,
}

impl Port {
    pub fn new(
        index: usize,
        group: Group,
        view: &HostView,
        buffer: u64,
        instruments: Instruments,
        (logic, stirred): (Rc<RefCell<Logic>>, Rc<Notify>),
    ) -> Self {
        let (addresses, shared_memory) = (view.addresses(), view.shared_memory.clone());
        let own = &shared_memory[SocketId::new(index, 0)];
        own.ranges.store(1, Release);
        if !group.steering {
            own.reader.store(std::process::id(), Release);
        }
        let inbox = Inbox::new(1, addresses[index].ip());
        Self {
            index,
            group,
            addresses,
            shared_memory,
            logic,
            stirred,
            buffer,
            inbox,
            meter: Meter::default(),
            instruments,
        }
    }

    /// Reads one range's socket until the task is aborted.
    pub async fn read_socket(port: Rc<RefCell<Self>>, range: u32) -> io::Result<()> {
        // A copy, because the task that last read this socket may not have been dropped yet.
        let socket = port.borrow().group.sockets[range as usize].try_clone()?;
        let socket = super::waiting::watch(socket.into())?;
        loop {
            let mut ready = socket.readable().await?;
            if !port.borrow_mut().read_batch(range) {
                ready.clear_ready();
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns whether the socket may have more.
    pub fn read_batch(&mut self, range: u32) -> bool {
        let socket = &self.group.sockets[range as usize];
        let more = self.inbox.fill(socket);
        let forwarding = range == 0 && !self.group.steering;
        while let Some((arrival, datagram)) = self.inbox.peek().zip(self.inbox.datagram()) {
            let forwarded = !datagram.relayed && self.forward(&arrival);
            if !forwarded && datagram.probe.is_none() {
                self.instruments.record_received(&arrival, crate::udp::now());
                self.logic.borrow_mut().receive(crate::udp::now(), self.index, &arrival);
                self.stirred.notify_one();
            }
            self.inbox.advance(0);
        }
        if forwarding {
            let own = &self.shared_memory[SocketId::new(self.index, 0)];
            self.meter.read(self.inbox.datagrams(), |address| self.addresses.contains(&address));
            self.meter.pay(own, true);
            if !more {
                self.meter.emptied(own, self.buffer, || sys::drops(socket));
            }
        }
        more
    }

    fn forward(&self, arrival: &Arrival<'_>) -> bool {
        let leased = |&range: &u32| {
            range != 0
                && self.shared_memory[SocketId::new(self.index, range)].reader.load(Acquire) != 0
        };
        let range = Packet::dest_qp(arrival.bytes).map(range_of).filter(leased);
        let owner = range
            .filter(|_| arrival.bytes.len().is_multiple_of(4))
            .and_then(|range| self.group.address_of(range));
        owner.is_some_and(|owner| relay(&self.group.sockets[0], arrival, owner).is_ok())
    }

    /// Sends the ACK that the reader of a range is holding, each time that its timer fires.
    pub async fn stand_in(port: Rc<RefCell<Self>>, range: u32, timer: OwnedFd) -> io::Result<()> {
        let timer = super::waiting::watch(timer)?;
        loop {
            timer.readable().await?.clear_ready();
            port.borrow().wind_up(range);
        }
    }

    /// Does what the reader of a range cannot, being stopped or dead.
    pub fn wind_up(&self, range: u32) {
        let (socket_state, socket) = (
            &self.shared_memory[SocketId::new(self.index, range)],
            &self.group.sockets[range as usize],
        );
        socket_state.deferred_ack.send(socket, self.group.interface());
        socket_state.record_overflows(sys::drops(socket).unwrap_or(0));
    }
}
