//! Flow control between the processes of one host, as PFC gives it on a real fabric.
//!
//! A sender charges the receiving socket for each packet, and pauses when that socket
//! is full. The receiver credits it once the packet has been read and answered. Both count the
//! kernel's memory for a lone datagram, which is the most that a packet can cost.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use emu_core::qp::excuses::Fate;
use emu_core::reason::Dropped;
use emu_core::types::{Gid, Time};

use super::inbox::Datagram;
use super::probe::Probe;
use crate::device::link::{Bottleneck, CreditMark, Refused};
use crate::os::clock;
use crate::os::scheduling::{ProcFs, Scheduler};
use crate::shared::ranges::RANGES;
use crate::shared::{SharedMemory, SocketId, SocketState, SocketStates};

/// More than this in flight only pushes packets out of the cache.
const MOST_IN_FLIGHT: u64 = 2 << 20;
/// How often to ask whether a receiver that has stopped reading is a stopped process.
const STOP_CHECK: Duration = Duration::from_millis(25);

/// The least time between probes of one socket, from all senders. They are not charged for.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);

/// A bound on the kernel memory that a datagram takes: a power of two for its data and headers,
/// and the `sk_buff` itself.
pub(crate) const fn cost(length: usize) -> u64 {
    if length <= 128 { 896 } else { (length as u64 + 512).next_power_of_two() + 320 }
}

/// Credits what the reader of `own` had charged and not sent.
pub(crate) fn refund_unsent(shared_memory: &SharedMemory, own: &SocketState, steering: bool) {
    let unsent = own.unsent.swap(0, AcqRel);
    refund(shared_memory, SocketId((unsent >> 32) as u32), unsent & u64::from(u32::MAX), steering);
}

fn refund(shared_memory: &SharedMemory, id: SocketId, amount: u64, steering: bool) {
    let charged = [Some(id), (!steering && id != id.host()).then(|| id.host())];
    charged
        .into_iter()
        .flatten()
        .filter_map(|id| shared_memory.get(id))
        .for_each(|socket_state| socket_state.credit(amount));
}

/// A receiver that we have found full.
struct Stall {
    id: SocketId,
    credited: u64,
    checked: Time,
    /// In how many checks in a row its process was stopped.
    stopped: u8,
}

/// The sending side, for one pipeline.
pub(crate) struct CreditSender {
    pub socket_states: SocketStates,
    /// Of all the host's ports.
    gids: Vec<Gid>,
    /// Without steering, packets also pass through the host's own socket.
    steering: bool,
    /// The size of every socket's receive buffer.
    pub buffer: u64,
    /// What the packets in the outbox have been charged, and to whom.
    unsent: (SocketId, u64),
    /// The charge for the packet that was started last, until it is committed.
    started: Option<(CreditMark, u64)>,
    stalls: Vec<Stall>,
    /// A socket whose packets have gone unread for suspiciously long.
    suspect: Option<SocketId>,
    /// A socket, and its credit when we last looked. Looking takes a cache line from its reader.
    seen: Cell<(SocketId, u64)>,
}

impl CreditSender {
    pub fn new(socket_states: SocketStates, gids: Vec<Gid>, steering: bool, buffer: u64) -> Self {
        Self {
            socket_states,
            gids,
            steering,
            buffer,
            unsent: (SocketId(0), 0),
            started: None,
            stalls: Vec::new(),
            suspect: None,
            seen: Cell::new((SocketId(0), 0)),
        }
    }

    /// The host's number for the port with this GID, if it is one of its own.
    pub fn local_port(&self, gid: Gid) -> Option<usize> {
        self.gids.iter().position(|&own| own == gid)
    }

    /// Takes room for packets. The outbox must hold none for another socket.
    pub fn charge(&mut self, mut id: SocketId, cost: u64, urgent: bool) -> Result<(), Refused> {
        let shared_memory = &*self.socket_states.shared_memory;

        if shared_memory[id].reader.load(Acquire) == 0 {
            // The host reads what no one owns, and needs room only when it forwards the rest too.
            if self.steering {
                return Ok(());
            }
            id = id.host();
        }
        // The kernel gives memory back a quarter of the buffer at a time. ACKs get an eighth.
        let limit =
            (self.buffer * 5 / 8).min(MOST_IN_FLIGHT) + u64::from(urgent) * (self.buffer / 8);
        let take = |id: SocketId| {
            let fits = |charged: u64| {
                let within = |(seen, credited)| {
                    seen == id && (charged <= credited || charged + cost - credited <= limit)
                };
                if !within(self.seen.get()) {
                    self.seen.set((id, shared_memory[id].credited.load(Acquire)));
                }
                within(self.seen.get()).then_some(charged + cost)
            };
            shared_memory[id]
                .charged
                .fetch_update(AcqRel, Acquire, fits)
                .map(|before| before + cost)
                .map_err(|_| id)
        };
        // Recorded first: if we die in between, a credit too many heals and a charge would not.
        self.record(id, self.unsent.1 + cost);
        let taken = take(id).and_then(|position| match self.steering || id == id.host() {
            true => Ok(position),
            false => {
                take(id.host()).map(|_| position).inspect_err(|_| shared_memory[id].credit(cost))
            }
        });
        match taken {
            Ok(position) => {
                self.unsent.0 = id;
                self.started = Some((CreditMark { receiver: id, position }, cost));
                Ok(())
            }
            Err(full) => {
                self.record(self.unsent.0, self.unsent.1);
                Err(self.refuse(full))
            }
        }
    }

    fn record(&self, id: SocketId, amount: u64) {
        self.socket_states.on(1).unsent.store(u64::from(id.0) << 32 | amount, Release);
    }

    /// Keeps the last charge, but for the part that was `unused`.
    pub fn commit(&mut self, unused: u64) -> Option<CreditMark> {
        let (credit_mark, cost) = self.started.take()?;
        self.unsent.1 += cost - unused;
        if unused > 0 {
            self.started = Some((credit_mark, unused));
            self.abandon();
        }
        Some(credit_mark)
    }

    /// Gives back the room of a packet that was started and not committed.
    pub fn abandon(&mut self) {
        if let Some((credit_mark, cost)) = self.started.take() {
            refund(&self.socket_states.shared_memory, credit_mark.receiver, cost, self.steering);
            self.record(self.unsent.0, self.unsent.1);
        }
    }

    /// Keeps the charges for the outbox's packets if the kernel has taken them, and otherwise refunds them.
    pub fn settle(&mut self, sent: bool) {
        if std::mem::take(&mut self.unsent.1) > 0 {
            match sent {
                true => self.record(SocketId(0), 0),
                false => refund_unsent(
                    &self.socket_states.shared_memory,
                    self.socket_states.on(1),
                    self.steering,
                ),
            }
        }
    }

    /// Pauses for a full receiver, unless it is stopped and so might never read again.
    fn refuse(&mut self, id: SocketId) -> Refused {
        let (socket_state, now) = (&self.socket_states.shared_memory[id], clock::now());
        let fresh =
            Stall { id, credited: socket_state.credited.load(Acquire), checked: now, stopped: 0 };
        match self.stalls.iter_mut().find(|stall| stall.id == id) {
            None => self.stalls.push(fresh),
            Some(stall) if stall.credited != fresh.credited => *stall = fresh,
            Some(stall) => {
                if now - stall.checked > STOP_CHECK {
                    (stall.checked, self.suspect) = (now, Some(id));
                    stall.stopped =
                        if is_running(socket_state) { 0 } else { stall.stopped.saturating_add(1) };
                }
                // Twice, since a job that is being continued has some processes still stopped.
                if stall.stopped >= 2 {
                    return Refused::Lost(Dropped::ReceiverStopped);
                }
            }
        }
        Refused::Full(Bottleneck::Receiver(id))
    }

    /// The probe that is due, if any, with the address to send it to.
    pub fn probe(&mut self) -> Option<(Gid, Probe)> {
        let (id, now) = (self.suspect.take()?, clock::now());
        let (socket_state, host) =
            (&self.socket_states.shared_memory[id], &self.socket_states.shared_memory[id.host()]);
        let due = |last| {
            (now - Time(last) >= PROBE_INTERVAL && is_running(socket_state)).then_some(now.0)
        };
        socket_state.probed.fetch_update(Relaxed, Relaxed, due).ok()?;
        let probe = Probe::new(
            id.0 % RANGES,
            socket_state.charged.load(Acquire),
            host.charged.load(Acquire),
        );
        Some((self.gids[(id.0 / RANGES) as usize], probe))
    }

    pub fn fate(&mut self, credit_mark: CreditMark) -> Fate {
        let socket_state = &self.socket_states.shared_memory[credit_mark.receiver];
        let fate = match socket_state.credited.load(Acquire) < credit_mark.position {
            true => {
                self.suspect = Some(credit_mark.receiver);
                Fate::Unread
            }
            false if socket_state.owing.load(Acquire) || socket_state.deferred_ack.exists() => {
                Fate::Backlogged
            }
            // Without steering, its answer may be waiting for the host to forward it.
            false if !self.steering && !self.is_forwarded() => Fate::Backlogged,
            false => return Fate::Settled,
        };
        if has_reader(socket_state) { fate } else { Fate::Settled }
    }

    fn is_forwarded(&self) -> bool {
        let host =
            &self.socket_states.shared_memory[SocketId::new(self.socket_states.first_port, 0)];
        host.credited.load(Acquire) >= host.charged.load(Acquire)
    }
}

/// Whether a process has the socket, and no fault rule has stalled it.
fn has_reader(socket_state: &SocketState) -> bool {
    socket_state.reader.load(Relaxed) != 0 && !socket_state.stalled.load(Relaxed)
}

/// The same, and no signal or debugger has stopped that process.
fn is_running(socket_state: &SocketState) -> bool {
    has_reader(socket_state) && !ProcFs.is_stopped(socket_state.reader.load(Relaxed))
}

/// The receiving side, for one socket.
#[derive(Default)]
pub(crate) struct CreditReceiver {
    /// For packets of this host that have been read and not yet credited.
    owed: u64,
    /// For all packets since the socket was last empty.
    since_empty: u64,
    returns: u8,
    /// The latest that has been read.
    probe: Option<Probe>,
}

impl CreditReceiver {
    /// `is_local` says whether an address is one of the host's, whose packets were charged for.
    pub fn read(&mut self, datagrams: &[Datagram], is_local: impl Fn(Gid) -> bool) {
        for datagram in datagrams {
            let cost = datagram.cost();
            self.since_empty += cost;
            match datagram.probe {
                _ if !is_local(datagram.origin.ip.source) => {}
                None => self.owed += cost,
                probe => self.probe = probe,
            }
        }
    }

    /// Credits the socket for what has been read. `forwarding` says that the socket is the host's, and that other sockets' packets pass here.
    pub fn return_credits(&mut self, socket_state: &SocketState, forwarding: bool) {
        if self.owed == 0 && self.probe.is_none() {
            return;
        }
        socket_state.credit(std::mem::take(&mut self.owed));
        if let Some(probe) = self.probe.take() {
            let cleared = if forwarding { probe.host_charged } else { probe.charged };
            socket_state
                .credited
                .fetch_max(cleared.get().min(socket_state.charged.load(Acquire)), AcqRel);
        }
        // Reading the senders' side takes its cache line from them, so this check is rare.
        self.returns = self.returns.wrapping_add(1);
        if self.returns % 64 == 1
            && socket_state.credited.load(Acquire) > socket_state.charged.load(Acquire)
        {
            socket_state.balance();
        }
    }

    /// Other hosts can overflow a socket, and the packets lost may have been charged for.
    /// Only a socket that was full can have lost any, so the kernel is seldom asked.
    pub fn emptied(
        &mut self,
        socket_state: &SocketState,
        buffer: u64,
        drops: impl FnOnce() -> std::io::Result<u64>,
    ) {
        if std::mem::take(&mut self.since_empty) > buffer / 4
            && drops().is_ok_and(|total| socket_state.record_overflows(total))
        {
            self.owed = 0;
            socket_state.balance();
        }
    }
}
