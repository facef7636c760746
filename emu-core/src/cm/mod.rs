//! The connection manager of one host: IP addressing as rdma_cm has it, over the InfiniBand CM
//! protocol on QP 1.
//!
//! It never touches a QP. A program asks for the attributes, and applies them itself.

mod addresses;
mod bindings;
mod channels;
mod commands;
mod description;
mod digest;
mod error;
mod event_queue;
mod exchange;
mod listing;
mod machine;
#[doc(hidden)]
pub mod messages;
mod peers;
mod receive;
mod removal;
mod requests;
mod state;
mod timers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

pub use bindings::PRIVILEGED_PORTS;
pub use commands::{
    Action, AddressQuery, ChannelId, CmOption, CmParams, Command, Event, EventKind, Id, Offer,
    Outcome, PortSpace, Reported, UserEvent, rejection,
};
pub use description::{Description, Place, Route};
pub use digest::Digest;
pub use error::CmError;
pub use listing::CmStatus;
pub use machine::{Locality, Machine, Reach};
pub use peers::Incarnation;
pub use state::CmState;

use crate::device::Device;
use crate::mad::Mad;
use crate::port::Port;
use crate::types::{Gid, PKey, Psn, QKey, Qpn, Time};
pub use messages::ACCEPT_DATA;
use messages::Message;
use peers::PeerQp;
use timers::Timer;

/// The QP that sends and receives the messages.
pub const GSI_QPN: Qpn = Qpn::new(1);
/// Its Q_Key.
pub const GSI_QKEY: QKey = QKey(0x8001_0000);
/// The Q_Key of every UD QP and multicast group that the manager sets up.
pub const DATAGRAM_QKEY: QKey = QKey(0x0123_4567);

/// The addressing of a message, in either direction.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// The local port.
    pub place: Place,
    /// The far port's IP address.
    pub peer: Gid,
    /// The partition.
    pub pkey: PKey,
    /// For the IP header.
    pub traffic_class: u8,
}

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    reuse: bool,
    family_only: Option<bool>,
    traffic_class: u8,
}

#[derive(Debug)]
struct Entry {
    channel: ChannelId,
    /// The program has destroyed it, and it stays only for its DREQ.
    destroyed: bool,
    /// A request has none, and so no events, until it is accepted.
    tag: Option<u64>,
    /// How many of its events have been taken, and the last of them.
    reported: u32,
    last_reported: Option<EventKind>,
    /// The memberships that it has made, some of which may have ended.
    members: Vec<Id>,
    /// The identifier that made this membership.
    owner: Option<Id>,
    about: Description,
    options: Options,
    /// How many more unread requests a listener may have.
    backlog_room: u32,
    /// When the resolution of its address times out.
    query_deadline: Time,
    /// The peer's number for the connection.
    remote: u32,
    peer_host: Option<Incarnation>,
    peer_qp: Option<PeerQp>,
    /// The QP that the program has named in its request or reply.
    qpn: Option<Qpn>,
    /// The high half of the transaction ID of the peer's REQ.
    peer_agent: Option<u64>,
    /// What [`Machine::overflows`] last said of the peer's host.
    peer_overflows: u64,
    /// That of the exchange that is under way.
    transaction: u64,
    /// What it sent last, for its timer or a duplicate to have sent again.
    sent: Option<Message>,
    had_mra: bool,
    /// How long it waits for an answer, and how often it resends.
    response_time: Duration,
    max_retries: u8,
    timer: Option<Timer>,
}

/// A host's connection manager. After any call the driver takes the outbox and the channels with
/// news, and looks at [`Manager::deadline`].
pub struct Manager {
    /// The host's devices, for the driver to keep current.
    pub devices: Vec<Device>,
    /// The messages to send.
    pub outbox: Vec<(Envelope, Mad)>,
    /// The channels that have had events.
    pub channels_with_news: BTreeSet<ChannelId>,
    /// Those of the devices that have been removed.
    unplugged: BTreeSet<usize>,
    machine: Box<dyn Machine>,
    timeout_scale: u32,
    /// The high half of its transaction IDs.
    agent: u32,
    now: Time,
    last_id: u32,
    last_port: u16,
    last_channel: u64,
    entries: BTreeMap<Id, Entry>,
    channels: HashMap<ChannelId, event_queue::EventQueue>,
    /// The process that opened each channel.
    openers: HashMap<ChannelId, u32>,
    /// Every identifier, under its channel.
    by_channel: BTreeSet<(ChannelId, Id)>,
    bindings: HashMap<(PortSpace, u16), Vec<Id>>,
    /// The identifiers that requests made, by the sender's address and its number for them.
    requests: HashMap<(Gid, u32), Id>,
    /// The connection that each QP of a peer is in.
    peer_qps: HashMap<PeerQp, Id>,
    /// The identifiers for [`Manager::identify_peers`] to look at.
    strangers: BTreeSet<Id>,
    timers: BTreeSet<(Time, Id)>,
}

impl Manager {
    /// `salt` keeps its numbers apart from those of an earlier host on the same address.
    /// `timeout_scale` stretches its waits for a peer.
    pub fn new(machine: Box<dyn Machine>, salt: u32, timeout_scale: u32) -> Self {
        Self {
            machine,
            devices: Vec::new(),
            unplugged: BTreeSet::new(),
            outbox: Vec::new(),
            channels_with_news: BTreeSet::new(),
            timeout_scale,
            agent: salt,
            now: Time(0),
            last_id: salt >> 2,
            last_port: salt as u16,
            last_channel: 0,
            entries: BTreeMap::new(),
            channels: HashMap::new(),
            openers: HashMap::new(),
            by_channel: BTreeSet::new(),
            bindings: HashMap::new(),
            requests: HashMap::new(),
            peer_qps: HashMap::new(),
            strangers: BTreeSet::new(),
            timers: BTreeSet::new(),
        }
    }

    /// Carries out a command.
    pub fn command(
        &mut self,
        now: Time,
        channel: ChannelId,
        command: Command,
    ) -> Result<Outcome, CmError> {
        self.expire(now);
        let (id, action) = match command {
            _ if !self.channels.contains_key(&channel) => return Err(CmError::Unknown),
            Command::Create { space, datagram, tag } => {
                return Ok(Outcome::Created(self.create(channel, Some(tag), space, datagram)));
            }
            Command::Take => return Ok(Outcome::Event(self.take(channel).map(Box::new))),
            Command::Adopt(id) => return self.adopt(channel, id).map(Outcome::Reported),
            Command::On(id, action) => (id, action),
        };
        let entry = self.live_entry(id).filter(|entry| entry.channel == channel);
        let about = entry.ok_or(CmError::Unknown)?.about;
        match action {
            Action::DestroyUnlessUnread if self.has_only_events_of(channel, id) => {
                return Ok(Outcome::Unread);
            }
            Action::Destroy | Action::DestroyUnlessUnread => {
                let reported = self.reported(id);
                self.destroy(id);
                return Ok(Outcome::Reported(reported));
            }
            _ if about.state == CmState::DeviceRemoved => Err(CmError::DeviceRemoved),
            Action::Query => {
                let flush = about
                    .place
                    .is_some_and(|place| self.devices[place.device].traits.features.flush);
                return Ok(Outcome::Description(Box::new(Description { flush, ..about })));
            }
            Action::Join(group, tag) => return self.join(id, group, tag).map(Outcome::Created),
            Action::Write(event) => {
                self.raise(id, EventKind::User(event), None);
                Ok(())
            }
            Action::Set(option) => self.set(id, option),
            Action::Bind { address, privileged } => self.bind(id, address, privileged),
            Action::Listen(backlog) => self.listen(id, backlog),
            Action::ResolveAddress(query) => self.resolve_address(id, query),
            Action::ResolveRoute(timeout) => self.resolve_route(id, timeout),
            Action::Connect(offer) => {
                self.connect(id, &offer).map(|()| self.entry(id).qpn = Some(offer.qpn))
            }
            Action::Accept(tag, offer) => {
                self.accept(id, tag, &offer).map(|()| self.entry(id).qpn = Some(offer.qpn))
            }
            Action::Establish => self.establish(id),
            Action::Reject(reason, data) => self.reject(id, reason, &data),
            Action::Disconnect => self.disconnect(id),
            Action::Notify => self.confirmed(id),
        }
        .map(|()| Outcome::Done)
    }

    fn create(
        &mut self,
        channel: ChannelId,
        tag: Option<u64>,
        space: PortSpace,
        datagram: bool,
    ) -> Id {
        // librdmacm keeps some of these in a signed integer.
        let mut candidates = (1..).map(|step| Id(self.last_id.wrapping_add(step) & u32::MAX >> 1));
        let id = candidates
            .find(|id| id.0 != 0 && !self.entries.contains_key(id))
            .expect("memory runs out first");
        self.last_id = id.0;
        let entry = Entry {
            channel,
            destroyed: false,
            tag,
            reported: 0,
            last_reported: None,
            members: Vec::new(),
            owner: None,
            about: Description::new(space, datagram, Psn::new(id.0.wrapping_mul(0x9e_3779))),
            options: Options::default(),
            backlog_room: 0,
            query_deadline: Time(0),
            remote: 0,
            peer_host: None,
            peer_qp: None,
            qpn: None,
            peer_agent: None,
            peer_overflows: 0,
            transaction: 0,
            sent: None,
            had_mra: false,
            response_time: timers::duration(timers::RESPONSE_TIMEOUT),
            max_retries: timers::MAX_RETRIES,
            timer: None,
        };
        self.entries.insert(id, entry);
        self.by_channel.insert((channel, id));
        id
    }

    fn entry(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("only listed identifiers are passed around")
    }

    /// The entry of an identifier that a program still has.
    fn live_entry(&self, id: Id) -> Option<&Entry> {
        self.entries.get(&id).filter(|entry| !entry.destroyed)
    }

    /// The identifier's entry, if it is in one of these states.
    fn entry_in(&mut self, id: Id, states: &[CmState]) -> Result<&mut Entry, CmError> {
        let entry = self.entry(id);
        let state = entry.about.state;
        if states.contains(&state) { Ok(entry) } else { Err(CmError::OutOfTurn(state)) }
    }

    fn port(&self, place: Place) -> &Port {
        &self.devices[place.device].ports()[usize::from(place.port) - 1]
    }

    fn set(&mut self, id: Id, option: CmOption) -> Result<(), CmError> {
        let Entry { options, about, .. } = self.entry(id);
        match (option, about.state) {
            (CmOption::TypeOfService(class), _) => options.traffic_class = class,
            (CmOption::AckTimeout(_), _) if about.datagram => return Err(CmError::AckTimeout),
            // A value above 31 fails only when the QP is given it.
            (CmOption::AckTimeout(timeout), _) => about.ack_timeout = Some(timeout),
            (CmOption::ReuseAddress(_), state @ CmState::Listening) => {
                return Err(CmError::OutOfTurn(state));
            }
            (CmOption::ReuseAddress(reuse @ true), _)
            | (CmOption::ReuseAddress(reuse), CmState::Idle) => options.reuse = reuse,
            (CmOption::FamilyOnly(only), CmState::Idle | CmState::Bound) => {
                options.family_only = Some(only)
            }
            (_, state) => return Err(CmError::OutOfTurn(state)),
        }
        Ok(())
    }
}
