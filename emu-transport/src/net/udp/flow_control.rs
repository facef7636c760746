//! Flow control between the sockets of one user's hosts on one machine, as PFC gives it on a real network.
//!
//! A sender charges the receiving socket for each packet, and pauses when that socket
//! is full. The receiver credits it once the packet has been read and answered. Both count the
//! kernel's memory for a lone datagram, which is the most that a packet can cost.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use emu_core::qp::excuses::Fate;
use emu_core::types::{Gid, Time};
use rustix::process::Pid;

use super::inbox::Datagram;
use super::probe::Probe;
use crate::device::link::{CreditMark, Refused};
use crate::net::net_stats;
use crate::net::other_hosts::{OtherHost, OtherHosts};
use crate::net::stalls::{Stalls, is_running};
use crate::os::clock;
use crate::os::scheduling::procfs::has_ended;
use crate::shared::credit_terms::CreditTerms;
use crate::shared::ranges::RANGES;
use crate::shared::view::HostView;
use crate::shared::{SharedMemory, SocketId, SocketState, SocketStates};

/// More than this in flight only pushes packets out of the cache.
const MOST_IN_FLIGHT: u64 = 2 << 20;
/// The least time between probes of one socket, from all senders. They are not charged for.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a sender trusts that an address is not another host's.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How long it trusts what the kernel says of another host's sockets.
const QUEUE_CHECK: Duration = Duration::from_millis(10);

/// A bound on the kernel memory that a datagram takes: a power of two for its data and headers,
/// and the `sk_buff` itself.
pub(crate) const fn cost(length: usize) -> u64 {
    if length <= 128 { 896 } else { (length as u64 + 512).next_power_of_two() + 320 }
}

/// Credits what the reader of `own` had charged to its own host and not sent.
pub(crate) fn refund_unsent(shared_memory: &SharedMemory, own: &SocketState) {
    let unsent = own.unsent.swap(0, AcqRel);
    refund(shared_memory, SocketId((unsent >> 32) as u32), unsent & u64::from(u32::MAX));
}

fn refund(shared_memory: &SharedMemory, id: SocketId, amount: u64) {
    let is_forwarded = id != id.host() && !terms(shared_memory).steering.load(Relaxed);
    for id in [Some(id), is_forwarded.then(|| id.host())].into_iter().flatten() {
        if let Some(socket_state) = shared_memory.get(id) {
            socket_state.credit(amount);
        }
    }
}

fn terms(shared_memory: &SharedMemory) -> &CreditTerms {
    &shared_memory.host_state().credit_terms
}

/// A socket that can be charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Payee {
    /// 0 for our own host, and otherwise one more than its index among the others.
    host: u32,
    id: SocketId,
}

/// The hosts whose sockets a sender charges.
struct Hosts {
    own: SocketStates,
    /// Of all our own host's ports.
    own_gids: Vec<Gid>,
    others: OtherHosts,
}

impl Hosts {
    #[inline]
    fn other(&self, payee: Payee) -> Option<&OtherHost> {
        self.others.get(payee.host.checked_sub(1)? as usize)
    }

    /// There is none once another host has been found to have ended.
    #[inline]
    fn memory(&self, payee: Payee) -> Option<&SharedMemory> {
        match payee.host {
            0 => Some(&self.own.shared_memory),
            _ => self.other(payee).map(|host| &*host.shared_memory),
        }
    }

    fn address(&self, payee: Payee) -> Gid {
        match self.other(payee) {
            Some(host) => host.address,
            None => self.own_gids[(payee.id.0 / RANGES) as usize],
        }
    }
}

/// The sending side, for one pipeline or for QP 1.
pub(crate) struct CreditSender {
    hosts: Hosts,
    /// What the packets in the outbox have been charged, and to whom.
    unsent: (Payee, u64),
    /// The charge for the packet that was started last, until it is committed.
    started: Option<(CreditMark, u64)>,
    stalls: Stalls,
    /// A socket whose packets have gone unread for suspiciously long.
    suspect: Option<Payee>,
    /// A socket, and its credit when we last looked. Looking takes a cache line from its reader.
    seen: (Payee, u64),
    /// Another host, when the kernel was asked about it, and whether its sockets had unread packets.
    kernel_queue: (u32, Time, bool),
    cluster_version: u64,
}

impl CreditSender {
    pub fn new(own: SocketStates, view: &HostView) -> Self {
        let no_one = Payee { host: 0, id: SocketId::NONE };
        Self {
            hosts: Hosts { own, own_gids: view.addresses(), others: OtherHosts::new(view) },
            cluster_version: 0,
            unsent: (no_one, 0),
            started: None,
            stalls: Stalls::default(),
            suspect: None,
            seen: (no_one, 0),
            kernel_queue: (0, Time(0), false),
        }
    }

    #[inline]
    pub fn socket_states(&self) -> &SocketStates {
        &self.hosts.own
    }

    #[inline]
    pub fn own_terms(&self) -> &CreditTerms {
        terms(&self.hosts.own.shared_memory)
    }

    /// Whether a node has crashed, started, or changed sides since the last call. A payee that was
    /// found before that must be looked for again.
    #[inline]
    pub fn cluster_has_changed(&mut self) -> bool {
        let Some(membership) = &self.hosts.others.membership else { return false };
        let version = membership.cluster.version();
        std::mem::replace(&mut self.cluster_version, version) != version
    }

    /// Whether an address is one of our own host's.
    #[inline]
    pub fn is_local(&self, gid: Gid) -> bool {
        self.hosts.own_gids.contains(&gid)
    }

    /// Whether the packets to an address are charged for, as far as is known.
    #[inline]
    pub fn charges(&self, gid: Gid) -> bool {
        self.is_local(gid) || self.hosts.others.known(gid).is_some()
    }

    /// The socket of a range at an address, if its host shares its credits. With `afresh` it does not
    /// trust an earlier search that found nothing.
    pub fn find(&mut self, gid: Gid, range: u32, afresh: bool) -> Option<Payee> {
        let Hosts { own_gids, others, .. } = &mut self.hosts;
        if let Some(port) = own_gids.iter().position(|&own| own == gid) {
            return Some(Payee { host: 0, id: SocketId::new(port, range) });
        }
        let known = others.known(gid);
        let index = others.find(gid, if afresh { QUEUE_CHECK } else { SEARCH_INTERVAL })?;
        let host = others.get(index)?;
        if known != Some(index) {
            for &own in &*own_gids {
                terms(&host.shared_memory).add_sender(own);
            }
        }
        host.socket_state(range)?;
        Some(Payee { host: index as u32 + 1, id: SocketId::new(host.port, range) })
    }

    /// The state of a socket on another host that is known, and lives.
    pub fn other_hosts_socket(&self, gid: Gid, range: u32) -> Option<&SocketState> {
        let host = self.hosts.others.get(self.hosts.others.known(gid)?)?;
        host.socket_state(range).filter(|_| host.is_alive())
    }

    /// Takes room for packets. The outbox must hold none for another socket.
    pub fn charge(&mut self, mut payee: Payee, cost: u64, urgent: bool) -> Result<(), Refused> {
        let Some(shared_memory) = self.hosts.memory(payee) else { return Ok(()) };
        let (terms, socket_state) = (terms(shared_memory), &shared_memory[payee.id]);
        let (buffer, steering) = (terms.buffer.load(Relaxed), terms.steering.load(Relaxed));
        if !socket_state.is_leased() {
            // The host reads what no one owns, and needs room only when it forwards the rest too.
            if steering {
                return Ok(());
            }
            payee.id = payee.id.host();
        } else if socket_state.is_unplugged.load(Relaxed)
            || payee.host != 0 && socket_state.stalled.load(Relaxed)
        {
            // A device that has hung, or has gone, sends no pause frames.
            return Ok(());
        }
        // The kernel gives memory back a quarter of the buffer at a time. ACKs get an eighth.
        let limit = (buffer / 8 * 5).min(MOST_IN_FLIGHT) + u64::from(urgent) * (buffer / 8);
        // Recorded first: if we die in between, a credit too many heals and a charge would not.
        self.record(payee, self.unsent.1 + cost);
        let seen = &mut self.seen;
        let mut take = |payee: Payee| {
            let socket_state = &shared_memory[payee.id];
            let fits = |charged: u64| {
                let total = charged.wrapping_add(cost);
                let within = |(seen, credited): (Payee, u64)| {
                    seen == payee && (charged <= credited || total.wrapping_sub(credited) <= limit)
                };
                if !within(*seen) {
                    *seen = (payee, socket_state.credited.load(Acquire));
                }
                within(*seen).then_some(total)
            };
            let before = socket_state.charged.fetch_update(AcqRel, Acquire, fits);
            before.map(|before| before.wrapping_add(cost)).map_err(|_| payee)
        };
        let taken =
            take(payee).and_then(|position| match steering || payee.id == payee.id.host() {
                true => Ok(position),
                false => (take(Payee { id: payee.id.host(), ..payee }).map(|_| position))
                    .inspect_err(|_| shared_memory[payee.id].credit(cost)),
            });
        match taken {
            Ok(position) => {
                self.unsent.0 = payee;
                self.started =
                    Some((CreditMark { receiver: payee.id, way: payee.host, position }, cost));
                Ok(())
            }
            Err(full) => {
                self.record(self.unsent.0, self.unsent.1);
                Err(self.refuse(full))
            }
        }
    }

    /// Tells our host what to refund if we die. What another host is owed is cleared by a probe.
    fn record(&self, payee: Payee, amount: u64) {
        let amount = if payee.host == 0 { amount } else { 0 };
        self.hosts.own.on(1).unsent.store(u64::from(payee.id.0) << 32 | amount, Release);
    }

    fn refund(&self, payee: Payee, amount: u64) {
        if let Some(shared_memory) = self.hosts.memory(payee) {
            refund(shared_memory, payee.id, amount);
        }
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
    #[inline]
    pub fn abandon(&mut self) {
        if let Some((_, cost)) = self.started.take() {
            self.refund(self.unsent.0, cost);
            self.record(self.unsent.0, self.unsent.1);
        }
    }

    /// Keeps the charges for the outbox's packets if the kernel has taken them, and otherwise refunds them.
    pub fn settle(&mut self, sent: bool) {
        let (payee, amount) = (self.unsent.0, std::mem::take(&mut self.unsent.1));
        if amount > 0 {
            if !sent {
                self.refund(payee, amount);
            }
            self.record(payee, 0);
        }
    }

    #[cold]
    fn refuse(&mut self, payee: Payee) -> Refused {
        let socket_state = &self.hosts.memory(payee).expect("it has just been charged")[payee.id];
        let receiver = (self.hosts.address(payee), payee.id.0 % RANGES);
        let (refused, is_suspect) = self.stalls.refuse(receiver, socket_state);
        if is_suspect && !self.write_off(payee) {
            self.suspect = Some(payee);
        }
        refused
    }

    /// Forgets the charges to another host's socket, if its reader has ended or it is empty. A firewall between
    /// two hosts may have dropped the packets, and would drop a probe too. Returns whether it did.
    fn write_off(&mut self, payee: Payee) -> bool {
        let (Some(host), now) = (self.hosts.other(payee), clock::now()) else { return false };
        if !host.is_alive() {
            self.hosts.others.forget_the_dead();
            return true;
        }
        // A host that is stopped holds the socket of a process that has ended, with its packets.
        let socket_state = &host.shared_memory[payee.id];
        if host.node().is_none()
            && Pid::from_raw(socket_state.reader.load(Acquire).cast_signed().max(0))
                .is_some_and(has_ended)
        {
            socket_state.balance();
            return true;
        }
        let (asked_about, asked_at, has_unread) = self.kernel_queue;
        // Only an empty queue must be seen afresh: a packet may have come since.
        if asked_about != payee.host || now - asked_at > QUEUE_CHECK || !has_unread {
            let charged = socket_state.charged.load(Acquire);
            self.kernel_queue = (payee.host, now, net_stats::has_unread(host.address, host.node()));
            if !self.kernel_queue.2 {
                socket_state.credited.fetch_max(charged, AcqRel);
            }
        }
        !self.kernel_queue.2
    }

    /// The probe that is due, if any, with the address to send it to.
    #[inline]
    pub fn probe(&mut self) -> Option<(Gid, Probe)> {
        let (payee, now) = (self.suspect.take()?, clock::now());
        let shared_memory = self.hosts.memory(payee)?;
        let (socket_state, host) = (&shared_memory[payee.id], &shared_memory[payee.id.host()]);
        let due = |last| {
            (now - Time(last) >= PROBE_INTERVAL && is_running(socket_state)).then_some(now.0)
        };
        socket_state.probed.fetch_update(Relaxed, Relaxed, due).ok()?;
        let (charged, host_charged) =
            (socket_state.charged.load(Acquire), host.charged.load(Acquire));
        Some((self.hosts.address(payee), Probe::new(payee.id.0 % RANGES, charged, host_charged)))
    }

    pub fn fate(&mut self, CreditMark { receiver, way, position }: CreditMark) -> Fate {
        let payee = Payee { host: way, id: receiver };
        let is_alive = self.hosts.other(payee).is_none_or(OtherHost::is_alive);
        let socket_state = self.hosts.memory(payee).map(|memory| &memory[receiver]);
        let Some(socket_state) = socket_state.filter(|it| is_alive && it.has_reader()) else {
            return Fate::Settled;
        };
        if socket_state.credited.load(Acquire) >= position {
            // Without steering, its answer may be waiting for our host to forward it.
            let is_behind = socket_state.is_backlogged() || !self.is_forwarded();
            return if is_behind { Fate::Backlogged } else { Fate::Settled };
        }
        if self.write_off(payee) {
            return Fate::Settled;
        }
        self.suspect = Some(payee);
        Fate::Unread
    }

    fn is_forwarded(&self) -> bool {
        let host = &self.hosts.own.shared_memory[SocketId::new(self.hosts.own.first_port, 0)];
        self.own_terms().steering.load(Relaxed)
            || host.credited.load(Acquire) >= host.charged.load(Acquire)
    }
}

/// The receiving side, for one socket.
#[derive(Default)]
pub(crate) struct CreditReceiver {
    /// For packets that were charged for, and have been read and not yet credited.
    owed: u64,
    /// For all packets since the kernel was last asked for its count of drops, or the socket was last empty.
    since_empty: u64,
    returns: u8,
    /// The latest that has been read.
    probe: Option<Probe>,
}

impl CreditReceiver {
    pub fn read(&mut self, datagrams: &[Datagram], terms: &CreditTerms) {
        for datagram in datagrams {
            let cost = datagram.cost();
            self.since_empty += cost;
            match datagram.probe {
                _ if !terms.is_sender(datagram.origin.ip.source) => {}
                None => self.owed += cost,
                probe => self.probe = probe,
            }
        }
    }

    /// Credits the socket for what has been read. `forwarding` says that the socket is the host's, and that other sockets' packets pass here.
    #[inline]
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

    /// Senders that share no credits can overflow a socket, and the packets lost may have been charged for.
    /// Only a socket that was full can have lost any, so the kernel is seldom asked. Returns whether it has.
    #[inline]
    pub fn count_overflows(
        &mut self,
        socket_state: &SocketState,
        (buffer, is_empty): (u64, bool),
        drops: impl FnOnce() -> std::io::Result<u64>,
    ) -> bool {
        let is_due = self.since_empty > if is_empty { buffer / 4 } else { buffer };
        if is_empty || is_due {
            self.since_empty = 0;
        }
        let has_overflowed =
            is_due && drops().is_ok_and(|total| socket_state.record_overflows(total));
        if has_overflowed {
            self.owed = 0;
            socket_state.balance();
        }
        has_overflowed
    }
}
