//! The connection manager of one host: IP addressing as rdma_cm has it, over the InfiniBand CM
//! protocol on QP 1.
//!
//! It never touches a QP. A program asks for the attributes, and applies them itself.

mod addresses;
mod channels;
mod commands;
mod description;
mod digest;
mod exchange;
mod messages;
mod peers;
mod receive;
mod timers;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;

pub use commands::{
    Action, ChannelId, CmError, CmOption, CmParams, Command, Event, EventKind, Id, Offer, Outcome,
    PortSpace, rejection,
};
pub use description::{Description, Place, Route};
pub use digest::Digest;
pub use peers::Incarnation;

use crate::device::Device;
use crate::mad::Mad;
use crate::port::Port;
use crate::types::{Gid, PKey, Psn, QKey, Qpn, Time};
pub use messages::ACCEPT_DATA;
use messages::Message;
use timers::Timer;

/// The QP that sends and receives the messages.
pub const GENERAL_QP: Qpn = Qpn::new(1);
/// Its Q_Key.
pub const GENERAL_QKEY: QKey = QKey(0x8001_0000);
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    Bound,
    /// With the room for more unread requests.
    Listening(u32),
    AddressResolved,
    RouteResolved,
    RequestSent,
    ReplyReceived,
    RequestReceived,
    ReplySent,
    Established,
    DisconnectSent,
    DisconnectReceived,
    Timewait,
    Closed,
    /// A membership of a group, and its owner.
    Member(Id),
}

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    reuse: bool,
    family_only: bool,
    traffic_class: Option<u8>,
}

#[derive(Debug)]
struct Entry {
    /// None once it is destroyed. It may live on, to finish its exchange.
    channel: Option<ChannelId>,
    /// A request has none, and so no events, until it is accepted.
    tag: Option<u64>,
    reported: u32,
    /// The memberships that it has made, some of which may have ended.
    members: Vec<Id>,
    state: State,
    about: Description,
    options: Options,
    /// The retry count of its own request.
    retry_count: u8,
    /// The peer's number for the connection.
    remote: u32,
    peer_host: Option<Incarnation>,
    /// That of the exchange that is under way.
    transaction: u64,
    /// What it sent last, for its timer or a duplicate to have sent again.
    sent: Option<Message>,
    timer: Option<Timer>,
}

/// A host's connection manager. After any call the driver takes the outbox and the stirred
/// channels, and looks at [`Manager::deadline`].
#[derive(Debug, Default)]
pub struct Manager {
    /// The host's devices, for the driver to keep current.
    pub devices: Vec<Device>,
    /// The messages to send.
    pub outbox: Vec<(Envelope, Mad)>,
    /// The channels that have had events.
    pub stirred: BTreeSet<ChannelId>,
    timeout_scale: u32,
    now: Time,
    last_id: u32,
    last_port: u16,
    last_channel: u64,
    entries: BTreeMap<Id, Entry>,
    channels: HashMap<ChannelId, VecDeque<Event>>,
    bindings: HashMap<(PortSpace, u16), Vec<Id>>,
    /// The identifiers that requests made, by the sender's address and its number for them.
    requests: HashMap<(Gid, u32), Id>,
    /// The identifiers for [`Manager::identify_peers`] to look at.
    strangers: BTreeSet<Id>,
    timers: BTreeSet<(Time, Id)>,
    /// Requests that wait for a listener, each until its time.
    parked: VecDeque<(Time, receive::Arrival, Message)>,
}

impl Manager {
    /// `salt` keeps its numbers apart from those of an earlier host on the same address.
    /// `timeout_scale` stretches its waits for a peer.
    pub fn new(salt: u32, timeout_scale: u32) -> Self {
        Self { timeout_scale, last_id: salt >> 2, last_port: salt as u16, ..Self::default() }
    }

    /// Carries out a command. `is_alias` says whether an address that no port has stands for this
    /// host all the same.
    pub fn command(
        &mut self,
        now: Time,
        channel: ChannelId,
        command: Command,
        is_alias: &dyn Fn(IpAddr) -> bool,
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
        let entry = self.entries.get(&id).filter(|entry| entry.channel == Some(channel));
        let Entry { about, state, .. } = *entry.ok_or(CmError::Unknown)?;
        match action {
            Action::DestroyUnlessUnread if self.has_only_events_of(channel, id) => {
                return Ok(Outcome::Unread);
            }
            Action::Destroy | Action::DestroyUnlessUnread => {
                return Ok(Outcome::Reported(self.destroy(id)));
            }
            Action::Query => {
                let settled = matches!(
                    state,
                    State::Established
                        | State::DisconnectSent
                        | State::DisconnectReceived
                        | State::Timewait
                        | State::Closed
                );
                return Ok(Outcome::Description(Box::new(Description {
                    pending: state == State::RequestReceived,
                    settled,
                    ..about
                })));
            }
            Action::Join(group, tag) => return self.join(id, group, tag).map(Outcome::Created),
            Action::Set(option) => self.set(id, option),
            Action::Bind(address) => self.bind(id, address, is_alias),
            Action::Listen(backlog) => self.listen(id, backlog),
            Action::ResolveAddress(source, destination) => {
                self.resolve_address(id, source, destination, is_alias)
            }
            Action::ResolveRoute => self.resolve_route(id),
            Action::Connect(offer) => self.connect(id, &offer),
            Action::Accept(tag, offer) => self.accept(id, tag, &offer),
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
        let about = Description::new(space, datagram, Psn::new(id.0.wrapping_mul(0x9e_3779)));
        let (reported, options, retry_count, remote, transaction, sent, timer) = Default::default();
        self.entries.insert(
            id,
            Entry {
                channel: Some(channel),
                tag,
                reported,
                members: Vec::new(),
                state: State::Idle,
                about,
                options,
                retry_count,
                remote,
                peer_host: None,
                transaction,
                sent,
                timer,
            },
        );
        id
    }

    fn entry(&mut self, id: Id) -> &mut Entry {
        self.entries.get_mut(&id).expect("only listed identifiers are passed around")
    }

    /// The identifier's entry, if it is in one of these states.
    fn entry_in(&mut self, id: Id, states: &[State]) -> Result<&mut Entry, CmError> {
        Some(self.entry(id)).filter(|entry| states.contains(&entry.state)).ok_or(CmError::OutOfTurn)
    }

    fn port(&self, place: Place) -> &Port {
        &self.devices[place.device].ports()[usize::from(place.port) - 1]
    }

    fn set(&mut self, id: Id, option: CmOption) -> Result<(), CmError> {
        let Entry { state, options, about, .. } = self.entry(id);
        match (option, *state) {
            (CmOption::TypeOfService(class), _) => options.traffic_class = Some(class),
            (CmOption::AckTimeout(timeout @ 0..32), _) if !about.datagram => {
                about.ack_timeout = Some(timeout)
            }
            (CmOption::AckTimeout(_), _) => return Err(CmError::AckTimeout),
            (CmOption::ReuseAddress(_), State::Listening(_)) => return Err(CmError::OutOfTurn),
            (CmOption::ReuseAddress(reuse @ true), _)
            | (CmOption::ReuseAddress(reuse), State::Idle) => options.reuse = reuse,
            (CmOption::FamilyOnly(only), State::Idle | State::Bound) => options.family_only = only,
            _ => return Err(CmError::OutOfTurn),
        }
        Ok(())
    }
}
