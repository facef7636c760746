//! UC and UD packets that find no receive, while the program has had no core to post one.
//!
//! A NIC drops such a packet at once, but there the program would have been running. So the packet
//! is set aside for as long as the [rule for slow machines](crate::scheduling) excuses the program.
//! Packets for other receive queues pass it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::types::Time;
use emu_core::wire::{Header, Headers, IpHeader, Kind, Packet};

use super::engine::{Engine, Slot};
use crate::queues::ReceiveQueue;
use crate::scheduling::{Mark, Party, RECHECK_INTERVAL, Scheduler, ThreadSample, ThreadState};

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
struct Line {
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
    packets: BTreeMap<usize, Line>,
    last_arrival: Time,
    /// Whether this process sent them all.
    self_sent: bool,
    /// From when the program could see all the completions before these packets.
    mark: Option<Mark>,
    next_look: Time,
}

impl Backlog {
    fn oldest_qp(&self) -> Option<usize> {
        let heads =
            self.packets.iter().filter_map(|(&index, line)| Some((line.packets.front()?, index)));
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
    pub fn new(scheduler: Arc<dyn Scheduler>) -> Self {
        Self {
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
        (slot, lane): (&mut Slot, usize),
        (port, ip, packet): (u8, IpHeader, &Packet<'_>),
        self_sent: bool,
        now: Time,
    ) -> bool {
        let at = self.backlog_of(slot).unwrap_or_else(|| {
            slot.queues.receive.record_posts(lane, &self.scheduler);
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
        let line = backlog.packets.entry(super::engine::index_of(slot.qp.setup().qpn));
        let line = line.or_default();
        line.payloads.extend(packet.payload);
        line.packets.push_back(Waiting {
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
}

impl Engine {
    /// Gives waiting packets the receives that were posted in time for them.
    #[cold]
    pub(super) fn deliver_waiting_packets(&mut self) {
        self.for_each_backlog(|engine, backlog| {
            let mut delivered = false;
            while backlog.queue.len() > 0
                && let Some(index) = backlog.oldest_qp()
            {
                let poster = backlog.queue.next_poster(engine.lane);
                if let Some((mark, poster)) = backlog.mark.as_mut().zip(poster)
                    && !mark.covers(&poster)
                    && !mark.is_excused(&*engine.late.scheduler)
                    && !engine.late.restart(mark)
                {
                    return engine.lapse(backlog);
                }
                engine.pass_on(backlog, index);
                // The rest of a UC message, and the WRITEs behind it, need no other receive.
                while let Some(next) =
                    backlog.packets.get(&index).and_then(|line| line.packets.front())
                    && engine
                        .slots
                        .peek(index)
                        .is_some_and(|slot| !needs_receive(slot, &next.header))
                {
                    engine.pass_on(backlog, index);
                }
                engine.late.taken_in_time =
                    (engine.late.taken_in_time + 1).min(PACKETS_PER_RESTART * MAX_RESTARTS);
                delivered = true;
            }
            if let Some(mark) = backlog.mark.as_mut().filter(|_| delivered) {
                // Every thread but this one may have gone to sleep until these completions.
                let caller = engine.late.caller.map(|thread| thread.tid);
                mark.forgive_sleeps_except(caller);
                if caller.is_none() {
                    backlog.next_look = engine.qp_context.now;
                }
            }
        });
    }

    /// Drops the packets whose program has had its chance. It follows the publishing of completions,
    /// since those wake the program.
    #[cold]
    pub(super) fn judge_waiting_packets(&mut self, by_caller: bool, mut busy: bool) {
        if by_caller && self.late.caller.is_none() {
            self.late.begin_turn(true);
        }
        // The program may have spun for these completions while the pipeline's holder had no core.
        let has_spun = self.late.passed_on && self.signals.poll_was_shut_out.swap(false, Relaxed);
        let now = self.qp_context.now;
        self.for_each_backlog(|engine, backlog| {
            if let Some(mark) = backlog.mark.as_mut().filter(|_| has_spun) {
                mark.forgive_cpu_time();
                backlog.next_look = now;
            }
            let is_delayed = |&index| {
                engine
                    .slots
                    .peek(index)
                    .is_some_and(|slot| slot.debug_state.pace.holds_completions())
            };
            if !engine.qp_context.staged.is_empty() || backlog.packets.keys().any(is_delayed) {
                backlog.mark = None;
                return;
            }
            if now < backlog.next_look && backlog.mark.is_some() {
                return;
            }
            backlog.next_look = now + RECHECK_INTERVAL;
            let scheduler = &*engine.late.scheduler;
            busy |= backlog.mark.is_none();
            let mark =
                backlog.mark.get_or_insert_with(|| Mark::new(scheduler, Party::this_process()));
            // A thread that sends to itself cannot have been overtaken.
            if backlog.self_sent && mark.thread_count() == 1 {
                return engine.lapse(backlog);
            }
            if engine
                .late
                .caller
                .is_some_and(|caller| mark.has_thread(caller.tid) && mark.covers(&caller))
            {
                return;
            }
            // The program may post and then sleep while it is being looked at.
            let mut after_look = mark.clone();
            match after_look.is_excused(scheduler) {
                true => *mark = after_look,
                false if backlog.queue.len() > 0 => {}
                false if engine.late.restart_unless_asleep(mark) || backlog.queue.len() > 0 => {}
                false => engine.lapse(backlog),
            }
        });
        self.late.end_turn(busy);
    }

    /// Ends the wait of one QP's packets, or of all, as the QP or the process is about to end.
    pub(super) fn drop_waiting_packets(&mut self, only: Option<usize>) {
        self.deliver_waiting_packets();
        self.for_each_backlog(|engine, backlog| match only {
            Some(index) => engine.drop_line(backlog, index),
            None => engine.lapse(backlog),
        });
    }

    fn for_each_backlog(&mut self, mut act: impl FnMut(&mut Self, &mut Backlog)) {
        let mut backlogs = std::mem::take(&mut self.late.backlogs);
        backlogs.retain_mut(|backlog| {
            act(self, backlog);
            if backlog.packets.is_empty() {
                backlog.queue.stop_recording_posts(self.lane);
            }
            !backlog.packets.is_empty()
        });
        self.late.caller.take_if(|_| backlogs.is_empty());
        self.late.backlogs = backlogs;
    }

    fn lapse(&mut self, backlog: &mut Backlog) {
        self.late.taken_in_time = 0;
        while let Some(&index) = backlog.packets.keys().next() {
            self.drop_line(backlog, index);
            if let Some(slot) = self.slots.get(index) {
                slot.late.lapsed = true;
            }
        }
    }

    /// Has a QP process its waiting packets as it would have when they came: with no receive.
    fn drop_line(&mut self, backlog: &mut Backlog, index: usize) {
        self.qp_context.receives_hidden = true;
        while backlog.packets.contains_key(&index) {
            self.pass_on(backlog, index);
        }
        self.qp_context.receives_hidden = false;
    }

    /// Hands a QP its oldest waiting packet.
    fn pass_on(&mut self, backlog: &mut Backlog, index: usize) {
        let Some(line) = backlog.packets.get_mut(&index) else { return };
        let Some(Waiting { port, ip, header, length, gap, .. }) = line.packets.pop_front() else {
            return;
        };
        let mut payload = std::mem::take(&mut self.late.scratch);
        payload.resize(length, 0);
        line.payloads.read_exact(&mut payload).expect("a line has each packet's payload");
        if line.packets.is_empty() {
            backlog.packets.remove(&index);
        }
        self.late.passed_on = true;
        self.late.bytes -= size_of_packet(&payload);
        // With a core of its own, the program would have had the gap to deal with a packet.
        if let Some(mark) = &mut backlog.mark {
            mark.discount(gap.max(TIME_PER_PACKET));
        }
        let Some(slot) = self.slots.get(index) else { return };
        slot.late.bytes -= size_of_packet(&payload);
        let has_room = slot.late.bytes < PAUSE_BYTES / 2 && self.late.bytes < MAX_BYTES / 2;
        if (has_room || slot.late.bytes == 0) && std::mem::take(&mut slot.late.senders_paused) {
            for port in 1..=self.qp_context.device.ports().len() as u8 {
                self.qp_context.socket_states.on(port).pause_senders(header.bth.dest_qp, false);
            }
        }
        self.deliver(index, (port, &ip), &Packet { header, payload: &payload });
        self.late.scratch = payload;
    }
}
