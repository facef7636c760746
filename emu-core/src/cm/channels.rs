//! Channels, their events, and the end of an identifier.

use super::{ChannelId, CmError, Event, EventKind, Id, Manager, Offer, State};
use crate::types::Time;

impl Event {
    fn concerns(&self, id: Id) -> bool {
        self.id == id || self.parent == Some(id)
    }
}

impl Manager {
    /// Makes a channel.
    pub fn open_channel(&mut self) -> ChannelId {
        self.last_channel += 1;
        self.channels.insert(ChannelId(self.last_channel), Default::default());
        ChannelId(self.last_channel)
    }

    /// Destroys a channel and its identifiers.
    pub fn close_channel(&mut self, now: Time, channel: ChannelId) {
        self.now = now;
        let own = self.entries.iter().filter(|(_, entry)| entry.channel == Some(channel));
        for id in own.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.destroy(id);
        }
        self.channels.remove(&channel);
    }

    /// Whether a channel has events to take.
    pub fn has_events(&self, channel: ChannelId) -> bool {
        self.channels.get(&channel).is_some_and(|events| !events.is_empty())
    }

    /// Whether a channel has events, and would have none without this identifier's.
    pub(super) fn has_only_events_of(&self, channel: ChannelId, id: Id) -> bool {
        self.has_events(channel) && self.channels[&channel].iter().all(|event| event.concerns(id))
    }

    pub(super) fn raise(&mut self, id: Id, kind: EventKind, offer: Option<Offer>) {
        let entry = self.entry(id);
        if let Some((channel, tag)) = entry.channel.zip(entry.tag) {
            let parent = if let State::Member(owner) = entry.state { Some(owner) } else { None };
            let event = Event { id, parent, tag, datagram: entry.about.datagram, kind, offer };
            self.post(channel, [event]);
        }
    }

    pub(super) fn post(&mut self, channel: ChannelId, events: impl IntoIterator<Item = Event>) {
        self.channels.entry(channel).or_default().extend(events);
        self.stirred.insert(channel);
    }

    pub(super) fn take(&mut self, channel: ChannelId) -> Option<Event> {
        let event = self.channels.get_mut(&channel)?.pop_front()?;
        // librdmacm acknowledges a request to its listener, and a join to both its parties.
        self.entry(event.id).reported += u32::from(event.kind != EventKind::Request);
        if let Some(parent) = event.parent.and_then(|parent| self.entries.get_mut(&parent)) {
            parent.reported += 1;
            if let State::Listening(room) = &mut parent.state {
                *room += 1;
            }
        }
        Some(event)
    }

    /// Removes an identifier's unread events, and returns them with the identifiers that cannot
    /// be without it: its memberships, and the requests among those events.
    fn detach(&mut self, id: Id) -> (Vec<Event>, Vec<Id>) {
        let channel = self.entry(id).channel;
        let Some(queue) = channel.and_then(|channel| self.channels.get_mut(&channel)) else {
            return Default::default();
        };
        let (events, others): (Vec<_>, Vec<_>) =
            queue.drain(..).partition(|event| event.concerns(id));
        *queue = others.into();
        let mut dependents: Vec<_> = events
            .iter()
            .filter(|event| event.kind == EventKind::Request && event.id != id)
            .map(|event| event.id)
            .collect();
        let is_member = |member: &&Id| {
            self.entries.get(member).is_some_and(|entry| entry.state == State::Member(id))
        };
        dependents.extend(self.entries[&id].members.iter().filter(is_member));
        (events, dependents)
    }

    pub(super) fn adopt(&mut self, channel: ChannelId, id: Id) -> Result<u32, CmError> {
        self.entries.get(&id).and_then(|entry| entry.channel).ok_or(CmError::Unknown)?;
        let (events, dependents) = self.detach(id);
        for moved in dependents.into_iter().chain([id]) {
            self.entry(moved).channel = Some(channel);
        }
        self.post(channel, events);
        Ok(self.entry(id).reported)
    }

    /// Returns how many of its events were taken.
    pub(super) fn destroy(&mut self, id: Id) -> u32 {
        let Some(reported) = self
            .entries
            .get(&id)
            .filter(|entry| entry.channel.is_some())
            .map(|entry| entry.reported)
        else {
            return 0;
        };
        for dependent in self.detach(id).1 {
            self.destroy(dependent);
        }
        self.unbind(id);
        self.entry(id).channel = None;
        self.abandon(id);
        self.retire(id);
        reported
    }
}
