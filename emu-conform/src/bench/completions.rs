//! What the device's program sees: completions, events and the QP's state.

use std::time::Duration;

use emu_agent::protocol::{Completion, Event, Order, State, Status};

use super::{Bench, Outcome, breach, same};

/// No case posts a tenth of these.
const MOST_PENDING: usize = 1000;

fn describe(wr_id: u64, status: Status) -> String {
    format!("wr_id {wr_id} completes with {status}")
}

impl Bench<'_> {
    pub(super) fn poll(&mut self) -> Outcome {
        let (completions, events, cm_events) =
            self.ask(Order::Poll, "\"completions\"", |reply| {
                let events = reply.events.unwrap_or_default();
                Some((reply.completions?, events, reply.cm_events.unwrap_or_default()))
            })?;
        let pending = &self.pending;
        let before = pending.completions.len() + pending.events.len() + pending.cm_events.len();
        if before + completions.len() + events.len() + cm_events.len() > MOST_PENDING {
            return breach("a few completions and events", format!("more than {MOST_PENDING}"));
        }
        let told = completions.iter().map(|each| describe(each.wr_id, each.status));
        let told = told.chain(events.iter().map(|event| format!("event {event}")));
        for text in told.chain(cm_events.iter().map(|each| format!("CM event {}", each.event))) {
            self.note(self.now(), text);
        }
        self.pending.completions.extend(completions);
        self.pending.events.extend(events);
        self.pending.cm_events.extend(cm_events);
        Ok(())
    }

    /// Polls until `take` finds something among what is pending.
    pub(super) fn poll_for<T>(
        &mut self,
        deadline: Duration,
        mut take: impl FnMut(&mut Self) -> Option<T>,
    ) -> Outcome<Option<T>> {
        match take(self) {
            None => self.wait_for(deadline, |b| b.poll().map(|()| take(b))),
            found => Ok(found),
        }
    }

    /// The next completion of this request's queue must be its own, and come within `time` of a timer's.
    /// The two queues have no order between them.
    fn ends(
        &mut self,
        wr_id: u64,
        ours: Status,
        is_legal: impl Fn(Status) -> bool,
        time: Duration,
    ) -> Outcome<Completion> {
        let (is_receive, began) = (self.receives.contains(&wr_id), self.now());
        let found = self.poll_for(self.deadline(time), |b| {
            let is_alike = |each: &Completion| b.receives.contains(&each.wr_id) == is_receive;
            b.pending
                .completions
                .iter()
                .position(is_alike)
                .map(|index| b.pending.completions.remove(index))
        })?;
        let Some(found) = found else { return self.nothing_came(describe(wr_id, ours), began) };
        if found.wr_id != wr_id
            || found.status != ours && (self.rig.is_exact || !is_legal(found.status))
        {
            return breach(describe(wr_id, ours), describe(found.wr_id, found.status));
        }
        self.has_evidence |= is_receive && found.status == Status::Success;
        self.ours(|b| same("a wait of", time, b.now() - began)).map(|()| found)
    }

    pub fn succeeds(&mut self, wr_id: u64) -> Outcome<Completion> {
        self.ends(wr_id, Status::Success, |_| false, Duration::ZERO)
    }

    /// Expects a request to fail, with a status that is the device's choice.
    pub fn fails(&mut self, wr_id: u64, ours: Status) -> Outcome {
        self.ends(wr_id, ours, |status| status != Status::Success, Duration::ZERO).map(drop)
    }

    /// Expects a completion that a timer of this length causes.
    pub fn completes_after(&mut self, time: Duration, wr_id: u64, status: Status) -> Outcome {
        self.ends(wr_id, status, |_| false, time).map(drop)
    }

    /// Expects these completions, and no more with them.
    pub fn completes(&mut self, completions: impl IntoIterator<Item = (u64, Status)>) -> Outcome {
        let mut completions = completions.into_iter();
        completions
            .try_for_each(|(wr_id, status)| self.completes_after(Duration::ZERO, wr_id, status))?;
        self.none_by(self.now(), "no further completion", |_| true)
    }

    fn none_by(
        &mut self,
        deadline: Duration,
        expected: &str,
        is_wrong: fn(&Completion) -> bool,
    ) -> Outcome {
        let found =
            self.poll_for(deadline, |b| b.pending.completions.iter().copied().find(is_wrong))?;
        found.map_or(Ok(()), |found| breach(expected, describe(found.wr_id, found.status)))
    }

    pub fn no_completion(&mut self) -> Outcome {
        self.none_by(self.quiet_until(), "no completion", |_| true)
    }

    /// A device may fail the request, or drop the packet and go on waiting.
    pub fn no_success(&mut self) -> Outcome {
        self.none_by(self.quiet_until(), "no successful completion", |each| {
            each.status == Status::Success
        })
    }

    /// Expects an event. Another device than ours may raise others with it.
    pub fn raises(&mut self, event: Event) -> Outcome {
        let began = self.now();
        let found = self.poll_for(self.deadline(Duration::ZERO), |b| {
            b.pending
                .events
                .iter()
                .position(|&each| each == event)
                .map(|index| b.pending.events.remove(index))
        })?;
        match (found, self.pending.events.first()) {
            (Some(_), _) => self.ours(Self::raises_nothing),
            (None, Some(other)) => breach(format!("event {event}"), format!("event {other}")),
            (None, None) => self.nothing_came(format!("event {event}"), began),
        }
    }

    pub fn does_not_raise(&mut self, event: Event) -> Outcome {
        let found =
            self.poll_for(self.quiet_until(), |b| b.pending.events.contains(&event).then_some(()))?;
        found.map_or(Ok(()), |()| breach(format!("no event {event}"), format!("event {event}")))
    }

    pub fn raises_nothing(&mut self) -> Outcome {
        let found = self.poll_for(self.quiet_until(), |b| b.pending.events.first().copied())?;
        found.map_or(Ok(()), |event| breach("no event", format!("event {event}")))
    }

    /// Waits for the QP to be in this state.
    pub fn is_in(&mut self, state: State) -> Outcome {
        let mut found = None;
        self.wait_for(self.deadline(Duration::ZERO), |b| {
            found = b.query()?.state;
            Ok(found.filter(|&found| found == state))
        })?;
        same("state", state.name(), found.map_or("none", State::name))
    }
}
