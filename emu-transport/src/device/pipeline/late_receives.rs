//! UC and UD packets that find no receive, while the program has had no core to post one.
//!
//! A NIC drops such a packet at once, but there the program would have been running. So the packet
//! is set aside for as long as the [rule for slow machines](crate::os::scheduling) excuses the program.
//! Packets for other receive queues pass it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire::{Header, Headers, IpHeader, Kind, Packet};

use super::qp_table::Slot;
use super::qps::Qps;
use crate::device::queues::ReceiveQueue;
use crate::os::scheduling::{Mark, Party, RECHECK_INTERVAL, Scheduler, ThreadSample, ThreadState};

/// With this many bytes set aside for one QP, its senders on this host pause.
const PAUSE_BYTES: usize = 1 << 20;
/// The most that a pipeline sets aside. From half of it, the senders of every waiting QP pause.
const MAX_BYTES: usize = 16 << 20;
/// The CPU time that a program may spend on each packet of a burst, and still be taken to keep
/// pace. Polling and posting cost more here than on a NIC.
const TIME_PER_PACKET: Duration = Duration::from_micros(20);
/// The kernel charges a thread for interrupts, and counts a wait for a page as a sleep. So for this
/// many waiting packets that a program has taken in time, it may start over once.
const PACKETS_PER_RESTART: u32 = 32;
/// How many such restarts it can have in hand.
const MAX_RESTARTS: u32 = 3;

struct Waiting {
    port: u8,
    ip: IpHeader,
    header: Header,
    length: usize,
    /// Orders the packets of QPs that share an SRQ.
    serial: u64,
    /// How long after the queue's previous packet it came.
    gap: Duration,
}

/// One QP's packets. The payloads share a buffer, since a thread of the program that allocated for
/// each could block on the allocator's lock, which would count as its own sleep.
#[derive(Default)]
struct WaitingPackets {
    packets: VecDeque<Waiting>,
    payloads: VecDeque<u8>,
}

fn size_of_packet(payload: &[u8]) -> usize {
    size_of::<Waiting>() + payload.len()
}

/// The packets that wait for one receive queue.
struct Backlog {
    queue: Arc<ReceiveQueue>,
    /// By the QP's index. None is empty.
    packets: BTreeMap<usize, WaitingPackets>,
    last_arrival: Time,
    /// Whether this process sent them all.
    self_sent: bool,
    /// From when the program could see all the completions before these packets.
    mark: Option<Mark>,
    next_look: Time,
}

impl Backlog {
    fn oldest_qp(&self) -> Option<usize> {
        let heads = self
            .packets
            .iter()
            .filter_map(|(&index, waiting)| Some((waiting.packets.front()?, index)));
        heads.min_by_key(|(packet, _)| packet.serial).map(|(_, index)| index)
    }
}

/// What a pipeline keeps about one QP's waiting packets.
#[derive(Default)]
pub(super) struct LateState {
    bytes: usize,
    senders_paused: bool,
    /// The program has had its chance, so no packet waits until one has found a receive again.
    lapsed: bool,
}

pub(super) struct LateReceives {
    lane: usize,
    scheduler: Arc<dyn Scheduler>,
    backlogs: Vec<Backlog>,
    bytes: usize,
    serial: u64,
    /// Holds the payload of the packet that is being passed on.
    scratch: Vec<u8>,
    /// The program's thread that is taking this turn, as it began.
    caller: Option<ThreadSample>,
    /// Whether this turn has passed a packet on.
    passed_on: bool,
    /// The packets that were taken in time, towards restarts.
    taken_in_time: u32,
}

fn needs_receive(slot: &Slot, header: &Header) -> bool {
    (header.operation().kind() == Kind::Send || header.has(Headers::IMMEDIATE))
        && !slot.qp.holds_receive()
}

/// What to do with a packet that has just come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Deliver,
    SetAside,
    /// It must wait and there is no room, so the QP gets it as if no receive were posted.
    Drop,
}

impl LateReceives {
    pub fn new(lane: usize, scheduler: Arc<dyn Scheduler>) -> Self {
        Self {
            lane,
            scheduler,
            backlogs: Vec::new(),
            bytes: 0,
            serial: 0,
            scratch: Vec::new(),
            caller: None,
            passed_on: false,
            taken_in_time: 0,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.backlogs.is_empty()
    }

    fn backlog_of(&self, slot: &Slot) -> Option<usize> {
        self.backlogs.iter().position(|backlog| Arc::ptr_eq(&backlog.queue, &slot.queues.receive))
    }

    /// Decides on a UC or UD packet.
    #[inline]
    pub fn admission(&self, slot: &mut Slot, packet: &Packet<'_>) -> Admission {
        if slot.late.bytes == 0 {
            if !needs_receive(slot, &packet.header) {
                return Admission::Deliver;
            }
            if self.backlog_of(slot).is_none() {
                let has_receive = slot.queues.receive.len() > 0;
                slot.late.lapsed &= !has_receive;
                if has_receive || slot.late.lapsed || !slot.qp.state().takes_packets() {
                    return Admission::Deliver;
                }
            }
        }
        match self.bytes + size_of_packet(packet.payload) <= MAX_BYTES {
            true => Admission::SetAside,
            false => Admission::Drop,
        }
    }

    /// Keeps a packet that came to a port, counted from 1. Returns whether the QP's senders are now to pause.
    #[cold]
    pub fn set_aside(
        &mut self,
        slot: &mut Slot,
        (port, ip, packet): (u8, IpHeader, &Packet<'_>),
        self_sent: bool,
        now: Time,
    ) -> bool {
        let at = self.backlog_of(slot).unwrap_or_else(|| {
            slot.queues.receive.record_posts(self.lane, &self.scheduler);
            self.backlogs.push(Backlog {
                queue: slot.queues.receive.clone(),
                packets: BTreeMap::new(),
                last_arrival: now,
                self_sent,
                mark: None,
                next_look: now,
            });
            self.backlogs.len() - 1
        });
        let (backlog, size) = (&mut self.backlogs[at], size_of_packet(packet.payload));
        backlog.self_sent &= self_sent;
        self.serial += 1;
        let waiting = backlog.packets.entry(slot.index());
        let waiting = waiting.or_default();
        waiting.payloads.extend(packet.payload);
        waiting.packets.push_back(Waiting {
            port,
            ip,
            header: packet.header,
            length: packet.payload.len(),
            serial: self.serial,
            gap: now - std::mem::replace(&mut backlog.last_arrival, now),
        });
        self.bytes += size;
        slot.late.bytes += size;
        slot.late.senders_paused |= slot.late.bytes > PAUSE_BYTES || self.bytes > MAX_BYTES / 2;
        slot.late.senders_paused
    }

    /// Replaces a mark that has lapsed, if the program has earned that.
    fn restart(&mut self, mark: &mut Mark) -> bool {
        let Some(left) = self.taken_in_time.checked_sub(PACKETS_PER_RESTART) else { return false };
        (self.taken_in_time, *mark) = (left, Mark::new(&*self.scheduler, Party::this_process()));
        true
    }

    /// The same, unless the program is seen to sleep. While the kernel holds it up, the restart is put off.
    fn restart_unless_asleep(&mut self, mark: &mut Mark) -> bool {
        if self.taken_in_time < PACKETS_PER_RESTART {
            return false;
        }
        let threads = self.scheduler.threads(Party::this_process());
        let any = |state| threads.iter().any(|thread| thread.state == state);
        any(ThreadState::Uninterruptible) || any(ThreadState::Runnable) && self.restart(mark)
    }

    /// Starts a turn, which a thread of the program takes if `by_caller`.
    pub fn begin_turn(&mut self, by_caller: bool) {
        self.caller = by_caller.then(|| self.scheduler.current_thread()).flatten();
        self.passed_on = false;
    }

    /// A turn is the device's work, and not the program's. Only one that was not `busy` counts, as
    /// a poll in vain.
    fn end_turn(&mut self, busy: bool) {
        let before = self.caller.take();
        let Some((mut before, after)) =
            before.zip(before.and_then(|_| self.scheduler.current_thread()))
        else {
            return;
        };
        if !busy && !self.passed_on {
            before.cpu_time = after.cpu_time;
        }
        for mark in self.backlogs.iter_mut().filter_map(|backlog| backlog.mark.as_mut()) {
            mark.leave_out(&before, &after);
        }
    }

    /// Gives waiting packets the receives that were posted in time for them.
    #[cold]
    pub fn deliver(&mut self, qps: &mut Qps) {
        self.for_each_backlog(|late, backlog| {
            let mut delivered = false;
            while backlog.queue.len() > 0
                && let Some(index) = backlog.oldest_qp()
            {
                let poster = backlog.queue.next_poster(late.lane);
                if let Some((mark, poster)) = backlog.mark.as_mut().zip(poster)
                    && !mark.covers(&poster)
                    && !mark.is_excused(&*late.scheduler)
                    && !late.restart(mark)
                {
                    return late.lapse(qps, backlog);
                }
                late.pass_on(qps, backlog, index);
                // The rest of a UC message, and the WRITEs behind it, need no other receive.
                while let Some(next) =
                    backlog.packets.get(&index).and_then(|waiting| waiting.packets.front())
                    && qps.table.get(index).is_some_and(|slot| !needs_receive(slot, &next.header))
                {
                    late.pass_on(qps, backlog, index);
                }
                late.taken_in_time =
                    (late.taken_in_time + 1).min(PACKETS_PER_RESTART * MAX_RESTARTS);
                delivered = true;
            }
            if let Some(mark) = backlog.mark.as_mut().filter(|_| delivered) {
                // Every thread but this one may have gone to sleep until these completions.
                let caller = late.caller.map(|thread| thread.tid);
                mark.forgive_sleeps_except(caller);
                if caller.is_none() {
                    backlog.next_look = qps.context.now;
                }
            }
        });
    }

    /// Drops the packets whose program has had its chance. It follows the publishing of completions,
    /// since those wake the program.
    #[cold]
    pub fn judge(
        &mut self,
        qps: &mut Qps,
        by_caller: bool,
        mut busy: bool,
        poll_was_shut_out: &AtomicBool,
    ) {
        if by_caller && self.caller.is_none() {
            self.begin_turn(true);
        }
        // The program may have spun for these completions while the pipeline's holder had no core.
        let has_spun = self.passed_on && poll_was_shut_out.swap(false, Relaxed);
        let now = qps.context.now;
        self.for_each_backlog(|late, backlog| {
            if let Some(mark) = backlog.mark.as_mut().filter(|_| has_spun) {
                mark.forgive_cpu_time();
                backlog.next_look = now;
            }
            let is_delayed = |&index| {
                qps.table.get(index).is_some_and(|slot| slot.debug_state.pace.holds_completions())
            };
            if !qps.context.staged.is_empty() || backlog.packets.keys().any(is_delayed) {
                backlog.mark = None;
                return;
            }
            if now < backlog.next_look && backlog.mark.is_some() {
                return;
            }
            backlog.next_look = now + RECHECK_INTERVAL;
            let scheduler = &*late.scheduler;
            busy |= backlog.mark.is_none();
            let mark =
                backlog.mark.get_or_insert_with(|| Mark::new(scheduler, Party::this_process()));
            // A thread that sends to itself cannot have been overtaken.
            if backlog.self_sent && mark.thread_count() == 1 {
                return late.lapse(qps, backlog);
            }
            if late.caller.is_some_and(|caller| mark.has_thread(caller.tid) && mark.covers(&caller))
            {
                return;
            }
            // The program may post and then sleep while it is being looked at.
            let mut after_look = mark.clone();
            match after_look.is_excused(scheduler) {
                true => *mark = after_look,
                false if backlog.queue.len() > 0 => {}
                false if late.restart_unless_asleep(mark) || backlog.queue.len() > 0 => {}
                false => late.lapse(qps, backlog),
            }
        });
        self.end_turn(busy);
    }

    /// Ends the wait of one QP's packets, or of all, as the QP or the process is about to end.
    pub fn drop_waiting(&mut self, qps: &mut Qps, only: Option<usize>) {
        self.deliver(qps);
        self.for_each_backlog(|late, backlog| match only {
            Some(index) => late.drop_packets_of(qps, backlog, index),
            None => late.lapse(qps, backlog),
        });
    }

    /// Acts on each backlog, and removes those that are then empty.
    fn for_each_backlog(&mut self, mut act: impl FnMut(&mut Self, &mut Backlog)) {
        let mut backlogs = std::mem::take(&mut self.backlogs);
        backlogs.retain_mut(|backlog| {
            act(self, backlog);
            if backlog.packets.is_empty() {
                backlog.queue.stop_recording_posts(self.lane);
            }
            !backlog.packets.is_empty()
        });
        self.caller.take_if(|_| backlogs.is_empty());
        self.backlogs = backlogs;
    }

    /// Drops all the packets, since the program has had its chance to post receives for them.
    fn lapse(&mut self, qps: &mut Qps, backlog: &mut Backlog) {
        self.taken_in_time = 0;
        while let Some(&index) = backlog.packets.keys().next() {
            self.drop_packets_of(qps, backlog, index);
            if let Some(slot) = qps.table.get_mut(index) {
                slot.late.lapsed = true;
            }
        }
    }

    /// Has a QP process its waiting packets as it would have when they came: with no receive.
    fn drop_packets_of(&mut self, qps: &mut Qps, backlog: &mut Backlog, index: usize) {
        qps.context.receives_hidden = true;
        while backlog.packets.contains_key(&index) {
            self.pass_on(qps, backlog, index);
        }
        qps.context.receives_hidden = false;
    }

    /// Hands a QP its oldest waiting packet.
    fn pass_on(&mut self, qps: &mut Qps, backlog: &mut Backlog, index: usize) {
        let Some(waiting) = backlog.packets.get_mut(&index) else { return };
        let Some(Waiting { port, ip, header, length, gap, .. }) = waiting.packets.pop_front()
        else {
            return;
        };
        let mut payload = std::mem::take(&mut self.scratch);
        payload.resize(length, 0);
        waiting.payloads.read_exact(&mut payload).expect("each waiting packet has its payload");
        if waiting.packets.is_empty() {
            backlog.packets.remove(&index);
        }
        self.passed_on = true;
        self.bytes -= size_of_packet(&payload);
        // With a core of its own, the program would have had the gap to deal with a packet.
        if let Some(mark) = &mut backlog.mark {
            mark.discount(gap.max(TIME_PER_PACKET));
        }
        let Some(slot) = qps.table.get_mut(index) else { return };
        slot.late.bytes -= size_of_packet(&payload);
        let has_room = slot.late.bytes < PAUSE_BYTES / 2 && self.bytes < MAX_BYTES / 2;
        if (has_room || slot.late.bytes == 0) && std::mem::take(&mut slot.late.senders_paused) {
            for socket_state in qps.context.own_sockets() {
                socket_state.pause_senders(header.bth.dest_qp, false);
            }
        }
        qps.deliver(index, (port, &ip), &Packet { header, payload: &payload });
        self.scratch = payload;
    }
}
