//! Recognising a program that answers each WRITE with a request of its own.
//!
//! Such a program spins on its memory, where only the progress thread can serve it, and waking that costs more
//! than the packet. But each end also polls for its own completion. If the ACK waits to leave with the
//! answer, the peer is still polling when both arrive, and no thread need wake.

use std::time::Duration;

use emu_core::types::Time;

/// The longest round that counts. A wrong guess stalls for a tick, which is longer.
const ROUND: Duration = Duration::from_micros(300);
/// The rounds that show the pattern, and those after it that show the guess to have been right.
const PROOF: u32 = 16;
const MAX_BACKOFF: u32 = 63;

#[derive(Default)]
pub(super) struct AckDelay {
    last_write: Time,
    /// Whether the program has sent a request since then, and its count of visits before that.
    answered: bool,
    visits: u32,
    /// How many rounds have fitted since one did not.
    rounds: u32,
    /// Wrong guesses raise the proof that is needed.
    backoff: u32,
}

impl AckDelay {
    fn needed(&self) -> u32 {
        PROOF * (1 + self.backoff)
    }

    pub fn holds(&self, now: Time) -> bool {
        self.rounds >= self.needed() && now - self.last_write < ROUND
    }

    /// Whether the ACK that is owed may wait for an answer.
    pub fn expects_answer(&self, now: Time) -> bool {
        self.holds(now) && !self.answered
    }

    pub fn saw_request(&mut self) {
        self.answered = true;
    }

    /// Takes the last packet of a WRITE. `visits` counts the program's posts and empty polls.
    pub fn saw_write(&mut self, now: Time, visits: u32) {
        let fits = self.answered && visits.wrapping_sub(self.visits) > 1;
        match (fits, now - self.last_write < ROUND, self.rounds.checked_sub(self.needed())) {
            (true, true, _) => self.rounds = self.rounds.saturating_add(1),
            // While the progress thread has to wake, some rounds are slow through no fault of the pattern.
            (true, false, None) => {}
            (.., None) => self.rounds = 0,
            (.., Some(kept)) => {
                (self.rounds, self.backoff) =
                    (0, if kept < PROOF { (2 * self.backoff + 1).min(MAX_BACKOFF) } else { 0 })
            }
        }
        (self.last_write, self.answered, self.visits) = (now, false, visits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of 10,000 rounds the ACK waits, if such a round takes this many microseconds.
    fn guesses(answers: bool, visits_each: u32, held_round: u64) -> usize {
        let (mut ack_delay, mut now) = (AckDelay::default(), Time(0));
        let round = |&count: &u32| {
            ack_delay.saw_write(now, count * visits_each);
            let waits = ack_delay.expects_answer(now);
            now = now + Duration::from_micros(if waits { held_round } else { 40 });
            ack_delay.answered = answers;
            waits
        };
        (0..10_000).filter(round).count()
    }

    #[test]
    fn only_a_program_that_answers_and_polls_has_its_acks_held_and_a_stall_makes_that_rare() {
        assert_eq!(guesses(true, 5, 10), 10_000 - PROOF as usize);
        assert_eq!((guesses(false, 5, 10), guesses(true, 1, 10)), (0, 0));
        assert!(guesses(true, 5, 1000) < 20);
    }
}
