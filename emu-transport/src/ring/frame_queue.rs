//! A queue of frames from any number of processes to one reader.
//!
//! A frame stays in its sender's memory, and points to the frame before it. One compare-and-swap makes it the
//! newest and gives it a ticket. So a sender that is killed or stopped at any instruction has either added a
//! whole frame or changed nothing. The reader walks back from the newest, and then says which ticket it has
//! consumed, which frees the memory of that frame and all before it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU32, AtomicU64};
use crate::os::futex::Bell;

/// The bits of a frame's place.
pub(crate) const PLACE_BITS: u32 = 26;
/// The reader's thread is asleep, or about to be.
const ASLEEP: u64 = 1 << PLACE_BITS;
/// Another of the reader's threads is polling, so that one need not wake.
const MASKED: u64 = ASLEEP << 1;
/// More frames than senders ever leave unconsumed. It bounds a walk through damaged memory.
const MAX_UNCONSUMED: u32 = 1 << 16;

/// The newest frame's ticket in the high half, and the flags and its place in the low.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head(u64);

impl Head {
    #[inline]
    pub fn ticket(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn place(self) -> u32 {
        (self.0 % ASLEEP) as u32
    }
}

/// How many frames come after the one that was `consumed`, up to that with this ticket. Tickets wrap.
#[inline]
pub(crate) fn unconsumed(ticket: u32, consumed: u32) -> u32 {
    Some(ticket.wrapping_sub(consumed)).filter(|&count| count <= MAX_UNCONSUMED).unwrap_or(0)
}

/// Whether `most` frames may be waiting, by a `consumed` that was read any time ago. If so, read it again.
#[inline]
pub(crate) fn may_hold(most: u32, ticket: u32, consumed: u32) -> bool {
    ticket.wrapping_sub(consumed) >= most
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct FrameQueue {
    head: CachePadded<AtomicU64>,
    consumed: CachePadded<AtomicU32>,
}

impl FrameQueue {
    #[inline]
    pub fn head(&self) -> Head {
        Head(self.head.load(Acquire))
    }

    #[inline]
    pub fn consumed(&self) -> u32 {
        self.consumed.load(Acquire)
    }

    /// Adds the frame at `place`, once `link` has stored the place of the one before in it, and wakes the
    /// reader. `guess` is the head as it was last seen, which saves fetching its cache line twice.
    #[inline]
    pub fn push(&self, place: u32, mut guess: Head, link: impl Fn(u32), bell: &impl Bell) -> Head {
        debug_assert!(place < 1 << PLACE_BITS);
        loop {
            link(guess.place());
            let flags = guess.0 & (ASLEEP | MASKED);
            let head = u64::from(guess.ticket().wrapping_add(1)) << 32 | flags | u64::from(place);
            match self.head.compare_exchange(guess.0, head, AcqRel, Acquire) {
                Err(found) => guess = Head(found),
                Ok(_) => {
                    // Only the reader clears the flag. If we die here, the next sender still rings.
                    if flags == ASLEEP {
                        bell.ring();
                    }
                    return Head(head);
                }
            }
        }
    }

    /// Visits the frames after the ticket `seen`, newest first, and moves `seen` past them. `visit` returns
    /// the place of the frame before, or none for a frame that cannot be read. Returns how many were lost.
    #[inline]
    pub fn walk(&self, seen: &mut u32, mut visit: impl FnMut(u32) -> Option<u32>) -> u32 {
        let head = self.head();
        let count = head.ticket().wrapping_sub(std::mem::replace(seen, head.ticket()));
        if count > MAX_UNCONSUMED {
            return count;
        }
        let mut place = head.place();
        for visited in 0..count {
            let Some(before) = visit(place) else { return count - visited };
            place = before;
        }
        0
    }

    /// Gives the senders back the frames up to this ticket.
    #[inline]
    pub fn consume(&self, ticket: u32) {
        self.consumed.store(ticket, Release);
    }

    /// Stops frames from waking the reader's thread, or lets them again. Returns the newest ticket: the
    /// caller must see to those frames itself.
    pub fn set_masked(&self, masked: bool) -> u32 {
        let before = match masked {
            true => self.head.fetch_or(MASKED, AcqRel),
            false => self.head.fetch_and(!MASKED, AcqRel),
        };
        Head(before).ticket()
    }

    /// Drops every frame, for a new reader.
    pub fn reset(&self) {
        self.consume(Head(self.head.fetch_and(!(ASLEEP | MASKED), AcqRel)).ticket());
    }
}

/// The thread that sleeps on some queues, which share a bell.
#[derive(Default)]
pub(crate) struct Sleeper {
    /// The sum of the newest tickets when it last woke. It has seen to those frames since.
    served: u32,
}

impl Sleeper {
    /// Sleeps until a frame may have come since it last returned. Whoever makes `is_stopped` true must then
    /// ring the bell.
    pub fn sleep(
        &mut self,
        queues: &[&FrameQueue],
        bell: &impl Bell,
        timeout: Option<Duration>,
        is_stopped: impl FnOnce() -> bool,
    ) {
        let (rings, mut tickets, mut masked) = (bell.rings(), 0u32, true);
        for queue in queues {
            let head = Head(queue.head.fetch_or(ASLEEP, AcqRel));
            (tickets, masked) =
                (tickets.wrapping_add(head.ticket()), masked && head.0 & MASKED != 0);
        }
        if (tickets == self.served || masked) && !is_stopped() {
            bell.wait(rings, timeout);
        }
        let wake = |queue: &&FrameQueue| Head(queue.head.fetch_and(!ASLEEP, AcqRel)).ticket();
        self.served = queues.iter().map(wake).fold(0, u32::wrapping_add);
    }
}
