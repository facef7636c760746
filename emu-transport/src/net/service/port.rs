//! The packets that reach the host: those for QP 1 and for numbers that no process owns, and, where
//! the kernel cannot steer, all the others too, which it forwards.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use emu_core::cluster::Node;
use emu_core::types::Time;
use emu_core::wire::{Packet, UDP_PORT};
use tokio::sync::Notify;

use crate::device::link::Arrival;
use crate::device::pcap::Recorder;
use crate::host::Logic;
use crate::net::udp::flow_control::CreditReceiver;
use crate::net::udp::inbox::{Inbox, relay};
use crate::net::udp::steering::Group;
use crate::net::udp::sys::{self, Envelope};
use crate::os::clock;
use crate::shared::ranges::range_of;
use crate::shared::view::HostView;
use crate::shared::{SharedMemory, SocketId};

/// The host's side of one port.
pub(super) struct Port {
    /// Among all the host's ports.
    index: usize,
    pub group: Group,
    shared_memory: Arc<SharedMemory>,
    logic: Rc<RefCell<Logic>>,
    /// Says that the logic has had input.
    input: Rc<Notify>,
    inbox: Inbox,
    credits: CreditReceiver,
    pub recorder: Option<Arc<dyn Recorder>>,
    host_started: Time,
}

impl Port {
    pub fn new(
        index: usize,
        group: Group,
        view: &HostView,
        recorder: Option<Arc<dyn Recorder>>,
        (logic, input): (Rc<RefCell<Logic>>, Rc<Notify>),
    ) -> Self {
        let (addresses, shared_memory) = (view.addresses(), view.shared_memory.clone());
        let own = &shared_memory[SocketId::new(index, 0)];
        own.ranges.store(1, Release);
        own.node.store(view.info.node.map_or(0, Node::number), Release);
        own.reader.store(std::process::id(), Release);
        own.set_address(addresses[index]);
        shared_memory.host_state().credit_terms.add_sender(addresses[index]);
        let inbox = Inbox::new(1, addresses[index].ip());
        Self {
            index,
            group,
            shared_memory,
            logic,
            input,
            inbox,
            credits: CreditReceiver::default(),
            recorder,
            host_started: view.info.started,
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
        while let Some((arrival, datagram)) = self.inbox.peek().zip(self.inbox.datagram()) {
            let forwarded = !datagram.relayed && self.forward(&arrival);
            if !forwarded && datagram.probe.is_none() {
                if let Some(recorder) = &self.recorder {
                    recorder.record_arrival(&arrival, clock::now() - self.host_started);
                }
                self.logic.borrow_mut().receive(clock::now(), self.index, &arrival);
                self.input.notify_one();
            }
            self.inbox.advance(0);
        }
        if range == 0 {
            let terms = &self.shared_memory.host_state().credit_terms;
            let own = &self.shared_memory[SocketId::new(self.index, 0)];
            self.credits.read(self.inbox.datagrams(), terms);
            self.credits.return_credits(own, true);
            self.credits
                .count_overflows(own, (terms.buffer.load(Acquire), !more), || sys::drops(socket));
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
    pub async fn watchdog(port: Rc<RefCell<Self>>, range: u32, timer: OwnedFd) -> io::Result<()> {
        let timer = super::waiting::watch(timer)?;
        loop {
            timer.readable().await?.clear_ready();
            port.borrow().act_for_reader(range);
        }
    }

    /// Sends the held ACK and counts the overflows of a range whose reader is stopped or dead.
    pub fn act_for_reader(&self, range: u32) {
        let (socket_state, socket) = (
            &self.shared_memory[SocketId::new(self.index, range)],
            &self.group.sockets[range as usize],
        );
        if let Some((peer, ack)) = socket_state.deferred_ack.take() {
            let peer = sys::socket_address(peer.ip(), UDP_PORT, self.group.interface());
            let _ = sys::send(socket, &Envelope::to(peer), &[IoSlice::new(&ack)]);
        }
        socket_state.record_overflows(sys::drops(socket).unwrap_or(0));
    }
}
