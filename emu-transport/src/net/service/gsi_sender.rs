//! Sending QP 1's packets. They take credits as a pipeline's do, where their receiver shares those.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::IoSlice;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use emu_core::wire::UDP_PORT;
use zerocopy::IntoBytes;

use super::port::Port;
use crate::device::link::{DEFAULT_HOP_LIMIT, Refused};
use crate::host::GsiPacket;
use crate::net::udp::flow_control::{CreditSender, cost};
use crate::net::udp::sys::{self, Envelope};
use crate::shared::SocketStates;
use crate::shared::view::HostView;

/// The end of a process may bring thousands of DREQs. To a peer that shares no credits they leave in bursts
/// that the smallest socket buffer holds.
const BURST: usize = 32;
/// The wait between those, and before a full receiver is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct GsiSender {
    ports: Vec<Rc<RefCell<Port>>>,
    credits: CreditSender,
    /// By destination, so that one that is full holds up no other.
    unsent: BTreeMap<IpAddr, VecDeque<GsiPacket>>,
}

impl GsiSender {
    pub fn new(view: &HostView, ports: Vec<Rc<RefCell<Port>>>) -> Self {
        let own =
            SocketStates { shared_memory: view.shared_memory.clone(), first_port: 0, range: 0 };
        Self { ports, credits: CreditSender::new(own, view), unsent: BTreeMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Sends what it can of these packets and earlier ones. Returns how long to wait before the rest.
    pub fn send(&mut self, packets: impl IntoIterator<Item = GsiPacket>) -> Option<Duration> {
        for packet in packets {
            self.unsent.entry(packet.flow.destination).or_default().push_back(packet);
        }
        let Self { ports, credits, unsent } = self;
        unsent.retain(|&destination, queue| {
            let payee = credits.find(destination.into(), 0, false);
            for _ in 0..if payee.is_some() { queue.len() } else { queue.len().min(BURST) } {
                let GsiPacket { port, traffic_class, ref bytes, .. } = queue[0];
                let group = &ports[port].borrow().group;
                let peer = sys::socket_address(destination, UDP_PORT, group.interface());
                let envelope =
                    Envelope { traffic_class, hop_limit: DEFAULT_HOP_LIMIT, ..Envelope::to(peer) };
                let send =
                    |bytes| sys::send(&group.sockets[0], &envelope, &[IoSlice::new(bytes)]).is_ok();
                match payee.map_or(Ok(()), |payee| credits.charge(payee, cost(bytes.len()), false))
                {
                    Ok(()) => {
                        credits.commit(0);
                        credits.settle(send(bytes));
                    }
                    // The protocol resends what is lost.
                    Err(Refused::Lost(_)) => {}
                    Err(Refused::Full(_)) => {
                        if let Some((_, probe)) = credits.probe() {
                            let _ = sys::send(
                                &group.sockets[0],
                                &envelope,
                                &[IoSlice::new(probe.as_bytes())],
                            );
                        }
                        break;
                    }
                }
                queue.pop_front();
            }
            !queue.is_empty()
        });
        (!self.is_idle()).then_some(RETRY_INTERVAL)
    }
}
