//! The events of one channel. An identifier's can be taken out without looking at any other's.

use std::collections::{BTreeMap, BTreeSet};

use super::{Event, Id};

#[derive(Default)]
pub(super) struct EventQueue {
    /// By serial number, and so oldest first.
    events: BTreeMap<u64, Event>,
    /// Each event under its identifier, and under that one's listener or owner.
    index: BTreeSet<(Id, u64)>,
    serial: u64,
}

fn concerned(event: &Event) -> impl Iterator<Item = Id> + use<> {
    event.parent.into_iter().chain([event.id])
}

impl EventQueue {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn push(&mut self, event: Event) {
        self.serial += 1;
        self.index.extend(concerned(&event).map(|id| (id, self.serial)));
        self.events.insert(self.serial, event);
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.remove(*self.events.first_key_value()?.0)
    }

    fn remove(&mut self, serial: u64) -> Option<Event> {
        let event = self.events.remove(&serial)?;
        for id in concerned(&event) {
            self.index.remove(&(id, serial));
        }
        Some(event)
    }

    fn serials_of(&self, id: Id) -> impl Iterator<Item = u64> {
        self.index.range((id, 0)..=(id, u64::MAX)).map(|&(_, serial)| serial)
    }

    /// Whether it has events, and all concern this identifier.
    pub fn has_only_events_of(&self, id: Id) -> bool {
        !self.is_empty() && self.serials_of(id).count() == self.events.len()
    }

    pub fn take_events_of(&mut self, id: Id) -> Vec<Event> {
        let serials: Vec<_> = self.serials_of(id).collect();
        serials.into_iter().filter_map(|serial| self.remove(serial)).collect()
    }
}
