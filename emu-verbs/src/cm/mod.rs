//! Connecting by IP address and port number, as rdma_cm does.

mod channel;
mod events;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use emu_core::cm::{
    ACCEPT_DATA, Action, AddressQuery, Command, DATAGRAM_QKEY, Description, EventKind, Id, Offer,
    Outcome, PortSpace, rejection,
};
use emu_transport::device::host_client::{Answer, Order};

use channel::{ChannelInner, Events};
pub use channel::{CmChannel, CmKey};
pub use events::{CmEvent, DatagramPeer, RejectReason};

use crate::error::require;
use crate::wait::Source;
use crate::{
    CmError, CmOption, CmParams, CmState, Error, Host, Port, QpChange, QpState, QueuePair, Result,
    Service, ucma,
};

/// How long [`CmId::resolve`] waits for a neighbour. Most programs give librdmacm the same.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

/// A listener, or one end of a connection, of the host's connection manager. It speaks to C
/// programs that use librdmacm, and to other RoCEv2 devices. Dropping it disconnects.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{CmEvent, CmParams, QpInit, Service, Simulation};
///
/// let simulation = Simulation::new(0);
/// let (server, client) = (simulation.add_host()?, simulation.add_host()?);
/// let make_qp = |host: &emu_verbs::Host| {
///     let context = host.open(0)?;
///     context.alloc_pd()?.create_qp(&QpInit::new(Service::Rc, &context.create_cq(16)?))
/// };
/// let (server_qp, client_qp) = (make_qp(&server)?, make_qp(&client)?);
///
/// let listener = server.cm_id(Service::Rc)?;
/// listener.bind("0.0.0.0:7471".parse()?)?;
/// listener.listen(8)?;
///
/// let active = client.cm_id(Service::Rc)?;
/// active.resolve((server.address(), 7471).into())?;
/// active.connect(&client_qp, &CmParams::with_data(b"hello"))?;
///
/// let CmEvent::Request(passive, offer) = listener.wait(Duration::MAX)? else { panic!() };
/// assert!(offer.private_data.starts_with(b"hello"));
/// passive.accept(&server_qp, &CmParams::default())?;
///
/// assert!(matches!(active.wait(Duration::MAX)?, CmEvent::Accepted(_)));
/// active.establish(&client_qp)?;
/// assert!(matches!(passive.wait(Duration::MAX)?, CmEvent::Established));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CmId {
    channel: Arc<ChannelInner>,
    id: Id,
}

impl Host {
    /// Makes an identifier in the host's TCP port space for RC, or in its UDP one for UD.
    pub fn cm_id(&self, service: Service) -> Result<CmId> {
        require(
            matches!(service, Service::Rc | Service::Ud),
            "the connection manager takes RC and UD",
        )?;
        let datagram = service == Service::Ud;
        let space = if datagram { PortSpace::Udp } else { PortSpace::Tcp };
        let channel = ChannelInner::open(self, false)?;
        match channel.ucma().command(Command::Create { space, datagram, tag: 0 })? {
            Outcome::Created(id) => Ok(CmId { channel, id }),
            _ => Err(CmError::Unknown.into()),
        }
    }

    /// The service and address of each of its listeners, in any process.
    pub fn listeners(&self) -> Result<Vec<(Service, SocketAddr)>> {
        let Answer::Listeners(listeners) = self.0.host_client.order(Order::Listeners)? else {
            return Ok(Vec::new());
        };
        Ok(listeners
            .into_iter()
            .map(|(datagram, address)| (if datagram { Service::Ud } else { Service::Rc }, address))
            .collect())
    }
}

impl CmId {
    fn host(&self) -> &Host {
        &self.channel.host
    }

    fn act(&self, action: Action) -> Result<()> {
        self.channel.ucma().act(self.id, action).map(drop)
    }

    fn describe(&self) -> Result<Description> {
        self.channel.ucma().describe(self.id)
    }

    fn own_channel(&self) -> Result<&Arc<ChannelInner>> {
        require(
            !self.channel.is_shared,
            "the identifier's events go to the channel that it shares",
        )?;
        Ok(&self.channel)
    }

    fn move_to(&mut self, channel: Arc<ChannelInner>) -> Result<()> {
        channel.ucma().adopt(self.id, self.channel.ucma())?;
        self.channel = channel;
        Ok(())
    }

    /// Sends its events, the unread ones too, to a channel of its host. Its own methods can then no
    /// longer take them, so call [`CmId::resolve`] or [`CmId::join`] first.
    pub fn migrate(&mut self, channel: &CmChannel) -> Result<()> {
        require(
            Arc::ptr_eq(&self.host().0, &channel.0.host.0),
            "the channel was made from another `Host` than the identifier",
        )?;
        self.move_to(channel.0.clone())
    }

    /// Its name in the events of a [`CmChannel`].
    pub fn key(&self) -> CmKey {
        CmKey(self.id)
    }

    /// Takes the oldest event, without waiting.
    pub fn poll(&self) -> Result<Option<CmEvent>> {
        Ok(Events(self.own_channel()?).poll()?.map(|(_, event)| event))
    }

    /// Takes the oldest event, and sleeps for up to `timeout` if there is none.
    pub fn wait(&self, timeout: Duration) -> Result<CmEvent> {
        Ok(Events(self.own_channel()?).wait(timeout)?.1)
    }

    /// Awaits the oldest event, on any runtime. Cancelling loses none. A wait that has to sleep
    /// takes a thread meanwhile.
    pub async fn next(&self) -> Result<CmEvent> {
        Ok(Events(self.own_channel()?).next().await?.1)
    }

    /// How far it has come.
    pub fn state(&self) -> Result<CmState> {
        Ok(self.describe()?.state)
    }

    /// Sets an option.
    pub fn set(&self, option: CmOption) -> Result<()> {
        self.act(Action::Set(option))
    }

    /// Gives it a local address: a wildcard, a port's, or one of the machine's, which stands for
    /// the host's first port. Port number 0 takes a free one. Outside a simulation, one below 1024
    /// needs `CAP_NET_BIND_SERVICE`.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let privileged = ucma::is_privileged_for(self.host(), address);
        self.act(Action::Bind { address, privileged })
    }

    /// Takes requests, which come as [`CmEvent::Request`]. Beyond `backlog` unread ones, peers retry.
    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.act(Action::Listen(backlog))
    }

    /// Finds the port and the path that lead to a peer. It fails after 2 s if no one has the address.
    pub fn resolve(&self, peer: SocketAddr) -> Result<()> {
        let channel = self.own_channel()?;
        let query = AddressQuery {
            source: None,
            destination: peer,
            timeout: RESOLVE_TIMEOUT,
            privileged: false,
        };
        for action in [Action::ResolveAddress(query), Action::ResolveRoute(RESOLVE_TIMEOUT)] {
            self.act(action)?;
            if let EventKind::AddressError(error) = channel.wait(Duration::MAX)?.kind {
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// What it is bound to.
    pub fn local_address(&self) -> Result<SocketAddr> {
        let about = self.describe()?;
        Ok(about.local.ok_or(CmError::OutOfTurn(about.state))?)
    }

    /// Whom it connects to.
    pub fn peer_address(&self) -> Result<SocketAddr> {
        let about = self.describe()?;
        Ok(about.peer.ok_or(CmError::OutOfTurn(about.state))?)
    }

    /// The port that it uses. Its QP must be on that port's device.
    pub fn port(&self) -> Result<Port> {
        let place = self.describe()?.require_place()?;
        self.host().places()[place.device].port(place.port)
    }

    /// A descriptor that is readable while events wait. There is none in a simulation.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.fd()
    }

    /// Takes a QP out of RESET, so that receives can be posted before the connection exists: an RC
    /// QP to INIT, and a UD QP to RTS. The calls that follow do this if it has not been done.
    pub fn prepare(&self, qp: &QueuePair) -> Result<()> {
        let (about, device) = (self.describe()?, qp.ticket.context.device());
        let same_host = device.host.info().id == self.host().0.info().id;
        require(
            same_host && about.place.is_none_or(|place| place.device == device.index),
            "the QP is on another device than the identifier",
        )?;
        require(
            qp.service() == if about.datagram { Service::Ud } else { Service::Rc },
            "the QP is of another service than the identifier",
        )?;
        match qp.state() {
            QpState::Reset if about.datagram => {
                qp.modify(&about.change(QpState::Init)?)?;
                qp.modify(&QpChange::to(QpState::Rtr))?;
                qp.modify(&QpChange::to(QpState::Rts).sq_psn(Default::default()))
            }
            QpState::Reset | QpState::Init if !about.datagram => {
                qp.modify(&about.change(QpState::Init)?)
            }
            _ => Ok(()),
        }
    }

    fn require_state(&self, needed: CmState) -> Result<()> {
        match self.state()? {
            state if state == needed => Ok(()),
            state => Err(CmError::OutOfTurn(state).into()),
        }
    }

    fn offer(qp: &QueuePair, params: &CmParams) -> Offer {
        Offer {
            qpn: qp.qpn(),
            qkey: DATAGRAM_QKEY,
            srq: qp.srq.is_some(),
            flow_control: true,
            params: params.clone(),
        }
    }

    /// Takes an RC QP to RTS. `params` win over what the peer has asked for.
    fn ready(&self, qp: &QueuePair, params: Option<&CmParams>) -> Result<()> {
        let about = self.describe()?;
        let (mut rtr, mut rts) = (about.change(QpState::Rtr)?, about.change(QpState::Rts)?);
        if let Some(params) = params {
            rtr = rtr.max_dest_rd_atomic(params.responder_resources);
            rts = rts.max_rd_atomic(params.initiator_depth);
        }
        self.prepare(qp)?;
        if about.datagram { Ok(()) } else { qp.modify(&rtr).and_then(|()| qp.modify(&rts)) }
    }

    /// Sends a request, after [`CmId::resolve`]. The answer is an event.
    pub fn connect(&self, qp: &QueuePair, params: &CmParams) -> Result<()> {
        self.prepare(qp)?;
        self.act(Action::Connect(Self::offer(qp, params)))
    }

    /// Takes the QP to RTS, and accepts the request that made this identifier.
    pub fn accept(&self, qp: &QueuePair, params: &CmParams) -> Result<()> {
        self.require_state(CmState::RequestReceived)?;
        if qp.service() == Service::Rc && params.private_data.len() > ACCEPT_DATA {
            return Err(CmError::PrivateData(ACCEPT_DATA).into());
        }
        self.ready(qp, Some(params))?;
        self.act(Action::Accept(0, Self::offer(qp, params)))
    }

    /// Takes the QP to RTS and confirms, after [`CmEvent::Accepted`].
    pub fn establish(&self, qp: &QueuePair) -> Result<()> {
        self.require_state(CmState::ReplyReceived)?;
        self.ready(qp, None)?;
        self.act(Action::Establish)
    }

    /// Refuses a request or an acceptance, with up to 148 bytes for the peer, or 136 for UD.
    pub fn reject(&self, private_data: &[u8]) -> Result<()> {
        self.act(Action::Reject(rejection::PROGRAM, private_data.into()))
    }

    /// Moves the QP to ERR, and ends the connection or answers the peer's ending it.
    pub fn disconnect(&self, qp: &QueuePair) -> Result<()> {
        require(qp.service() == Service::Rc, "only RC has connections to end")?;
        let state = self.state()?;
        require(
            state.has_peer() && !state.is_connecting(),
            "there is no connection yet: reject it, or drop the identifier",
        )?;
        qp.modify(&QpChange::to(QpState::Error))?;
        self.act(Action::Disconnect)
    }

    /// Attaches a UD QP to a multicast group, after binding a port's address, and returns where
    /// to send. [`QueuePair::detach_multicast`] leaves the group.
    pub fn join(&self, qp: &QueuePair, group: IpAddr) -> Result<DatagramPeer> {
        let channel = self.own_channel()?.ucma();
        self.prepare(qp)?;
        self.act(Action::Join(group, 0))?;
        let event = channel.take_event()?.map(|event| (event.kind, event.offer, event.id));
        let Some((EventKind::Joined(path), Some(offer), member)) = event else {
            return Err(Error::Cm(CmError::OutOfTurn(self.state()?)));
        };
        channel.act(member, Action::Destroy)?;
        qp.attach_multicast(path.dgid).map(|()| DatagramPeer::new(path, offer))
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // A forked child's attempt is refused, and so leaves the parent's identifier alone.
        let _ = self.channel.ucma().destroy(self.id);
    }
}

impl fmt::Debug for CmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CmId({})", self.id.0)
    }
}
