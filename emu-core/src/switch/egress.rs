//! The sending side of a port, on a switch or a NIC: a queue for each priority, which take turns.

use std::collections::VecDeque;
use std::time::Duration;

use crate::types::Time;

/// How many priorities Ethernet has.
pub const PRIORITIES: usize = 8;

/// The priority of a traffic class: the top three bits of its DSCP.
pub const fn priority_of(traffic_class: u8) -> u8 {
    traffic_class >> 5
}

/// A PFC frame. A real pause runs out and is renewed; this one holds until it is lifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseFrame {
    /// The priority that it is about.
    pub priority: u8,
    /// Whether it stops that priority, or lets it go on.
    pub pauses: bool,
}

/// What has happened in one queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounters {
    /// The packets that it has taken.
    pub packets: u64,
    /// Those that it holds.
    pub waiting: u64,
    /// Their bytes.
    pub depth: u64,
    /// The most bytes that it has held.
    pub peak: u64,
    /// The same, since [`Egress::restart_peaks`].
    #[doc(hidden)]
    pub recent_peak: u64,
    /// The packets for it that found no room.
    pub drops: u64,
    /// Those that it has marked with ECN.
    pub marks: u64,
    /// How often its neighbour has paused it.
    pub pauses: u64,
    /// How long it has been paused in all.
    pub paused: Duration,
}

struct Queue<T> {
    /// Each with its length.
    packets: VecDeque<(u32, T)>,
    counters: QueueCounters,
    paused_since: Time,
}

/// A port's queues. The masks have a bit for each priority.
pub struct Egress<T> {
    occupied: u8,
    paused: u8,
    /// Those that have been used or paused.
    seen: u8,
    /// The priority whose turn is next.
    turn: u8,
    pause_frames: VecDeque<PauseFrame>,
    queues: [Queue<T>; PRIORITIES],
}

impl<T> Default for Egress<T> {
    fn default() -> Self {
        let queue = |_| Queue {
            packets: VecDeque::new(),
            counters: QueueCounters::default(),
            paused_since: Time(0),
        };
        Self {
            occupied: 0,
            paused: 0,
            seen: 0,
            turn: 0,
            pause_frames: VecDeque::new(),
            queues: std::array::from_fn(queue),
        }
    }
}

impl<T> Egress<T> {
    fn queue(&mut self, priority: u8) -> &mut Queue<T> {
        self.seen |= 1 << priority;
        &mut self.queues[usize::from(priority)]
    }

    /// The bytes in a queue.
    pub fn depth(&self, priority: u8) -> u64 {
        self.queues[usize::from(priority)].counters.depth
    }

    /// Whether a queue is paused.
    pub fn is_paused(&self, priority: u8) -> bool {
        self.paused >> priority & 1 != 0
    }

    /// Whether it has a frame that it may send.
    pub fn has_work(&self) -> bool {
        self.occupied & !self.paused != 0 || !self.pause_frames.is_empty()
    }

    /// Adds a packet of this length.
    pub fn push(&mut self, priority: u8, length: u32, packet: T) {
        self.occupied |= 1 << priority;
        let Queue { packets, counters, .. } = self.queue(priority);
        packets.push_back((length, packet));
        (counters.packets, counters.depth) =
            (counters.packets + 1, counters.depth + u64::from(length));
        counters.peak = counters.peak.max(counters.depth);
        counters.recent_peak = counters.recent_peak.max(counters.depth);
    }

    /// Starts each queue's recent peak afresh.
    pub fn restart_peaks(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.counters.recent_peak = queue.counters.depth);
    }

    /// Takes a packet from the next queue that has one and is not paused, and gives its priority.
    pub fn pop(&mut self) -> Option<(u8, T)> {
        let ready = (self.occupied & !self.paused).rotate_right(self.turn.into());
        let priority =
            (ready != 0).then(|| (self.turn + ready.trailing_zeros() as u8) % PRIORITIES as u8)?;
        self.turn = (priority + 1) % PRIORITIES as u8;
        let queue = self.queue(priority);
        let (length, packet) = queue.packets.pop_front()?;
        queue.counters.depth -= u64::from(length);
        if queue.packets.is_empty() {
            self.occupied &= !(1 << priority);
        }
        Some((priority, packet))
    }

    /// Obeys a pause frame from the neighbour.
    pub fn obey(&mut self, now: Time, PauseFrame { priority, pauses }: PauseFrame) {
        if self.is_paused(priority) == pauses {
            return;
        }
        self.paused ^= 1 << priority;
        let Queue { counters, paused_since, .. } = self.queue(priority);
        match pauses {
            true => (counters.pauses, *paused_since) = (counters.pauses + 1, now),
            false => counters.paused += now - *paused_since,
        }
    }

    /// The counters of each priority that has been used or paused.
    pub fn counters(&self, now: Time) -> impl Iterator<Item = (u8, QueueCounters)> {
        (0..PRIORITIES as u8).filter(|priority| self.seen >> priority & 1 != 0).map(
            move |priority| {
                let Queue { packets, counters, paused_since } = &self.queues[usize::from(priority)];
                let running =
                    if self.is_paused(priority) { now - *paused_since } else { Duration::ZERO };
                (
                    priority,
                    QueueCounters {
                        waiting: packets.len() as u64,
                        paused: counters.paused + running,
                        ..*counters
                    },
                )
            },
        )
    }

    pub(super) fn packets(&self, priority: u8) -> impl Iterator<Item = &(u32, T)> {
        self.queues[usize::from(priority)].packets.iter()
    }

    /// A frame that has not left yet is called off by its opposite.
    pub(super) fn push_pause(&mut self, frame: PauseFrame) {
        match self.pause_frames.iter().position(|other| other.priority == frame.priority) {
            Some(opposite) => _ = self.pause_frames.remove(opposite),
            None => self.pause_frames.push_back(frame),
        }
    }

    pub(super) fn pop_pause(&mut self) -> Option<PauseFrame> {
        self.pause_frames.pop_front()
    }

    pub(super) fn count_drop(&mut self, priority: u8) {
        self.queue(priority).counters.drops += 1;
    }

    pub(super) fn count_mark(&mut self, priority: u8) {
        self.queue(priority).counters.marks += 1;
    }
}
