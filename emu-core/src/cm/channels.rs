//! Channels, their events, and the end of an identifier.

use super::{ChannelId, CmError, CmState, Event, EventKind, Id, Manager, Offer, Reported};
use crate::types::Time;

impl Manager {
    /// Makes a channel for a process.
    pub fn open_channel(&mut self, process: u32) -> ChannelId {
        self.last_channel += 1;
        self.openers.insert(ChannelId(self.last_channel), process);
        self.channels.insert(ChannelId(self.last_channel), Default::default());
        ChannelId(self.last_channel)
    }

    /// Destroys a channel and its identifiers.
    pub fn close_channel(&mut self, now: Time, channel: ChannelId) {
        self.now = now;
        let own = self.by_channel.range((channel, Id(0))..=(channel, Id(u32::MAX)));
        for id in own.map(|&(_, id)| id).collect::<Vec<_>>() {
            self.destroy(id);
        }
        self.channels.remove(&channel);
        self.openers.remove(&channel);
    }

    /// Whether a channel has events to take.
    pub fn has_events(&self, channel: ChannelId) -> bool {
        self.channels.get(&channel).is_some_and(|events| !events.is_empty())
    }

    /// Whether a channel has events, and would have none without this identifier's.
    pub(super) fn has_only_events_of(&self, channel: ChannelId, id: Id) -> bool {
        self.channels.get(&channel).is_some_and(|events| events.has_only_events_of(id))
    }

    pub(super) fn raise(&mut self, id: Id, kind: EventKind, offer: Option<Offer>) {
        let entry = self.entry(id);
        if let Some(tag) = entry.tag.filter(|_| !entry.destroyed) {
            let (channel, parent, datagram) = (entry.channel, entry.owner, entry.about.datagram);
            let event = Event { id, parent, tag, datagram, kind, offer };
            self.post(channel, [event]);
        }
    }

    pub(super) fn post(&mut self, channel: ChannelId, events: impl IntoIterator<Item = Event>) {
        let queue = self.channels.entry(channel).or_default();
        for event in events {
            queue.push(event);
        }
        self.channels_with_news.insert(channel);
    }

    pub(super) fn take(&mut self, channel: ChannelId) -> Option<Event> {
        let event = self.channels.get_mut(&channel)?.pop()?;
        // librdmacm acknowledges a request to its listener, and a join to both its parties.
        let is_request = event.kind == EventKind::Request;
        for id in event.parent.into_iter().chain((!is_request).then_some(event.id)) {
            if let Some(entry) = self.entries.get_mut(&id) {
                (entry.reported, entry.last_reported) = (entry.reported + 1, Some(event.kind));
                entry.backlog_room += u32::from(is_request);
            }
        }
        Some(event)
    }

    /// Removes an identifier's unread events, and returns them with the identifiers that cannot
    /// be without it: its memberships, and the requests among those events.
    fn detach(&mut self, id: Id) -> (Vec<Event>, Vec<Id>) {
        let channel = self.entry(id).channel;
        let Some(queue) = self.channels.get_mut(&channel) else {
            return Default::default();
        };
        let events = queue.take_events_of(id);
        let mut dependents: Vec<_> = events
            .iter()
            .filter(|event| event.kind == EventKind::Request && event.id != id)
            .map(|event| event.id)
            .collect();
        let is_member =
            |member: &&Id| self.entries.get(member).is_some_and(|entry| entry.owner == Some(id));
        dependents.extend(self.entries[&id].members.iter().filter(is_member));
        (events, dependents)
    }

    pub(super) fn reported(&self, id: Id) -> Reported {
        let entry = &self.entries[&id];
        Reported { count: entry.reported, last: entry.last_reported, tag: entry.tag }
    }

    pub(super) fn adopt(&mut self, channel: ChannelId, id: Id) -> Result<Reported, CmError> {
        if self.live_entry(id).ok_or(CmError::Unknown)?.about.state == CmState::DeviceRemoved {
            return Err(CmError::DeviceRemoved);
        }
        let (events, dependents) = self.detach(id);
        // As in Linux, a listener's unread requests stay behind though their events move. librdmacm
        // then cannot ask about them, and drops them.
        for moved in dependents.into_iter().chain([id]) {
            let entry = self.entry(moved);
            if moved == id || entry.owner.is_some() {
                let before = std::mem::replace(&mut entry.channel, channel);
                self.by_channel.remove(&(before, moved));
                self.by_channel.insert((channel, moved));
            }
        }
        self.post(channel, events);
        Ok(self.reported(id))
    }

    pub(super) fn destroy(&mut self, id: Id) {
        if self.live_entry(id).is_none() {
            return;
        }
        for dependent in self.detach(id).1 {
            self.destroy(dependent);
        }
        self.unbind(id);
        self.entry(id).destroyed = true;
        self.abandon(id);
        self.retire(id);
    }
}
